"""Writing a `program`: statements, the fusion of their loops, and index arithmetic."""

import itertools
import math
from collections import ChainMap
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np

from jaxmc.backends.cuda.compiler.expressions import get_c_type
from jaxmc.backends.cuda.compiler.ir import Shape, UnsupportedOperation, Variable
from jaxmc.backends.cuda.compiler.program import Access, Block, Buffer, Owner, Statement, Storage

type Coordinate = int | str  # known at compile time, or the name of a C++ int
type Index = Sequence[Coordinate]

INT = np.dtype(np.int32)
ITERATION = "i"  # the variable of every parallel loop
MAX_UNIFORM_SIZE = 4  # each thread computes all of so small an array, such as a random key
FUSION_WINDOW = 256  # statements that a loop may be moved past, to join another
MISUSED_TOTAL = "an operation on a total, other than .at[...].add"


@dataclass(eq=False)
class Value:
    """An array whose elements are computed where they are read, so that operations fuse.

    Attributes:
        load: emits the code for the element at an index, and returns an expression for it.
        sources: the buffers that `load` reads.
        buffer: the buffer that holds exactly these elements, if one does.
    """

    shape: Shape
    dtype: np.dtype[Any]
    load: Callable[[Index], str]
    sources: frozenset[Buffer] = frozenset()
    buffer: Buffer | None = None

    @property
    def size(self) -> int:
        return math.prod(self.shape)


