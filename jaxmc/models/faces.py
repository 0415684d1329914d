"""Corner-to-corner paths of a rectangular grid, as colourings of its cells.

Colour each cell by its side of the path, with a fixed border of cells around the grid. Flipping a
cell moves the path across it, and every state is a path, so nothing global is ever computed. The
statistic is the path's length, and the number of shortest paths fixes the scale.
"""

import functools
import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import NDArray

from jaxmc.errors import InputError, check_integer
from jaxmc.graphs.families import grid
from jaxmc.local import BitFlips, Model, Move
from jaxmc.paths.between import labels_along

MAX_CELLS = 10_000


def _flip_cell(cell: Any, ring: list[Any]) -> Move:
    crossings = sum(ring[i] ^ ring[i - 1] for i in range(8))
    on_path: Any = sum(side ^ cell for side in ring[::2])
    # The result is a path if the old one passes the cell once, along some of its sides. Those
    # sides leave the path and the others join it.
    return Move(4 - 2 * on_path, allowed=(crossings == 2) & (on_path > 0) & (on_path < 4))


@functools.lru_cache(typed=True)
def faces(rows: int, columns: int | None = None) -> Model:
    """Paths across `jaxmc.grid(rows, columns)`. The state is the bordered grid, row by row."""
    columns = rows if columns is None else columns
    sites = math.prod(check_integer("a grid's side", side, 1) for side in (rows, columns))
    if sites > MAX_CELLS:
        raise InputError(f"a grid of {sites:,} cells is past the limit of {MAX_CELLS:,}")
    width, shortest = columns + 2, rows + columns
    cells = np.arange((rows + 2) * width, dtype=np.int32).reshape(-1, width)[1:-1, 1:-1].ravel()
    clockwise = [-width, -width + 1, 1, width + 1, width, width - 1, -1, -width - 1]

    def init(key: Array) -> Array:
        """A random shortest path from top left to bottom right: 1 above it and 0 below."""
        turns = jnp.sort(jax.random.randint(key, (rows,), 1, width, jnp.int32))
        first_above = jnp.concatenate([jnp.array([0]), turns, jnp.array([width])])
        return (jnp.arange(width) >= first_above[:, None]).astype(jnp.int8).ravel()

    def steps(state: Any) -> tuple[Any, Any]:
        """Whether the path takes each edge across, and each edge down."""
        colour = state.reshape(-1, width)
        return colour[1:, 1:-1] != colour[:-1, 1:-1], colour[1:-1, 1:] != colour[1:-1, :-1]

    def nodes(state: NDArray[Any]) -> list[Any]:
        node = np.arange((rows + 1) * (columns + 1)).reshape(rows + 1, -1)
        across, down = steps(state)
        starts = node[:, :-1][across], node[:-1][down]
        edges = np.r_[starts[0][:, None] + [0, 1], starts[1][:, None] + [0, columns + 1]]
        return labels_along(grid(rows, columns), edges, 0)

    return Model(
        init=init,
        propose=BitFlips(cells[:, None] + clockwise, _flip_cell, cells),
        statistic=lambda state: sum(taken.sum() for taken in steps(state)),
        levels=range(shortest, shortest + sites + 1, 2),  # the longest miss at most one node
        log_size=math.log(math.comb(shortest, rows)),
        size_level=shortest,
        coordinates=None,
        unimodal=True,
        describe=nodes,
        name=f"paths across grid:{rows}x{columns}",
    )
