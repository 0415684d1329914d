"""One multicanonical run: the host hands out weights, merges histograms and judges the result."""

import math
import warnings
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from jaxmc.chains import hosts
from jaxmc.chains.seeds import resolve_seed
from jaxmc.errors import InputError, check_memory
from jaxmc.multicanonical.driver import Settings
from jaxmc.multicanonical.jackknife import Jackknife
from jaxmc.multicanonical.job import Job
from jaxmc.multicanonical.kernels.dynamics import spacing
from jaxmc.multicanonical.kernels.interface import GROUPS, Kernel
from jaxmc.multicanonical.kernels.packed import Packed, annealed
from jaxmc.multicanonical.metropolis import Metropolis
from jaxmc.multicanonical.model import Model, bound
from jaxmc.multicanonical.observables.measurements import Accumulator, Moments, Samples, Sums
from jaxmc.multicanonical.phases import Diagnostics, Equilibration, Learning, Production, Watch
from jaxmc.multicanonical.results import Density, Estimate, summarise
from jaxmc.multicanonical.runs.levels import Refiner, first_levels
from jaxmc.multicanonical.runs.placement import place_job
from jaxmc.multicanonical.runs.precision import (
    check_draws,
    check_log_prob,
    check_ties,
    with_tolerance,
)
from jaxmc.multicanonical.runs.state import RunState
from jaxmc.multicanonical.scouting import scouts
from jaxmc.multicanonical.scouting.pushes import SCOUTS
from jaxmc.multicanonical.storage import Checkpoint, Saved
from jaxmc.multicanonical.validation import MESSAGES, Fault, fingerprint, trace
from jaxmc.multicanonical.walkers import Errand, Leg, Walkers

Show = Callable[[Any], Any]  # from a model's example to the caller's

KIND = "multicanonical"  # of its checkpoints
EXAMPLES = 10
FEWEST_MEASURED = 16  # in each level, before its observables are reported
FULLY_MEASURED = 2**14  # chains; more are measured less often, or their traffic would set the pace


class Fractional(Exception):
    """A statistic of floats that was taken for an integer is not one."""


