"""Translating regions and their control flow to a `program`."""

from collections.abc import Callable, Sequence

from jaxmc.backends.cuda.compiler import reductions, updates
from jaxmc.backends.cuda.compiler.builder import Builder, Value
from jaxmc.backends.cuda.compiler.frames import Frame
from jaxmc.backends.cuda.compiler.fusion import find_stored_variables
from jaxmc.backends.cuda.compiler.ir import Operation, Region
from jaxmc.backends.cuda.compiler.program import Buffer, Loop, Storage, Switch


def emit_region(frame: Frame, region: Region) -> list[Value]:
    """Append the region's statements to the builder's block, and return its results."""
    stored = find_stored_variables(region)
    for operation in region.operations:
        if emit := EMITTERS.get(operation.name):
            outputs = emit(frame, operation)
        else:
            value = frame.make_view(operation)
            if operation.output in stored:
                value = frame.builder.materialize_value(value)
            outputs = [value]
        frame.finish_operation(operation, outputs)
    return [frame[each] for each in region.results]


def assign_buffers(builder: Builder, values: Sequence[Value], buffers: Sequence[Buffer]) -> None:
    """Copy each value to its buffer, as if all were read before any is written."""
    moves = {
        buffer: value
        for buffer, value in zip(buffers, values, strict=True)
        if value.buffer is not buffer
    }
    for buffer, value in moves.items():
        if not value.sources.isdisjoint(moves):
            moves[buffer] = builder.materialize_value(value)
    for buffer, value in moves.items():
        builder.copy_value(value, buffer)


def emit_while(frame: Frame, operation: Operation) -> list[Value]:
    """Each variable that the loop changes has one buffer, which the body updates in place."""
    builder = frame.builder
    condition, body = operation.regions
    buffers = {
        position: frame.acquire_buffer(variable)
        for position, variable in enumerate(operation.inputs)
        if body.results[position] is not body.arguments[position]
    }
    carry = [
        builder.view_buffer(buffers[position], each.shape) if position in buffers else frame[each]
        for position, each in enumerate(operation.inputs)
    ]
    with builder.open_block() as condition_block:
        (result,) = emit_region(frame.enter_region(condition, carry), condition)
        predicate = _store_scalar(builder, result)
    with builder.open_block() as body_block:
        results = emit_region(frame.enter_region(body, carry, buffers.values()), body)
        assign_buffers(builder, [results[position] for position in buffers], [*buffers.values()])
    builder.block.nodes.append(Loop(condition_block, predicate, body_block))
    return carry


def emit_case(frame: Frame, operation: Operation) -> list[Value]:
    builder = frame.builder
    switch = Switch(_store_scalar(builder, frame[operation.inputs[0]]), [])
    buffers = builder.allocate_outputs(operation.outputs)
    for region in operation.regions:
        with builder.open_block() as block:
            results = emit_region(frame.enter_region(region, []), region)
            if not switch.blocks:  # a total is never copied, so every branch must return it
                buffers = list(map(_prefer_total, results, buffers))
            assign_buffers(builder, results, buffers)
        switch.blocks.append(block)
    builder.block.nodes.append(switch)
    shapes = (each.shape for each in operation.outputs)
    return list(map(builder.view_buffer, buffers, shapes))


def _prefer_total(value: Value, default: Buffer) -> Buffer:
    """Return the buffer of `value` if that is a total, and else `default`."""
    return value.buffer if value.buffer and value.buffer.storage == Storage.ACCUMULATOR else default


def _store_scalar(builder: Builder, value: Value) -> Buffer:
    buffer = builder.allocate_buffer(1, value.dtype)
    builder.copy_value(value, buffer)
    return buffer


EMITTERS: dict[str, Callable[[Frame, Operation], list[Value]]] = {
    "case": emit_case,
    "convolution": reductions.emit_convolution,
    "dot_general": reductions.emit_dot_general,
    "dynamic_update_slice": updates.emit_dynamic_update_slice,
    "reduce": reductions.emit_reduce,
    "reduce_window": reductions.emit_reduce_window,
    "scatter": updates.emit_scatter,
    "sort": reductions.emit_sort,
    "while": emit_while,
}
