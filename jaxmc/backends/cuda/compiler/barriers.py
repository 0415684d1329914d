"""Placing barriers between the statements of a block of threads, only where one is needed."""

from jaxmc.backends.cuda.compiler.program import Access, Block, Loop, Statement, Storage

ARENAS = {Storage.SHARED, Storage.WORKSPACE}  # in which buffers may overlap
VISIBLE_TO_ALL_THREADS = {*ARENAS, Storage.OUTPUT}


def insert_barriers(block: Block, pending: frozenset[Access] = frozenset()) -> frozenset[Access]:
    """Mark each statement that could race with the accesses since the last barrier.

    `pending` holds those at the start of the block. Returns those at its end.
    """
    for node in block.nodes:
        if isinstance(node, Statement):
            accesses = {x for x in node.accesses if x.buffer.storage in VISIBLE_TO_ALL_THREADS}
            node.needs_barrier |= any(_can_race(old, new) for new in accesses for old in pending)
            pending = frozenset(accesses) if node.needs_barrier else pending | accesses
        elif isinstance(node, Loop):
            pending = _insert_loop_barriers(node, pending)
        else:
            pending = frozenset().union(*(insert_barriers(arm, pending) for arm in node.blocks))
    return pending


def _insert_loop_barriers(loop: Loop, pending: frozenset[Access]) -> frozenset[Access]:
    """An iteration follows the code before the loop or another iteration: find the fixed point."""
    while True:
        at_exit = insert_barriers(loop.condition, pending)
        at_end = insert_barriers(loop.body, at_exit)
        if at_end <= pending:
            return at_exit
        pending |= at_end


def _can_race(first: Access, second: Access) -> bool:
    if not (first.writes or second.writes) or first.has_owner_of(second):
        return False
    one, other = first.buffer, second.buffer
    if one.storage == other.storage and one.storage in ARENAS:
        return one.offset < other.offset + other.nbytes and other.offset < one.offset + one.nbytes
    return one is other
