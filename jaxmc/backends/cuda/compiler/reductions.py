"""Operations whose every output element depends on many inputs: reductions, products and sorts."""

import math
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from jaxmc.backends.cuda.compiler.builder import INT, Builder, Coordinate, Index, Value
from jaxmc.backends.cuda.compiler.expressions import format_expression, get_c_type
from jaxmc.backends.cuda.compiler.frames import Frame
from jaxmc.backends.cuda.compiler.ir import Operation, Shape, UnsupportedOperation, Variable
from jaxmc.backends.cuda.compiler.program import Buffer
from jaxmc.backends.cuda.compiler.views import read_padded

MAX_SORT_LENGTH = 1024  # a sort makes length^2 comparisons
MIN_SPLIT_TERMS = 9  # fewer are combined sooner by one thread than through shared memory
MAX_LAST_TERMS = 17  # partial results that the last pass combines; every thread may repeat it

type Terms = Callable[[Index, Index], list[str]]  # by the indices of the output and of the term


class _Reduction:
    """Combines terms into the outputs of an operation, given its `identities` and a reducer."""

    def __init__(
        self,
        builder: Builder,
        outputs: Sequence[Variable],
        identities: Callable[[], list[str]],
        combine: Callable[[list[str]], list[str]],
    ) -> None:
        self.builder = builder
        self.outputs = outputs
        self.identities = identities
        self.combine = combine

    @classmethod
    def from_region(cls, frame: Frame, operation: Operation) -> "_Reduction":
        """The reduction by an operation's own region, from the initial values among its inputs."""
        initial = [frame[each] for each in operation.inputs[len(operation.outputs) :]]
        return cls(
            frame.builder,
            operation.outputs,
            lambda: [frame.builder.read_value(each) for each in initial],
            partial(frame.apply_region, operation.regions[0]),
        )

    @classmethod
    def from_sum(cls, builder: Builder, output: Variable) -> "_Reduction":
        addition = Operation("add", [], [output])
        return cls(
            builder, [output], lambda: ["0"], lambda pair: [format_expression(addition, pair)]
        )

    def emit_outputs(self, term_shape: Shape, get_terms: Terms) -> list[Value]:
        """Threads beyond one for each output share its terms, and further passes combine theirs."""
        builder, shape, size = self.builder, self.outputs[0].shape, self.outputs[0].size
        term_count = math.prod(term_shape)
        part_count = min(builder.thread_count // max(size, 1), term_count)
        if part_count == 0 or term_count < MIN_SPLIT_TERMS:
            part_count = 1

        def read_terms(flat: Coordinate, term: Coordinate) -> list[str]:
            index = builder.unflatten_index(flat, shape)
            return get_terms(index, builder.unflatten_index(term, term_shape))

        def read_partials(buffers: list[Buffer], flat: Coordinate, part: Coordinate) -> list[str]:
            position = builder.add_scaled(flat, part, size)
            return [builder.access_element(each, position) for each in buffers]

        partials = self._emit_pass(part_count, term_count, read_terms)
        while part_count > 1:
            term_count = part_count
            part_count = math.isqrt(2 * term_count) if term_count > MAX_LAST_TERMS else 1
            partials = self._emit_pass(part_count, term_count, partial(read_partials, partials))
        return [builder.view_buffer(each, shape) for each in partials]

    def _emit_pass(
        self,
        part_count: int,
        term_count: int,
        read_terms: Callable[[Coordinate, Coordinate], list[str]],
    ) -> list[Buffer]:
        """Return buffers of shape (parts, output size)."""
        builder, size = self.builder, self.outputs[0].size
        dtypes = [each.dtype for each in self.outputs]
        buffers = [builder.allocate_buffer(part_count * size, dtype) for dtype in dtypes]

        def reduce_part(position: Coordinate) -> None:
            part, flat = builder.unflatten_index(position, (part_count, size))
            totals = list(map(builder.declare_variable, dtypes, self.identities()))

            def add_term(term: Coordinate) -> None:
                previous = list(map(builder.declare_variable, dtypes, totals))
                combined = self.combine([*previous, *read_terms(flat, term)])
                for total, expression in zip(totals, combined, strict=True):
                    builder.emit_line(f"{total} = {expression};")

            self._emit_terms(add_term, term_count, part, part_count)
            for buffer, total in zip(buffers, totals, strict=True):
                builder.store_element(buffer, position, total)

        builder.emit_loop(part_count * size, reduce_part, buffers[0])
        return buffers

    def _emit_terms(
        self,
        add_term: Callable[[Coordinate], None],
        term_count: int,
        part: Coordinate,
        part_count: int,
    ) -> None:
        """Emit `add_term` for the terms of one part: `part`, `part + part_count`, and so on.

        A variadic reducer may not commute (`argmax` keeps the first NaN), so its parts are
        contiguous ranges instead. Their length is odd, so that threads use different banks.
        """
        builder = self.builder
        if part_count == 1 or len(self.outputs) == 1:
            builder.emit_serial_loop(term_count, add_term, part, part_count)
            return
        length = -(-term_count // part_count) | 1

        def add_term_in_range(offset: Coordinate) -> None:
            term = builder.add_scaled(offset, part, length)
            with builder.open_scope(f"if ({term} < {term_count})"):
                add_term(term)

        builder.emit_serial_loop(length, add_term_in_range)


def emit_reduce(frame: Frame, operation: Operation) -> list[Value]:
    operands = [frame[each] for each in operation.inputs[: len(operation.outputs)]]
    shape, axes = operands[0].shape, sorted(operation.attributes["dimensions"])

    def get_terms(index: Index, term: Index) -> list[str]:
        source = _merge_indices(dict(zip(axes, term, strict=True)), index)
        return [frame.builder.read_value(each, source) for each in operands]

    term_shape = tuple(shape[axis] for axis in axes)
    return _Reduction.from_region(frame, operation).emit_outputs(term_shape, get_terms)


def emit_reduce_window(frame: Frame, operation: Operation) -> list[Value]:
    builder, attributes = frame.builder, operation.attributes
    operands = [frame[each] for each in operation.inputs[: len(operation.outputs)]]
    reduction = _Reduction.from_region(frame, operation)
    window = attributes["window_dimensions"]
    ones = (1,) * len(window)
    strides = attributes.get("window_strides", ones)
    dilations = attributes.get("window_dilations", ones)
    lows = attributes.get("padding", np.zeros((len(window), 2), int))[:, 0]

    def get_terms(index: Index, term: Index) -> list[str]:
        source = _locate_window_element(builder, index, term, strides, dilations)
        return [
            read_padded(builder, each, source, lows, attributes.get("base_dilations", ones), fill)
            for each, fill in zip(operands, reduction.identities(), strict=True)
        ]

    return reduction.emit_outputs(window, get_terms)


def emit_dot_general(frame: Frame, operation: Operation) -> list[Value]:
    builder, numbers = frame.builder, operation.attributes["dot_dimension_numbers"]
    left, right = (frame[each] for each in operation.inputs)
    batch_rank = len(numbers.lhs_batching_dimensions)
    left_end = len(left.shape) - len(numbers.lhs_contracting_dimensions)

    def get_terms(index: Index, term: Index) -> list[str]:
        paired = [*index[:batch_rank], *term]
        left_axes = [*numbers.lhs_batching_dimensions, *numbers.lhs_contracting_dimensions]
        right_axes = [*numbers.rhs_batching_dimensions, *numbers.rhs_contracting_dimensions]
        left_index = _merge_indices(
            dict(zip(left_axes, paired, strict=True)), index[batch_rank:left_end]
        )
        right_index = _merge_indices(dict(zip(right_axes, paired, strict=True)), index[left_end:])
        factors = builder.read_value(left, left_index), builder.read_value(right, right_index)
        return [_multiply_factors(builder, operation.output, factors)]

    term_shape = tuple(left.shape[axis] for axis in numbers.lhs_contracting_dimensions)
    return _Reduction.from_sum(builder, operation.output).emit_outputs(term_shape, get_terms)


def emit_convolution(frame: Frame, operation: Operation) -> list[Value]:
    builder, attributes = frame.builder, operation.attributes
    if attributes["batch_group_count"] > 1:
        raise UnsupportedOperation("the operation convolution, with batch groups")
    if any(attributes.get("window_reversal", ())):
        raise UnsupportedOperation("the operation convolution, with a reversed window")
    image, kernel = (frame[each] for each in operation.inputs)
    numbers = attributes["dimension_numbers"]
    spatial = numbers.input_spatial_dimensions
    ones = (1,) * len(spatial)
    strides = attributes.get("window_strides", ones)
    padding = attributes.get("padding", np.zeros((len(spatial), 2), int))
    lows, dilations = [0] * len(image.shape), [1] * len(image.shape)
    for position, axis in enumerate(spatial):
        lows[axis] = padding[position, 0]
        dilations[axis] = attributes.get("lhs_dilation", ones)[position]
    term_axes = [numbers.kernel_input_feature_dimension, *numbers.kernel_spatial_dimensions]
    group_count = attributes["feature_group_count"]
    group_shape = group_count, kernel.shape[numbers.kernel_output_feature_dimension] // group_count

    def get_terms(index: Index, term: Index) -> list[str]:
        corner = [index[axis] for axis in numbers.output_spatial_dimensions]
        source = _locate_window_element(
            builder, corner, term[1:], strides, attributes.get("rhs_dilation", ones)
        )
        group, _ = builder.unflatten_index(index[numbers.output_feature_dimension], group_shape)
        feature = builder.add_scaled(term[0], group, kernel.shape[term_axes[0]])
        image_axes = dict(
            zip([numbers.input_feature_dimension, *spatial], [feature, *source], strict=True)
        )
        image_index = _merge_indices(image_axes, [index[numbers.output_batch_dimension]])
        kernel_axes = dict(zip(term_axes, term, strict=True))
        kernel_index = _merge_indices(kernel_axes, [index[numbers.output_feature_dimension]])
        pixel = read_padded(builder, image, image_index, lows, dilations, "0")
        weight = builder.read_value(kernel, kernel_index)
        return [_multiply_factors(builder, operation.output, (pixel, weight))]

    term_shape = tuple(kernel.shape[axis] for axis in term_axes)
    return _Reduction.from_sum(builder, operation.output).emit_outputs(term_shape, get_terms)


def emit_sort(frame: Frame, operation: Operation) -> list[Value]:
    """A stable sort by rank: each element counts those that precede it, independently."""
    builder, shape = frame.builder, operation.output.shape
    axis = operation.attributes.get("dimension", -1) % len(shape)
    if shape[axis] > MAX_SORT_LENGTH:
        raise UnsupportedOperation(
            f"the operation sort, on {shape[axis]:,} elements (the limit is {MAX_SORT_LENGTH:,})"
        )
    operands = [frame[each] for each in operation.inputs]
    buffers = builder.allocate_outputs(operation.outputs)

    def move_element(flat: Coordinate) -> None:
        index = builder.unflatten_index(flat, shape)
        elements = [builder.read_value(each, index) for each in operands]
        rank = builder.declare_variable(INT, "0")

        def count_predecessor(other: Coordinate) -> None:
            # An earlier element precedes unless this one is less, and a later one if it is less.
            is_earlier = f"{other} < {index[axis]}"
            arguments = []
            for operand, own in zip(operands, elements, strict=True):
                rival = builder.read_value(operand, [*index[:axis], other, *index[axis + 1 :]])
                for pair in f"{own} : {rival}", f"{rival} : {own}":
                    arguments.append(
                        builder.declare_variable(operand.dtype, f"{is_earlier} ? {pair}")
                    )
            (is_less,) = frame.apply_region(operation.regions[0], arguments)
            builder.emit_line(f"{rank} += {other} != {index[axis]} && {is_less} != ({is_earlier});")

        builder.emit_serial_loop(shape[axis], count_predecessor)
        target = builder.flatten_index([*index[:axis], rank, *index[axis + 1 :]], shape)
        for buffer, element in zip(buffers, elements, strict=True):
            builder.store_element(buffer, target, element)

    builder.emit_loop(operation.output.size, move_element, buffers[0])
    return [builder.view_buffer(each, shape) for each in buffers]


def _merge_indices(by_axis: dict[int, Coordinate], others: Index) -> Index:
    """Return the index that has the given coordinates, and `others` on its remaining axes."""
    remaining = iter(others)
    rank = len(by_axis) + len(others)
    return [by_axis[axis] if axis in by_axis else next(remaining) for axis in range(rank)]


def _locate_window_element(
    builder: Builder, window: Index, offset: Index, strides: Shape, dilations: Shape
) -> Index:
    """Return `window * strides + offset * dilations`."""
    corner = [builder.add_scaled(0, *pair) for pair in zip(window, strides, strict=True)]
    return list(map(builder.add_scaled, corner, offset, dilations))


def _multiply_factors(builder: Builder, output: Variable, factors: Sequence[str]) -> str:
    """Return a product in the type of `output`, which may be wider than that of the factors."""
    converted = [f"hlo::convert<{get_c_type(output.dtype)}>({each})" for each in factors]
    product = format_expression(Operation("multiply", [], [output]), converted)
    return builder.declare_variable(output.dtype, product)
