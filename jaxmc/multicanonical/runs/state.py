"""All that the host knows of a run between two slices, and when to widen it or give up."""

import math
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from jaxmc.multicanonical.jackknife import Jackknife
from jaxmc.multicanonical.phases import (
    FEWEST_TRIPS,
    PATIENCE,
    Context,
    Equilibration,
    Learning,
    Phase,
    Production,
    Watch,
)
from jaxmc.multicanonical.wang_landau import Histogram, Weights

MOST_RESTARTS = 4  # of production, after a failed diagnostic
MOST_WIDENINGS = 4  # of the weights, to take in where chains were caught
STRAGGLERS = 2  # scouts that production need not wait for; the jackknife covers so few
LEAST_ROUNDS = 4, 16  # of a stage of learning, and of one that gathers values to split levels by
SLOW_MODE_PASSAGES = 4  # the length of production, in the longest passages that a slow mode made


@dataclass(frozen=True, eq=False)
class RunState:
    """Lengths are in samples of each chain.

    Attributes:
        phase: None until the first levels are known.
        unfinished: the part of this round that is done.
        samples: in all finished rounds.
        last_news: `samples` at the last new level or round trip.
        milestone: production's length when its error last halved, and that error.
        complaints: why production had to start again.
        watch: None until the scouts have been let go.
        patience: how many times longer than is usual a passage may take.
        rescued: whether scouts have been sent because learning stalled.
    """

    chains: int
    first_round: int
    phase: Phase | None = None
    unfinished: Histogram | None = None
    samples: int = 0
    last_news: int = 0
    milestone: tuple[int, float] | None = None
    complaints: tuple[str, ...] = ()
    watch: Watch | None = None
    widenings: int = 0
    rescued: bool = False
    patience: int = PATIENCE

    @property
    def left(self) -> int:
        """Samples left in this round."""
        assert self.phase is not None
        return self.phase.samples - (self.unfinished.samples if self.unfinished else 0)

    @property
    def search(self) -> int:
        """The least time to spend looking for a level."""
        return PATIENCE**2 * self.first_round

    def after(self, histogram: Histogram, refining: bool, scouting: bool) -> "RunState":
        """The state after a whole round."""
        assert self.phase is not None
        away = scouting and self.watch is not None and self.watch.away > STRAGGLERS
        context = Context(self.chains, LEAST_ROUNDS[refining], scouting and not self.watch, away)
        before, phase = self.phase.weights, self.phase.after(histogram, context)
        samples, milestone = self.samples + histogram.samples, None
        news = (before.reached and histogram.trips) or phase.weights.seen.sum() > before.seen.sum()
        if isinstance(phase, Production) and self.jackknife:
            milestone = self.milestone
            if milestone is None or self.error < milestone[1] / 2:
                milestone = phase.length, self.error
        watch = None if isinstance(phase, Learning) else self.watch
        last_news = samples if news else self.last_news
        return replace(
            self,
            phase=phase,
            unfinished=None,
            samples=samples,
            last_news=last_news,
            milestone=milestone,
            watch=watch,
        )

    def learning(self, weights: Weights, samples: int) -> "RunState":
        """Back to Wang-Landau, with weights that have changed in kind."""
        return replace(
            self,
            phase=Learning(weights, samples),
            last_news=self.samples,
            milestone=None,
            watch=None,
        )

    def watching(self, ages: NDArray[np.int64], clock: int, scouts: int) -> "RunState":
        """The state with the chains' times since their last passages taken in."""
        phase = self.phase
        assert self.watch is not None
        assert isinstance(phase, Equilibration | Production)
        watch = self.watch.after(ages, clock, phase.trip, scouts)
        if (
            isinstance(phase, Production)
            and watch.slow_mode
            and clock - watch.released - phase.length < watch.longest
        ):
            # The slow mode cannot have filled before production began, so all that was burn-in.
            return replace(self, phase=replace(phase, eras=()), milestone=None, watch=watch)
        return replace(self, watch=watch)

    @property
    def caught(self) -> bool:
        """Whether chains are caught where the weights should be widened to lead."""
        if not self.watch or self.widenings >= MOST_WIDENINGS:
            return False
        return self.watch.overdue > STRAGGLERS or self.watch.oldest > 3 * self.watch.usual

    def widened(self, weights: Weights | None) -> "RunState":
        """The state with weights that lead further. If they do not, only waiting can help."""
        assert self.phase is not None
        if weights is None:
            return replace(self, widenings=MOST_WIDENINGS, patience=PATIENCE // 8)
        old = self.phase.weights
        beyond = np.delete(weights.covered & ~old.covered, slice(old.span[0], old.span[1] + 1))
        if len(weights.roads) == len(old.roads) and not beyond.any():
            return replace(self, widenings=MOST_WIDENINGS)
        return replace(self.learning(weights, self.first_round), widenings=self.widenings + 1)

    @property
    def stalled(self) -> bool:
        """Whether learning has gone on with no progress for long enough to try another way."""
        if self.rescued or not isinstance(self.phase, Learning):
            return False
        times = PATIENCE / (4 if self.phase.weights.reached else 16)
        return self.phase.missed or self._idle_for(times, self.search / 16)

    def _idle_for(self, times: float, least: float) -> bool:
        assert self.phase is not None
        return self.samples > max(
            times * self.last_news, least * (4 if self.phase.weights.reached else 1)
        )

    @property
    def jackknife(self) -> Jackknife | None:
        """That of production, once it is long enough to judge."""
        phase = self.phase
        return (
            phase.jackknife
            if isinstance(phase, Production) and phase.long_enough(self.chains)
            else None
        )

    @property
    def error(self) -> float:
        return self.jackknife.error if self.jackknife else math.inf

    @property
    def settled(self) -> bool:
        """Whether production is at the end of a round, and has outlasted all that it waits for."""
        if self.unfinished or not isinstance(self.phase, Production) or self.caught:
            return False
        watch = self.watch or Watch(0)
        slow = watch.slow_mode and self.phase.length < SLOW_MODE_PASSAGES * watch.longest
        return not (watch.away or slow)

    def restarted(self, complaint: str) -> "RunState":
        assert isinstance(self.phase, Production)
        complaints = *self.complaints, complaint
        return replace(self, phase=self.phase.restarted(), milestone=None, complaints=complaints)

    def hopeless(self, rel_error: float) -> str | None:
        """Why there is no point in going on, if there is none."""
        if self.unfinished or self.phase is None or self.stalled or self.caught:
            return None
        if len(self.complaints) > MOST_RESTARTS:
            return f"{self.complaints[-1]}, in spite of {MOST_RESTARTS} new starts"
        if self._idle_for(PATIENCE, self.search):
            if not self.phase.weights.reached:
                return "the target level was never reached, so it may be empty"
            return "the chains do not travel between the levels, so the moves may not connect them"
        watch, phase, stuck = self.watch or Watch(0), self.phase, False
        if isinstance(phase, Production) and self.milestone and self.error > rel_error:
            stuck = phase.length > PATIENCE * self.milestone[0]
        if watch.oldest > self.patience * watch.usual or (stuck and watch.slow_mode):
            return (
                "some states hold the chains for ever longer, so the moves may not connect all "
                "states, or not often enough: add moves of other sizes, as a fresh draw hardly "
                "ever makes or undoes an extreme value"
            )
        return (
            "the error stopped falling, so the moves may not connect all states" if stuck else None
        )

    @property
    def doing(self) -> str:
        if self.phase is None:
            return "finding the levels"
        if not self.phase.weights.reached:
            return "searching for the target level"
        if isinstance(self.phase, Equilibration):
            return (
                "waiting for scouts"
                if self.watch and self.watch.away > STRAGGLERS
                else "equilibrating"
            )
        return "sampling" if isinstance(self.phase, Production) else "learning weights"

    def whereabouts(self) -> str:
        """The levels that have been reached, and anything that holds the run up."""
        if self.phase is None or not self.phase.weights.seen.any():
            return "no level has been reached yet"
        weights = self.phase.weights
        low, high = weights.binning.values[weights.seen][[0, -1]]
        facts = [f"{weights.seen.sum():,} levels reached, from {low:g} to {high:g}"]
        if not weights.reached:
            missing = next(members for members in weights.sets if not weights.seen[members].any())
            values = weights.binning.values[missing]
            facts += [f"it is looking for {values[abs(values - low).argmin()]:g}"]
        if weights.roads:
            facts += [f"scouts found {len(weights.roads)} more modes"]
        if self.watch and self.watch.slow_mode and not isinstance(self.phase, Learning):
            trips = self.watch.longest / self.phase.trip
            facts += [f"some chains were caught for the time of {trips:,.0f} round trips"]
        return "; ".join([*facts, *self.complaints[-1:]])

    def needs(self, rel_error: float) -> float | None:
        """Roughly how many more samples will reach this error, if that can be told."""
        phase = self.phase
        if phase is None or isinstance(phase, Learning) or not phase.trip:
            return None
        if isinstance(phase, Production) and math.isfinite(self.error):
            return max(0.0, phase.length * ((self.error / rel_error) ** 2 - 1))
        # An error of 1 / sqrt(round trips) is usual.
        return phase.trip * max(1 / rel_error**2, 2 * FEWEST_TRIPS, 2 * self.chains) / self.chains
