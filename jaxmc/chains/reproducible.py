"""Arithmetic whose results have the same bits on every back end.

Back ends agree on integer operations, comparisons, conversions, rounding, and a single float
addition, subtraction or multiplication. They differ in `exp`, `log` and division, in the order of
a float sum, and in whether a product and the addition that follows it are contracted to a fused
multiply-add (FMA). A product that is exact, such as one by a power of two, is safe to contract.
"""

import math
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jaxmc.chains.streams import high_product

FLOAT32_MAX = float(np.finfo(np.float32).max)
MANTISSA_BITS = 23
FLOAT32_ONE_BITS = 127 << MANTISSA_BITS

FRACTION_BITS = 26  # of the fixed-point base-2 exponent, whose 5 integer bits fill an int32
MIN_LOG_RATIO = -31.99 * math.log(2)  # keeps the shift count below 32

# Absolute values of the coefficients of p(f) = 1 - c1 f + c2 f^2 - ... - c5 f^5. They minimize the
# maximum of |p(f) 2^f - 1| over 0 <= f <= 1 subject to p(0) = 1 (Remez exchange), which is 8.4e-8.
EXP2_COEFFICIENTS = 1.0, 0.69314372115, 0.24018014290, 0.05529735829, 0.00920579822, 0.00094490368


def compute_threshold(log_ratio: Array, max_probability: float) -> Array:
    """Return `2^32 * max_probability * exp(min(log_ratio, 0))` as a uint32, or 0 for a NaN.

    The relative error is below 1.1e-7 + 8e-8 * abs(log_ratio), where the second term is the
    float32 rounding of the exponent. Fixed-point truncation adds an absolute error below 3.

    Args:
        log_ratio: float32 or float64.
        max_probability: the acceptance probability for `log_ratio >= 0`; between 0 and 0.99.
    """
    if not 0 < max_probability <= 0.99:
        raise ValueError(f"max_probability must be in (0, 0.99], not {max_probability}")
    # A NaN fails the comparison. Both clamps precede the conversion, so that it is in range.
    clamped = jnp.where(log_ratio > MIN_LOG_RATIO, jnp.minimum(log_ratio, 0), MIN_LOG_RATIO)
    scaled = clamped * (-(2**FRACTION_BITS) / math.log(2))
    exponent = scaled.astype(jnp.int32).astype(jnp.uint32)
    fraction = exponent << (32 - FRACTION_BITS)

    # Estrin's scheme has 3 dependent multiplications, against 5 in Horner's. No term is negative.
    coefficients = [jnp.uint32(round(2**32 * max_probability * c)) for c in EXP2_COEFFICIENTS]
    low, middle, high = (
        coefficients[power] - high_product(fraction, coefficients[power + 1]) for power in (0, 2, 4)
    )
    square = high_product(fraction, fraction)
    mantissa = low + high_product(square, middle + high_product(square, high))
    return mantissa >> (exponent >> FRACTION_BITS)


def approximate_log(value: Any, numpy: Any = jnp) -> Any:
    """Return the natural logarithm of `value >= 1` as a float32, with an error below 0.006.

    It is 0 at 1, and constant from `FLOAT32_MAX` on. `numpy` is `jax.numpy` or NumPy.
    """
    bits = numpy.minimum(value, FLOAT32_MAX).astype(np.float32).view(np.int32)
    # The bits of 2^e (1 + m) give e + m, and log2(1 + m) is close to m + 11/32 m (1 - m).
    mantissa = (bits >> (MANTISSA_BITS - 15)) & (2**15 - 1)
    correction = 11 * (mantissa * (2**15 - mantissa) >> 12)
    log2 = (bits - FLOAT32_ONE_BITS + correction).astype(np.float32)
    # The last product is exact, so the result may be an operand of an addition.
    return numpy.rint(log2 * math.log(2)) * 2.0**-MANTISSA_BITS


def sum_quantized(terms: Array, unit: float) -> Array:
    """Sum `terms`, each rounded to a multiple of `unit`, which is a power of two.

    The sum is exact, and therefore independent of the order, while the absolute values add up to
    at most `2^24 * unit` in float32. Beyond that it rounds like any float sum. The terms may be
    products, and the result may be an operand of an addition.
    """
    return jnp.rint(terms * (1 / unit)).sum() * unit


def prevent_contraction(product: ArrayLike) -> Array:
    """Return `product` as a float that cannot form an FMA with an addition that follows.

    The barrier is a minimum, which compilers must keep: values above `FLOAT32_MAX` become that.
    """
    product = jnp.asarray(product, jnp.result_type(product, jnp.float32))
    return jnp.minimum(product, FLOAT32_MAX)
