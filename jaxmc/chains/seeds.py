"""The seed that a caller gives, as an integer. JAX is slow to load, so this does without it."""

import secrets
import sys
from numbers import Integral
from typing import TYPE_CHECKING, Any

import numpy as np

from jaxmc.errors import InputError, check_integer

if TYPE_CHECKING:
    from jax import Array

type Seed = int | Array | None


def distributed() -> bool:
    """Whether this process is part of a `jax.distributed` job."""
    return "jax" in sys.modules and sys.modules["jax"].distributed.is_initialized()


def resolve_seed(seed: Seed) -> int:
    """The integer that results record. `jax.random.key(5)` is 5; None draws a fresh seed."""
    if seed is None:
        seed = secrets.randbits(53)  # which survive a reader that takes numbers as floats
        if distributed():
            from jaxmc.chains import hosts

            seed = int(hosts.gather(np.int64(seed))[0])  # the first process draws for all
    elif not isinstance(seed, Integral) and hasattr(seed, "dtype"):
        return _from_array(seed)
    return check_integer("seed", seed, 0, 2**128 - 1)


def _from_array(seed: Any) -> int:
    import jax

    if jax.numpy.issubdtype(seed.dtype, jax.dtypes.prng_key):
        if seed.ndim:
            raise InputError(f"seed must be one key, not an array of {seed.size}")
        seed = jax.random.key_data(seed)
    if seed.dtype == np.uint32 and seed.shape in {(2,), (4,)}:
        return int.from_bytes(np.asarray(seed).astype(">u4").tobytes())
    return check_integer("seed", seed if seed.ndim else seed.item(), 0, 2**128 - 1)
