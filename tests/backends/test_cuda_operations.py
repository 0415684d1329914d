"""Every operation that the CUDA compiler supports, against JAX on the CPU.

Compilation takes nearly all of the time, so a suite puts many operations in one kernel, and
hypothesis varies only the data.
"""

import functools
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from cuda_support import (
    CHAIN_COUNT,
    Configuration,
    build_kernel,
    find_mismatches,
    make_launcher,
    make_reference,
    wrap_stateless,
)
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from jax import lax
from jax.scipy import signal, special
from support import quick

from jaxmc.backends.cuda import nvrtc
from jaxmc.backends.cuda.target import H100

INTEGER_TYPES = [f"{kind}{bits}" for kind in ("int", "uint") for bits in (8, 16, 32, 64)]
FLOAT_TYPES = ["float32", "float64"]
ALL_TYPES = ["bool", *INTEGER_TYPES, *FLOAT_TYPES]
LENGTH = 40  # more than a warp, and not a multiple of it

ONE_THREAD = Configuration(1)
WARP = Configuration(32, "REVERSE")
THREE_WARPS = Configuration(96, "SHUFFLED")
SPILLING = Configuration(32, "FORWARD", shared_limit=64)


# Data. Each generator returns an array with the chains first.


def list_edge_values(dtype):
    if dtype.kind == "f":
        magnitudes = [0, 0.5, 1, 1.5, 2, 2.5, 128, 256, 2**31, 2**32, 2**63, 2**64, np.inf]
        return np.array([np.nan, *magnitudes, *(-float(each) for each in magnitudes)], dtype)
    info = np.iinfo(dtype)
    small = np.array([-2, -1, 0, 1, 2, info.bits - 1, info.bits, info.bits + 1, 32]).astype(dtype)
    return np.concatenate([small, np.array([info.min, info.min + 1, info.max], dtype)])


def generate_values(rng, dtype, *shape):
    """Return edge values and random ones, in equal proportions."""
    dtype, shape = np.dtype(dtype), (CHAIN_COUNT, *shape)
    if dtype.kind == "b":
        return rng.random(shape) < 0.5
    if dtype.kind == "f":
        values = (rng.normal(size=shape) * 10.0 ** rng.integers(-2, 3, shape)).astype(dtype)
    else:
        values = rng.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype, endpoint=True)
    return np.where(rng.random(shape) < 0.5, rng.choice(list_edge_values(dtype), shape), values)


def generate_small_values(rng, dtype, *shape):
    """Return small integers: they have ties, and as floats their sums are exact in any order."""
    return rng.integers(-3, 4, (CHAIN_COUNT, *shape)).astype(dtype)


def generate_indices(rng, dtype, *shape):
    """Return indices for an axis of 5 to 8 elements, some of them negative or out of bounds."""
    indices = rng.integers(-9, 10, (CHAIN_COUNT, *shape)).astype(dtype)
    return np.where(rng.random(indices.shape) < 0.8, indices, generate_values(rng, dtype, *shape))


def generate_operands(rng, dtypes, count):
    return {name: [generate_values(rng, name, LENGTH) for _ in range(count)] for name in dtypes}


# Comparisons of floats. XLA:CPU flushes subnormal numbers to zero, and a GPU does not.


def is_identical(actual, expected):
    tiny = np.finfo(actual.dtype).tiny
    is_flushed = (abs(actual) < tiny) & (abs(expected) < tiny)
    return ((actual == expected) | is_flushed) & (np.signbit(actual) == np.signbit(expected))


def is_close(actual, expected, relative, absolute):
    """The tolerances are multiples of the type's epsilon."""
    info = np.finfo(actual.dtype)
    return np.isclose(actual, expected, relative * info.eps, absolute * info.eps + 4 * info.tiny)


class Suite(NamedTuple):
    function: Callable
    generate_inputs: Callable
    configurations: list[Configuration]
    is_match: Callable


SUITES: dict[str, Suite] = {}


