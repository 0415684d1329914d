"""A job's chains, as the host sees them."""

import math
from collections.abc import Callable, Generator
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array
from numpy.typing import ArrayLike, NDArray

from jaxmc.chains import hosts
from jaxmc.chains.ensemble import Ensemble
from jaxmc.chains.fusing import as_one_function
from jaxmc.chains.schedule import Schedule
from jaxmc.errors import InputError, check_memory
from jaxmc.multicanonical.job import Job
from jaxmc.multicanonical.kernels import calls
from jaxmc.multicanonical.kernels.calls import Block, Call, Report
from jaxmc.multicanonical.kernels.interface import GROUPS, Kernel
from jaxmc.multicanonical.model import Model
from jaxmc.multicanonical.observables.device_sums import add_trace
from jaxmc.multicanonical.observables.measurements import Accumulator, Measurements, Sums
from jaxmc.multicanonical.scouting.roads import Detours
from jaxmc.multicanonical.validation import MESSAGES, Fault, trace
from jaxmc.multicanonical.wang_landau import Histogram, Weights

CAPACITIES = 512, 2048, 8192, 32768  # of cells. Code is compiled for each, so they are far apart.
SPARE_CELLS = 32  # beside the given levels, for those that the run adds
# The most numbers that one call of a block measures, and the most times.
MAX_TRACE_SIZE, MAX_TRACE_ROWS = 2**20, 64
MAX_DEVICE_TRACE_SIZE, MAX_DEVICE_TRACE_ROWS = 2**24, 128  # where they stay on the device
LOOKS = 64  # for examples, spread over a round trip
AGREEMENT = 1e-3  # of a float that a chain carries with the same one found afresh


class Leg(NamedTuple):
    """Sampling that an errand asks for. The kernel and its tables are the run's own by default."""

    weights: Weights
    samples: int
    kernel: Kernel | None = None
    tables: Any = None


# Work on the chains between two rounds. It yields its legs, so that the run can hear the clock.
type Errand[T] = Generator[Leg, None, T]