class Builder:
    """Appends statements to `block`, for a chain that has `thread_count` threads."""

    def __init__(self, thread_count: int) -> None:
        self.thread_count = thread_count
        self.block = Block()
        self._statement = Statement(None)
        self._known: ChainMap[Hashable, Any] = ChainMap()  # what each open C++ scope has computed
        self._counter = itertools.count()

    # Buffers and values.

    def allocate_buffer(self, size: int, dtype: np.dtype[Any]) -> Buffer:
        storage = Storage.LOCAL if size <= MAX_UNIFORM_SIZE else Storage.TEMPORARY
        buffer = Buffer(f"b{next(self._counter)}", dtype, size, storage)
        self.block.buffers.append(buffer)
        return buffer

    def view_buffer(self, buffer: Buffer, shape: Shape) -> Value:
        def load(index: Index) -> str:
            if buffer.storage == Storage.ACCUMULATOR:
                raise UnsupportedOperation(MISUSED_TOTAL)
            return self.access_element(buffer, self.flatten_index(index, shape))

        return Value(shape, buffer.dtype, load, frozenset([buffer]), buffer)

    def copy_value(self, value: Value, buffer: Buffer) -> None:
        """Evaluate every element of `value`, which must not read `buffer`, into `buffer`."""

        def copy_element(flat: Coordinate) -> None:
            element = self.read_value(value, self.unflatten_index(flat, value.shape))
            self.store_element(buffer, flat, element)

        self.emit_loop(value.size, copy_element, buffer)

    def materialize_value(self, value: Value) -> Value:
        """Return `value` in a new buffer."""
        buffer = self.allocate_buffer(value.size, value.dtype)
        self.copy_value(value, buffer)
        return self.view_buffer(buffer, value.shape)

    def allocate_outputs(self, variables: Sequence[Variable]) -> list[Buffer]:
        return [self.allocate_buffer(each.size, each.dtype) for each in variables]

    # Statements.

    @contextmanager
    def open_block(self) -> Iterator[Block]:
        outer = self.block
        self.block = Block()
        yield self.block
        self.block = outer

    def emit_loop(self, extent: int, body: Callable[[Coordinate], None], target: Buffer) -> None:
        """Emit `body(i)` for each i below `extent`. Iterations must be independent.

        The threads share the iterations, unless each needs its own copy of `target`.
        """
        if not extent:
            return
        is_uniform = target.storage == Storage.LOCAL
        self._statement = Statement(None if is_uniform else extent)
        self._known = ChainMap()
        if is_uniform:
            self.emit_serial_loop(extent, body)
        else:
            body(ITERATION if extent > 1 else 0)
        self._schedule_statement(self._statement)

    def _schedule_statement(self, statement: Statement) -> None:
        """Fuse a loop with an earlier one if it can be, and keep uniform code out of the way."""
        nodes = self.block.nodes
        position = len(nodes)
        for earlier in reversed(nodes[-FUSION_WINDOW:]):
            if not isinstance(earlier, Statement) or earlier.extent is statement.extent is None:
                break
            dependences = _find_dependences(earlier, statement)
            is_elementwise = all(first.has_owner_of(second) for first, second in dependences)
            if earlier.extent == statement.extent and is_elementwise:
                earlier.lines += statement.lines
                earlier.accesses |= statement.accesses
                return
            if dependences:
                break
            position -= 1
        nodes.insert(position if statement.extent is None else len(nodes), statement)

    # Code within a statement.

    def emit_line(self, line: str) -> None:
        self._statement.lines.append("  " * (len(self._known.maps) - 1) + line)

    @contextmanager
    def open_scope(self, header: str) -> Iterator[None]:
        self.emit_line(header + " {")
        self._known = self._known.new_child()
        yield
        self._known = self._known.parents
        self.emit_line("}")

    def emit_serial_loop(
        self, stop: int, body: Callable[[Coordinate], None], start: Coordinate = 0, step: int = 1
    ) -> None:
        """Emit `body(j)` for each j of a range, in order, on one thread."""
        if isinstance(start, int) and len(range(start, stop, step)) <= MAX_UNIFORM_SIZE:
            for constant in range(start, stop, step):
                body(constant)
            return
        name = f"j{next(self._counter)}"
        with self.open_scope(f"for (int {name} = {start}; {name} < {stop}; {name} += {step})"):
            body(name)

    def declare_variable(self, dtype: np.dtype[Any], expression: str) -> str:
        """Return the name of a new variable, which may be assigned again."""
        name = f"v{next(self._counter)}"
        self.emit_line(f"{get_c_type(dtype)} {name} = {expression};")
        return name

    def compute_index(self, expression: str) -> str:
        """Return the name of an int with this value. Equal expressions get the same name."""
        if expression not in self._known:
            self._known[expression] = self.declare_variable(INT, expression)
        return self._known[expression]

    def read_value(self, value: Value, index: Index = ()) -> str:
        """Return an expression for one element. A scalar of any rank takes any index."""
        index = tuple(index) if value.size > 1 else (0,) * len(value.shape)
        if (value, index) not in self._known:
            self._known[value, index] = value.load(index)
        return self._known[value, index]

    def access_element(self, buffer: Buffer, flat: Coordinate, writes: bool = False) -> str:
        """Return the lvalue of one element, and record the access."""
        owner = Owner.ITERATION if flat == ITERATION else Owner.ANY
        if self._statement.extent == 1:
            owner = Owner.FIRST_THREAD
        self._statement.accesses.add(Access(buffer, writes, owner))
        return f"{buffer.name}[{flat}]"

    def store_element(self, buffer: Buffer, flat: Coordinate, expression: str) -> None:
        if buffer.storage == Storage.ACCUMULATOR:
            raise UnsupportedOperation(MISUSED_TOTAL)
        self.emit_line(f"{self.access_element(buffer, flat, writes=True)} = {expression};")

    # Index arithmetic, folded where it is constant.

    def add_scaled(self, base: Coordinate, term: Coordinate, factor: int = 1) -> Coordinate:
        """Return `base + term * factor`."""
        if isinstance(term, int):
            if isinstance(base, int):
                return base + term * factor
            return self.compute_index(f"{base} + {term * factor}") if term * factor else base
        if factor == 1:
            return term if base == 0 else self.compute_index(f"{base} + {term}")
        return self.compute_index(f"{base} + {term} * {factor}")

    def flatten_index(self, index: Index, shape: Shape) -> Coordinate:
        if (known := self._known.get(_get_index_key(index, shape))) is not None:
            return known
        flat: Coordinate = 0
        for coordinate, length in zip(index, shape, strict=True):
            if length > 1:
                flat = self.add_scaled(coordinate, flat, length)
        return flat

    def unflatten_index(self, flat: Coordinate, shape: Shape) -> Index:
        if isinstance(flat, int):
            return [int(each) for each in np.unravel_index(flat, shape)] if shape else []
        index: list[Coordinate] = []
        stride = size = math.prod(shape)
        for length in shape:
            stride //= length
            quotient = f"(uint32){flat} / {stride}"
            if length in (1, size):
                index.append(0 if length == 1 else flat)
            else:
                is_outermost = length * stride == size
                index.append(
                    self.compute_index(quotient if is_outermost else f"{quotient} % {length}")
                )
        self._known[_get_index_key(index, shape)] = flat  # so that a reshape keeps its owner
        return index


def _get_index_key(index: Index, shape: Shape) -> Hashable:
    return tuple(pair for pair in zip(index, shape, strict=True) if pair[1] > 1)


def _find_dependences(earlier: Statement, later: Statement) -> list[tuple[Access, Access]]:
    """Return the pairs of accesses to one buffer of which at least one writes."""
    buffers = {access.buffer for access in later.accesses}
    return [
        (first, second)
        for first in earlier.accesses
        if first.buffer in buffers
        for second in later.accesses
        if first.buffer is second.buffer and (first.writes or second.writes)
    ]