def register_suite(generate_inputs, configurations, is_match=np.equal):
    """Register a function of one chain's inputs. `generate_inputs(rng)` returns them by name."""

    def register_function(function):
        name = function.__name__.removeprefix("apply_")
        SUITES[name] = Suite(function, generate_inputs, configurations, is_match)
        return function

    return register_function


def apply_functions(namespace, names, *operands):
    return {name: getattr(namespace, name)(*operands) for name in names.split()}


# Elementwise operations.


@register_suite(lambda rng: generate_operands(rng, INTEGER_TYPES, 3), [WARP])
def apply_integer_arithmetic(**operands):
    def apply_to_type(x, y, z):
        binary = (
            "add sub mul div rem max min eq ne lt le gt ge bitwise_and bitwise_or bitwise_xor "
            "shift_left shift_right_logical shift_right_arithmetic"
        )
        return {
            **apply_functions(lax, binary, x, y),
            **apply_functions(lax, "neg sign bitwise_not population_count clz", x),
            "abs": jnp.abs(x),
            "clamp": lax.clamp(x, y, z),
            "cube": x**3,
            "limits": (x ^ np.array(np.iinfo(x.dtype).min, x.dtype)) + np.iinfo(x.dtype).max // 2,
        }

    results = {name: apply_to_type(*each) for name, each in operands.items()}
    for name in "int8", "int32", "uint32", "uint64":
        x, y, _ = operands[name]
        results[name] |= apply_functions(jnp, "floor_divide mod power", x, y)
        results[name]["mulhi"] = lax.mulhi(x, y)
    return results


@register_suite(lambda rng: generate_operands(rng, ["bool", *FLOAT_TYPES], 3), [WARP], is_identical)
def apply_exact_arithmetic(**operands):
    def apply_to_floats(x, y, z):
        return {
            **apply_functions(lax, "add sub mul div rem max min eq ne lt le gt ge nextafter", x, y),
            **apply_functions(lax, "neg abs sign floor ceil round sqrt is_finite square", x),
            **apply_functions(jnp, "rint trunc signbit isnan isinf frexp nan_to_num", x),
            **apply_functions(jnp, "copysign fmax heaviside", x, y),
            "clamp": lax.clamp(x, y, z),
            "literals": [jnp.where(x > y, z, each) for each in (-0.0, 0.1, -np.inf, np.nan)],
            "reduce_precision": [
                lax.reduce_precision(x, *bits) for bits in [(5, 10), (8, 7), (3, 0), (11, 52)]
            ],
        }

    p, q, r = operands["bool"]
    logic = "add multiply maximum minimum logical_and logical_or logical_xor equal less"
    return {
        "bool": [apply_functions(jnp, logic, p, q), ~p, lax.select(p, q, r)],
        **{name: apply_to_floats(*operands[name]) for name in FLOAT_TYPES},
    }


@register_suite(lambda rng: generate_operands(rng, ALL_TYPES, 1), [ONE_THREAD], is_identical)
def apply_conversions(**operands):
    def convert_array(x):
        converted = {name: lax.convert_element_type(x, name) for name in ALL_TYPES}
        if x.dtype == bool:
            return converted
        return converted, [x.view(name) for name in ("uint8", "int32", "uint64", "float32")]

    return {name: convert_array(x) for name, (x,) in operands.items()}


@register_suite(
    lambda rng: generate_operands(rng, FLOAT_TYPES, 2),
    [ONE_THREAD],
    functools.partial(is_close, relative=64, absolute=0),
)
def apply_elementary_functions(**operands):
    unary = (
        "exp expm1 log log1p log2 log10 cbrt sin cos tan tanh sinh cosh "
        "arcsin arccos arctan arcsinh arccosh arctanh reciprocal"
    )
    return {
        name: {
            **apply_functions(jnp, unary, x),
            **apply_functions(jnp, "power arctan2 hypot", x, y),
            **apply_functions(lax, "logistic rsqrt", x),
            "exp2": jnp.exp2(jnp.clip(x, -20, 20)),
            "integer_power": x**-3,
        }
        for name, (x, y) in operands.items()
    }