class Walkers:
    """Chains that start from the model's `init`, and are sampled under changing weights."""

    def __init__(
        self, model: Model, job: Job, schedule: Schedule, kernel: Kernel, count: int
    ) -> None:
        self.model, self.job, self.schedule, self.kernel = model, job, schedule, kernel
        self.traced, self.sites = trace(model), getattr(model.propose, "sites", 1)
        self.levels = job.level_count
        need = count * 4 * self.traced.state_bytes // hosts.count()
        check_memory(need, f"{count:,} chains need", "run fewer")
        self.count, self.ensemble = count, Ensemble(schedule, count)
        self.params = schedule.put(model.params)
        self.clock = 0  # samples taken of each chain
        self.proposals = 0
        self._tables: tuple[Weights | None, Any] = None, None
        self._detours = Detours(model)
        self._reports: list[Report] | None = None  # of the last call, until the chains change
        # Partial sums of several devices would round differently from those of one.
        self._sums_on_device = bool(schedule.target) and len(schedule.devices) * hosts.count() == 1

    @property
    def first_round(self) -> int:
        """Samples in a round at the start: four sweeps, or as many as the levels call for."""
        return math.ceil(max(256, 4 * min(self.sites, 4 * self.levels)) / self.kernel.steps)

    def start(self, seed: int) -> None:
        self.ensemble.blocks = [
            self._each(calls.begin)(stream, self.params) for stream in self.ensemble.streams(seed)
        ]
        self.clock = self.proposals = 0
        self.refresh()

    def refresh(self) -> None:
        """Find every chain's statistic and probability afresh."""
        blocks = self.ensemble.blocks
        self._set_blocks(
            [x._replace(chains=x.chains._replace(**self._afresh(x)[0])) for x in blocks]
        )

    def gather(self, part: Callable[[Block], Any] = lambda block: block) -> Any:
        """All chains in order, or a part of each, as NumPy arrays."""
        return self.ensemble.gather(list(map(part, self.ensemble.blocks)))

    def restore(self, block: Block) -> None:
        """Set the chains from what `gather` returned."""
        self._set_blocks(self.ensemble.shard(block))

    def take_snapshot(
        self, where: ArrayLike = True, others: list[Block] | None = None
    ) -> list[Block]:
        """Return a copy of the chains on their devices, with those of `others` outside `where`."""
        blocks = self.ensemble.blocks
        return self.ensemble.select(where, blocks, others or blocks)

    def revert_chains(self, snapshot: list[Block], where: ArrayLike = True) -> None:
        """Set the chains that `where` selects to those of a snapshot."""
        self._set_blocks(self.ensemble.select(where, snapshot, self.ensemble.blocks))

    def assign_fields(self, **columns: NDArray[Any]) -> None:
        """Set fields of `Block` or `Chain`, from an array over all chains for each."""
        blocks = []
        for block, fields in zip(self.ensemble.blocks, self.ensemble.shard(columns), strict=True):
            block_fields = {name: fields.pop(name) for name in Block._fields if name in fields}
            blocks.append(block._replace(chains=block.chains._replace(**fields), **block_fields))
        self._set_blocks(blocks)

    def _set_blocks(self, blocks: list[Block]) -> None:
        self.ensemble.blocks = blocks
        self._reports = None

    def values(self) -> NDArray[np.float64]:
        if self._reports:
            return self.ensemble.joined(report.value for report in self._reports).astype(float)
        return self.gather(lambda block: block.chains.value).astype(float)

    def ages(self) -> NDArray[np.int64]:
        """Samples since each chain last completed a passage between the ends of the span."""
        if self._reports:
            passed = self.ensemble.joined(report.passed for report in self._reports)
        else:
            passed = self.gather(lambda block: block.passed)
        return (self.clock - passed.astype(np.int64)) % 2**32

    def cells(self, weights: Weights) -> int:
        """The number of cells that code is compiled for."""
        given = [64 * math.ceil((self.levels + SPARE_CELLS) / 64)] if self.job.levels else []
        return next(cells for cells in (*given, *CAPACITIES) if cells >= weights.cells)

    def sample(
        self, leg: Leg, accumulator: Accumulator | None = None, interval: int = 0
    ) -> Histogram:
        """Sample every chain, and measure it whenever the clock is a multiple of `interval`.

        This may stop short of the leg's end, and the histogram says how far it went.
        """
        weights, cells = leg.weights, self.cells(leg.weights)
        kernel = leg.kernel or (self._detours if weights.roads else self.kernel)
        if leg.tables is None and self._tables[0] is not weights:
            self._tables = weights, kernel.tables(weights, cells)
        max_numbers = MAX_DEVICE_TRACE_SIZE if self._sums_on_device else MAX_TRACE_SIZE
        max_rows = MAX_DEVICE_TRACE_ROWS if self._sums_on_device else MAX_TRACE_ROWS
        row_numbers = self.ensemble.width * (2 + self.traced.observed)
        rows = int(np.clip(max_numbers // row_numbers, 1, max_rows))
        samples = min(leg.samples, 2**30 // self.count)  # a call counts in 32 bits
        first, measured = samples, 0
        if interval:
            first = interval - self.clock % interval
            samples = min(samples, first + (rows - 1) * interval)
            measured = (samples - first) // interval + 1
        levels = len(weights.binning)
        call = Call(
            np.int32(samples),
            np.int32(min(first, samples)),
            np.int32(min(interval or 1, samples)),
            np.uint32(self.clock % 2**32),
            kernel.cursor(self.clock),
            np.int32(self.count),
            np.array([*weights.span, levels], np.int32),
        )
        compiled = self.model.compiled(
            (kernel.name, cells, rows, replace(self.schedule, threads=1)),
            lambda: self.schedule.jit(self.program(kernel, cells, rows), fuse=False, dealt=2),
        )
        target = self.schedule.target if self._sums_on_device else None
        device_sums = accumulator if target and isinstance(accumulator, Sums) else None

        def run_call(*arguments: Any) -> tuple[Block, Report]:
            """The trace is sent to the host only if it is to be added there."""
            block, report = compiled(*arguments)
            if not measured:
                return block, report._replace(trace=None)
            if target and device_sums:
                is_finite = add_trace(
                    device_sums, target, report.trace, measured, self.count, levels
                )
                return block, report._replace(trace=None, is_finite=is_finite)
            return block, report

        tables = self._tables[1] if leg.tables is None else leg.tables
        self._reports = reports = self.ensemble.advance(run_call, call, tables, self.params)
        self.clock += samples
        self.proposals += samples * kernel.steps * self.count
        if measured and device_sums:
            _check_observables(reports[0].is_finite.all())
        elif measured and accumulator:
            accumulator.add(self._join_traces(reports, measured, levels))
        return self._sum_counts(reports, samples, weights)

    def _sum_counts(self, reports: list[Report], samples: int, weights: Weights) -> Histogram:
        visits, moved, events = zip(*(report.counts for report in reports), strict=True)
        total, levels = self.ensemble.total, len(weights.binning)
        by_cell = total(part[:, :GROUPS, :, : weights.cells] for part in visits)
        trips, accepted = total(events).tolist()
        return Histogram(
            samples,
            trips,
            accepted,
            by_cell[:, :, :levels].sum(1),
            by_cell[:, 1, :levels].sum(0),
            total(part[:, :levels] for part in moved),
            by_cell[:, :, levels:].sum((0, 1)),
        )

    def _join_traces(self, reports: list[Report], rows: int, levels: int) -> Measurements:
        cell, value, observed = (
            self.ensemble.joined(part[:, :rows].swapaxes(1, 2) for part in parts).swapaxes(0, 1)
            for parts in zip(*(report.trace for report in reports if report.trace), strict=True)
        )
        _check_observables(np.isfinite(observed).all())
        return Measurements(cell < levels, value.astype(float), observed)

    def program(self, kernel: Kernel, cells: int, rows: int) -> Callable[..., Any]:
        """One call on one block, as `Schedule.jit` takes it."""
        advance: Callable[..., Any] = partial(kernel.advance, False)
        if self.schedule.native and kernel.fused:
            advance = as_one_function(kernel.advance, read_only=2)
        sampler = partial(calls.sample_chains, self.model, advance, kernel.by_cell, rows)
        if target := self.schedule.target:
            sampler = partial(calls.launch_sampler, sampler, target, kernel.plan_cuda())
        return partial(calls.advanced, sampler, cells)

    def fault(self) -> Fault | None:
        """What the model's functions have done wrong so far, if anything."""
        names = "value", "log_prob", "faults"
        carried, (fresh, observed) = self.gather(
            lambda block: ({x: getattr(block.chains, x) for x in names}, self._afresh(block))
        )
        faults = Fault(int(np.bitwise_or.reduce(carried["faults"] | fresh["faults"])))
        if not np.isfinite(observed).all():
            faults |= Fault.OBSERVABLE
        if not all(_agree(carried[name], fresh[name]) for name in names[:2]):
            faults |= Fault.STALE
        if not self.job.whole:
            faults &= ~Fault.FRACTION
        if self.job.log_size is None or self.model.size_of or self.model.size_level is not None:
            faults &= ~Fault.RULED_OUT
        return next((fault for fault in MESSAGES if fault in faults), None)

    def coordinates(self, count: int) -> NDArray[np.float64]:
        """(count, 1 + dimensions) minus `log_prob` of the first chains, and their coordinates."""
        found = [
            self._each(calls.whereabouts)(x.chains.state, self.params) for x in self.ensemble.blocks
        ]
        return self.ensemble.gather(found)[:count].astype(float)

    def examples(self, weights: Weights, trip: float, count: int) -> list[Any]:
        """States in the target, from chains that are there now or at later fixed times.

        Weights differ between its levels, so each is kept with a chance that undoes its weight.
        """
        if weights.job.whole_law:
            return []
        target = weights.sets[0]
        law = np.where(target & weights.seen, weights.log_g, -np.inf)
        least = weights.log_weight[law > law.max() - math.log(1000)].min()
        chance = np.where(target, np.exp(np.minimum(least - weights.log_weight, 0)), 0)
        found: dict[int, Any] = {}
        for _ in range(LOOKS):
            bits, road = self.gather(lambda block: (block.chains.stream.a, block.chains.road))
            kept = (bits < 2**32 * chance[weights.level_of(self.values())]) & (road == 0)
            states = self.gather(lambda block: block.chains.state) if kept.any() else None
            for i in np.flatnonzero(kept)[:count].tolist():
                found.setdefault(i, jax.tree.map(lambda x, i=i: x[i].copy(), states))
            if len(found) >= count:
                break
            self.sample(Leg(weights, math.ceil(trip / LOOKS)))
        return list(found.values())[:count]

    def _afresh(self, block: Block) -> tuple[dict[str, Any], Array]:
        return self._each(calls.afresh)(block.chains.state, self.params)

    def _each(self, function: Callable[..., Any]) -> Callable[..., Any]:
        """`function(model, x, params)`, compiled for the x of every chain of a block."""
        schedule, mapped = self.schedule, jax.vmap(partial(function, self.model), (0, None))
        key = function, schedule.devices
        return self.model.compiled(key, lambda: schedule.spread(jax.jit(mapped)))


def _check_observables(are_finite: bool | np.bool) -> None:
    if not are_finite:
        raise InputError(f"the model's {MESSAGES[Fault.OBSERVABLE]}")


def _agree(carried: NDArray[Any] | None, fresh: NDArray[Any]) -> bool:
    if carried is None or carried.dtype.kind != "f":
        return carried is None or np.array_equal(carried, fresh)
    typical = np.median(np.where(np.isfinite(fresh), abs(fresh), 0).astype(float))
    return np.allclose(carried, fresh, AGREEMENT, AGREEMENT * max(typical, 0.01), equal_nan=True)
