"""Magic squares. The statistic adds up how far each row, column and diagonal is from its sum.

A move swaps two numbers that differ little, so that it changes the sums little.
"""

import functools
import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxmc.errors import check_integer
from jaxmc.local import LocalUpdate, Model, Move, Random, get
from jaxmc.models.swaps import swapped

GAPS = 1, 2, 3


class Square(NamedTuple):
    row: Array  # of each number
    column: Array
    excess: list[Array]  # each line's sum, less the magic one


@functools.lru_cache(maxsize=8, typed=True)
def magic(order: int) -> Model:
    """The magic squares lie at level 0. Counts are up to rotation and reflection, as is usual."""
    n = check_integer("the order of a magic square", order, 1, 16)
    numbers = np.arange(n * n, dtype=np.int32)
    pairs = [(v, v + gap) for gap in GAPS for v in range(n * n - gap)] or [(0, 0)]
    sites = np.array(pairs, np.int32)

    def lines(row: Array, column: Array) -> list[Array]:
        """Whether a cell lies on each row, column and diagonal."""
        straight = [place == k for place in (row, column) for k in range(n)]
        return [*straight, row == column, row + column == n - 1]

    def excess(row: Array, column: Array) -> Array:
        return (jnp.stack(lines(row, column)) * numbers).sum(1) - n * (n * n - 1) // 2

    def init(key: Array) -> Square:
        row, column = (x.astype(jnp.int8) for x in divmod(jax.random.permutation(key, numbers), n))
        return Square(row, column, list(excess(row, column).astype(jnp.int16)))

    def propose(state: Square, site: Array, random: Random) -> Move:
        low, high = get(sites, site)
        rows, columns = ((get(place, low), get(place, high)) for place in state[:2])
        # No row is negative, but a GPU would launch arithmetic on the site alone by itself.
        gap = jnp.where(rows[0] < 0, 0, high - low).astype(jnp.int16)
        after = [
            old + gap * rises - gap * falls
            for old, rises, falls in zip(state.excess, *map(lines, rows, columns), strict=True)
        ]
        delta = sum(map(jnp.abs, after)) - sum(map(jnp.abs, state.excess))
        return Move(jnp.asarray(delta), change=(rows, columns, after))

    def commit(state: Square, site: Array, change: Any, accepted: Array) -> Square:
        rows, columns, after = change
        entries = (rows[0], columns[0]), (rows[1], columns[1])
        row, column = swapped(state[:2], get(sites, site), entries, accepted)
        kept = jax.tree.map(functools.partial(jnp.where, accepted), after, state.excess)
        return Square(row, column, kept)

    def square(state: Any) -> Any:
        return np.lexsort((state.column, state.row)).reshape(n, n) + 1

    return Model(
        init=init,
        propose=LocalUpdate(len(sites), propose, commit, max_delta=6 * max(GAPS)),
        statistic=lambda state: abs(excess(state.row, state.column)).sum(),
        levels=range(round(n**3.5) + 20),  # twice the mean; the last level takes the rest
        log_size=math.lgamma(n * n + 1) - math.log(8 if n > 1 else 1),
        coordinates=None,
        describe=square,
        name=f"magic:{n}",
    )
