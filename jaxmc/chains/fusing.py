"""Keeping the host out of a loop: one machine-code function on CPU, one CUDA graph on a GPU.

XLA:CPU dispatches each operation of a loop separately, at about 30 ns each, unless it has tagged
the loop as small. Tagging the call ourselves gets one function at any size. XLA:GPU copies a loop's
condition back to the host at every turn, unless the loop is part of a command buffer.
"""

import functools
import re
from collections.abc import Callable
from typing import Any

import jax
from jax import Array, lax
from jax.experimental.xla_metadata import set_xla_metadata
from jax.extend.core import Jaxpr, JaxprEqn, jaxpr_as_fun, jaxprs_in_params

MOST_UNROLLED = 32  # steps; the loop round them then adds a tenth of a launch to each
LOOP = re.compile("while|scan")
BODIES = {("while", "body_jaxpr"), ("scan", "jaxpr")}  # a loop's primitive, and its parameter

COMPILER_OPTIONS: dict[str, dict[str, Any]] = {
    "cpu": {
        "xla_cpu_prefer_vector_width": 512,
        "xla_disable_hlo_passes": "cpu-parallel-task-assigner",  # the schedule has the threads
    },
    "gpu": {
        "xla_gpu_enable_command_buffer": "FUSION,WHILE,CONDITIONAL",
        "xla_gpu_graph_min_graph_size": 1,
    },
}

# Operations that XLA:CPU leaves to its runtime, which such a function cannot call.
UNFUSIBLE = re.compile(
    "scatter|sort|top_k|dot_general|conv_|fft|callback|debug|ffi|solve|^(lu|qr|svd|eigh?|cholesky)$"
)


def as_one_function(kernel: Callable[..., Any], read_only: int = 0) -> Callable[..., Any]:
    """`kernel(fused, *arguments)` as a function of the arguments, fused if XLA:CPU can do that.

    XLA aborts the process if such a function has an argument that it does not use ("All or none of
    the slices should have an explicit index", in its `IrEmitter`). So the last `read_only`
    arguments, which a user's code may well ignore, are also returned from it.
    """

    def returning(*arguments: Any) -> Any:
        return kernel(True, *arguments), arguments[len(arguments) - read_only :]

    def fused(*arguments: Any) -> Any:
        jaxpr, result = jax.make_jaxpr(returning, return_shape=True)(*arguments)
        if _holds(UNFUSIBLE, jaxpr.jaxpr):
            return kernel(False, *arguments)
        if jax.__version_info__ >= (0, 12):
            jaxpr = _with_tagged_bodies(jaxpr)
        leaves = _tagged(jaxpr, "whole")(*jax.tree.leaves(arguments))
        tagged = jax.tree.unflatten(jax.tree.structure(result), leaves)
        return (lax.optimization_barrier(tagged) if read_only else tagged)[0]

    return fused


def _tagged(jaxpr: Jaxpr, name: str) -> Callable[..., list[Array]]:
    """A function that runs the jaxpr in a tagged call, which has this name in XLA's listings."""
    function: Any = jaxpr_as_fun(jaxpr)
    function.__name__ = name
    return lambda *arguments: set_xla_metadata(
        jax.jit(function)(*arguments), xla_cpu_small_call="true", inlineable="false"
    )


def _with_tagged_bodies(closed: Jaxpr) -> Jaxpr:
    """The same program, with the body of every loop a tagged call of its own.

    From JAX 0.12, XLA ignores the tag round a loop whose body has two independent operations on
    arrays of 256 KiB, even if they read one entry each. A body that is one call has none.
    """

    def parameter(equation: JaxprEqn, name: str, value: Any) -> Any:
        if name == "branches":
            return tuple(map(_with_tagged_bodies, value))
        if not isinstance(value, Jaxpr):
            return value
        inner = _with_tagged_bodies(value)
        if (equation.primitive.name, name) not in BODIES:
            return inner
        return jax.make_jaxpr(_tagged(inner, "body"))(*inner.in_avals)

    equations = [
        each.replace(params={name: parameter(each, name, x) for name, x in each.params.items()})
        for each in closed.jaxpr.eqns
    ]
    return closed.replace(jaxpr=closed.jaxpr.replace(eqns=equations))


def stored(array: Array) -> Array:
    """End a fusion here on CPU. A fused loop cannot hold an `optimization_barrier`."""

    def call(array: Array) -> Array:
        return set_xla_metadata(_identity(array), inlineable="false")

    return lax.platform_dependent(array, cpu=call, default=lambda array: array)


@jax.jit
def _identity(array: Array) -> Array:
    return array


def repeat[Carry](fused: bool, times: int, step: Callable[[Carry], Carry], carry: Carry) -> Carry:
    """Take a step so many times: in a loop on CPU, and written out on an accelerator.

    There each turn of a loop launches a count, a test and copies, which can be most of a step's
    launches. A step with a loop of its own gains too little to be compiled so often.
    """
    once = jax.jit(step, inline=True)  # so that it is traced once

    def looped(carry: Carry, unroll: int = 1) -> Carry:
        return lax.fori_loop(0, times, lambda _, carry: once(carry), carry, unroll=unroll)

    if fused or _holds(LOOP, once.trace(carry).jaxpr.jaxpr):
        return looped(carry)
    unrolled = functools.partial(looped, unroll=min(times, MOST_UNROLLED))
    return lax.platform_dependent(carry, cpu=looped, default=unrolled)


def _holds(names: re.Pattern[str], jaxpr: Jaxpr) -> bool:
    """Whether a CPU would run any operation with one of these names."""
    for equation in jaxpr.eqns:
        inner = list(jaxprs_in_params(equation.params))
        if platforms := equation.params.get("branches_platforms"):
            inner = [inner[next(i for i, of in enumerate(platforms) if of is None or "cpu" in of)]]
        if names.search(equation.primitive.name) or any(_holds(names, each) for each in inner):
            return True
    return False
