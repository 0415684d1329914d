"""Operations that compute each element from a few others, and so need no buffer of their own.

Each function takes the builder, the operation, the index of an output element and the input values.
It emits the code for that element, and returns an expression for it.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from jaxmc.backends.cuda.compiler.builder import Builder, Coordinate, Index, Value
from jaxmc.backends.cuda.compiler.expressions import ELEMENTWISE, format_expression, get_c_type
from jaxmc.backends.cuda.compiler.ir import Operation, Shape


def load_elementwise(builder: Builder, operation: Operation, index: Index, *inputs: Value) -> str:
    operands = [builder.read_value(each, index) for each in inputs]
    return builder.declare_variable(operation.output.dtype, format_expression(operation, operands))


def load_iota(builder: Builder, operation: Operation, index: Index) -> str:
    return f"{get_c_type(operation.output.dtype)}({index[operation.attributes['iota_dimension']]})"


def load_broadcast(builder: Builder, operation: Operation, index: Index, operand: Value) -> str:
    axes = zip(operation.attributes["broadcast_dimensions"], operand.shape, strict=True)
    return builder.read_value(operand, [index[axis] if length > 1 else 0 for axis, length in axes])


def load_reshape(builder: Builder, operation: Operation, index: Index, operand: Value) -> str:
    shape = operation.output.shape
    if [n for n in shape if n > 1] == [n for n in operand.shape if n > 1]:
        kept = (each for each, length in zip(index, shape, strict=True) if length > 1)
        return builder.read_value(operand, [next(kept) if n > 1 else 0 for n in operand.shape])
    flat = builder.flatten_index(index, shape)
    return builder.read_value(operand, builder.unflatten_index(flat, operand.shape))


def load_transpose(builder: Builder, operation: Operation, index: Index, operand: Value) -> str:
    inverse = np.argsort(operation.attributes["permutation"])
    return builder.read_value(operand, [index[axis] for axis in inverse])


def load_reverse(builder: Builder, operation: Operation, index: Index, operand: Value) -> str:
    source = list(index)
    for axis in operation.attributes["dimensions"]:
        source[axis] = builder.add_scaled(operand.shape[axis] - 1, index[axis], -1)
    return builder.read_value(operand, source)


def load_slice(builder: Builder, operation: Operation, index: Index, operand: Value) -> str:
    starts, strides = operation.attributes["start_indices"], operation.attributes["strides"]
    return builder.read_value(operand, list(map(builder.add_scaled, starts, index, strides)))


def load_dynamic_slice(
    builder: Builder, operation: Operation, index: Index, operand: Value, *starts: Value
) -> str:
    corner = [builder.read_value(each) for each in starts]
    window = operation.output.shape
    return builder.read_value(operand, shift_index(builder, index, corner, window, operand.shape))


def load_concatenate(builder: Builder, operation: Operation, index: Index, *parts: Value) -> str:
    axis = operation.attributes["dimension"]
    coordinate = index[axis]
    parts = tuple(part for part in parts if part.size)
    starts = np.cumsum([0, *(part.shape[axis] for part in parts)]).tolist()

    def read_part(number: int) -> str:
        shifted = builder.add_scaled(coordinate, -starts[number])
        return builder.read_value(parts[number], [*index[:axis], shifted, *index[axis + 1 :]])

    def bisect_parts(first: int, stop: int) -> None:
        if stop - first == 1:
            builder.emit_line(f"{element} = {read_part(first)};")
            return
        middle = (first + stop) // 2
        with builder.open_scope(f"if ({coordinate} < {starts[middle]})"):
            bisect_parts(first, middle)
        with builder.open_scope("else"):
            bisect_parts(middle, stop)

    if isinstance(coordinate, int):
        return read_part(int(np.searchsorted(starts, coordinate, "right")) - 1)
    element = builder.declare_variable(operation.output.dtype, "0")
    bisect_parts(0, len(parts))
    return element


def load_pad(
    builder: Builder, operation: Operation, index: Index, operand: Value, fill: Value
) -> str:
    lows = operation.attributes["edge_padding_low"]
    dilations = [1 + each for each in operation.attributes["interior_padding"]]
    return read_padded(builder, operand, index, lows, dilations, builder.read_value(fill))


def load_gather(
    builder: Builder, operation: Operation, index: Index, operand: Value, indices: Value
) -> str:
    numbers = operation.attributes["dimension_numbers"]
    axes = WindowAxes(
        numbers.offset_dims,
        numbers.collapsed_slice_dims,
        numbers.start_index_map,
        dict(zip(numbers.operand_batching_dims, numbers.start_indices_batching_dims, strict=True)),
        numbers.index_vector_dim,
    )
    corner, offsets = axes.locate_element(builder, index, indices, len(operand.shape))
    window = operation.attributes["slice_sizes"]
    return builder.read_value(operand, shift_index(builder, offsets, corner, window, operand.shape))


def load_bitcast(builder: Builder, operation: Operation, index: Index, operand: Value) -> str:
    """Where the types differ in width, the narrow one has a last axis of little-endian pieces."""
    dtype = operation.output.dtype
    old_bits, new_bits = 8 * operand.dtype.itemsize, 8 * dtype.itemsize

    def read_bits(source: Index) -> str:
        return f"hlo::bit_cast<uint{old_bits}>({builder.read_value(operand, source)})"

    if old_bits == new_bits:
        bits = read_bits(index)
    elif old_bits > new_bits:
        bits = f"{read_bits(index[:-1])} >> {index[-1]} * {new_bits}"
    else:
        bits = " | ".join(
            f"uint{new_bits}({read_bits([*index, piece])}) << {piece * old_bits}"
            for piece in range(new_bits // old_bits)
        )
    expression = f"hlo::bit_cast<{get_c_type(dtype)}>(uint{new_bits}({bits}))"
    return builder.declare_variable(dtype, expression)


LOADERS: dict[str, Callable[..., str]] = {
    **dict.fromkeys(ELEMENTWISE, load_elementwise),
    "bitcast_convert": load_bitcast,
    "broadcast_in_dim": load_broadcast,
    "concatenate": load_concatenate,
    "dynamic_slice": load_dynamic_slice,
    "gather": load_gather,
    "iota": load_iota,
    "pad": load_pad,
    "reshape": load_reshape,
    "reverse": load_reverse,
    "slice": load_slice,
    "transpose": load_transpose,
}


class WindowAxes(NamedTuple):
    """The dimension numbers of a gather or a scatter.

    Attributes:
        window: the axes of the gathered or scattered array that run along a window.
        collapsed: the axes of the operand along which a window has one element, and no axis.
        indexed: the axis of the operand that each component of an index vector refers to.
        batching: for each batch axis of the operand, its axis in the indices.
        index_vector: the axis of the indices that holds those components.
    """

    window: Sequence[int]
    collapsed: Sequence[int]
    indexed: Sequence[int]
    batching: dict[int, int]
    index_vector: int

    def locate_element(
        self, builder: Builder, index: Index, indices: Value, rank: int
    ) -> tuple[list[str | None], list[Coordinate]]:
        """Return, by axis of the operand, the window's start (if any) and the offset within it."""
        batch = [each for axis, each in enumerate(index) if axis not in self.window]
        corner: list[str | None] = [None] * rank
        for component, axis in enumerate(self.indexed):
            position = [*batch[: self.index_vector], component, *batch[self.index_vector :]]
            corner[axis] = builder.read_value(indices, position[: len(indices.shape)])
        offsets: list[Coordinate] = [0] * rank
        for axis, batch_axis in self.batching.items():
            offsets[axis] = batch[batch_axis - (batch_axis > self.index_vector)]
        for axis, window_axis in self.pair_window_axes(rank).items():
            offsets[axis] = index[window_axis]
        return corner, offsets

    def pair_window_axes(self, rank: int) -> dict[int, int]:
        """Return the window's axis for each axis of the operand that has one."""
        kept = [axis for axis in range(rank) if axis not in {*self.collapsed, *self.batching}]
        return dict(zip(kept, self.window, strict=True))


