"""The operations across a population, in a form for one fused CPU function and one for the rest."""

from collections.abc import Callable

import jax.numpy as jnp
from jax import Array, lax

from jaxmc.chains.indexing import get, put


def add_at(fused: bool, table: Array, places: Array, values: Array) -> Array:
    if fused:
        return _in_turn(jnp.add, table, places, values)
    return table.at[places.astype(jnp.uint32)].add(values, mode="promise_in_bounds")


def max_at(fused: bool, table: Array, places: Array, values: Array) -> Array:
    if fused:
        return _in_turn(jnp.maximum, table, places, values)
    return table.at[places.astype(jnp.uint32)].max(values, mode="promise_in_bounds")


def _in_turn(
    combine: Callable[[Array, Array], Array], table: Array, places: Array, values: Array
) -> Array:
    """A fused function cannot hold XLA's scatter."""

    def one(table: Array, entry: tuple[Array, Array]) -> tuple[Array, None]:
        place, value = entry
        return put(table, place, combine(get(table, place), value)), None

    return lax.scan(one, table, (places.ravel(), values.ravel()))[0]
