"""Levels that the run finds: a first guess from plain sampling, which learning then refines."""

import math
from dataclasses import dataclass, field, replace

import jax
import numpy as np

from jaxmc.multicanonical.binning import MAX_LEVELS, Binning, Floats, roundest, steep_cuts
from jaxmc.multicanonical.kernels.dynamics import spacing
from jaxmc.multicanonical.observables.measurements import Measurements
from jaxmc.multicanonical.walkers import Errand, Leg, Walkers
from jaxmc.multicanonical.wang_landau import NOTHING, Counts, Histogram, Weights

LONGEST_WARM_UP = 4096  # first rounds
SNAPSHOTS = 8  # of all chains, for the first guess
REACH = 12  # standard deviations on each side, for which an integer gets a level for each value
MOST_UNITS = 4096  # such levels at the start; a statistic that ranges wider is binned
MOST_SPLITS = 2000  # levels beyond the given ones, after which none is split
WATCHED, RECENT = 256, 2**15  # the chains whose values decide splits, and the values that are kept
WIDEST = 1e6  # bin over the narrowest, where a heavy tail is left as an open end
NARROWEST = 5e-4  # the last bins over their distance from the bulk, where a law nears its bound
BULK = 4.0  # how far the levels of the bulk lie below the likeliest, in log probability
FINEST = 64  # values closer than this part of their bin, or this many last digits, count as one
OUTER_BINS = 3  # added beyond each end of the given bins, so that `reweight` sees into it

# A density of states with no end is followed to a log probability of -(DEPTH + depth x numbers in
# a state). Three for each number takes a cluster of atoms well into its harmonic regime; an
# integer statistic gets enough for the ground state of a permutation of a thousand.
DEPTH, REAL_DEPTH, INTEGER_DEPTH = 25, 3, 8
MOBILE = 0.02  # the acceptance at an end below which a range of real values grows no further
FROZEN = 0.01  # accepted moves in a sweep, below which the moves cannot follow a tail of integers