@register_suite(
    lambda rng: generate_operands(rng, FLOAT_TYPES, 2),
    [WARP],
    functools.partial(is_close, relative=1024, absolute=256),
)
def apply_special_functions(**operands):
    def apply_to_type(x, y):
        # Near a pole of the gamma function, the rounding of the reflection formula is amplified.
        regular = jnp.where((x < 0) & (x != jnp.floor(x)), jnp.floor(x % -8) + 0.25, x)
        probability = jnp.where(y > 0, x, jnp.abs(x) % 1)
        return {
            **apply_functions(special, "erf erfc ndtr log_ndtr expit i0e", x),
            **apply_functions(special, "gammaln digamma", regular),
            **apply_functions(special, "erfinv ndtri logit entr", probability),
            **apply_functions(special, "xlogy xlog1py", x, y),
            "logaddexp": jnp.logaddexp(x, y),
            "logsumexp": special.logsumexp(x.reshape(-1, 4), 1),
            "softmax": jax.nn.softmax(x.reshape(-1, 4)),
            "cumlogsumexp": lax.cumlogsumexp(x[:9]),
        }

    return {name: apply_to_type(*each) for name, each in operands.items()}


@register_suite(
    lambda rng: {"key_data": generate_values(rng, "uint32", 2)},
    [WARP],
    functools.partial(is_close, relative=1024, absolute=256),
)
def apply_samplers(key_data):
    key, random = jax.random.wrap_key_data(key_data), jax.random
    return {
        "split": random.key_data(random.split(random.fold_in(key, 5), 3)),
        "bits": random.bits(key, (LENGTH,), "uint8"),
        "uniform": random.uniform(key, (), "float64"),
        "normal": random.normal(key, (LENGTH,), "float32"),
        "randint": random.randint(key, (5,), -3, 1000, "int32"),
        "categorical": random.categorical(key, jnp.arange(6.0) / 3),
        "choice": random.choice(key, 5, (3,), p=jnp.arange(5) / 10),
        "permutation": random.permutation(key, 11),
        "gamma": random.gamma(key, 0.7),
        "poisson": random.poisson(key, 14.0),
    }


# Operations that move elements.


def generate_indexing_inputs(rng):
    return {
        "x": generate_small_values(rng, "float32", 5, 8),
        "n": generate_values(rng, "int32", 5, 8),
        "cube": generate_values(rng, "int16", 3, 4, 5),
        "indices": {name: generate_indices(rng, name, 5, 3) for name in INTEGER_TYPES},
    }


@register_suite(generate_indexing_inputs, [ONE_THREAD, WARP])
def apply_views(x, n, cube, indices):
    empty, start = x[:0], indices["int32"][0]
    table = np.arange(LENGTH).reshape(5, 8) ** 2
    return {
        "transpose": [x.T, cube.transpose(2, 0, 1), cube.transpose(1, 0, 2).reshape(6, 10).T],
        "unit_axes": x[None, :, None].transpose(2, 1, 0, 3),
        "reverse": [x[::-1], cube[::-1, :, ::-1]],
        "slice": [x[1:4, 2::3], x[4:, 7:], x[2, 3], cube[1:, ::2, 4]],
        "broadcast": [lax.broadcast_in_dim(x, (5, 2, 8), (0, 2)), x[:, :1] * x[:1], jnp.tile(n, 2)],
        "iota": [lax.broadcasted_iota(name, (3, 4), 1) for name in ("uint8", "float64")],
        "triangle": jnp.tril(x) + jnp.eye(5, 8),
        "concatenate": [jnp.vstack([x, empty, x[:1], -x]), jnp.hstack([x[0, :1], x[1, :2]])],
        "stack": [jnp.stack([x, x + 1], -1), jnp.stack(list(n[0])), jnp.split(x, [3], 1)],
        "roll": [jnp.roll(x, (1, -3), (0, 1)), jnp.roll(n, start[0] % 50)],
        "pad": [
            lax.pad(x, x[0, 0], [(2, -1, 1), (-3, 2, 2)]),
            lax.pad(x[0, :2], x[1, 1], [(-1, 1, 1)]),
            jnp.pad(empty, 1),
            *(jnp.pad(n, 2, mode) for mode in ("wrap", "reflect", "edge")),
        ],
        "tables": [x + table, table > 99, table.astype("int8"), -table / 3, np.full(9, True)],
        "select_n": lax.select_n(n % 3, x, -x, 2 * x),
        "empty": [empty.T + 1, empty.reshape(4, 0, 2), x[start[:0]]],
        "uninitialized": jnp.empty(6).at[:3].set(x[0, :3])[:3],
        "barrier": lax.optimization_barrier((x + 1, n)),
        "dynamic_slice": {
            name: lax.dynamic_slice(x, each[0, :2], (2, 3), allow_negative_indices=False)
            for name, each in indices.items()
        },
        "dynamic_index": [
            x[start[0]],
            x[start[0], start[1]],
            lax.dynamic_slice(x, start[:2], (5, 8)),
        ],
    }


