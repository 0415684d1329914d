"""N queens, one in each row and column. The statistic counts the pairs that share a diagonal."""

import functools
import math

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxmc.errors import check_integer
from jaxmc.local import Model, get
from jaxmc.models.swaps import swapping


@functools.lru_cache(maxsize=8, typed=True)
def queens(n: int) -> Model:
    """All solutions lie at level 0. The state is the column of each row's queen."""
    rows = np.arange(check_integer("the number of queens", n, 1, 128), dtype=np.int16)
    # A table, since a GPU would launch arithmetic on the site by itself. No row attacks its own.
    apart = abs(rows[:, None] - rows) - np.eye(n, dtype=np.int16)

    def pairs(columns: Array) -> Array:
        return (abs(columns[:, None] - columns) == apart).sum() // 2

    def delta(columns: Array, i: Array, j: Array) -> Array:
        a, b = get(columns, i), get(columns, j)
        from_i, from_j = get(apart, i), get(apart, j)
        # The two attack each other after the swap just if they did before; the loop drops that.
        total = 2 * (abs(a - b) == get(from_i, j)).astype(jnp.int16)
        for row in range(n):
            up_i, up_j = from_i[row], from_j[row]
            off_a, off_b = (abs(columns[row] - column) for column in (a, b))
            total = total + (off_b == up_i) + (off_a == up_j) - (off_a == up_i) - (off_b == up_j)
        return total

    return Model(
        init=lambda key: jax.random.permutation(key, rows),
        propose=swapping(rows[None], delta, max_delta=2 * n),
        statistic=pairs,
        levels=range(math.comb(n, 2) + 1),
        log_size=math.lgamma(n + 1),
        coordinates=None,
        name=f"queens:{n}",
    )
