"""Moves that exchange two entries of a state, which the models of permutations share."""

import itertools
import math
from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import NDArray

from jaxmc.local import LocalUpdate, Model, Move, Random, get, put_pair


def swapping(
    groups: NDArray[Any], delta: Callable[[Array, Array, Array], Array], max_delta: int | None
) -> LocalUpdate:
    """Swap each pair of entries within each row of `groups`, at a cost of `delta(state, i, j)`."""
    pairs = [pair for group in groups for pair in itertools.combinations(group, 2)]
    # In a scattered order, since swaps that follow each other should not share an entry.
    sites = np.random.RandomState(0).permutation(np.array(pairs or [(0, 0)], np.int32))

    def propose(state: Array, site: Array, random: Random) -> Move:
        i, j = get(sites, site)
        return Move(delta(state, i, j), change=(get(state, i), get(state, j)))

    def commit(state: Array, site: Array, entries: tuple[Array, Array], accepted: Array) -> Array:
        return swapped(state, get(sites, site), entries, accepted)

    return LocalUpdate(len(sites), propose, commit, max_delta)


def swapped(arrays: Any, pair: Array, entries: tuple[Any, Any], accepted: Array) -> Any:
    """An array, or several, with the `entries` at a pair of places exchanged if `accepted`."""
    first, second = jax.tree.map(partial(jnp.where, accepted), entries[::-1], entries)
    return put_pair(arrays, pair, first, second)


def squares(name: str, clash: NDArray[np.bool]) -> Model:
    """Squares whose rows are permutations. The statistic counts equal pairs of cells that clash.

    `clash` says which pairs of cells must differ. Each cell has as many of those in other rows.
    """
    n = math.isqrt(len(clash))
    cells = np.arange(n * n, dtype=np.int32)
    rivals = np.nonzero(clash & (cells[:, None] // n != cells // n))[1].reshape(n * n, -1)
    rivals = rivals.astype(np.int32)

    def init(key: Array) -> Array:
        rows = jnp.tile(jnp.arange(n, dtype=jnp.int8), (n, 1))
        return jax.random.permutation(key, rows, axis=1, independent=True).ravel()

    def delta(state: Array, i: Array, j: Array) -> Array:
        def clashes(cell: Array, holder: Array) -> Array:
            equal = (get(state, other) == get(state, holder) for other in get(rivals, cell))
            return sum(equal, jnp.int8(0))

        return clashes(i, j) + clashes(j, i) - clashes(i, i) - clashes(j, j)

    return Model(
        init=init,
        propose=swapping(cells.reshape(n, n), delta, max_delta=2 * rivals.shape[1]),
        statistic=lambda state: (state[rivals] == state[:, None]).sum() // 2,
        levels=range(rivals.size // 2 + 1),
        log_size=n * math.lgamma(n + 1),
        coordinates=None,
        describe=lambda state: state.reshape(n, n) + 1,
        name=name,
    )