@register_suite(generate_indexing_inputs, [ONE_THREAD, THREE_WARPS])
def apply_gathers(x, n, cube, indices):
    rows = indices["int32"]
    windows = lax.GatherDimensionNumbers((0, 2), (), (1, 0))
    take_elements = jax.vmap(lambda row, index: row[index], (1, 1), 1)
    return {
        "types": {
            name: lax.gather(x, each[:, :2], windows, (2, 3), mode="clip")
            for name, each in indices.items()
            if name not in {"uint32", "uint64", "int64"}
        },
        "modes": [n.at[rows].get(mode=mode) for mode in ("clip", "fill", "promise_in_bounds")],
        "columns": x[:, rows[0]],
        "points": cube[rows[:, 0], :, rows[:, 1]],
        "along_axis": jnp.take_along_axis(x, rows, 1),
        "batched": take_elements(x[:, :3], rows),
        "batched_windows": jax.vmap(lambda row, i: lax.dynamic_slice(row, i[:1], (3,)))(x, rows),
        "table": jnp.asarray(np.arange(8.0) ** 2)[rows],
        "nested": n[0][n[1][rows] % 8],
        "searchsorted": jnp.searchsorted(jnp.arange(-3.0, 4), x),
        "nonzero": jnp.nonzero(x[0] > 0, size=5),
        "repeat": jnp.repeat(x[0], n[0] % 3, total_repeat_length=10),
    }


