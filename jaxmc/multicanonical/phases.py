"""The three phases of a run, and when to stop or give up.

Each phase takes a round's histogram and returns the phase for the next round. Everything is counted
in samples and round trips, never in seconds, and none of it depends on the error that was asked
for. So a run is a function of the job, the seed and the number of chains.
"""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from jaxmc.multicanonical.binning import Floats
from jaxmc.multicanonical.jackknife import Jackknife, chance_limit
from jaxmc.multicanonical.wang_landau import NOTHING, Histogram, Weights

FEWEST_TRIPS = 256  # for a histogram good to a tenth
LEARNING_TRIPS = 1 / 4  # for each chain in one stage, after which ln g is good enough to freeze
WORTHWHILE = 1.1  # the gain in speed that is worth equilibrating again for
WORTH_CHECKING = 1.5  # a larger predicted gain is too rough for the update to be the last
MOST_UPDATES = 4  # of frozen weights; the gains that are left after these are noise
PATIENCE = 64  # what has taken this many times longer than it should is not going to happen
ROUNDS = 32  # in production so far, at least, so that a run overshoots its error by 3% at most
ROUNDS_IN_TRIP = 8  # once it is known; with more, a small job is all traffic with the host
LEAST_ROUND = 2**16  # samples of all chains in production, which outweigh the host's jackknife

LEAST_FLATNESS = 0.5
MOST_MEMORY = 0.27  # three standard deviations of a correlation over 128 groups
DRIFT_ALARM = 1e-3  # how often a sound run is started again because its halves differ


class Context(NamedTuple):
    """What a phase needs to know of the rest of the run."""

    chains: int
    least_rounds: int  # of a stage of learning
    unscouted: bool  # whether scouts have yet to be sent
    away: bool  # whether scouts have yet to come back


@dataclass(frozen=True, eq=False)
class Learning:
    """Wang-Landau. When the histogram is flat, rounds double in length, which halves ln f."""

    weights: Weights
    samples: int  # in the next round
    rounds: int = 0  # this and the rest are totals since ln f last changed
    trips: int = 0
    excess: Floats | float = 0.0  # visits, less half of those expected, on every road
    missed: bool = False  # whether the last stage ended neither flat nor with enough trips

    def after(self, histogram: Histogram, context: Context) -> "Phase":
        weights = self.weights.wang_landau(histogram).tuned(histogram)
        roads = self.weights.by_road(histogram)
        excess = self.excess + np.concatenate([n - road.expected(n) / 2 for road, n in roads])
        rounds, trips, levels = self.rounds + 1, self.trips + histogram.trips, len(weights.binning)
        still = (
            weights.reached
            and rounds >= context.least_rounds
            and not _news(self.weights, histogram)
        )
        flat = still and (excess[weights.inside] > 0).all() and (excess[levels:] >= 0).all()
        # Each round moves ln g by ln 2 or more, which is ample for any slope that levels can have.
        if not flat and rounds < 16 * (16 + weights.seen.sum()):
            return Learning(weights, self.samples, rounds, trips, excess)
        if weights.reached and trips >= LEARNING_TRIPS * context.chains:
            # A bin of another road that turns up from now on gets no lure, which would be a trap.
            calm = (x._replace(weights=x.weights.revised(cover=NOTHING)) for x in weights.roads)
            return Equilibration(replace(weights, roads=tuple(calm)), self.samples)
        return Learning(weights, 2 * self.samples, missed=weights.reached and not flat)


