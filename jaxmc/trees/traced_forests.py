"""The work of `graphs/rooted.py`, for parents that JAX is tracing. None hangs on a cycle."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxmc.chains.batching import in_every_lane, serially
from jaxmc.chains.indexing import get, put
from jaxmc.trees.traced_sampling import NO_TREE


@jax.jit
def root_of(parents: Array) -> Array:
    """By pointer jumping: after round k, each node knows its ancestor 2^k steps up."""

    def short(carry: tuple[Array, Array]) -> Array:
        above, rounds = carry
        arrived = in_every_lane((get(parents, above) < 0).all())
        return ~arrived & (rounds < len(parents).bit_length())

    above = jnp.where(parents < 0, jnp.arange(len(parents), dtype=jnp.int32), parents)
    roots, _ = lax.while_loop(short, lambda c: (get(c[0], c[0]), c[1] + 1), (above, jnp.int32(0)))
    return jnp.where(parents == NO_TREE, NO_TREE, roots)


@jax.jit
def subtree_sums(parents: Array, values: Array) -> Array:
    return _sums(parents, values)


@jax.custom_jvp
def _sums(parents: Array, values: Array) -> Array:
    def kernel(native: bool, parents: Array, values: Array) -> Array:
        return (_from_the_leaves if native else _by_jumping)(parents, values)

    return serially(kernel, parents, values)


@_sums.defjvp
def _derivative(primals: tuple[Array, Array], tangents: tuple[Any, Array]) -> Any:
    parents, values = primals
    return jax.jvp(lambda values: _by_jumping(parents, values), (values,), tangents[1:])


def _by_jumping(parents: Array, values: Array) -> Array:
    """In few wide steps: round k adds each node's sum so far to its ancestor 2^k steps up."""
    n = len(parents)

    def leap(_: Array, carry: tuple[Array, Array]) -> tuple[Array, Array]:
        sums, above = carry
        return sums.at[above].add(sums, mode="drop"), above.at[above].get(mode="fill", fill_value=n)

    above = jnp.where(parents < 0, n, parents).astype(jnp.uint32)
    return lax.fori_loop(0, (n - 1).bit_length(), leap, (values, above))[0]


def _from_the_leaves(parents: Array, values: Array) -> Array:
    """With least work: a node is added to its parent as soon as it has all its children."""
    n = len(parents)
    above = jnp.where(parents < 0, n, parents)  # one more node, which is never ready

    def climb(carry: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        v, missing, sums = carry
        u = get(above, v)
        missing = put(missing, v, jnp.int32(-1))
        return u, put(missing, u, get(missing, u) - 1), put(sums, u, get(sums, u) + get(sums, v))

    def start_at(v: Array, carry: tuple[Array, Array]) -> tuple[Array, Array]:
        return lax.while_loop(lambda c: get(c[1], c[0]) == 0, climb, (v, *carry))[1:]

    missing = jnp.zeros(n + 1, jnp.int32).at[above].add(1).at[n].set(-1)
    sums = jnp.concatenate([values, jnp.zeros_like(values[:1])])
    return lax.fori_loop(jnp.int32(0), jnp.int32(n), start_at, (missing, sums))[1][:n]