def shift_index(
    builder: Builder, offsets: Index, corner: Sequence[str | None], window: Shape, shape: Shape
) -> Index:
    """Return `corner + offsets`, with the corner clamped so that the window lies within `shape`."""
    index = list(offsets)
    for axis, start in enumerate(corner):
        if start is not None and (limit := shape[axis] - window[axis]):
            clamped = builder.compute_index(f"hlo::clamp_index({start}, {limit})")
            index[axis] = builder.add_scaled(clamped, offsets[axis])
    return index


def read_padded(
    builder: Builder,
    operand: Value,
    index: Index,
    lows: Sequence[int],
    dilations: Sequence[int],
    fill: str,
) -> str:
    """Return an element of `operand` after its elements are spaced out and shifted, or `fill`."""
    if not operand.size:
        return fill
    source, conditions = [], []
    for coordinate, length, low, dilation in zip(
        index, operand.shape, lows, dilations, strict=True
    ):
        shifted = builder.add_scaled(coordinate, -int(low))
        if isinstance(shifted, int):
            if shifted not in range(0, length * dilation, dilation):
                return fill
            source.append(shifted // dilation)
            continue
        conditions.append(f"(uint32){shifted} < {length * dilation}")
        if dilation > 1:
            conditions.append(f"{shifted} % {dilation} == 0")
            shifted = builder.compute_index(f"{shifted} / {dilation}")
        source.append(shifted)  # type: ignore[arg-type]
    element = builder.declare_variable(operand.dtype, fill)
    with builder.open_scope(f"if ({' && '.join(conditions) or 'true'})"):
        builder.emit_line(f"{element} = {builder.read_value(operand, source)};")
    return element
