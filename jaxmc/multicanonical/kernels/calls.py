"""The functions that are compiled for a block of chains: starting, checking and advancing it."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxmc.backends.cuda.cost import divide_shared_memory
from jaxmc.backends.cuda.launch import map_chains
from jaxmc.backends.cuda.target import Target
from jaxmc.chains.streams import Stream
from jaxmc.multicanonical.kernels.dynamics import (
    Source,
    coordinates,
    evaluated,
    flattened,
    fresh_key,
    strong,
)
from jaxmc.multicanonical.kernels.interface import GROUPS, NEITHER, Chain, CudaPlan, Tally
from jaxmc.multicanonical.model import Model, bound
from jaxmc.multicanonical.validation import Fault, trace


class Block(NamedTuple):
    """Chains, and what `Tally` keeps of them from call to call."""

    chains: Chain
    end: Any
    passed: Any


class Call(NamedTuple):
    """What to run. The chains are measured after `first` samples, and then at each `interval`."""

    samples: Any
    first: Any
    interval: Any
    clock: Any
    cursor: Any
    counted: Any  # chains from this number on only fill out a block
    span: Any


class Counts(NamedTuple):
    """What all the chains of a block add up to in one call."""

    visits: Any  # by (group, whether falling from the high end, cell); flattened within the call
    moved: Any  # by cell
    events: Any  # round trips, and samples that came straight after an accepted move


class Trace(NamedTuple):
    """Measurements by (row, chain). Only the first rows are filled."""

    cell: Any
    value: Any
    observed: Any


class Report(NamedTuple):
    """What a call sends to the host. `value` and `passed` are the chains' own, at its end.

    Attributes:
        trace: None if the host has no measurements to add.
        is_finite: if the device has added them, whether each group's observables were finite.
    """

    counts: Counts
    value: Any
    passed: Any
    trace: Trace | None
    is_finite: Any = None


type Sampler = Callable[[Block, Counts, Array, tuple[Call, Any, Any]], tuple[Block, Counts, Trace]]


def begin(model: Model, stream: Stream, params: Any) -> Block:
    """A chain's first state, with its statistic still to be found."""
    random, zero = Source(stream), jnp.int32(0)
    state = strong(bound(model.init, params)(fresh_key(model, random)))
    chain = Chain(state, zero, None, zero, random.stream, zero, jnp.uint32(2**31))
    return Block(chain, jnp.int32(NEITHER), jnp.uint32(0))


def afresh(model: Model, state: Any, params: Any) -> tuple[dict[str, Any], Array]:
    held = evaluated(model, params, state)
    faults = held.faults | Fault.IMPOSSIBLE.where(held.log_prob == -jnp.inf)
    if trace(model).value.kind == "i":  # a local update's deltas cannot add up to a fraction
        faults |= Fault.STALE.where(faults & Fault.FRACTION != 0)
    log_prob = held.log_prob if callable(model.propose) else None
    # Copies, since a buffer that is the state's own could not be given up twice.
    fresh = jax.tree.map(jnp.copy, {"value": held.value, "log_prob": log_prob, "faults": faults})
    return fresh, _observed(model, state, params)


def _observed(model: Model, state: Any, params: Any) -> Array:
    observed = {} if model.observables is None else bound(model.observables, params)(state)
    return flattened([jnp.asarray(observed[name]) for name in trace(model).observables])


def whereabouts(model: Model, state: Any, params: Any) -> Array:
    log_prob = evaluated(model, params, state).log_prob
    return jnp.append(0.0 if log_prob is None else -log_prob, coordinates(model, params, state))


def advanced(
    sampler: Sampler, cells: int, _: bool, block: Block, numbers: Array, *shared: Any
) -> tuple[Block, Report]:
    """Run one call on a block. `shared` is the `Call`, the kernel's tables and the parameters."""
    zeros = Counts(*(jnp.zeros(n, jnp.int32) for n in ((GROUPS + 1) * 2 * cells, cells, 2)))
    block, counts, measurements = sampler(block, zeros, numbers, shared)
    counts = counts._replace(visits=counts.visits.reshape(GROUPS + 1, 2, cells))
    return block, Report(counts, block.chains.value, block.passed, measurements)


def sample_chains(
    model: Model,
    advance: Callable[..., tuple[Chain, Tally]],
    by_cell: bool,
    rows: int,
    block: Block,
    counts: Counts,
    numbers: Array,
    shared: tuple[Call, Any, Any],
) -> tuple[Block, Counts, Trace]:
    """Advance the chains side by side, add to `counts`, and make up to `rows` measurements."""
    call, tables, params = shared

    def measure_chains(chains: Chain, tally: Tally) -> Trace:
        observed = jax.vmap(partial(_observed, model), (0, None))(chains.state, params)
        return Trace(tally.cell, chains.value, observed)

    def run_interval(row: Array, carry: tuple[Any, ...]) -> tuple[Any, ...]:
        chains, tally, remaining, measurements = carry
        samples = jnp.minimum(jnp.where(row == 0, call.first, call.interval), remaining)
        chains, tally = advance(chains, tally, samples, tables, params)
        write = partial(lax.dynamic_update_index_in_dim, index=row, axis=0)
        measurements = jax.tree.map(write, measurements, measure_chains(chains, tally))
        return chains, tally, remaining - samples, measurements

    group = jnp.where(numbers < call.counted, numbers % GROUPS, GROUPS)
    zeros = jnp.zeros_like(group)
    tally = Tally(
        visits=counts.visits,
        moved=counts.moved if by_cell else None,
        group=group,
        cell=zeros,
        end=block.end,
        passed=block.passed,
        trips=zeros,
        accepted=zeros,
        span=call.span,
        clock=call.clock,
        cursor=call.cursor,
    )
    shapes = jax.eval_shape(measure_chains, block.chains, tally)
    empty = jax.tree.map(lambda x: jnp.zeros((rows, *x.shape), x.dtype), shapes)
    interval_count = 1 + (call.samples - call.first + call.interval - 1) // call.interval
    start = block.chains, tally, call.samples, empty
    chains, tally, _, measurements = lax.fori_loop(0, interval_count, run_interval, start)
    events = jnp.where(group < GROUPS, jnp.stack([tally.trips, tally.accepted]), 0)
    counts = Counts(
        tally.visits,
        counts.moved if tally.moved is None else tally.moved,
        counts.events.at[jnp.arange(2)].add(events.sum(1, dtype=jnp.int32)),
    )
    return Block(chains, tally.end, tally.passed), counts, measurements


def launch_sampler(
    sampler: Sampler,
    target: Target,
    plan: CudaPlan,
    block: Block,
    counts: Counts,
    numbers: Array,
    shared: tuple[Call, Any, Any],
) -> tuple[Block, Counts, Trace]:
    """Run `sampler` as one CUDA kernel, on each group of `plan.group_size` chains by itself."""
    group_count = len(numbers) // plan.group_size

    def split_chains(array: Array) -> Array:
        return array.reshape(group_count, plan.group_size, *array.shape[1:])

    groups, group_numbers = jax.tree.map(split_chains, (block, numbers))
    shared_limit = divide_shared_memory(target, plan.thread_count, group_count)
    groups, counts, measurements = map_chains(
        sampler,
        groups,
        counts,
        group_numbers,
        shared,
        target=target,
        thread_count=plan.thread_count,
        shared_limit=max(shared_limit, plan.shared_bytes),
    )
    block = jax.tree.map(lambda x: lax.collapse(x, 0, 2), groups)
    return block, counts, jax.tree.map(lambda x: lax.collapse(x.swapaxes(0, 1), 1, 3), measurements)
