"""A user's own model: the number of ones among 200 fair bits."""

import jax
import jax.numpy as jnp

import jaxmc


def flip(key: jax.Array, bits: jax.Array) -> tuple[jax.Array, float]:
    i = jax.random.randint(key, (), 0, 200)
    return bits.at[i].set(~bits[i]), 0.0


model = jaxmc.Model(lambda key: jax.random.bernoulli(key, 0.5, (200,)), flip, jnp.sum, range(201))
