"""The JAX keys that a model's functions are given: Philox2x32-10 (Salmon et al. 2011).

On CPU a draw from JAX's default keys costs several times as much, and its own Philox keys cannot be
compiled under `shard_map`. A key's two words are Philox's key and the high word of its counter.
"""

import math

import jax
import jax.numpy as jnp
from jax import Array
from jax.extend.random import define_prng_impl

from jaxmc.chains.streams import high_product

NAME = "jaxmc_philox"
MULTIPLIER, WEYL = 0xD256D193, 0x9E3779B9


@jax.jit  # so that its rounds are traced once
def philox(key: Array, high: Array, low: Array) -> tuple[Array, Array]:
    multiplier = jnp.uint32(MULTIPLIER)
    for _ in range(10):
        high, low = high_product(high, multiplier) ^ key ^ low, high * multiplier
        key += jnp.uint32(WEYL)
    return high, low


def counters(shape: tuple[int, ...]) -> Array:
    return jnp.arange(math.prod(shape), dtype=jnp.uint32).reshape(shape)


def bits(blocks: tuple[Array, Array], width: int) -> Array:
    """An unsigned integer from each block of Philox's output."""
    first, second = (word.astype(f"uint{width}") for word in blocks)
    return first << 32 | second if width == 64 else first


def _blocks(key: Array, shape: tuple[int, ...]) -> tuple[Array, Array]:
    return philox(key[0], key[1], counters(tuple(shape)))


KEYS = define_prng_impl(
    key_shape=(2,),
    seed=lambda seed: jax.random.key_data(jax.random.key(seed, impl="threefry2x32")),
    split=lambda key, shape: jnp.stack(_blocks(key, shape), -1),
    random_bits=lambda key, width, shape: bits(_blocks(key, shape), width),
    fold_in=lambda key, data: jnp.stack(philox(key[0], key[1], ~jnp.uint32(data))),
    name=NAME,
    tag="philox",
)
