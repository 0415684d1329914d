"""Work across many chains in forms that XLA:CPU vectorizes."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array


def bitwise(function: Callable[..., Array]) -> Callable[..., Array]:
    """Make `vmap` of `function(shared, *flags)` pack its chains into the bits of bytes.

    `flags` and the result are boolean arrays of one chain, and `shared` is a pytree that all
    chains have in common. The function is then called once for all chains, on arrays with one more
    axis at the end, so it may combine flags only with `&`, `|`, `^` and `~`. A loop in it that
    tests `.any()` runs until every chain is done, without `vmap`'s select over the state.
    """
    wrapped = jax.custom_batching.custom_vmap(function)

    @wrapped.def_vmap
    def _(count: int, batched: list[Any], shared: Any, *flags: Array) -> tuple[Array, bool]:
        assert not any(jax.tree.leaves(batched[0])), "`shared` must be the same for all chains"
        assert all(batched[1:]), "each chain must have its own flags"
        result = function(shared, *(_pack(jnp.moveaxis(flag, 0, -1)) for flag in flags))
        return jnp.moveaxis(_unpack(result)[..., :count], -1, 0), True

    return wrapped


def fold(operation: Callable[[Array, Array], Array], rows: Array) -> Array:
    """Combine all rows, as with `jnp.add`. XLA:CPU vectorizes this, but not such a reduction."""
    odd = []
    while len(rows) > 1:
        half = len(rows) // 2
        odd += [rows[-1]] * (len(rows) % 2)
        rows = operation(rows[:half], rows[half : 2 * half])
    return functools.reduce(operation, odd, rows[0])


def _pack(flags: Array) -> Array:
    # Bit k comes from the k-th eighth of the chains, so that every operand is contiguous.
    flags = jnp.pad(flags, [(0, 0)] * (flags.ndim - 1) + [(0, -flags.shape[-1] % 8)])
    eighths = jnp.split(flags.astype(jnp.uint8), 8, axis=-1)
    return sum((eighth << k for k, eighth in enumerate(eighths[1:], 1)), eighths[0])


def _unpack(packed: Array) -> Array:
    return jnp.concatenate([packed & (1 << k) for k in range(8)], axis=-1) != 0
