"""Latin squares: every row and every column holds each symbol once."""

import functools

import numpy as np

from jaxmc.errors import check_integer
from jaxmc.local import Model
from jaxmc.models.swaps import squares


@functools.lru_cache(maxsize=8, typed=True)
def latin(order: int) -> Model:
    """All Latin squares of this order lie at level 0."""
    n = check_integer("the order of a Latin square", order, 1, 25)
    column = np.arange(n * n) % n
    return squares(f"latin:{n}", column[:, None] == column)
