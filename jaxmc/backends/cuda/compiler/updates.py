"""Operations that overwrite part of an array, in place if nothing else needs the old one."""

import math
from collections.abc import Sequence

from jaxmc.backends.cuda.compiler.builder import MISUSED_TOTAL, Coordinate, Index, Value
from jaxmc.backends.cuda.compiler.expressions import get_unsigned_type
from jaxmc.backends.cuda.compiler.frames import Frame
from jaxmc.backends.cuda.compiler.ir import Operation, UnsupportedOperation
from jaxmc.backends.cuda.compiler.program import Buffer, Storage
from jaxmc.backends.cuda.compiler.views import WindowAxes, shift_index


def emit_dynamic_update_slice(frame: Frame, operation: Operation) -> list[Value]:
    builder, shape = frame.builder, operation.output.shape
    target = frame.acquire_buffer(operation.inputs[0])
    update, *starts = (frame[each] for each in operation.inputs[1:])

    def write_element(flat: Coordinate) -> None:
        offsets = builder.unflatten_index(flat, update.shape)
        corner = [builder.read_value(each) for each in starts]
        index = shift_index(builder, offsets, corner, update.shape, shape)
        element = builder.read_value(update, offsets)
        builder.store_element(target, builder.flatten_index(index, shape), element)

    builder.emit_loop(update.size, write_element, target)
    return [builder.view_buffer(target, shape)]


def emit_scatter(frame: Frame, operation: Operation) -> list[Value]:
    """Updates that could meet at one element are made by one thread, in order, or atomically."""
    builder = frame.builder
    scatter = _Scatter(frame, operation)
    shape = scatter.updates[0].shape
    parallel_axes = scatter.find_parallel_axes()
    serial_axes = [axis for axis in range(len(shape)) if axis not in parallel_axes]
    parallel_shape = tuple(shape[axis] for axis in parallel_axes)
    serial_shape = tuple(shape[axis] for axis in serial_axes)

    def update_serially(parallel: Coordinate) -> None:
        outer = dict(
            zip(parallel_axes, builder.unflatten_index(parallel, parallel_shape), strict=True)
        )

        def update_element(serial: Coordinate) -> None:
            inner = zip(serial_axes, builder.unflatten_index(serial, serial_shape), strict=True)
            coordinates = outer | dict(inner)
            scatter.update_element([coordinates[axis] for axis in range(len(shape))])

        builder.emit_serial_loop(math.prod(serial_shape), update_element)

    if operation.output.size:  # or else every update is out of bounds
        builder.emit_loop(math.prod(parallel_shape), update_serially, scatter.targets[0])
    return [builder.view_buffer(each, operation.output.shape) for each in scatter.targets]


class _Scatter:
    """The operands of one scatter, with its targets in buffers that may be overwritten."""

    def __init__(self, frame: Frame, operation: Operation) -> None:
        self.frame = frame
        self.operation = operation
        count = len(operation.outputs)
        self.targets = [frame.acquire_buffer(each) for each in operation.inputs[:count]]
        self.indices, *self.updates = (frame[each] for each in operation.inputs[count:])
        numbers = operation.attributes["scatter_dimension_numbers"]
        self.axes = WindowAxes(
            numbers.update_window_dims,
            numbers.inserted_window_dims,
            numbers.scattered_dims_to_operand_dims,
            dict(
                zip(numbers.input_batching_dims, numbers.scatter_indices_batching_dims, strict=True)
            ),
            numbers.index_vector_dim,
        )
        self.window = [1] * len(operation.output.shape)
        for axis, window_axis in self.axes.pair_window_axes(len(self.window)).items():
            self.window[axis] = self.updates[0].shape[window_axis]
        # Updates that differ along these axes go to different batches of the target.
        rank = len(self.updates[0].shape)
        others = [axis for axis in range(rank) if axis not in self.axes.window]
        self.batch_axes = [
            others[axis - (axis > self.axes.index_vector)] for axis in self.axes.batching.values()
        ]
        self.is_atomic = self._needs_atomics(self.targets)

    def _needs_atomics(self, targets: Sequence[Buffer]) -> bool:
        """Sums of 32-bit integers are atomic, since their order does not matter."""
        (combiner,) = self.operation.regions
        is_integer_sum = (
            [each.name for each in combiner.operations] == ["add"]
            and {*combiner.operations[0].inputs} == {*combiner.arguments}
            and targets[0].dtype.name in {"int32", "uint32"}
        )
        if any(each.storage == Storage.ACCUMULATOR for each in targets):
            if not is_integer_sum:
                raise UnsupportedOperation(MISUSED_TOTAL)
            return True
        is_cooperative = self.frame.builder.thread_count > 1 and targets[0].storage != Storage.LOCAL
        return is_integer_sum and is_cooperative and not self._has_distinct_targets()

    def _has_distinct_targets(self) -> bool:
        batch_count = math.prod(self.updates[0].shape[axis] for axis in self.batch_axes)
        is_one_window = self.updates[0].size == batch_count * math.prod(self.window)
        return is_one_window or bool(self.operation.attributes.get("unique_indices"))

    def find_parallel_axes(self) -> Sequence[int]:
        """Return the axes of the updates that different threads may share."""
        if self.is_atomic or self._has_distinct_targets():
            return range(len(self.updates[0].shape))
        windows_align = all(self.window[axis] == 1 for axis in self.axes.indexed)
        return sorted([*self.batch_axes, *(self.axes.window if windows_align else [])])

    def update_element(self, index: Index) -> None:
        """Emit one update. As in XLA, a window that is partly out of bounds is dropped whole."""
        builder, shape = self.frame.builder, self.operation.output.shape
        corner, target = self.axes.locate_element(builder, index, self.indices, len(shape))
        updates = [builder.read_value(each, index) for each in self.updates]
        unsigned = get_unsigned_type(self.indices.dtype)
        conditions = [f"{updates[0]} != 0"] if self.is_atomic else []
        for axis in self.axes.indexed:
            conditions.append(f"({unsigned}){corner[axis]} <= {shape[axis] - self.window[axis]}")
        with builder.open_scope(f"if ({' && '.join(conditions) or 'true'})"):
            for axis in self.axes.indexed:
                target[axis] = builder.compute_index(f"{corner[axis]} + {target[axis]}")
            self._combine_elements(builder.flatten_index(target, shape), updates)

    def _combine_elements(self, flat: Coordinate, updates: list[str]) -> None:
        builder = self.frame.builder
        if self.is_atomic:
            element = builder.access_element(self.targets[0], flat, writes=True)
            builder.emit_line(f"atomicAdd(&{element}, {updates[0]});")
            return
        old = [
            builder.declare_variable(each.dtype, builder.access_element(each, flat))
            for each in self.targets
        ]
        new = self.frame.apply_region(self.operation.regions[0], [*old, *updates])
        for target, element in zip(self.targets, new, strict=True):
            builder.store_element(target, flat, element)
