"""The values of one region's variables, and which of their buffers may be overwritten."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from jaxmc.backends.cuda.compiler.builder import MISUSED_TOTAL, Builder, Value
from jaxmc.backends.cuda.compiler.expressions import format_literal
from jaxmc.backends.cuda.compiler.ir import Operation, Region, UnsupportedOperation, Variable
from jaxmc.backends.cuda.compiler.program import Buffer, Storage
from jaxmc.backends.cuda.compiler.views import LOADERS

type Constants = dict[tuple[np.dtype[Any], bytes], Buffer]


class Frame:
    """The live variables of a region that is being translated.

    Attributes:
        constants: the tables that the kernel takes as extra inputs, by their type and contents.
        writable: the buffers of enclosing regions that this one may overwrite.
    """

    def __init__(
        self,
        builder: Builder,
        constants: Constants,
        region: Region,
        values: dict[Variable, Value],
        writable: Iterable[Buffer] = (),
    ) -> None:
        self.builder = builder
        self.constants = constants
        self.writable = set(writable)
        self._remaining = Counter(region.iter_uses())
        self._acquired: Counter[Variable] = Counter()
        self._values = {each: value for each, value in values.items() if self._remaining[each]}

    def __getitem__(self, variable: Variable) -> Value:
        return self._values[variable]

    def enter_region(
        self, region: Region, arguments: Sequence[Value], writable: Iterable[Buffer] = ()
    ) -> "Frame":
        """Return the frame of a region of the current operation."""
        values = {each: self[each] for each in region.captures}
        values.update(zip(region.arguments, arguments, strict=True))
        return Frame(self.builder, self.constants, region, values, writable)

    def finish_operation(self, operation: Operation, outputs: Sequence[Value]) -> None:
        """Bind the operation's outputs, and forget the variables that it was the last to use."""
        self._acquired.clear()
        self._remaining.subtract(operation.uses)
        self._values.update(zip(operation.outputs, outputs, strict=True))
        for variable in (*operation.uses, *operation.outputs):
            if not self._remaining[variable]:
                self._values.pop(variable, None)

    def acquire_buffer(self, variable: Variable) -> Buffer:
        """Return a buffer that holds an input of the current operation, and may be overwritten.

        That is the input's own buffer, unless other values still read it. Then either the input or
        those values are copied, whichever is less.
        """
        buffer = self[variable].buffer
        self._acquired[variable] += 1
        readers = [
            each
            for each, value in self._values.items()
            if buffer in value.sources and self._remaining[each] > self._acquired[each]
        ]
        if buffer and buffer.storage == Storage.ACCUMULATOR:
            if readers:  # they would see the additions
                raise UnsupportedOperation(MISUSED_TOTAL)
            return buffer
        is_writable = buffer in self.writable or buffer in self.builder.block.buffers
        if buffer and is_writable and sum(each.size for each in readers) < buffer.size:
            for reader in readers:
                self._values[reader] = self.builder.materialize_value(self[reader])
            return buffer
        copy = self.builder.allocate_buffer(variable.size, variable.dtype)
        self.builder.copy_value(self[variable], copy)
        return copy

    def make_view(self, operation: Operation) -> Value:
        """Return the value of a constant or of one of the `views`. No code is emitted yet."""
        builder, output = self.builder, operation.output
        if operation.name == "constant":
            return self._make_constant(np.broadcast_to(operation.attributes["value"], output.shape))
        if operation.name not in LOADERS:
            raise UnsupportedOperation(f"the operation {operation.name}")
        inputs = [self[each] for each in operation.inputs]
        if operation.name == "reshape" and inputs[0].buffer:
            return builder.view_buffer(inputs[0].buffer, output.shape)
        return Value(
            output.shape,
            output.dtype,
            lambda index: LOADERS[operation.name](builder, operation, index, *inputs),
            frozenset().union(*(each.sources for each in inputs)),
        )

    def apply_region(self, region: Region, operands: Sequence[str]) -> list[str]:
        """Emit a reducer or comparator within the current statement, and return its results."""
        arguments = [
            _make_scalar(variable, operand)
            for variable, operand in zip(region.arguments, operands, strict=True)
        ]
        frame = self.enter_region(region, arguments)
        for operation in region.operations:
            value = frame.make_view(operation)
            if value.size == 1:  # evaluated now, which keeps the recursion shallow
                self.builder.read_value(value)
            frame.finish_operation(operation, [value])
        return [self.builder.read_value(frame[each]) for each in region.results]

    def _make_constant(self, data: NDArray[Any]) -> Value:
        """An element at a fixed index is a literal. Any other is read from an extra input."""
        bits = data.view(f"u{data.itemsize}")
        is_uniform = bool((bits == bits.flat[0]).all()) if data.size else True

        def load(index: Sequence[int | str]) -> str:
            flat = 0 if is_uniform else self.builder.flatten_index(index, data.shape)
            if isinstance(flat, int):
                return format_literal(data.flat[flat])
            buffer = Buffer(f"table{len(self.constants)}", data.dtype, data.size, Storage.INPUT)
            buffer = self.constants.setdefault((data.dtype, data.tobytes()), buffer)
            return self.builder.access_element(buffer, flat)

        return Value(data.shape, data.dtype, load)


def _make_scalar(variable: Variable, expression: str) -> Value:
    return Value(variable.shape, variable.dtype, lambda _: expression)
