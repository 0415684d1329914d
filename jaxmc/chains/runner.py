"""Chains that each run until they finish: the host's side, which cuts them into jobs."""

import math
import threading
from collections.abc import Callable
from functools import cache, lru_cache, partial
from itertools import accumulate, pairwise
from typing import Any

import jax
import numpy as np
from jax import Array
from numpy.typing import NDArray

from jaxmc.chains.indexing import round_up
from jaxmc.chains.schedule import Schedule
from jaxmc.chains.streams import Stream, streams
from jaxmc.chains.walks import STRAGGLERS, Pool, Walk, advance, fresh_pool

ENDLESS = 2**63 - 1
THREAD_CELLS = 2**14  # fewer are filled sooner than they are handed to a thread
KEPT_CELLS = 2**25  # on CPU, working memory up to this size waits for the next call
LANES_PER_CORE = 1024  # on a GPU: half the threads that a multiprocessor holds
CHAINS_PER_LANE = 4  # in a job there, so that lanes are refilled and few idle at its end


@cache
def get_capacity(device: Any) -> tuple[int, int]:
    """The lanes that fill a device, and the cells that a job may have on it: powers of two."""
    lanes = LANES_PER_CORE * device.core_count if device.platform == "gpu" else 2**14
    memory = (device.memory_stats() or {}).get("bytes_limit", 2**33)
    room = min(memory // 32, 2**29)  # an eighth of it, and what 32 bits address with ease
    return round_up(lanes + 1) // 2, round_up(room + 1) // 2


class Runner:
    """Runs any stretch of a seed's numbered chains, with `size` cells each and `most` to a job."""

    def __init__(self, schedule: Schedule, seed: int, size: int, most: int) -> None:
        self.schedule, self.seed, devices = schedule, seed, len(schedule.devices)
        most = math.ceil(most / devices)  # a job has a part on each device, and sizes are a part's
        if schedule.native and most <= STRAGGLERS:
            self.width = self.slots = STRAGGLERS  # which compiles in a third of the time
            cells = max(2**14, min(most * size + 1, KEPT_CELLS))
        elif schedule.native:
            # Hundreds of chains to a job, so that little time goes on the last few. Only large
            # rows let the count change the sizes: for the rest, one compilation serves all calls.
            self.width, self.slots = 48, 8192
            cells = max(2**19, min(256 * size, max(2**22, min(most * size, 2**25))))
        else:
            lanes, room = get_capacity(schedule.devices[0])
            self.slots = round_up(min(max(most, 64), CHAINS_PER_LANE * lanes))
            cells = min(self.slots * size + 1, room)
            self.width = min(self.slots, round_up(max(cells // size, 1)), lanes)
        self.cells = round_up(max(cells, size + 1))
        self.job_size = devices * min(most, self.slots, (self.cells - 1) // size)
        # Fresh memory costs about as much as the walks that fill it.
        self._spare = _kept(self.cells) if schedule.native and self.cells <= KEPT_CELLS else []

    def run(
        self, walk: Walk, first: int, rows: NDArray[Any], limit: int = ENDLESS
    ) -> NDArray[np.int64]:
        """Fill `rows` from the chains numbered `first` onwards. Returns their numbers of steps.

        A chain whose steps exceed `limit` may have been abandoned, and its row means nothing.
        """
        count, threads = len(rows), min(self.schedule.threads, 1 + rows.size // THREAD_CELLS)
        steps = np.zeros(count, np.int64)

        def work(part: slice, cancelled: threading.Event) -> None:
            self._run_job(walk, first + part.start, rows[part], steps[part], limit, cancelled)

        jobs = min(count, threads * math.ceil(count / (threads * self.job_size)))
        cuts = np.linspace(0, count, jobs + 1).astype(int).tolist()
        self.schedule.map(work, (slice(*cut) for cut in pairwise(cuts)))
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
        schedule = self.schedule
        row_parts, step_parts = (np.array_split(x, len(schedule.devices)) for x in (rows, steps))
        counts = [len(part) for part in step_parts]
        firsts = accumulate(counts, initial=first)
        seeds = schedule.deal([self._seeds(next(firsts), count) for count in counts])
        pool = schedule.each(_starter(self.width), dealt=2)(self._memory(), seeds, walk)
        kernel, done = schedule.compile(advance, dealt=4), False
        while not done:
            if cancelled.is_set():
                return
            left = [(np.int32(len(part)), self._allowed(limit, part)) for part in step_parts]
            pool, taken, finished = kernel(pool, seeds, *schedule.deal(left), walk)
            for part, more in zip(step_parts, schedule.collect(taken), strict=True):
                part += more[: len(part)]
            done = all(schedule.collect(finished))
        filled = pool.memory
        if not schedule.native:  # so that no more crosses from the device than is needed
            sixteenth = self.cells // 16 or 1  # lengths are rounded up to these, to share code
            length = math.ceil(row_parts[0].size / sixteenth) * sixteenth
            filled = schedule.each(_compactor(length, rows.dtype))(filled)
        for part, memory in zip(row_parts, schedule.collect(filled), strict=True):
            part[:] = memory[: part.size].reshape(part.shape)
        self._spare.append(pool.memory)

    def _seeds(self, first: int, count: int) -> Stream:
        words = np.zeros((4, self.slots), np.uint32)
        words[:, :count] = streams(self.seed, first, count)
        return Stream(*words)

    def _allowed(self, limit: int, steps: NDArray[np.int64]) -> NDArray[np.int32]:
        allowed = np.zeros(self.slots, np.int32)
        allowed[: len(steps)] = np.clip(limit - steps, -1, 2**31 - 1)
        return allowed

    def _memory(self) -> Array:
        try:
            return self._spare.pop()
        except IndexError:
            return self.schedule.zeros(self.cells)


@cache  # since compiled code is kept by function
def _starter(width: int) -> Callable[[Array, Stream, Walk], Pool]:
    return partial(fresh_pool, width=width)


@cache
def _compactor(length: int, dtype: np.dtype[Any]) -> Callable[[Array], Array]:
    return jax.jit(lambda memory: memory[:length].astype(dtype))


@lru_cache(maxsize=2)
def _kept(cells: int) -> list[Array]:
    return []