@register_suite(generate_indexing_inputs, [ONE_THREAD, THREE_WARPS, SPILLING])
def apply_updates(x, n, cube, indices):
    rows = indices["int32"]
    distinct = (rows[0, 0] % 9 + 2 * jnp.arange(5)) % 11 - 1
    windows = lax.ScatterDimensionNumbers((1, 2), (), (0, 1))
    methods = "add subtract multiply min max"
    add_elements = jax.vmap(lambda row, index, update: row.at[index].add(update))
    blocks = cube.reshape(5, 4, 3)[:, :2].astype("int32")
    return {
        "elements": [apply_functions(y[0].at[rows], methods, y[:, :3]) for y in (x, n)],
        "rows": [apply_functions(y.at[rows[0]], "add max", y[:3]) for y in (x, n)],
        "columns": x.at[:, rows[0]].add(x[:, 3:6]),
        "points": n.at[rows[:, 0], rows[:, 1]].add(n[:, 0]),
        "set": [x.at[distinct].set(-x), x[0].at[rows].set(7), x.at[rows[0, 0], 2].set(x[1, 1])],
        "unique": n.at[distinct].add(n, unique_indices=True, wrap_negative_indices=False),
        "clip": [x[0].at[rows].add(1, mode="clip"), n.at[rows[0, 0]].set(n[0], mode="clip")],
        "apply": n[0].at[rows[0, 0]].apply(jnp.negative),
        "windows": [
            lax.scatter_add(y, rows[:, :2], blocks.astype(y.dtype), windows) for y in (x, n)
        ],
        "batched": [add_elements(y, rows, y[:, :3]) for y in (x, n)],
        "batched_scalar": add_elements(n, rows[:, 0], n[:, 0]),
        "batched_unit": add_elements(n[:, :1], rows[:, 0] % 2, n[:, 1]) + 1,
        "batched_slice": jax.vmap(lax.dynamic_update_slice)(x, x[:, :3], [rows[:, 0]]),
        "uniform": n[0, :3].at[rows].add(n[:, :3]),
        "empty": [x.at[rows[0, :0]].add(1), x[:0].at[rows[0]].add(1)],
        "static": [x.at[1:3, ::2].set(0), x.at[2].multiply(x[3])],
        "histogram": jnp.bincount(rows.ravel() % 9, length=7),
        "types": {
            name: lax.scatter_add(
                n[0].astype(name),
                each[..., None],
                each,
                lax.ScatterDimensionNumbers((), (0,), (0,)),
            )
            for name, each in indices.items()
        },
        "bool": (x[0] > 0).at[rows].max(x[:, :3] > 1),
        "dynamic_update_slice": [
            lax.dynamic_update_slice(x, update, rows[0, :2])
            for update in (x[:2, :3] + 9, x[:1, :1], x[::-1], x[:0])
        ],
    }


# Operations that combine many elements.


def generate_reduction_inputs(rng):
    return {
        "x": generate_small_values(rng, "float32", 3, 5, 14),
        "edges": generate_values(rng, "float64", 5, 14),
        "n": generate_values(rng, "int32", 5, 14),
        "narrow": generate_values(rng, "uint8", 5, 14),
    }


@register_suite(generate_reduction_inputs, [ONE_THREAD, THREE_WARPS, SPILLING])
def apply_reductions(x, edges, n, narrow):
    def combine_pairs(left, right):
        return left[0] + right[0], jnp.maximum(left[1], right[1])

    extrema = "max min argmax argmin"
    return {
        "axes": [x.sum(axes) for axes in (None, 0, 1, 2, (0, 2), (1, 2), ())],
        "ties": [apply_functions(jnp, extrema, x, axis) for axis in (None, 2)],
        "edges": [apply_functions(jnp, extrema, edges, axis) for axis in (None, 0, 1)],
        "integers": [n.sum(dtype="int32"), (n | 1).prod(1), narrow.sum(dtype="uint8")],
        "bitwise": [lax.reduce_xor(n, (0, 1)), lax.reduce_and(narrow, (0,))],
        "bool": apply_functions(jnp, "any all argmax count_nonzero", x[0] > -3, 1),
        "variadic": lax.reduce((n, narrow), (np.int32(0), np.uint8(0)), combine_pairs, (0, 1)),
        "empty": [x[:0].sum(), x[:, :0].prod(1), x[:0].sum(1), x[:0].max(initial=-5)],
        "single": [x[:1, :1, :1].sum(), x[:1].argmax(0)],
        "centered": x - x.max((1, 2), keepdims=True),
        "cumulative": apply_functions(lax, "cumsum cumprod cummax cummin", n, 1),
        "reverse_cumulative": [lax.cumsum(x, 1, reverse=True), lax.cummax(edges, 0, reverse=True)],
        "long_cumulative": [jnp.cumsum(x), jnp.cumsum(x[0, 0, :1]), jnp.cumsum(x[:0])],
        "associative_scan": lax.associative_scan(jnp.add, n[0]),
        "windows": [
            lax.reduce_window(x[0], -np.inf, lax.max, (2, 3), (2, 2), "SAME"),
            lax.reduce_window(x[0], 0.0, lax.add, (2, 3), (1, 2), [(1, 0), (2, 3)], (2, 1), (1, 3)),
            lax.reduce_window(x[0], 0.0, lax.add, (5, 13), (1, 1), "VALID"),
        ],
    }