@dataclass(frozen=True, eq=False)
class Equilibration:
    """Frozen weights, for a round trip of each chain: ten autocorrelation times of a diffusion.

    Short passes come first, for as long as each shows the weights to be worth improving. Scouts go
    out only after those, since their visits are far from equilibrium and would spoil an update. So
    production starts with the levels in equilibrium, however many chains share its start.
    """

    weights: Weights
    samples: int
    trip: float = 0.0  # the samples that a round trip took in the last pass, if there was one
    updates: int = 0
    total: Histogram | None = None
    kept: tuple[Histogram, ...] = ()  # production that was made under these weights before

    @property
    def final(self) -> bool:
        """Whether these are the weights for production."""
        return self.updates >= MOST_UPDATES or bool(self.kept)

    def after(self, histogram: Histogram, context: Context) -> "Phase":
        if _news(self.weights, histogram):
            return Learning(self.weights, self.samples).after(histogram, context)
        return replace(self, total=self.total + histogram)._judged(context)

    def _judged(self, context: Context) -> "Phase":
        assert self.total is not None
        total, chains = self.total, context.chains
        wanted = max(chains * (1 if self.final else LEARNING_TRIPS), FEWEST_TRIPS)
        if context.away or (total.trips < wanted and total.samples < PATIENCE * self.samples):
            return self
        if self.kept:
            return Production(self.weights, self.samples, self.trip, self.kept)
        better, gain = self.weights.recursion(total).tuned(total).feedback(total)
        if total.trips < min(wanted, chains):
            return Equilibration(better, 2 * self.samples, self.trip, self.updates)
        trip = total.samples * chains / total.trips
        samples = max(self.samples, int(trip / ROUNDS_IN_TRIP))
        if self.final:
            return Production(self.weights, max(samples, LEAST_ROUND // chains), trip)
        visits = total.visits
        misfit = np.log((visits + 1) / (self.weights.expected(visits) + 1))[self.weights.inside]
        # Scouts bring another equilibration anyway, so they get a modest update with no more ado.
        if np.ptp(misfit) > 1 or gain > (WORTH_CHECKING if context.unscouted else WORTHWHILE):
            return Equilibration(better, self.samples, trip, self.updates + 1)
        if context.unscouted:
            return Equilibration(better, samples, trip, MOST_UPDATES)
        return replace(self, samples=samples, trip=trip, updates=MOST_UPDATES)._judged(context)


@dataclass(frozen=True, eq=False)
class Production:
    """Frozen weights. These histograms alone make the estimate."""

    weights: Weights
    samples: int
    trip: float
    eras: tuple[Histogram, ...] = ()  # the second is as long as the first; the third still grows

    final = True

    @cached_property
    def total(self) -> Histogram:
        return sum(self.eras[1:], self.eras[0])

    @property
    def length(self) -> int:
        return sum(era.samples for era in self.eras)

    def long_enough(self, chains: int) -> bool:
        """Whether its error can be judged."""
        return len(self.eras) == 3 and self.total.trips >= max(chains, FEWEST_TRIPS)

    @cached_property
    def jackknife(self) -> Jackknife:
        return Jackknife.of(self.total, self.weights)

    def after(self, histogram: Histogram, context: Context) -> "Phase":
        if _news(self.weights, histogram):
            return Learning(self.weights, self.samples).after(histogram, context)
        match self.eras:
            case first, second, third if third.samples < first.samples + second.samples:
                eras: tuple[Histogram, ...] = first, second, third + histogram
            case first, second, third:
                eras = first + second, third, histogram
            case _:
                eras = *self.eras, histogram
        samples = max(self.samples, (self.length + histogram.samples) // ROUNDS)
        return replace(self, samples=samples, eras=eras)

    def restarted(self) -> Equilibration:
        """A new start, with all that came before as burn-in, and rounds as long as all of it."""
        weights = self.weights.recursion(self.total)
        return Equilibration(weights, self.length, self.trip, MOST_UPDATES)


Phase = Learning | Equilibration | Production


def _news(weights: Weights, histogram: Histogram) -> bool:
    """Whether a level turned up that the weights should cover, and know nothing of."""
    return bool(histogram.visits[weights.covered & ~weights.seen].any())


@dataclass(frozen=True)
class Diagnostics:
    """How production went.

    Attributes:
        round_trips: between the two ends of the levels that matter, by all chains together. A run
            is not judged before there is one for each chain, and at least 256.
        acceptance: the fraction of moves that were accepted.
        flatness: the share of visits that fell where the weights meant them to, from 0 to 1.
        drift: the difference between early and late production, in standard errors.
        stationary: whether that difference is within chance.
        memory: the correlation between what a group of chains found early and what it found late.
            It is 0, give or take 0.09, unless some chains are caught for much of the run.
        roads: how many were added, to reach the modes that scouts found and the chains had missed.
    """

    round_trips: int
    acceptance: float
    flatness: float
    drift: float
    stationary: bool
    memory: float
    roads: int = 0

    @classmethod
    def of(cls, phase: Production, chains: int) -> "Diagnostics":
        total, (first, second, third) = phase.total, phase.eras
        early, late = (Jackknife.of(half, phase.weights) for half in (first, second + third))
        drift = early.distance(late)
        return cls(
            total.trips,
            total.accepted / (total.samples * chains),
            phase.jackknife.flatness,
            drift,
            drift <= chance_limit(DRIFT_ALARM / early.answers.shape[1]),
            early.correlation(late),
            len(phase.weights.roads),
        )

    def complaint(self, wary: bool) -> str | None:
        """Why the run is not to be trusted, if it is not. Be `wary` of one that failed before."""
        if not self.acceptance:
            return "no move was accepted"
        if self.flatness < LEAST_FLATNESS:
            return "the histogram was far from flat"
        if self.memory > (MOST_MEMORY / 2 if wary else MOST_MEMORY):
            return "some chains stayed caught in the same states (try moves of other sizes)"
        return None if self.stationary else "early and late production disagreed"


@dataclass(frozen=True)
class Watch:
    """How long the chains take to pass from one end of the span to the other, in samples.

    A mode that the weights do not lead to has the weight (rate of entry) x (time to leave). So one
    that matters, though no chain enters it, holds any scout that is put there for a very long time.

    Attributes:
        released: the clock when the watch began, and any scouts were let go.
        away: the scouts that have yet to complete a passage.
        overdue: the chains that have now been on one for longer than so many could by chance.
        oldest: the longest that any has now been on one.
        longest: the longest that any ever has.
        usual: the most that passages take, but for once in a thousand runs.
    """

    released: int
    away: int = 0
    overdue: int = 0
    oldest: int = 0
    longest: int = 0
    usual: float = math.inf

    def after(self, ages: np.ndarray, clock: int, trip: float, scouts: int) -> "Watch":
        watched = clock - self.released
        ages = np.minimum(ages, watched)
        # The time of a passage has an exponential tail, whose scale is below a round trip's mean.
        usual = trip * math.log(1000 * len(ages) * (1 + watched / trip))
        away, overdue, oldest = (
            int((ages[:scouts] == watched).sum()),
            int((ages > usual).sum()),
            int(ages.max()),
        )
        # Many scouts need less time than one to show that they are caught. Each needs two ends.
        if away > 4 + 16 * min(scouts, len(ages)) * math.exp(-watched / trip):
            overdue = max(overdue, away)
        return Watch(self.released, away, overdue, oldest, max(self.longest, oldest), usual)

    @property
    def slow_mode(self) -> bool:
        """Whether some states hold a chain for far longer than a round trip."""
        return self.longest > self.usual
