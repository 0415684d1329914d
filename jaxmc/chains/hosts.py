"""Working together with the other processes of a `jax.distributed` job, if there are any.

Every process must make the same calls in the same order. With one process they cost nothing.
"""

import hashlib
import math
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from numpy.typing import ArrayLike, NDArray

from jaxmc.backends.devices import initialize_backends
from jaxmc.errors import HostLost, InputError


def count() -> int:
    initialize_backends()
    return jax.process_count()


def share(total: int, grain: int = 1) -> range:
    """This process's part of `range(total)`, which begins at a multiple of `grain`.

    Only the last parts are shorter than the first.
    """
    length, rank = _longest_share(total, grain), jax.process_index()
    return range(total)[rank * length : (rank + 1) * length]


def gather(array: ArrayLike) -> NDArray[Any]:
    """Every process's array, stacked. They travel as bytes, as JAX would narrow 64-bit numbers."""
    array = np.asarray(array)
    if count() == 1 or not array.size:
        return np.broadcast_to(array, (count(), *array.shape))
    from jax.experimental.multihost_utils import process_allgather

    try:
        stacked = np.asarray(process_allgather(array.ravel().view(np.uint8)))
    except (jax.errors.JaxRuntimeError, ValueError) as error:
        raise HostLost("lost touch with another process of this job") from error
    return stacked.view(array.dtype).reshape(count(), *array.shape)


def join(rows: NDArray[Any], total: int, grain: int = 1) -> NDArray[Any]:
    """All `total` rows, from those of each process's `share`."""
    if count() == 1:
        return rows
    padded = np.zeros((_longest_share(total, grain), *rows.shape[1:]), rows.dtype)
    padded[: len(rows)] = rows
    return np.concatenate(gather(padded))[:total]


def _longest_share(total: int, grain: int) -> int:
    return grain * math.ceil(total / (grain * count()))


def texts(text: str) -> list[str]:
    """Every process's text."""
    data = text.encode()
    longest = gather(len(data)).max()
    return [each.decode() for each in gather(np.array(data, f"S{longest + 1}")).tolist()]


def check_same(what: str, *facts: Any) -> None:
    """Refuse a call that differs between processes, since its parts would not fit together."""
    if count() > 1:
        data = (
            fact.tobytes() if isinstance(fact, np.ndarray) else repr(fact).encode()
            for fact in facts
        )
        if len(set(texts(hashlib.sha256(b"|".join(data)).hexdigest()))) > 1:
            raise InputError(f"the processes of this job must all be given the same {what}")


def on_first(action: Callable[[], None]) -> None:
    """Have the first process alone do something. All wait for it, and share its `InputError`."""
    if count() == 1:
        return action()
    failure = ""
    try:
        if jax.process_index() == 0:
            action()
    except InputError as error:
        failure = str(error)
    if failure := texts(failure)[0]:
        raise InputError(failure)
    return None
