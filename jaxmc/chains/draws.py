"""Random numbers for a local update, from the `random()` that its `propose` is given."""

from collections.abc import Callable

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.special import ndtri
from jax.typing import ArrayLike

from jaxmc.chains.streams import high_product

Random = Callable[[], Array]


def below(random: Random, count: ArrayLike) -> Array:
    """An integer from 0 to `count - 1`, each with a chance within 2^-32 of the others'."""
    return high_product(random(), jnp.asarray(count).astype(jnp.uint32)).astype(jnp.int32)


def uniform(random: Random) -> Array:
    """A float32 between 0 and 1, but neither. Near 0 it resolves 2^-64."""
    high, low = (random().astype(jnp.float32) for _ in range(2))
    return jnp.minimum((high + (low + 0.5) * 2.0**-32) * 2.0**-32, 1 - np.finfo(np.float32).epsneg)


def normal(random: Random) -> Array:
    """A standard normal float32, with tails out to 9."""
    return jnp.where(random() & 1, 1, -1) * ndtri(uniform(random) / 2)
