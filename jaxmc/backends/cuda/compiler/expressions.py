"""C++ expressions for elementwise operations. `include/scalars.cuh` has the functions they call."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from jaxmc.backends.cuda.compiler.ir import Operation

COMPARISONS = {"EQ": "==", "NE": "!=", "LT": "<", "LE": "<=", "GT": ">", "GE": ">="}

# In a template, {T} is the result's type. {U} is the type to compute in: for an integer it is
# unsigned, because signed overflow wraps in StableHLO and is undefined in C++. Any other name is an
# attribute of the operation.
TEMPLATES = {
    "add": "({U}){0} + ({U}){1}",
    "subtract": "({U}){0} - ({U}){1}",
    "multiply": "({U}){0} * ({U}){1}",
    "negate": "-({U}){0}",
    "and": "{0} & {1}",
    "or": "{0} | {1}",
    "xor": "{0} ^ {1}",
    "select": "{0} ? {1} : {2}",
    "clamp": "hlo::minimum(hlo::maximum({0}, {1}), {2})",
    "convert": "hlo::convert<{T}>({0})",
    "logistic": "1 / (1 + exp(-{0}))",
    "rsqrt": "1 / sqrt({0})",
    "fma": "fma({0}, {1}, {2})",
    "atan2": "atan2({0}, {1})",
    "cosine": "cos({0})",
    "sine": "sin({0})",
    "exponential": "exp({0})",
    "exponential_minus_one": "expm1({0})",
    "log_plus_one": "log1p({0})",
    "is_finite": "isfinite({0})",
    "round_nearest_afz": "round({0})",
    "round_nearest_even": "rint({0})",
    "reduce_precision": "hlo::reduce_precision<{exponent_bits}, {mantissa_bits}>({0})",
    "not": "hlo::invert({0})",
    **{name: f"{name}({{0}})" for name in ("cbrt", "ceil", "floor", "log", "sqrt", "tan", "tanh")},
    **{name: f"hlo::{name}({{0}})" for name in ("abs", "count_leading_zeros", "popcnt", "sign")},
    **{
        name: f"hlo::{name}({{0}}, {{1}})"
        for name in (
            "divide",
            "maximum",
            "minimum",
            "power",
            "remainder",
            "shift_left",
            "shift_right_arithmetic",
            "shift_right_logical",
        )
    },
}
ELEMENTWISE = {*TEMPLATES, "compare"}


def get_c_type(dtype: np.dtype[Any]) -> str:
    """Return the C++ name of a type. `scalars.cuh` defines NumPy's names."""
    return dtype.name


def get_unsigned_type(dtype: np.dtype[Any]) -> str:
    """Return the unsigned type that holds an integer type, and that C++ does not promote."""
    return "uint64" if dtype.itemsize == 8 else "uint32"


def format_expression(operation: Operation, operands: Sequence[str]) -> str:
    """Return the expression for one element of an elementwise operation."""
    if operation.name == "compare":
        kind = operation.attributes.get("compare_type")
        if kind and kind.value == "TOTALORDER":
            operands = [f"hlo::total_order({each})" for each in operands]
        return f" {COMPARISONS[operation.attributes['comparison_direction'].value]} ".join(operands)
    dtype = operation.output.dtype
    c_type = get_c_type(dtype)
    arithmetic_type = c_type if dtype.kind == "f" else get_unsigned_type(dtype)
    template = TEMPLATES[operation.name]
    return template.format(*operands, T=c_type, U=arithmetic_type, **operation.attributes)


def format_literal(number: np.generic) -> str:
    """Return an expression with exactly the value and the type of `number`."""
    c_type = get_c_type(number.dtype)
    if number.dtype.kind != "f":
        value = int(number.item())
        return f"{c_type}({value})" if abs(value) < 2**31 else f"{c_type}({value % 2**64}ull)"
    if math.isfinite(number.item()):
        return f"{c_type}({number.item()!r})"
    bits = number.view(f"u{number.itemsize}")
    return f"hlo::bit_cast<{c_type}>({format_literal(bits)})"
