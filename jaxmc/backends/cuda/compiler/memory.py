"""Deciding where each temporary buffer lives: in registers, shared memory or global memory."""

from collections import defaultdict
from typing import NamedTuple

from jaxmc.backends.cuda.compiler.program import Block, Buffer, Owner, Statement, Storage

MAX_LOCAL_SIZE = 16  # elements; a thread's loops over so few unroll, which leaves them in registers


class _Usage(NamedTuple):
    """What the statements do with a buffer. `first` and `last` are their positions in the text."""

    first: int
    last: int
    depth: int  # of the innermost loop
    is_elementwise: bool  # whether only iteration i of any loop accesses element i


def assign_storage(program: Block, thread_count: int, shared_limit: int) -> dict[Storage, int]:
    """Give every temporary its storage and offset. Return a chain's bytes of each kind of memory.

    Buffers that are never live together share their bytes. Those of the innermost loops get the
    `shared_limit` bytes of shared memory first.
    """
    usages = _find_usages(program)
    allocated: dict[Storage, list[Buffer]] = {Storage.SHARED: [], Storage.WORKSPACE: []}
    for buffer in sorted(usages, key=lambda each: (-usages[each].depth, -each.nbytes)):
        usage = usages[buffer]
        if usage.is_elementwise and usage.first == usage.last:
            buffer.storage = Storage.REGISTER
        elif usage.is_elementwise and buffer.size <= thread_count:
            buffer.storage = Storage.DISTRIBUTED
        elif thread_count == 1 and buffer.size <= MAX_LOCAL_SIZE:
            buffer.storage = Storage.LOCAL
        else:
            shared_offset = _find_offset(buffer, allocated[Storage.SHARED], usages)
            fits = shared_offset + buffer.nbytes <= shared_limit
            buffer.storage = Storage.SHARED if fits else Storage.WORKSPACE
            buffer.offset = _find_offset(buffer, allocated[buffer.storage], usages)
            allocated[buffer.storage].append(buffer)
    return {storage: _compute_stride(buffers) for storage, buffers in allocated.items()}


def _find_usages(program: Block) -> dict[Buffer, _Usage]:
    statements = list(program.iter_statements())
    positions = {statement: position for position, (statement, _) in enumerate(statements)}
    depths: defaultdict[Buffer, int] = defaultdict(int)
    irregular = set()
    for statement, depth in statements:
        for buffer, _, owner in statement.accesses:
            depths[buffer] = max(depths[buffer], depth)
            if owner != Owner.ITERATION:
                irregular.add(buffer)

    usages = {}
    for block in program.iter_blocks():
        # A buffer that a loop or a branch uses is live throughout it.
        live: defaultdict[Buffer, list[int]] = defaultdict(list)
        for node in block.nodes:
            inner: list[Statement] = [each for each, _ in Block(nodes=[node]).iter_statements()]
            for buffer in {access.buffer for each in inner for access in each.accesses}:
                live[buffer] += positions[inner[0]], positions[inner[-1]]
        for buffer in block.buffers:
            if buffer.storage == Storage.TEMPORARY and buffer in live:
                first, last = live[buffer][0], live[buffer][-1]
                usages[buffer] = _Usage(first, last, depths[buffer], buffer not in irregular)
    return usages


def _find_offset(buffer: Buffer, allocated: list[Buffer], usages: dict[Buffer, _Usage]) -> int:
    """Return the first offset that is free while `buffer` is live.

    Bytes are reused only within one type, since C++ may reorder accesses of different types.
    """
    usage, alignment, offset = usages[buffer], buffer.dtype.itemsize, 0
    for other in sorted(allocated, key=lambda each: each.offset):
        is_live = usages[other].first <= usage.last and usage.first <= usages[other].last
        same_type = (other.dtype.kind == "f", other.dtype.kind == "b", other.dtype.itemsize) == (
            buffer.dtype.kind == "f",
            buffer.dtype.kind == "b",
            alignment,
        )
        if (is_live or not same_type) and other.offset < offset + buffer.nbytes:
            offset = max(offset, -(-(other.offset + other.nbytes) // alignment) * alignment)
    return offset


def _compute_stride(buffers: list[Buffer]) -> int:
    """Return a chain's bytes: an odd number of words, so that threads use different banks."""
    if not buffers:
        return 0
    word = max(4, *(each.dtype.itemsize for each in buffers))
    end = max(each.offset + each.nbytes for each in buffers)
    return word * (-(-end // word) | 1)
