"""A kernel as loops over buffers: what translation produces, and the later stages refine."""

import enum
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

WARP_SIZE = 32


class Storage(enum.Enum):
    """Where a buffer is."""

    TEMPORARY = enum.auto()  # not yet decided: `memory` makes it one of the next four
    REGISTER = enum.auto()  # one element, for the current iteration of a single loop
    DISTRIBUTED = enum.auto()  # one element in a register of each thread of the block
    SHARED = enum.auto()  # at an offset in the chain's shared memory
    WORKSPACE = enum.auto()  # at an offset in the chain's part of a global array
    LOCAL = enum.auto()  # a whole copy in each thread
    INPUT = enum.auto()  # a kernel parameter that is only read
    OUTPUT = enum.auto()  # a kernel parameter that is read and written
    ACCUMULATOR = enum.auto()  # a kernel parameter that all chains add to, and none reads


@dataclass(eq=False)
class Buffer:
    """A flat array of one chain."""

    name: str
    dtype: np.dtype[Any]
    size: int
    storage: Storage
    offset: int = 0

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize


class Owner(enum.Enum):
    """Which thread of a block makes an access. Two with the same owner need no barrier."""

    ITERATION = enum.auto()  # iteration i of a parallel loop accesses only element i
    FIRST_THREAD = enum.auto()  # in a parallel loop of one iteration
    ANY = enum.auto()


class Access(NamedTuple):
    buffer: Buffer
    writes: bool
    owner: Owner

    def has_owner_of(self, other: "Access") -> bool:
        """Return whether one thread makes both accesses to each element that they share."""
        return self.buffer is other.buffer and self.owner == other.owner != Owner.ANY


@dataclass(eq=False)
class Statement:
    """A parallel loop over `i` from 0 to `extent`, or uniform code if that is None."""

    extent: int | None
    lines: list[str] = field(default_factory=list)
    accesses: set[Access] = field(default_factory=set)
    needs_barrier: bool = False  # before it


@dataclass(eq=False)
class Block:
    """A C++ scope, with the buffers that exist only in it."""

    buffers: list[Buffer] = field(default_factory=list)
    nodes: list["Statement | Loop | Switch"] = field(default_factory=list)

    def iter_statements(self, depth: int = 0) -> Iterator[tuple[Statement, int]]:
        """Yield every statement within, and the number of loops around it."""
        for node in self.nodes:
            if isinstance(node, Statement):
                yield node, depth
                continue
            for block in node.blocks:
                yield from block.iter_statements(depth + isinstance(node, Loop))

    def iter_blocks(self) -> Iterator["Block"]:
        """Yield this block and every one within."""
        yield self
        for node in self.nodes:
            if not isinstance(node, Statement):
                for block in node.blocks:
                    yield from block.iter_blocks()


@dataclass(eq=False)
class Loop:
    """Runs `condition`, and then `body` if the scalar `predicate` is true, until it is not."""

    condition: Block
    predicate: Buffer
    body: Block

    @property
    def blocks(self) -> list[Block]:
        return [self.condition, self.body]


@dataclass(eq=False)
class Switch:
    """Runs the block that the scalar `selector` indexes, or the last if that is out of range."""

    selector: Buffer
    blocks: list[Block]