@register_suite(generate_reduction_inputs, [ONE_THREAD, THREE_WARPS], is_identical)
def apply_sorts(x, edges, n, narrow):
    return {
        "sort": [jnp.sort(edges), jnp.sort(n, 0), jnp.sort(narrow, None), jnp.sort(x[0] > 0)],
        "argsort": [jnp.argsort(x, 1), jnp.argsort(edges), jnp.argsort(x[0], descending=True)],
        "two_keys": lax.sort((x[0], x[1], n), num_keys=2),
        "short": [jnp.argsort(x[0, 0, :length]) for length in (0, 1, 3)],
        "top_k": [lax.top_k(x, 3), lax.top_k(edges, 14), lax.top_k(narrow[0], 1)],
        "unique": jnp.unique(n[0] % 7, size=5, return_counts=True),
    }


@register_suite(generate_reduction_inputs, [ONE_THREAD, THREE_WARPS])
def apply_products(x, edges, n, narrow):
    convolve = lax.conv_general_dilated
    image = x.reshape(1, 6, 5, 7)
    filters = x.ravel()[:144].reshape(4, 6, 2, 3)
    return {
        "matrices": [x[0] @ x[1].T, x[0] @ x[1, 0], x.ravel() @ x.ravel(), n.T @ n],
        "einsum": [
            jnp.einsum(subscripts, x, x[::-1])
            for subscripts in ("bij,bkj->bik", "ibj,kbj->bki", "abc,abc->b", "abc,abd->dc")
        ],
        "outer": lax.dot_general(x[0, 0], x[1, :, 0], (((), ()), ((), ()))),
        "types": [
            narrow @ narrow.T,
            jnp.matmul(narrow, narrow.T, preferred_element_type="uint32"),
            (x[0] > 1) @ (x[1] > 1).T,
            edges[:, :1] @ edges[:1],
        ],
        "empty": [x[0, :, :0] @ x[1, :0], x[0, :0] @ x[1].T],
        "convolve": [
            jnp.convolve(x[0, 0], x[1, 0, :4], mode) for mode in ("full", "same", "valid")
        ],
        "convolve2d": signal.convolve2d(x[0], x[1, :3, :3], "same"),
        "dilated": convolve(image, filters, (2, 1), [(1, 2), (-1, 3)], (2, 1), (1, 2)),
        "layout": convolve(
            image, filters.T, (1, 1), "SAME", dimension_numbers=("WCHN", "HWIO", "HNCW")
        ),
        "groups": convolve(image, filters[:, :3], (1, 1), "VALID", feature_group_count=2),
        "batched": jax.vmap(jnp.convolve)(x[0], x[1, :, :3]),
    }


# Control flow.


def generate_loop_inputs(rng):
    return {
        "x": generate_values(rng, "int32", LENGTH),
        "y": generate_values(rng, "int32", LENGTH),
        "count": rng.integers(0, 6, CHAIN_COUNT, np.int32),
    }


