"""Any function of independent standard normal inputs, such as a structure's safety margin."""

from collections.abc import Callable
from typing import Any

import jax
from jax import Array
from jax.typing import ArrayLike

from jaxmc.errors import InputError, check_integer
from jaxmc.local import Model

MAX_INPUTS = 100_000
# A step that keeps the normal law itself drifts back from a tail, and slows the way out tenfold in
# few dimensions. So it keeps a wider law, whose mean of |x|^2 is greater by a rare event's.
REACH = 50


def gaussian(function: Callable[..., ArrayLike], dimension: int, **fields: Any) -> Model:
    """The statistic is `function(x)`, where x holds `dimension` independent standard normals.

    A move is a preconditioned Crank-Nicolson step, which works in any dimension. The run
    tunes its size for each level. For inputs with other laws, transform x in `function`.

    Args:
        function: of x, written in `jax.numpy`, to a scalar.
        dimension: the length of x.
        fields: others of `Model`, such as `observables`, `params` or `bin_edges`.
    """
    shape = (check_integer("dimension", dimension, 1, MAX_INPUTS),)
    if not callable(function):
        raise InputError(f"gaussian needs a function of the inputs, not {function!r:.40}")

    def log_prob(x: Array, *_: Any) -> Array:
        return -(x * x).sum() / 2

    def propose(key: Array, x: Array, step: Array, *_: Any) -> tuple[Array, Array]:
        variance = 1 + REACH / dimension
        new = (x + step * jax.random.normal(key, shape)) * jax.lax.rsqrt(1 + step**2 / variance)
        return new, (log_prob(x) - log_prob(new)) / variance

    defaults: dict[str, Any] = {"step": 0.5, "name": f"a function of {dimension:,} normals"}
    return Model(
        init=lambda key, *_: jax.random.normal(key, shape),
        propose=propose,
        statistic=function,
        log_prob=log_prob,
        **defaults | fields,
    )