class MulticanonicalRun:
    """A `driver.Run` whose unit of work is a sample of every chain."""

    def __init__(
        self, model: Model, job: Job, settings: Settings, saved: Checkpoint | None, show: Show
    ) -> None:
        self.model, self.job, self.settings, self.show = model, job, settings, show
        traced, self.fingerprint = trace(model), fingerprint(model)
        check_memory(
            3 * settings.samples * (traced.state_bytes + 16),
            f"{settings.samples:,} samples need",
            "ask for fewer",
        )
        hosts.check_same(
            "job", job.name, job.levels and job.levels.edges, job.target, traced.state_bytes
        )
        hosts.check_same("model", self.fingerprint)
        stored = Saved.of(saved.run) if saved and saved.kind == KIND else None
        if saved and not (
            stored and stored.job.asks_as(job) and saved.fingerprint.matches(self.fingerprint)
        ):
            raise settings.another_job(saved, job.name)
        self.seed = saved.seed if saved else resolve_seed(settings.seed)
        chains = saved.chains if saved else settings.chains
        kernel = _kernel(model, stored.kernel if stored else None)
        schedule, chains = place_job(model, job, kernel, settings, chains)
        self.settings = settings = replace(settings, schedule=schedule)
        self.walkers = walkers = Walkers(model, job, schedule, kernel, chains)
        walkers.start(self.seed)
        self._audit()
        self.state, self.refiner = RunState(walkers.count, walkers.first_round), Refiner()
        self.sums: Sums | None = None
        self.kept: list[Samples] = []
        self._errand: tuple[Errand[RunState], Leg, Checkpoint | None] | None = None
        if saved and stored:
            if not stored.restore(walkers) or walkers.fault():
                raise settings.another_job(saved, job.name)
            self.state, self.refiner, self.sums = stored.state, stored.refiner, stored.sums
            self.kept = stored.samples(traced.state)
        else:
            check_log_prob(walkers)

    def finished(self) -> bool:
        state = self.state
        if self._errand or not state.settled or state.error > self.settings.rel_error:
            return False
        if self._samples_wanted or not self._measured_enough():
            return False
        assert isinstance(state.phase, Production)
        if complaint := Diagnostics.of(state.phase, state.chains).complaint(bool(state.complaints)):
            self._adopt(state.restarted(complaint))
        return not complaint

    def hopeless(self) -> str | None:
        return None if self._errand else self.state.hopeless(self.settings.rel_error)

    def advance(self, most: int) -> int:
        began = self.walkers.clock
        if not self._errand and (errand := self._due()):
            # An errand cannot be saved half done, so until it ends checkpoints are from before it.
            before = self.checkpoint() if self.settings.checkpoint else None
            self._resume(errand, before)
        elif self._errand:
            errand, leg, before = self._errand
            histogram = self.walkers.sample(leg._replace(samples=min(leg.samples, most)))
            self._errand = errand, leg._replace(samples=leg.samples - histogram.samples), before
            if histogram.samples == leg.samples:
                self._resume(errand, before)
        else:
            self._sample(most)
        if self.walkers.clock.bit_length() > began.bit_length():
            self._audit()
        return self.walkers.clock - began

    def _resume(self, errand: Errand[RunState], before: Checkpoint | None) -> None:
        try:
            self._errand = errand, next(errand), before
        except StopIteration as end:
            self._errand = None
            self._adopt(end.value)

    def _sample(self, most: int) -> None:
        """Run part of a round, and if that ends it, go on to the next."""
        state, walkers, phase = self.state, self.walkers, self.state.phase
        assert phase is not None
        accumulator, interval = self._accumulator()
        samples, apart = min(state.left, most), 0
        if isinstance(phase, Production) and self._samples_wanted:
            apart = math.ceil(phase.trip / 4)  # by when a chain has forgotten its level
            samples = min(samples, apart - walkers.clock % apart)
        histogram = walkers.sample(Leg(phase.weights, samples), accumulator, interval)
        if apart and walkers.clock % apart == 0:
            self.kept.append(Samples.among(walkers.gather().chains, phase.weights))
        histogram = state.unfinished + histogram
        if histogram.samples < phase.samples:
            self.state = replace(state, unfinished=histogram)
            return
        refining = accumulator is self.refiner
        state = state.after(histogram, refining, scouts.sends_scouts(self.model))
        assert state.phase is not None
        if isinstance(phase, Learning):
            weights = self.refiner.refined(state.phase.weights, histogram, walkers)
            if weights is not state.phase.weights:
                state = state.learning(weights, phase.samples)
            elif isinstance(state.phase, Equilibration):
                check_log_prob(walkers)
                state = replace(
                    state, phase=replace(state.phase, weights=with_tolerance(weights, walkers))
                )
        elif state.watch:
            state = state.watching(
                walkers.ages(), walkers.clock, SCOUTS * scouts.sends_scouts(self.model)
            )
        if isinstance(state.phase, Production) and state.phase.long_enough(state.chains):
            check_draws(state.phase.total, state.phase.weights, walkers)
        self._adopt(state)

    def _adopt(self, state: RunState) -> None:
        """Go on from this state, with no sums of old production."""
        if not (isinstance(state.phase, Production) and state.phase.eras):
            self.sums, self.kept = None, []
        self.state = state

    def _accumulator(self) -> tuple[Accumulator | None, int]:
        """What this phase measures the chains for, and the samples between measurements."""
        phase, traced, step = self.state.phase, self.walkers.traced, spacing(self.model)
        if isinstance(phase, Learning) and self.refiner.splittable(phase.weights, step).any():
            return self.refiner, max(1, phase.samples // 4)
        if not isinstance(phase, Production):
            return None, 0
        if self.sums is None:
            need = 8 * 4 * GROUPS * len(phase.weights.inside) * (3 + traced.observed)
            check_memory(
                need, "the observables of all levels need", "return fewer, or give fewer levels"
            )
            self.sums = Sums.empty(phase.weights, traced.observed, step)
        # Twice in each level on a round trip is cheap, and adds little to the histogram's error.
        times = 2 * len(phase.weights.inside) if self.job.whole_law or traced.observed else 0
        interval = phase.trip / max(times, 8) * max(1, self.state.chains / FULLY_MEASURED)
        return self.sums, max(int(interval), self.walkers.kernel.interval)

    def _due(self) -> Errand[RunState] | None:
        """The errand that has to come before the next round, if any."""
        state = self.state
        if state.phase is None:
            return self._begin()
        if state.unfinished:
            return None
        if not isinstance(state.phase, Learning) and state.phase.final and not state.watch:
            return self._release(state.phase)
        if state.caught:
            return self._investigate()
        return self._rescue() if state.stalled else None

    def _begin(self) -> Errand[RunState]:
        if isinstance(kernel := self.walkers.kernel, Packed):
            return self.state.learning((yield from annealed(kernel, self.walkers)), kernel.round)
        weights, self.refiner = yield from first_levels(self.walkers)
        return self.state.learning(weights, self.state.first_round)

    def _release(self, phase: Equilibration | Production) -> Errand[RunState]:
        if sent := scouts.sends_scouts(self.model):
            yield from scouts.scatter(self.walkers, phase.weights, phase.trip)
        return replace(self.state, watch=Watch(self.walkers.clock, away=sent * self.state.chains))

    def _investigate(self) -> Errand[RunState]:
        """Some chains cannot get back, so learn weights that lead to where they are."""
        state, phase = self.state, self.state.phase
        assert state.watch is not None
        assert isinstance(phase, Equilibration | Production)
        caught = self.walkers.ages() >= min(state.watch.usual, state.watch.oldest)
        cover = self.model.coordinates is None or state.widenings > 0
        weights = yield from scouts.widened(self.walkers, phase.weights, phase.trip, caught, cover)
        return state.widened(weights)

    def _rescue(self) -> Errand[RunState]:
        """The statistic leads nowhere, so see whether scouts get to the target another way."""
        state, walkers = replace(self.state, rescued=True), self.walkers
        assert state.phase is not None
        weights = with_tolerance(state.phase.weights, walkers)
        if self.model.coordinates is not None:
            trip, start = state.search / 64, walkers.take_snapshot()
            yield from scouts.scatter(walkers, weights, trip)
            if (arrived := scouts.arrivals(walkers, weights)).any():
                wider = yield from scouts.widened(walkers, weights, trip, arrived, False)
                # Chains that were caught may have driven ln g far off, so it is learnt afresh.
                unseen = np.zeros_like(weights.seen)
                return state.widened(wider and wider.revised(log_g=0.0 * unseen, seen=unseen))
            walkers.revert_chains(start)
        return replace(state, phase=replace(state.phase, weights=weights))

    def _audit(self) -> None:
        fault = self.walkers.fault()
        if (
            fault == Fault.FRACTION
            and self.job.levels is None
            and self.walkers.traced.value.kind == "f"
        ):
            raise Fractional
        if fault:
            raise InputError(f"the model's {MESSAGES[fault]}")

    @property
    def _samples_wanted(self) -> bool:
        return sum(map(len, self.kept)) < self.settings.samples

    def _jackknife(self) -> Jackknife | None:
        if not (jackknife := self.state.jackknife) or not self.sums:
            return jackknife
        assert self.state.phase is not None
        sums = self.sums.fetch_totals()
        moments = Moments.of(sums, self.state.phase.weights, self.walkers.traced.observables)
        return replace(jackknife, moments=moments)

    def _measured_enough(self) -> bool:
        """Whether every level that has observables to report has been measured."""
        if not self.walkers.traced.observed:
            return True
        assert self.state.phase is not None
        weights = self.state.phase.weights
        if not self.sums:
            return False
        counts = self.sums.fetch_totals().by_level(weights)
        least = (
            counts[weights.inside].min() if self.job.whole_law else counts[weights.sets[0]].sum()
        )
        return bool(least >= FEWEST_MEASURED)

    def status(self) -> tuple[str, float | None]:
        if self._errand and self.state.phase:
            return "scouting for other modes", None
        if math.isinf(error := self.state.error):
            return self.state.doing, None
        return f"sampling, at {error:.2%} error", min(
            1, self.settings.rel_error / (error or 1)
        ) ** 2

    def whereabouts(self) -> tuple[str, float | None]:
        return self.state.whereabouts(), self.state.needs(self.settings.rel_error)

    def checkpoint(self) -> Checkpoint:
        if self._errand and self._errand[2]:
            return self._errand[2]
        walkers, sums = self.walkers, self.sums and self.sums.fetch_totals()
        run = Saved.record(self.job, self.state, self.refiner, sums, self.kept, walkers)
        return Checkpoint(
            KIND, self.job.name, self.seed, walkers.count, walkers.clock, self.fingerprint, run
        )

    def result(self, converged: bool) -> Estimate | Density:
        self._audit()
        phase, jackknife, proposals = self.state.phase, self._jackknife(), self.walkers.proposals
        diagnostics, samples, examples = None, None, []
        if jackknife and isinstance(phase, Production):
            diagnostics = Diagnostics.of(phase, self.state.chains)
            if converged:
                check_ties(jackknife, self.settings.rel_error)
                examples = self._described(
                    self.walkers.examples(phase.weights, phase.trip, EXAMPLES)
                )
            if converged and self.settings.samples:
                samples = Samples.joined(self.kept).first(self.settings.samples)
        return summarise(
            self.job,
            jackknife,
            examples,
            converged=converged,
            samples=samples,
            diagnostics=diagnostics,
            proposals=proposals,
            chains=self.state.chains,
            seeds=(self.seed,),
            fingerprint=self.fingerprint,
            **self.settings.about,
        )

    def _described(self, states: list[Any]) -> list[Any]:
        try:
            return [self.show(bound(self.model.describe, self.model.params)(x)) for x in states]
        except Exception as error:  # not worth losing the run for
            cause = f"the model's describe failed ({error!r}), so examples are bare states"
            warnings.warn(cause, stacklevel=1)
            return states


def _kernel(model: Model, stored: str | None) -> Kernel:
    """The fastest for the model, unless a checkpoint was made with the plain one."""
    return (stored != Metropolis.name and Packed.if_faster(model)) or Metropolis(model)
