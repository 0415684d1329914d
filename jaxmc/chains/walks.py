"""Chains that each run until they finish, and leave a row of cells behind: the device's side.

Every lane works straight in its chain's row of one shared memory. When it finishes, it takes the
next chain's number and stream, so lanes stay full and nothing is cleared or copied. No chain is
dropped unless the caller sets a limit, since how long one takes can depend on its result.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple, Protocol

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from jaxmc.chains.indexing import get, put
from jaxmc.chains.schedule import scatter
from jaxmc.chains.streams import Stream

CHUNK = 64  # steps between refills on an accelerator, which needs a fixed number
UNROLLED = 16  # of those in each turn of its loop, which share the launches that a turn costs
STRAGGLERS = 10  # on CPU, this many chains finish sooner one after another than side by side

Read = Callable[[Array], Array]


class Step(NamedTuple):
    """What one step of a chain does."""

    state: Any
    cell: Array  # the one cell of its row that it writes
    value: Array  # what it writes there
    counts: Array  # whether this is a step of the walk, or only bookkeeping
    last: Array  # whether the chain has now finished


class Walk(Protocol):
    """The rule for one chain, as a pytree of its tables. Its row is int32, and starts as zeros."""

    @property
    def size(self) -> Array:
        """The number of cells in a row."""

    def begin(self, stream: Stream) -> Any:
        """The first state: a pytree of scalars."""

    def step(self, state: Any, read: Read) -> Step:
        """One step, without branches. After the last, steps are ignored but must stay in range."""


class Lane(NamedTuple):
    chain: Array  # its number within its pool
    live: Array
    steps: Array  # taken in this call of `advance`
    state: Any


class Pool(NamedTuple):
    """Numbered chains, and the lanes that work through them."""

    memory: Array  # a row for each chain; the last cell takes the writes of idle lanes
    lanes: Lane
    begun: Array  # how many chains have been given a lane


@jax.jit(static_argnames="width", donate_argnames="memory", keep_unused=True)
def fresh_pool(memory: Array, seeds: Stream, walk: Walk, width: int) -> Pool:
    """A pool of `width` idle lanes, which takes over `memory` and clears it."""
    zero = jnp.zeros(width, jnp.int32)
    return Pool(jnp.zeros_like(memory), _begin(walk, seeds, zero, zero > 0), jnp.int32(0))


def advance(
    native: bool, pool: Pool, seeds: Stream, count: Array, allowed: Array, walk: Walk
) -> tuple[Pool, Array, Array]:
    """Run `count` chains for a bounded time, so that Ctrl-C is heard and 32 bits count the steps.

    A chain is abandoned some time after its steps in this call exceed its entry in `allowed`.
    Returns the pool, the steps that each chain took in this call, and whether all have finished.
    """
    budget, stragglers = (2**13, STRAGGLERS) if native else (2**7, 0)
    pool = pool._replace(lanes=pool.lanes._replace(steps=jnp.zeros_like(pool.lanes.steps)))
    taken = jnp.zeros(len(seeds.a) + 1, jnp.int32)  # idle lanes report to the last entry

    def crowded(carry: tuple[Pool, Array, Array]) -> Array:
        pool, _, chunks = carry
        return (pool.lanes.live.sum() + count - pool.begun > stragglers) & (chunks < budget)

    def chunk(carry: tuple[Pool, Array, Array]) -> tuple[Pool, Array, Array]:
        pool, taken, chunks = carry
        memory, lanes = _side_by_side(native, walk, pool.memory, pool.lanes)
        taken = _seldom(native, taken, _slot(pool.lanes, taken), lanes.steps)
        lanes = _abandon(lanes, allowed)
        return _refill(Pool(memory, lanes, pool.begun), walk, seeds, count), taken, chunks + 1

    pool, chunks = _refill(pool, walk, seeds, count), jnp.int32(0)
    if len(seeds.a) > stragglers:  # or this loop would never turn, and is not worth compiling
        pool, taken, chunks = lax.while_loop(crowded, chunk, (pool, taken, chunks))
    if native:
        pool, taken = _one_by_one(walk, pool, taken, allowed, jnp.where(chunks < budget, 2**20, 0))
    return pool, taken, ~pool.lanes.live.any() & (pool.begun == count)


def _begin(walk: Walk, seeds: Stream, chain: Array, live: Array) -> Lane:
    state = jax.vmap(walk.begin)(Stream(*(get(word, chain) for word in seeds)))
    return Lane(chain, live, jnp.zeros_like(chain), state)


def _refill(pool: Pool, walk: Walk, seeds: Stream, count: Array) -> Pool:
    """Give the next chains to the idle lanes."""
    idle = ~pool.lanes.live
    chain = pool.begun + jnp.cumsum(idle, dtype=jnp.int32) - 1
    starts = idle & (chain < count)
    fresh = _begin(walk, seeds, jnp.where(starts, chain, 0), starts)
    lanes = jax.tree.map(lambda new, old: jnp.where(starts, new, old), fresh, pool.lanes)
    return Pool(pool.memory, lanes, pool.begun + starts.sum(dtype=jnp.int32))


def _abandon(lane: Lane, allowed: Array) -> Lane:
    return lane._replace(live=lane.live & (lane.steps <= get(allowed, lane.chain)))


def _slot(lane: Lane, taken: Array) -> Array:
    return jnp.where(lane.live, lane.chain, len(taken) - 1)


class _Pending(NamedTuple):
    """Lanes whose last step is not yet written to memory.

    The write waits for the top of the next step. If anything read from memory were still needed
    after it, XLA would copy all of memory at every step.
    """

    lanes: Lane
    address: Array
    value: Array

    @classmethod
    def nothing(cls, lanes: Lane, memory: Array) -> "_Pending":
        nowhere = jnp.full_like(lanes.chain, len(memory) - 1)
        return cls(lanes, nowhere, nowhere)


def _step(walk: Walk, memory: Array, lane: Lane) -> _Pending:
    row = lane.chain * walk.size
    step = walk.step(lane.state, lambda cell: get(memory, row + cell))
    steps = lane.steps + (lane.live & step.counts)
    after = Lane(lane.chain, lane.live & ~step.last, steps, step.state)
    return _Pending(after, jnp.where(lane.live, row + step.cell, len(memory) - 1), step.value)


def _side_by_side(native: bool, walk: Walk, memory: Array, lanes: Lane) -> tuple[Array, Lane]:
    def step(_: Array, carry: tuple[Array, _Pending]) -> tuple[Array, _Pending]:
        memory, last = carry
        memory = scatter(native, memory, last.address, last.value)
        return memory, jax.vmap(_step, (None, None, 0))(walk, memory, last.lanes)

    # A refill costs a few steps, and a lane that has finished idles until the next.
    steps = jnp.clip(4 * jnp.sqrt(walk.size), 8, 128).astype(jnp.int32) if native else CHUNK
    loop, start = partial(lax.fori_loop, 0, steps, step), (memory, _Pending.nothing(lanes, memory))
    if native:
        memory, last = loop(start)
    else:  # a CPU has no launches to save, and would only take longer to compile
        memory, last = lax.platform_dependent(
            start, cpu=loop, default=partial(loop, unroll=UNROLLED)
        )
    return _seldom(native, memory, last.address, last.value), last.lanes


def _seldom(native: bool, table: Array, index: Array, value: Array) -> Array:
    """`scatter` for once in a chunk. As a loop it runs slower but compiles much sooner."""
    if not native:
        return scatter(native, table, index, value)
    return lax.scan(lambda table, lane: (put(table, *lane), None), table, (index, value))[0]


def _one_by_one(
    walk: Walk, pool: Pool, taken: Array, allowed: Array, budget: Array
) -> tuple[Pool, Array]:
    def busy(carry: tuple[Array, _Pending, Array]) -> Array:
        _, last, left = carry
        return _abandon(last.lanes, allowed).live & (left > 0)

    def step(carry: tuple[Array, _Pending, Array]) -> tuple[Array, _Pending, Array]:
        memory, last, left = carry
        memory = put(memory, last.address, last.value)
        return memory, _step(walk, memory, last.lanes), left - 1

    def finish(carry: tuple[Array, Array], lane: Lane) -> tuple[tuple[Array, Array], Lane]:
        memory, taken = carry
        start = memory, _Pending.nothing(lane, memory), budget
        memory, last, _ = lax.while_loop(busy, step, start)
        memory = put(memory, last.address, last.value)
        return (memory, put(taken, _slot(lane, taken), last.lanes.steps)), last.lanes

    (memory, taken), lanes = lax.scan(finish, (pool.memory, taken), pool.lanes)
    return Pool(memory, _abandon(lanes, allowed), pool.begun), taken


class Alone(NamedTuple):
    """One chain with a row of its own, for a caller who is tracing it."""

    memory: Array
    last: _Pending

    @classmethod
    def begin(cls, walk: Walk, row: Array, stream: Stream) -> "Alone":
        zero, memory = jnp.int32(0), jnp.pad(row, (0, 1))
        return cls(
            memory, _Pending.nothing(Lane(zero, zero == 0, zero, walk.begin(stream)), memory)
        )

    @property
    def live(self) -> Array:
        return self.last.lanes.live

    @property
    def row(self) -> Array:
        return put(self.memory, self.last.address, self.last.value)[:-1]

    def finished(self, limit: ArrayLike) -> Array:
        return ~self.live & (self.last.lanes.steps <= limit)

    def run(self, native: bool, walk: Walk, limit: ArrayLike) -> "Alone":
        """Go on to the end, or until some time after `limit` steps in all."""

        def step(_: object, chain: Alone) -> Alone:
            memory = put(chain.memory, chain.last.address, chain.last.value)
            return Alone(memory, _step(walk, memory, chain.last.lanes))

        # Under `vmap`, each turn of a loop of unknown length copies every row.
        turn = partial(step, None) if native else partial(lax.fori_loop, 0, CHUNK, step)
        return lax.while_loop(lambda c: c.live & (c.last.lanes.steps <= limit), turn, self)
