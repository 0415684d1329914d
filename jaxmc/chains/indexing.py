"""Table look-ups for use inside a step, without the cost of negative or checked indices."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike
from numpy.typing import NDArray


def get(table: Any, index: ArrayLike) -> Array:
    """`table[index]`, for an index known to be in range."""
    table, index = jnp.asarray(table), jnp.asarray(index).astype(jnp.uint32)
    if index.ndim:
        return table.at[index].get(mode="promise_in_bounds")
    return lax.dynamic_index_in_dim(table, index, keepdims=False, allow_negative_indices=False)


def put(table: Array, index: Array, value: Array) -> Array:
    """`table` with `value` at one index, known to be in range."""
    index = jnp.asarray(index).astype(jnp.uint32)
    return lax.dynamic_update_index_in_dim(table, value, index, 0, allow_negative_indices=False)


@jax.custom_batching.custom_vmap
def put_site(state: Array, site: Array, value: Array) -> Array:
    """`put` for a chain's state, at a site that all chains share."""
    return put(state, site, jnp.asarray(value).astype(state.dtype))


@put_site.def_vmap
def _put_sites(
    count: int, batched: list[bool], state: Array, site: Array, value: Array
) -> tuple[Array, bool]:
    value = jnp.asarray(value).astype(state.dtype)
    # JAX's own rule makes this a scatter with the chains first, which transposes the whole state.
    if batched != [True, False, True]:
        axes = [0 if each else None for each in batched]
        return jax.vmap(put, axes, axis_size=count)(state, site, value), True
    state = put(jnp.moveaxis(state, 0, -1), site, jnp.moveaxis(value, 0, -1))
    return jnp.moveaxis(state, -1, 0), True


def _put_pair(arrays: Any, sites: Array, first: Any, second: Any) -> Any:
    """`put` at each of two sites, in an array or a tuple of them. On a GPU it is one launch."""

    def both(array: Array, x: Array, y: Array) -> Array:
        return put(put(array, sites[0], x), sites[1], y)

    return jax.tree.map(both, arrays, first, second)


def _put_pair_at_once(arrays: Any, sites: Array, first: Any, second: Any) -> Any:
    """One scatter or, since several arrays cannot share that, one pass that rewrites them all."""

    def rewritten(array: Array, x: Array, y: Array) -> Array:
        site = lax.broadcasted_iota(sites.dtype, array.shape, 0)
        return jnp.where(site == sites[1], y, jnp.where(site == sites[0], x, array))

    if not isinstance(arrays, Array):
        return jax.tree.map(rewritten, arrays, first, second)
    values = jnp.stack([jnp.where(sites[0] == sites[1], second, first), second])
    return arrays.at[sites.astype(jnp.uint32)].set(values, mode="promise_in_bounds")


put_pair = jax.custom_batching.custom_vmap(_put_pair)


@put_pair.def_vmap
def _put_pairs(count: int, batched: list[Any], *arguments: Any) -> tuple[Any, Any]:
    own = jax.tree.map(lambda _: True, arguments[0])
    if batched != [own, False, own, own]:
        axes = jax.tree.map(lambda each: 0 if each else None, batched)
        return jax.vmap(_put_pair, axes, axis_size=count)(*arguments), own
    lasts = jax.tree.map(lambda x: jnp.moveaxis(x, 0, -1), arguments)
    after = lax.platform_dependent(*lasts, cpu=_put_pair, default=_put_pair_at_once)
    return jax.tree.map(lambda x: jnp.moveaxis(x, -1, 0), after), own


def round_up(size: int) -> int:
    """The next power of two. Code is compiled for each shape, so similar sizes should share one."""
    return 1 << (size - 1).bit_length()


def padded(table: NDArray[np.integer]) -> Any:
    """A table extended with zeros to a length that similar tables share."""
    result = np.zeros(max(4096, round_up(len(table))), np.int32)
    result[: len(table)] = table
    return result