@dataclass(eq=False)
class Refiner:
    """The `Accumulator` of learning: recent values of the statistic, and the splits they call for.

    Attributes:
        depth: how far down in log probability the ends of the range grow; 0 if they do not.
        continuous: whether the state holds real numbers that are not integers.
        growing: whether the low end may still grow, and the high one.
        values: (times, chains) the latest, with NaN for a chain that was on another road.
        visits, moved: by level, since the levels last changed.
    """

    depth: float = 0.0
    continuous: bool = False
    growing: tuple[bool, bool] = True, True
    values: Floats = field(default_factory=lambda: np.zeros((0, 0)))
    visits: Counts | int = 0
    moved: Counts | int = 0

    def add(self, measurements: Measurements) -> None:
        new = np.where(measurements.counted, measurements.value, np.nan)[:, :WATCHED]
        self.values = np.r_[self.values.reshape(-1, new.shape[1]), new][-RECENT // new.shape[1] :]

    @property
    def _sorted(self) -> Floats:
        return np.sort(self.values[np.isfinite(self.values)])

    def _independent(self, weights: Weights) -> Floats:
        """The sorted values, but only each chain's latest few in each level.

        A chain that is caught would look like a sharp peak, and the splits about it would be traps.
        """
        latest = self.values[::-1].T
        chain, values = np.nonzero(np.isfinite(latest))[0], latest[np.isfinite(latest)]
        pairs = chain * len(weights.binning) + weights.level_of(values)
        order = np.argsort(pairs, kind="stable")
        rank = np.arange(len(pairs)) - np.searchsorted(pairs[order], pairs[order])
        return np.sort(values[order[rank * len(latest) < 2 * WATCHED]])

    def splittable(self, weights: Weights, step: int) -> np.ndarray:
        """The seen levels of the span that hold more than one value, `step` apart."""
        wanted = np.zeros(len(weights.binning), bool)
        wanted[weights.inside] = True
        return wanted & (np.diff(weights.binning.bounds) > step * weights.job.whole)

    def refined(self, weights: Weights, histogram: Histogram, walkers: Walkers) -> Weights:
        """The weights on better levels, or the same object if these will do."""
        self.visits, self.moved = self.visits + histogram.visits, self.moved + histogram.moved
        new = weights
        if self.depth and _units(weights.binning):
            new = self._trimmed(weights, walkers.traced.numbers)
            new = self._extended(weights) if new is weights else new
        elif len(weights.binning) < min(walkers.levels + MOST_SPLITS, MAX_LEVELS):
            new = self._split(weights, spacing(walkers.model))
        if new is not weights:
            self.visits = self.moved = 0
        return new

    def _grows(self, weights: Weights, end: int) -> bool:
        """Whether the open end at level 0 or -1 is to be divided."""
        if not (self.growing[end] and weights.seen[end]):
            return False
        widths, visits, moved = (
            np.diff(weights.binning.edges),
            np.r_[self.visits],
            np.r_[self.moved],
        )
        # The likeliest level may lie far out in a heavy tail, so measure from the bulk's near edge.
        bulk = np.flatnonzero(weights.log_g > weights.log_g.max() - BULK)
        reach = abs(weights.binning.edges[end] - weights.binning.edges[bulk[end] - end])
        last = widths[-6:] if end else widths[:6]
        fitting = last.mean() >= NARROWEST * reach and widths[end] <= WIDEST * widths.min()
        if self.continuous and (moved[end] < MOBILE * visits[end] or not fitting):
            return False
        if (given := weights.job.levels) and weights.job.whole_law and not given.whole:
            return int(np.bincount(given.holding(weights.binning))[end]) <= OUTER_BINS
        return weights.log_g[end] > weights.log_g.max() - self.depth

    def _extended(self, weights: Weights) -> Weights:
        cuts = weights.binning.cuts
        more = np.arange(1, 1 + min(max(16, len(cuts) // 2), (MAX_LEVELS - len(cuts) - 1) // 2))
        new = [
            cuts[end] + sign * more for end, sign in [(0, -1), (-1, 1)] if self._grows(weights, end)
        ]
        return weights.split(np.concatenate(new), self._sorted) if new and len(more) else weights

    def _trimmed(self, weights: Weights, numbers: int) -> Weights:
        """Close an end of a range of integers that has no bottom, or that moves cannot follow."""
        if math.isinf(self.depth):
            return weights
        seen, ends, growing = (
            np.flatnonzero(weights.seen),
            [0, len(weights.binning) - 1],
            list(self.growing),
        )
        allowed = np.r_[self.visits][seen] * FROZEN / numbers
        frozen = (allowed > 10) & (np.r_[self.moved][seen] < allowed) & np.any(self.moved)
        deep = weights.log_g[seen] < weights.log_g.max() - self.depth
        for end, order in enumerate([slice(None), slice(None, None, -1)]):
            lost = (frozen | deep)[order]
            # One or two such levels may be a ground state. Three in a row are a tail.
            if not lost.all() and (count := int(lost.argmin())) >= 3:
                ends[end], growing[end] = int(seen[order][count - 1]), False
        if ends == [0, len(weights.binning) - 1]:
            return weights
        self.growing = growing[0], growing[1]
        return weights.trimmed(*ends)

    def _split(self, weights: Weights, step: int) -> Weights:
        if not (wanted := self.splittable(weights, step)).any():
            return weights
        job, values = weights.job, self._independent(weights)
        bounds = np.r_[-np.inf, job.partitions(weights.binning.cuts), np.inf]
        width = np.diff(weights.binning.edges)[weights.level_of(values)]
        least = np.maximum(width, FINEST**2 * job.epsilon * abs(values)) / FINEST + 1e-30
        if job.whole:
            least = np.full(len(values), 0.5)
        down, up = wanted.copy(), wanted.copy()
        down[0] &= self._grows(weights, 0)
        up[-1] &= self._grows(weights, -1)
        cuts = np.array(steep_cuts(bounds, values, least, down, up))
        cuts = np.setdiff1d(np.ceil(cuts) if job.whole else cuts, weights.binning.cuts)
        return weights.split(cuts, self._sorted) if len(cuts) else weights


def _units(binning: Binning) -> bool:
    return binning.whole and len(binning) > 1 and bool((np.diff(binning.cuts) == 1).all())


def first_levels(walkers: Walkers) -> Errand[tuple[Weights, Refiner]]:
    """The levels that learning starts with."""
    job, tuned = walkers.job, walkers.model.step is not None
    if job.levels:
        binning = job.levels if job.whole else Binning.at(job.levels.cuts, whole=False)
        if job.whole_law and job.whole and len(binning) > 1:
            # A level beyond each end shows whether that is the last value, or stands for more.
            binning = binning.split(binning.edges[[0, -1]])
        # Levels that chains pass on the way from a far start would have to be flattened too.
        typical = np.median(walkers.values())
        if not (job.whole and binning.bounds[1] <= typical < binning.bounds[-2]):
            yield from _warm_up(walkers, Weights.uniform(job, binning, tuned))
        return Weights.uniform(job, binning, tuned), Refiner(continuous=_continuous(walkers))

    flat = Weights.uniform(job, Binning.at([], job.whole), tuned)
    samples, values = (yield from _warm_up(walkers, flat)), []
    for _ in range(SNAPSHOTS):
        yield Leg(flat, math.ceil(samples / SNAPSHOTS))
        values.append(walkers.values())
    finite = np.sort(np.concatenate(values).clip(-1e30, 1e30))
    middle, reach = round(np.median(finite)), math.ceil(REACH * max(finite.std(), 1))
    low, high = min([middle - reach, *job.thresholds]), max([middle + reach, *job.thresholds])
    if job.whole and high - low <= MOST_UNITS:
        cuts = np.arange(low, high + 1)
    else:
        quantiles = np.quantile(finite, (np.arange(1, 8)[:, None] + [-0.25, 0.25]) / 8)
        cuts = np.array([roundest(*pair) for pair in quantiles])
        clear = np.diff(quantiles)[:, 0] < abs(cuts[:, None] - job.thresholds).min(
            1, initial=np.inf
        )
        cuts = np.r_[np.ceil(cuts[clear]) if job.whole else cuts[clear], job.thresholds]
    continuous, leaves = _continuous(walkers), jax.tree.leaves(walkers.traced.state)
    depth: float = DEPTH + (REAL_DEPTH if continuous else INTEGER_DEPTH) * walkers.traced.numbers
    if not continuous and (job.log_size is not None or all(x.dtype == bool for x in leaves)):
        depth = math.inf  # the states are finitely many
    refiner = Refiner(depth if job.whole_law else 0, continuous)
    return Weights.uniform(job, Binning.at(cuts, job.whole), tuned), refiner


def _continuous(walkers: Walkers) -> bool:
    leaves = jax.tree.leaves(walkers.gather(lambda block: block.chains.state))
    return any(leaf.dtype.kind in "fc" and (leaf != leaf.round()).any() for leaf in leaves)


def _warm_up(walkers: Walkers, weights: Weights) -> Errand[int]:
    """Sample the model's own law, ever longer, until the statistic has forgotten where it began."""
    weights, samples = replace(weights, cover=NOTHING), walkers.first_round
    before = np.median(walkers.values())
    while True:
        yield Leg(weights, samples)
        low, now, high = np.quantile(walkers.values().clip(-1e30, 1e30), [0.25, 0.5, 0.75])
        if (
            abs(now - before) <= (high - low) / 2
            or samples >= LONGEST_WARM_UP * walkers.first_round
        ):
            return samples
        before, samples = now, 2 * samples