@register_suite(generate_loop_inputs, [ONE_THREAD, THREE_WARPS, SPILLING])
def apply_control_flow(x, y, count):
    def run_loop(body, *carry):
        return lax.fori_loop(0, count, lambda step, values: body(step, *values), carry)

    def read_old_values(step, a, b):
        view, element = a[::-1][:7], a[step]
        a = a.at[step].set(a[step + 1] + 1).at[LENGTH - 1 - step].add(5)
        return a, b.at[:7].add(view * element)

    def run_nested_loop(step, a, b):
        inner = lax.fori_loop(0, step, lambda j, c: c.at[j].add(a[j + 1] + c[j + 2]), a)
        return lax.cond(inner.sum() % 2 == 0, lambda: (inner, a), lambda: (b, inner + b))

    def scan_row(carry, row):
        return jnp.roll(carry, 1) + row, (carry, carry.sum())

    branches = [lambda a, b: (b, a), lambda a, b: (a, a), lambda a, b: (a.at[3].set(b[0]), a[::-1])]
    tripled = 3 * x
    return {
        "swapped": run_loop(lambda step, a, b: (b, a), x, y),
        "rotated": run_loop(lambda step, a, b, c: (b, c + step, a), x[0], y[0], x[1]),
        "aliased": run_loop(lambda step, a, b: (a.at[step].add(1), b + a), tripled, tripled),
        "duplicated": run_loop(lambda step, a, b: (a + b,) * 2, x, y),
        "passed_through": run_loop(lambda step, a, b: (a, b + a[::-1]), x + 1, y),
        "captured": run_loop(lambda step, a: (a.at[step + 1].add(tripled[step]),), tripled),
        "replaced": run_loop(lambda step, a, b: (tripled, a), x, y),
        "stencil": run_loop(lambda step, a: (jnp.roll(a, 1) - 2 * jnp.roll(a, -1),), x),
        "transposed": run_loop(lambda step, a: (a.T + step,), x[:36].reshape(6, 6)),
        "overlapping": run_loop(lambda i, a: (lax.dynamic_update_slice(a, a[:30], [i + 1]),), x),
        "old_values": run_loop(read_old_values, x, y),
        "nested": run_loop(run_nested_loop, x, y),
        "empty_carry": run_loop(lambda step, a, b: (a + 1, b + 1), x[:0], y[:1]),
        "array_condition": lax.while_loop(lambda a: (a > 99).any(), lambda a: a[::-1] >> 3, x),
        "scan": [
            lax.scan(scan_row, y[:8], x.reshape(5, 8), reverse=each) for each in (False, True)
        ],
        "unrolled_scan": lax.scan(scan_row, y[:8], x.reshape(5, 8), unroll=2),
        "empty_scan": lax.scan(scan_row, y[:8], x.reshape(5, 8)[:0]),
        "switch": lax.switch(count - 1, branches, x, y),
        "batched_loop": jax.vmap(lambda n: lax.fori_loop(0, n % 4, lambda i, a: 3 * a + i, n))(x),
    }


@functools.cache
def get_reference(name):
    return make_reference(wrap_suite(name))


def wrap_suite(name):
    return wrap_stateless(lambda inputs: SUITES[name].function(**inputs))


@pytest.fixture(autouse=True)
def _enable_x64():
    with jax.enable_x64():
        yield


@pytest.mark.parametrize(
    ("name", "configuration"),
    [(name, each) for name, suite in SUITES.items() for each in suite.configurations],
    ids=str,
)
def test_operations_match_jax(cuda_target, name, configuration):
    suite = SUITES[name]
    launch = make_launcher(wrap_suite(name), cuda_target, configuration)

    @settings(quick, phases=[Phase.generate])  # a smaller seed gives no simpler data
    @given(st.integers(min_value=0))
    def compare_results(seed):
        arguments = (), (), [suite.generate_inputs(np.random.default_rng(seed))], ()
        actual, expected = launch(*arguments)[2], get_reference(name)(*arguments)[2]
        mismatches = find_mismatches(actual, expected, suite.is_match)
        assert not mismatches, "\n".join(mismatches)

    compare_results()


# The two longest sources are left out: they consist of the operations of the others.
@pytest.mark.parametrize("name", sorted(SUITES.keys() - {"samplers", "special_functions"}))
def test_sources_compile_with_nvrtc(name):
    pytest.importorskip("cuda.bindings")
    suite = SUITES[name]
    leaves, tree = jax.tree.flatten(suite.generate_inputs(np.random.default_rng(0)))
    kernel = build_kernel(
        lambda *inputs: suite.function(**jax.tree.unflatten(tree, inputs)),
        *(each[0] for each in leaves),
        thread_count=32,
    )
    assert ".entry run_chains" in nvrtc.compile_ptx(H100, kernel.source)
