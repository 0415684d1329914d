"""Chains that each run until they finish, with a CUDA thread to a chain. See `walks.Walk`."""

import math
import threading
from collections.abc import Callable
from dataclasses import replace
from functools import lru_cache, partial
from typing import Any, NamedTuple, Protocol

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from numpy.typing import NDArray

from jaxmc.backends.cuda.launch import map_chains
from jaxmc.backends.cuda.target import Target
from jaxmc.chains.indexing import get, put, round_up
from jaxmc.chains.runner import ENDLESS
from jaxmc.chains.schedule import Schedule
from jaxmc.chains.streams import Stream, streams
from jaxmc.chains.walks import Walk

STEP_LIMIT = 2**20  # of a chain in one launch, so that Ctrl-C is handled within a second or so
MIN_SLOTS, MAX_SLOTS = 64, 2**18  # chains in a job, on each device
MAX_JOB_BYTES = 2**31  # of their rows
MEMORY_SHARE = 1 / 32  # of a device's memory, at most, for the rows of one job
EMULATED_JOB_BYTES = 2**25
PIPELINE_DEPTH = 4  # jobs under way, so that the host seeds and copies while the device walks
SHARED_ROW_BYTES = 2048  # a longer row in shared memory would leave too few threads running
SIZES_PER_OCTAVE = 4  # row lengths are rounded up to these, so that similar graphs share code


class RowEncoder(Protocol):
    """Turns rows of cells into what the host stores. It is a pytree of its tables."""

    @property
    def cell_dtype(self) -> np.dtype[Any]:
        """A type that holds every value of a cell."""

    def encode_rows(self, cells: Array) -> Array: ...


class _Chain(NamedTuple):
    row: Array
    is_live: Array
    state: Any


def count_slots(schedule: Schedule, row_bytes: int) -> int:
    """Return the most chains that a job may have on one device: a power of two, or 0."""
    memory = (schedule.devices[0].memory_stats() or {}).get("bytes_limit")
    job_bytes = min(MAX_JOB_BYTES, int(memory * MEMORY_SHARE)) if memory else EMULATED_JOB_BYTES
    return min(round_up(job_bytes // row_bytes + 1) // 2, MAX_SLOTS)


class CudaRunner:
    """Runs any range of a seed's chains, with `size` cells each and up to `max_count` in a job."""

    def __init__(
        self,
        schedule: Schedule,
        threads: int,
        seed: int,
        size: int,
        max_count: int,
        encoder: RowEncoder,
    ) -> None:
        self.schedule = replace(schedule, threads=min(threads, PIPELINE_DEPTH))
        self.seed = seed
        self._encoder = schedule.put(encoder)
        granularity = max(round_up(size) // (2 * SIZES_PER_OCTAVE), 32)
        row_length = granularity * math.ceil(size / granularity)
        device_count = len(schedule.devices)
        requested = max(round_up(math.ceil(max_count / device_count)), MIN_SLOTS)
        capacity = count_slots(schedule, row_length * encoder.cell_dtype.itemsize)
        self._slots = max(min(requested, capacity), 1)
        self.job_size = device_count * self._slots
        self._start, self._advance = _compile_calls(
            replace(schedule, threads=1), row_length, encoder.cell_dtype
        )

    def run(
        self, walk: Walk, first: int, rows: NDArray[Any], limit: int = ENDLESS
    ) -> NDArray[np.int64]:
        """Fill `rows`, encoded, from the chains numbered `first` onwards. Return their steps.

        A chain whose steps exceed `limit` may have been abandoned, and its row means nothing.
        """
        steps = np.zeros(len(rows), np.int64)

        def run_job(start: int, cancelled: threading.Event) -> None:
            job = slice(start, start + self.job_size)
            self._run_job(walk, first + start, rows[job], steps[job], limit, cancelled)

        self.schedule.map(run_job, range(0, len(rows), self.job_size))
        return steps

    def _run_job(
        self,
        walk: Walk,
        first: int,
        rows: NDArray[Any],
        steps: NDArray[np.int64],
        limit: int,
        cancelled: threading.Event,
    ) -> None:
        schedule, count = self.schedule, len(rows)
        device_count = len(schedule.devices)
        share = math.ceil(count / device_count)
        parts = [
            (
                np.stack(streams(self.seed, first + start, self._slots)),
                np.int32(min(share, count - start)),
            )
            for start in range(0, device_count * share, share)
        ]
        chains = self._start(*schedule.deal(parts), walk)
        while not cancelled.is_set():
            chains, *report = self._advance(chains, walk, self._encoder)
            is_live, new_steps, encoded = (
                array[:, :share].reshape(-1, *array.shape[2:])[:count]
                for array in schedule.collect([chains.is_live, *report])
            )
            steps += new_steps
            if not (is_live & (steps <= limit)).any():
                rows[:] = encoded[:, : rows.shape[1]]
                return


@lru_cache(maxsize=8)
def _compile_calls(
    schedule: Schedule, row_length: int, cell_dtype: np.dtype[Any]
) -> tuple[Callable[..., Any], Callable[..., Any]]:
    assert schedule.target is not None
    start = jax.jit(partial(start_chains, row_length, cell_dtype))
    return schedule.spread(start, dealt=2), schedule.jit(partial(advance_chains, schedule.target))


def start_chains(
    row_length: int, cell_dtype: np.dtype[Any], seeds: Array, count: Array, walk: Walk
) -> _Chain:
    """Return a chain for each column of `seeds`, of which the first `count` are live."""
    slots = seeds.shape[1]
    rows = jnp.zeros((slots, row_length), cell_dtype)
    return _Chain(rows, jnp.arange(slots) < count, jax.vmap(walk.begin)(Stream(*seeds)))


def advance_chains(
    target: Target, _: bool, chains: _Chain, walk: Walk, encoder: RowEncoder
) -> tuple[_Chain, Array, Array]:
    """Return the chains after one launch, the steps that each took, and their encoded rows."""
    row_bytes = chains.row.shape[1] * chains.row.dtype.itemsize
    shared_limit = None if row_bytes <= SHARED_ROW_BYTES else 0
    chains, _totals, steps = map_chains(
        _advance_chain, chains, shared=walk, target=target, shared_limit=shared_limit
    )
    return chains, steps, encoder.encode_rows(chains.row)


def _advance_chain(chain: _Chain, totals: Any, _: Any, walk: Walk) -> tuple[_Chain, Any, Array]:
    def is_running(carry: tuple[_Chain, Array, Array]) -> Array:
        return carry[0].is_live & (carry[2] < STEP_LIMIT)

    def take_step(carry: tuple[_Chain, Array, Array]) -> tuple[_Chain, Array, Array]:
        (row, _, state), steps, iterations = carry
        step = walk.step(state, lambda cell: get(row, cell).astype(jnp.int32))
        row = put(row, step.cell, step.value.astype(row.dtype))
        return _Chain(row, ~step.last, step.state), steps + step.counts, iterations + 1

    chain, steps, _ = lax.while_loop(is_running, take_step, (chain, jnp.int32(0), jnp.int32(0)))
    return chain, totals, steps
