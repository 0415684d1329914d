"""Sudoku grids: Latin squares in which every box, too, holds each symbol once."""

import functools
import math

import numpy as np

from jaxmc.errors import InputError, check_integer
from jaxmc.local import Model
from jaxmc.models.swaps import squares


@functools.lru_cache(maxsize=8, typed=True)
def sudoku(side: int) -> Model:
    """All full grids lie at level 0. Boxes are as near square as can be: 2 x 3, 3 x 3, 3 x 4."""
    n = check_integer("the side of a Sudoku grid", side, 4, 25)
    height = max(rows for rows in range(1, math.isqrt(n) + 1) if n % rows == 0)
    if height == 1:
        raise InputError(f"a side of {n} does not divide into boxes: try 4, 6, 8 or 9")
    row, column = np.divmod(np.arange(n * n), n)
    box = row // height * height + column // (n // height)
    return squares(f"sudoku:{n}", (column[:, None] == column) | (box[:, None] == box))
