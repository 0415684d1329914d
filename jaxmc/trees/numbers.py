"""Two kinds of array of positive numbers, with the same few operations: fast, or of any range."""

import math
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

ZERO = -1e30  # the exponent of 0, which is finite so that differences of exponents are


class Plain(NamedTuple):
    """Floats, which may underflow."""

    value: Array

    @classmethod
    def exp(cls, log: Array) -> "Plain":
        return cls(jnp.exp(log))

    @property
    def is_zero(self) -> Array:
        return self.value == 0

    def log(self) -> Array:
        return jnp.log(self.value)

    def at(self, *index: object) -> "Plain":
        return Plain(self.value[index])

    def where(self, condition: Array, other: "Plain | None" = None) -> "Plain":
        """This where the condition holds, and elsewhere `other`, or 0."""
        return Plain(jnp.where(condition, self.value, 0 if other is None else other.value))

    def plus(self, other: "Plain") -> "Plain":
        return Plain(self.value + other.value)

    def times(self, other: "Plain") -> "Plain":
        return Plain(self.value * other.value)

    def under(self, numerator: Array | int) -> "Plain":
        """`numerator` over this. Where this is 0, so must that be."""
        return Plain(numerator / jnp.where(self.is_zero, 1, self.value))

    def sum(self) -> "Plain":
        """Along the first axis."""
        return Plain(self.value.sum(0))

    def normalised(self) -> "Plain":
        return self


class Wide(NamedTuple):
    """`fraction * 2**exponent`, for a whole exponent of any size.

    Logarithms would do, but adding two of them costs an exponential and a logarithm where this
    costs a shift, and they lose digits as they grow. JAX differentiates through the fractions.
    """

    fraction: Array
    exponent: Array

    @classmethod
    def exp(cls, log: Array) -> "Wide":
        binary = jnp.maximum(log / math.log(2), ZERO)
        whole = jnp.floor(lax.stop_gradient(binary))
        return cls(jnp.exp2(jnp.where(whole > ZERO, binary - whole, 0)), whole)

    @property
    def value(self) -> Array:
        return self._scaled(0)

    @property
    def is_zero(self) -> Array:
        return self.exponent < ZERO / 2

    def log(self) -> Array:
        log = jnp.log(self.fraction) + self.exponent * math.log(2)
        return jnp.where(self.is_zero, -jnp.inf, log)

    def at(self, *index: object) -> "Wide":
        return Wide(self.fraction[index], self.exponent[index])

    def where(self, condition: Array, other: "Wide | None" = None) -> "Wide":
        fraction, exponent = other or (1, ZERO)
        return Wide(
            jnp.where(condition, self.fraction, fraction),
            jnp.where(condition, self.exponent, exponent),
        )

    def plus(self, other: "Wide") -> "Wide":
        exponent = jnp.maximum(self.exponent, other.exponent)
        return Wide(self._scaled(exponent) + other._scaled(exponent), exponent)

    def times(self, other: "Wide") -> "Wide":
        return Wide(self.fraction * other.fraction, self.exponent + other.exponent)

    def under(self, numerator: Array | int) -> "Wide":
        return Wide(numerator / self.fraction, jnp.where(self.is_zero, ZERO, -self.exponent))

    def sum(self) -> "Wide":
        exponent = self.exponent.max(0)
        return Wide(self._scaled(exponent).sum(0), exponent)

    def normalised(self) -> "Wide":
        """The same numbers, with fractions from 1 to 2."""
        kind = jnp.finfo(self.fraction.dtype)
        bits = lax.bitcast_convert_type(lax.stop_gradient(self.fraction), f"int{kind.bits}")
        excess = ((bits >> kind.nmant) - (kind.maxexp - 1)).astype(kind.dtype)
        exponent = jnp.maximum(self.exponent + excess, ZERO)
        return Wide(self.fraction * _power_of_two(-excess), exponent)

    def _scaled(self, exponent: ArrayLike) -> Array:
        return self.fraction * _power_of_two(self.exponent - exponent)


def _power_of_two(exponent: Array) -> Array:
    """Exactly, by writing its bits, and 0 where it would underflow."""
    kind = jnp.finfo(exponent.dtype)
    bias = kind.maxexp - 1
    field = (jnp.clip(exponent, -bias, bias // 2) + bias).astype(f"int{kind.bits}")
    return lax.bitcast_convert_type(field << kind.nmant, kind.dtype)
