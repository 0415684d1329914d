"""A random stream for each chain, which depends on the seed and the chain's number alone.

A stream is xoshiro128++ (Blackman and Vigna 2021), stepped inline because a draw from a JAX key
costs a hundred times as much on CPU. Chain i starts it from block i of Philox4x64 (Salmon et al.
2011) keyed by the seed, so streams are unrelated and any of them is reached at once.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array


class Stream(NamedTuple):
    """The generator's state: four uint32 words."""

    a: Array
    b: Array
    c: Array
    d: Array

    def draw(self) -> tuple[Array, "Stream"]:
        """32 random bits, and the stream after them."""
        a, b, c, d = self
        bits = rotate(a + d, 7) + a
        c, d = c ^ a, d ^ b
        return bits, Stream(a ^ d, b ^ c, c ^ (b << 9), rotate(d, 11))


def high_product(x: Array, y: Array) -> Array:
    """The high word of a product of uint32s. With random bits for x, it is a number below y."""
    if jax.sharding.get_abstract_mesh().empty:
        return jax.lax.mulhi(*jnp.broadcast_arrays(x, y))
    # XLA cannot compile `mulhi` under `shard_map`, so there it is long multiplication.
    (a, b), (c, d) = ((word >> 16, word & 0xFFFF) for word in (x, y))
    middle = a * d + (b * d >> 16)
    return a * c + (middle >> 16) + ((middle & 0xFFFF) + b * c >> 16)


def rotate(word: Array, by: int) -> Array:
    return (word << by) | (word >> (32 - by))


def streams(seed: int, first: int, count: int) -> Stream:
    """The streams of `count` chains numbered from `first`, as NumPy words of shape (count,)."""
    blocks = np.random.Philox(key=seed, counter=first).random_raw((count, 4))
    return Stream(*np.ascontiguousarray(blocks.astype("<u8").view("<u4")[:, :4].T))
