"""What a caller's `jax.vmap` should do with functions that it would batch badly."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.custom_batching import custom_vmap, sequential_vmap

from jaxmc.chains.fusing import as_one_function


@custom_vmap
def in_every_lane(condition: Array) -> Array:
    """Whether a condition holds throughout the batch. A branch on this runs only one arm."""
    return condition


@in_every_lane.def_vmap
def _in_every_lane(size: int, batched: list[bool], condition: Array) -> tuple[Array, bool]:
    return in_every_lane(condition.all()), False


def serially(kernel: Callable[..., Any], *arguments: Any, fuse: bool = False) -> Any:
    """`kernel(native, *arguments)`, a loop of small steps, in the way that suits the device.

    On a CPU, `vmap` calls it for each lane in turn. Elsewhere the lanes run side by side. XLA:CPU
    makes one machine-code function of a loop of scalars unasked, and of others if `fuse` is true.
    """

    def fused(*arguments: Any) -> Any:
        # XLA aborts if such a function has an unused argument, as when a constant is inlined.
        return as_one_function(kernel)(*lax.optimization_barrier(arguments))

    on_cpu = sequential_vmap(fused if fuse else partial(kernel, True))
    return lax.platform_dependent(*arguments, cpu=on_cpu, default=partial(kernel, False))


def lanes_last(function: Callable[[Any], Any]) -> Callable[[Any], Any]:
    """A function of arrays with a last axis of lanes, to which `vmap` adds its own.

    Each operation on small matrices is then a loop over lanes, which a CPU runs in its vector
    registers. With `vmap`'s axis first, it is three times slower.
    """
    mapped = custom_vmap(function)

    @mapped.def_vmap
    def rule(size: int, batched: list[Any], argument: Any) -> tuple[Any, Any]:
        def fold(array: Array, is_batched: bool) -> Array:
            array = array if is_batched else jnp.broadcast_to(array, (size, *array.shape))
            return lax.collapse(jnp.moveaxis(array, 0, -1), array.ndim - 2)

        def unfold(array: Array) -> Array:
            return jnp.moveaxis(array.reshape(*array.shape[:-1], lanes, size), -1, 0)

        lanes = jax.tree.leaves(argument)[0].shape[-1]
        result = jax.tree.map(unfold, mapped(jax.tree.map(fold, argument, batched[0])))
        return result, jax.tree.map(lambda _: True, result)

    return mapped


def one_lane(function: Callable[[Any], Any]) -> Callable[[Any], Any]:
    """A function of arrays with a last axis of lanes, as one of arrays without."""

    def call(argument: Any) -> Any:
        result = function(jax.tree.map(lambda array: array[..., None], argument))
        return jax.tree.map(lambda array: array[..., 0], result)

    return call
