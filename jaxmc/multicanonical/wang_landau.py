"""Multicanonical weights, and the updates that improve them.

Weights decide only how fast an estimate converges. Any positive weights give the right answer.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from jaxmc.multicanonical.binning import Binning, Flags, Floats
from jaxmc.multicanonical.job import EVERYTHING, Job, Range

Counts = NDArray[np.int64]
Span = tuple[int, int]

NOTHING: Range = math.inf, -math.inf

LURE = 30.0  # extra log weight of a level not yet seen, so that any move to it is accepted
NEGLIGIBLE = 14.0  # a peak this far below the highest holds a millionth of the probability
VALLEY = 2.0  # the fall in log probability that sets a peak apart
ACCEPTANCE = (
    0.3  # of tuned moves; the optimum is broad, from 0.23 in many dimensions to 0.44 in one
)
STEP_RANGE = math.log(1e-8), math.log(1e3)  # of a tuned size over the model's first guess


@dataclass(frozen=True, eq=False)
class Histogram:
    """Counts merged over all chains, in 64 bits, from a stretch of a run with fixed weights."""

    samples: int  # of each chain
    trips: int  # round trips between the ends of the span
    accepted: int  # samples that came straight after an accepted move
    by_group: Counts  # (groups, levels) visits
    falling: Counts  # (levels,) visits by chains on their way down from the high end
    moved: Counts  # (levels,) visits straight after an accepted move, if the kernel counts them
    detours: Counts  # visits to the bins of the other roads, one road after another

    @cached_property
    def visits(self) -> Counts:
        return self.by_group.sum(0)

    def __add__(self, other: "Histogram") -> "Histogram":
        return Histogram(*(getattr(self, x) + getattr(other, x) for x in self.__dataclass_fields__))

    def __radd__(self, nothing: None) -> "Histogram":
        return self


class Road(NamedTuple):
    """Another coordinate that chains flatten: `linear . u + quadratic . u^2`; see `roads.py`."""

    centre: Floats  # this and `scale` turn a state into u, and are the same for all roads
    scale: Floats
    linear: Floats
    quadratic: Floats
    weights: "Weights"


@dataclass(frozen=True, eq=False)
class Weights:
    """An estimate of ln g, and the share of time that the chains should spend at each level.

    Attributes:
        log_g: the log probability of each level, up to a constant.
        seen: the levels that a chain has visited. The others may be empty.
        cover: values that must be flattened, besides those that the answer rests on.
        log_step: the log of the size of moves at each level, over the model's first guess.
        fixed: the span and the log weights, if they are not to be derived from the rest.
    """

    job: Job
    binning: Binning
    log_g: Floats
    log_share: Floats
    seen: Flags
    cover: Range
    log_step: Floats | None = None
    roads: tuple[Road, ...] = ()
    fixed: tuple[Span, Floats] | None = None

    @classmethod
    def uniform(cls, job: Job, binning: Binning, tuned: bool = False) -> "Weights":
        zeros, cover = np.zeros(len(binning)), EVERYTHING if job.whole_law else NOTHING
        return cls(job, binning, zeros, zeros, zeros > 0, cover, zeros if tuned else None)

    def revised(self, **changes: Any) -> "Weights":
        return replace(self, fixed=None, **changes)

    def using(self, log_weight: Floats) -> "Weights":
        """The same aim, for a kernel that in fact samples with these log weights."""
        return replace(self, fixed=(self.span, log_weight))

    @property
    def cells(self) -> int:
        """The number of levels, and of bins on the other roads."""
        return len(self.binning) + sum(len(road.weights.binning) for road in self.roads)

    def level_of(self, values: Any) -> NDArray[np.intp]:
        return self.job.level_of(self.binning, values)

    @cached_property
    def sets(self) -> list[Flags]:
        """The sets of levels whose total probabilities the answer rests on."""
        return [self.binning.within(*each) for each in self.job.ranges]

    @property
    def reached(self) -> bool:
        return all(self.seen[members].any() for members in self.sets)

    @cached_property
    def covered(self) -> Flags:
        bounds = self.binning.bounds
        return (bounds[1:] > self.cover[0]) & (bounds[:-1] <= self.cover[1])

    @property
    def mode(self) -> int:
        """The likeliest level."""
        return int(np.where(self.seen, self.log_g, -np.inf).argmax())

    @cached_property
    def span(self) -> Span:
        """The levels to travel between: the outermost peaks of the sets that the answer rests on.

        Levels outside add nothing to it that plain sampling from the ends does not find.
        """
        if self.fixed:
            return self.fixed[0]
        seen = np.flatnonzero(self.seen)
        if not len(seen):
            return 0, len(self.seen) - 1
        if self.job.whole_law:
            return int(seen[0]), int(seen[-1])
        ends = seen[self.covered[seen]].tolist()
        for members in map(np.flatnonzero, self.sets):
            if len(found := members[self.seen[members]]):
                ends += [self._first_peak(found), self._first_peak(found[::-1])]
            else:
                ends.append(int(members[abs(members - self.mode).argmin()]))
        if min(ends) == max(ends) and len(others := seen[seen != ends[0]]):
            ends.append(int(others[self.log_g[others].argmax()]))  # a trip has to go somewhere
        return min(ends), max(ends)

    def _first_peak(self, levels: NDArray[np.intp]) -> int:
        law = self.log_g[levels]
        highest = np.maximum.accumulate(law)
        past = np.flatnonzero((law < highest - VALLEY) & (highest > law.max() - NEGLIGIBLE))
        return int(levels[law[: past[0] if len(past) and not self.job.unimodal else None].argmax()])

    @property
    def inside(self) -> NDArray[np.intp]:
        """The seen levels of the span."""
        low, high = self.span
        return low + np.flatnonzero(self.seen[low : high + 1])

    @cached_property
    def log_weight(self) -> Floats:
        """The weight of each level, which a float32 holds exactly."""
        if self.fixed:
            return self.fixed[1]
        level = np.arange(len(self.seen))
        nearest = np.clip(level, *self.span)
        sought = ~self.seen & (self.covered | ((nearest == level) & (not self.reached)))
        log_weight = (self.log_share - self.log_g)[nearest] + LURE * sought
        return log_weight.astype(np.float32).astype(float)

    @property
    def log_mean_weight(self) -> float:
        """The log of the mean weight under the law, as far as ln g is right."""
        if not self.seen.any():
            return 0.0
        log_g = self.log_g[self.seen]
        return float(log_sum(log_g + self.log_weight[self.seen]) - log_sum(log_g))

    def expected(self, visits: Counts) -> Floats:
        """How the visits to seen levels would spread if ln g were right."""
        if not self.seen.any():
            return np.zeros(len(visits))
        log_visits = np.where(self.seen, self.log_g + self.log_weight, -np.inf)
        spread = np.exp(log_visits - log_visits.max())
        return spread * visits[self.seen].sum() / spread.sum()

    def by_road(self, histogram: Histogram) -> list[tuple["Weights", Counts]]:
        """The weights and the visits of the levels, and then of each other road."""
        detours = np.split(histogram.detours, len(self.roads)) if self.roads else []
        others = zip((road.weights for road in self.roads), detours, strict=True)
        return [(self, histogram.visits), *others]

    def wang_landau(self, histogram: Histogram) -> "Weights":
        """Raise ln g of each level by ln f for each visit, merged over all chains.

        Added in full, thousands of chains' increments would overshoot. So ln f is one over the
        visits that a level expects in the round, and their sum x is damped to ln(1 + x).
        """
        return self._corrected(histogram, lambda seen, aim: (seen + aim + 2) / (2 * aim + 2))

    def recursion(self, histogram: Histogram) -> "Weights":
        """The plain multicanonical recursion: take the ln g that a run in equilibrium found."""
        return self._corrected(histogram, lambda seen, aim: (seen + 1) / (aim + 1))

    def _corrected(self, histogram: Histogram, factor: Callable[[Any, Any], Floats]) -> "Weights":
        def one(weights: Weights, visits: Counts) -> Weights:
            if not visits.any():
                return weights
            correction = np.log(factor(visits, weights.expected(visits)))
            # Visits to a new level say little, as it may have been lured: it is taken to be rare.
            log_g = weights.log_g + np.where(weights.seen, correction, -np.log(2))
            seen = weights.seen | (visits > 0)
            log_g = _filled(np.flatnonzero(seen), log_g[seen], len(seen))
            return weights.revised(log_g=log_g - log_g.max(), seen=seen)

        own, *others = (one(*pair) for pair in self.by_road(histogram))
        roads = (road._replace(weights=new) for road, new in zip(self.roads, others, strict=True))
        return replace(own, roads=tuple(roads))

    def tuned(self, histogram: Histogram) -> "Weights":
        """Shorten the moves where too few are accepted, and lengthen them where too many are."""
        visited = np.flatnonzero(histogram.visits)
        if self.log_step is None or not len(visited):
            return self
        visits = histogram.visits[visited]
        # The 16 damps the noise of a level with few visits.
        excess = (histogram.moved[visited] - ACCEPTANCE * visits) / (visits + 16)
        log_step = _filled(visited, self.log_step[visited] + excess, len(self.seen))
        # A move between levels whose sizes differ much is seldom accepted, so keep them close.
        smooth = np.convolve(np.pad(log_step, 1, "edge"), [0.1, 0.8, 0.1], "valid")
        return replace(self, log_step=np.clip(smooth, *STEP_RANGE))

    def feedback(self, histogram: Histogram) -> tuple["Weights", float]:
        """Move time to the levels that hold up round trips (Trebst, Huse and Troyer 2004).

        Returns the weights, and the factor by which they should make trips faster.
        """
        visits = histogram.visits
        levels = self.inside[visits[self.inside] > 0]
        if len(levels) < 3 or self.roads:  # trips by another road pass the levels by
            return self, 1.0
        # The fraction of chains that are falling rises from 0 to 1 across the span, as a voltage
        # does along resistors. Its slope is noisy, so take it over eighths of the rise, and over a
        # few levels, since a move can cross several.
        fraction = np.sort(histogram.falling[levels] / visits[levels])
        rank, last = np.arange(len(levels)), len(levels) - 1
        knots = np.unique(np.r_[0, np.searchsorted(fraction[:-1], np.arange(1, 8) / 8), last])
        smooth = np.interp(rank, knots, fraction[knots]) + 0.02 * rank / last
        below, above = np.maximum(rank - 3, 0), np.minimum(rank + 3, last)
        resistance = (smooth[above] - smooth[below]) / (above - below)

        # Resistance is inverse to share, and a trip takes total share times total resistance.
        share = visits[levels] / visits[levels].sum()
        better = np.sqrt(share * resistance / resistance.sum())
        log_share = _filled(levels, np.log(better), len(self.seen))
        return self.revised(log_share=log_share), float(better.sum() ** -2)

    def split(self, cuts: Any, values: Floats) -> "Weights":
        """Weights for more levels. Each gets the part of ln g that it has of these `values`."""
        binning = self.binning.split(cuts)
        parent = self.binning.holding(binning)
        level = self.job.level_of(binning, values)
        found = np.bincount(level, minlength=len(binning))
        in_parent, whole = np.bincount(parent, found)[parent], np.bincount(parent)[parent] == 1
        return self.revised(
            binning=binning,
            log_g=self.log_g[parent] + np.log((found + 1) / (in_parent + 1)),
            log_share=self.log_share[parent],
            seen=self.seen[parent] & (whole | (found > 0)),
            log_step=None if self.log_step is None else self.log_step[parent],
        )

    def trimmed(self, first: int, last: int) -> "Weights":
        """Weights whose open ends begin at these two levels."""
        kept, starts = slice(first, last + 1), np.r_[0, first + 1 : last + 1]
        return self.revised(
            binning=Binning.at(self.binning.cuts[first:last], self.binning.whole),
            log_g=self.log_g[kept],
            log_share=self.log_share[kept],
            seen=np.logical_or.reduceat(self.seen, starts),
            log_step=None if self.log_step is None else self.log_step[kept],
        )


def log_sum(logs: Floats) -> Floats:
    """SciPy's `logsumexp` along the last axis, which is slow to import and to call every round."""
    top = np.maximum(logs.max(-1, keepdims=True), -1e300)
    with np.errstate(divide="ignore"):
        return np.log(np.exp(logs - top).sum(-1)) + top[..., 0]


def _filled(levels: NDArray[np.intp], values: Floats, count: int) -> Floats:
    """Values for all levels, by interpolation between the given ones and constant beyond them."""
    return np.interp(np.arange(count), levels, values)
