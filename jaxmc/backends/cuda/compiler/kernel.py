"""The compiler's entry point: from the body of a one-chain function to a kernel for all chains."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from jaxmc.backends.cuda.compiler.barriers import insert_barriers
from jaxmc.backends.cuda.compiler.builder import Builder, Value
from jaxmc.backends.cuda.compiler.frames import Constants, Frame
from jaxmc.backends.cuda.compiler.ir import Region, Variable
from jaxmc.backends.cuda.compiler.memory import assign_storage
from jaxmc.backends.cuda.compiler.program import WARP_SIZE, Buffer, Storage
from jaxmc.backends.cuda.compiler.source import format_block, format_parameter, format_scope
from jaxmc.backends.cuda.compiler.translation import assign_buffers, emit_region

KERNEL_NAME = "run_chains"


class Signature(NamedTuple):
    """How many arrays a function takes of each kind, in this order.

    It returns the new state and totals, and then any outputs.

    Attributes:
        state: each chain has its own, which is updated in place.
        totals: all chains add to them.
        inputs: each chain has its own, which it only reads.
        shared: all chains read them.
    """

    state: int
    totals: int
    inputs: int
    shared: int


@dataclass(frozen=True, eq=False)
class Kernel:
    """A kernel, whose parameters are in the order in which XLA passes buffers.

    That is the function's arguments, `constants`, the function's results, and a workspace if
    `workspace_bytes` is not 0. Empty arrays are left out. A result must be the same buffer as the
    state or total that it replaces.

    Attributes:
        shared_bytes, workspace_bytes: for each chain.
    """

    source: str
    constants: list[NDArray[Any]]
    thread_count: int
    shared_bytes: int
    workspace_bytes: int


def compile_kernel(
    region: Region, signature: Signature, thread_count: int, shared_limit: int
) -> Kernel:
    """Compile for `thread_count` threads and `shared_limit` bytes of shared memory per chain."""
    updated_count = signature.state + signature.totals
    _check_updated_types(region.arguments[:updated_count], region.results[:updated_count])
    state = _make_parameters("state", region.arguments[: signature.state], Storage.OUTPUT)
    totals = _make_parameters(
        "total", region.arguments[signature.state : updated_count], Storage.ACCUMULATOR
    )
    inputs = _make_parameters("input", region.arguments[updated_count:], Storage.INPUT)
    outputs = _make_parameters("output", region.results[updated_count:], Storage.OUTPUT)

    builder = Builder(thread_count)
    constants: Constants = {}
    arguments = {
        variable: _read_parameter(builder, buffer, variable)
        for variable, buffer in zip(region.arguments, [*state, *totals, *inputs], strict=True)
    }
    # A state is copied to faster memory before it is changed, unless it would not fit.
    in_place = [each for each in state if each.nbytes > shared_limit]
    results = emit_region(Frame(builder, constants, region, arguments, in_place), region)
    outputs = _adopt_outputs(builder, outputs, results[updated_count:])
    assign_buffers(builder, results, [*state, *totals, *outputs])

    sizes = assign_storage(builder.block, thread_count, shared_limit)
    if thread_count > 1:
        insert_barriers(builder.block)

    workspace = Buffer("workspace", np.dtype(np.int8), sizes[Storage.WORKSPACE], Storage.OUTPUT)
    aliases = [Buffer(f"old_{x.name}", x.dtype, x.size, Storage.OUTPUT) for x in (*state, *totals)]
    parameters = [*aliases, *inputs, *constants.values(), *state, *totals, *outputs, workspace]
    per_chain = [*state, *inputs[: signature.inputs], *outputs, workspace]
    body = [
        f"constexpr int THREADS = {thread_count};",
        "const int64 chain = (int64(blockIdx.x) * blockDim.x + threadIdx.x) / THREADS;",
        f"int8 *shared = shared_memory + threadIdx.x / THREADS * {sizes[Storage.SHARED]};",
        *(f"{each.name} += chain * {each.size};" for each in per_chain if each.size),
        *format_block(builder.block),
    ]
    declarations = ",\n    ".join(format_parameter(each) for each in parameters if each.size)
    header = f"KERNEL({max(thread_count, WARP_SIZE)}) {KERNEL_NAME}(\n    {declarations})"
    return Kernel(
        source="\n".join(format_scope(header, body)) + "\n",
        constants=[np.frombuffer(data, dtype) for dtype, data in constants],
        thread_count=thread_count,
        shared_bytes=sizes[Storage.SHARED],
        workspace_bytes=workspace.size,
    )


def _check_updated_types(arguments: Sequence[Variable], results: Sequence[Variable]) -> None:
    """A result of another shape or type would overrun the buffer that it replaces."""
    expected, actual = (
        [f"{each.dtype}{list(each.shape)}" for each in group] for group in (arguments, results)
    )
    if actual != expected:
        raise TypeError(f"the function returned state and totals of {actual}, expected {expected}")


def _make_parameters(prefix: str, variables: Sequence[Variable], storage: Storage) -> list[Buffer]:
    return [
        Buffer(f"{prefix}{number}", variable.dtype, variable.size, storage)
        for number, variable in enumerate(variables)
    ]


def _read_parameter(builder: Builder, buffer: Buffer, variable: Variable) -> Value:
    """Scalars are loaded once, at the start."""
    value = builder.view_buffer(buffer, variable.shape)
    if variable.size == 1 and buffer.storage != Storage.ACCUMULATOR:
        return builder.materialize_value(value)
    return value


def _adopt_outputs(builder: Builder, outputs: list[Buffer], results: list[Value]) -> list[Buffer]:
    """Make a temporary that holds a whole output the parameter itself, which saves a copy."""
    adopted = []
    for output, result in zip(outputs, results, strict=True):
        buffer = result.buffer
        if buffer and buffer.storage == Storage.TEMPORARY:
            buffer.storage = Storage.OUTPUT
            adopted.append(buffer)
        else:
            adopted.append(output)
    return adopted
