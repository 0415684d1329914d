"""The law of the statistic within its levels, and where it is known well enough to reweight."""

import math
from dataclasses import dataclass
from itertools import groupby
from typing import Any

import numpy as np
from numpy.typing import NDArray

from jaxmc.multicanonical.binning import Flags, Floats
from jaxmc.multicanonical.jackknife import Jackknife, replicas, stderr
from jaxmc.multicanonical.observables.measurements import Moments
from jaxmc.multicanonical.validation import Shapes
from jaxmc.multicanonical.wang_landau import Counts, log_sum

Averages = dict[str, Floats]

FRINGE = 5  # the outermost measurements at each end, where the run hardly looked
WORST_LEVEL = 0.3  # the error of a level that was hardly visited
MOST_TILT = 0.5  # a slice's standard deviation over T; to here, two cumulants give its average
# The share of the weight, or of the variance, that doubtful slices may hold: a fifth of a level's
# error, so that it does not show beside that, within these bounds.
MOST_DOUBT = 1e-3, 2e-2


@dataclass(frozen=True, eq=False)
class Slices:
    """The law of the statistic in slices of the levels. Most arrays are (replicas, slices, ...).

    The histogram gives each level's probability, and the measurements share it among its slices.
    """

    level: NDArray[np.intp]
    log_mass: Floats  # of a count, if there is a scale, or else of a probability
    mean: Floats
    variance: Floats
    observed: Floats
    room: Floats  # (2, slices) the most that values lie below and above the mean
    doubtful: Flags
    allowed: float  # the share that they may hold
    shapes: Shapes

    @classmethod
    def of(cls, jackknife: Jackknife) -> "Slices":
        moments = _for_every_level(jackknife)
        level = jackknife.job.level_of(jackknife.binning, moments.mean)
        sums = replicas(moments.totals)
        # A replica that has left out all of a slice's measurements borrows those of all groups.
        present = sums[:, :, 0] > 1e-9 * sums[0, :, 0]
        averages = np.where(present[:, :, None], sums, sums[0])
        averages = averages[:, :, 1:] / averages[:, :, :1]
        averages[:, moments.counts == 0, 2:] = np.nan
        variance = (averages[:, :, 1] - averages[:, :, 0] ** 2).clip(0)

        _, starts, rank = np.unique(level, True, True)
        unit = np.exp(moments.log_unit - np.maximum.reduceat(moments.log_unit, starts)[rank])
        share = present * sums[:, :, 0] * unit
        share = np.where(np.add.reduceat(share, starts, 1)[:, rank] > 0, share, share[0])
        share /= np.add.reduceat(share, starts, 1)[:, rank]
        logs = jackknife.log_laws if jackknife.log_counts is None else jackknife.log_counts
        with np.errstate(divide="ignore"):
            log_mass = logs[:, level] + np.log(share)

        bounds = np.r_[-np.inf, moments.partitions, np.inf]
        index = np.searchsorted(bounds, moments.mean, "right")
        room = abs(bounds[[index - 1, index]] - moments.mean)
        return cls(
            level=level,
            log_mass=log_mass,
            mean=moments.mean + averages[:, :, 0],
            variance=variance,
            observed=averages[:, :, 2:],
            room=np.minimum(room, 4 * np.sqrt(variance[0])),
            doubtful=_doubtful(jackknife, level, moments.counts),
            allowed=float(np.clip(np.nanmedian(jackknife.level_errors) / 5, *MOST_DOUBT)),
            shapes=moments.shapes,
        )

    def averaged(self, sets: NDArray[np.intp], count: int) -> tuple[Averages, Averages]:
        """The observables and their errors in each of `count` sets of slices. -1 is in none."""
        means = np.full((len(self.log_mass), count, self.observed.shape[2]), np.nan)
        for each in np.unique(sets[sets >= 0]) if self.shapes else ():
            members = np.flatnonzero(sets == each)
            means[:, each] = self._observed(self.log_mass[:, members], members)
        errors = np.where(np.isnan(means[0]), np.nan, stderr(means))
        return named(means[0], self.shapes), named(errors, self.shapes)

    def _observed(self, log_weight: Floats, members: Any = slice(None)) -> Floats:
        observed = self.observed[:, members]
        known = ~np.isnan(observed[0]).any(1)
        if not known.any():
            return np.full((len(observed), observed.shape[2]), np.nan)
        with np.errstate(invalid="ignore"):
            law = np.exp(log_weight[:, known] - log_sum(log_weight[:, known])[:, None])
        return np.einsum("rs,rsk->rk", law, observed[:, known])

    def _tilted(self, beta: float, rows: slice) -> tuple[Floats, Floats, Flags]:
        """The log weight and the mean of each slice under exp(-beta s), and whether it is too wide.

        One that is too wide gets the most weight that it could have.
        """
        mean, variance = self.mean[rows], self.variance[rows]
        wide = beta**2 * self.variance[0] > MOST_TILT**2
        mean = np.where(wide, self.mean[0], mean)  # as its room is measured from that
        shift = np.where(wide, self.room[0] if beta > 0 else -self.room[1], beta * variance)
        return (
            self.log_mass[rows] - beta * (mean - np.where(wide, shift, shift / 2)),
            mean - shift,
            wide,
        )

    def supports(self, beta: float) -> bool:
        """Whether the weight at this inverse temperature lies where the run looked closely."""
        (log_weight,), (mean,), wide = self._tilted(beta, slice(1))
        law = np.exp(log_weight - log_sum(log_weight))
        unmeasured = np.isnan(self.observed[0]).any(1)
        doubtful, spread = self.doubtful | wide | unmeasured, law * (mean - law @ mean) ** 2
        # Where nearly all the weight is in one level, the variance is the business of the next.
        noticed = spread.sum() + 1e-3 * np.diff(np.unique(mean)).min(initial=np.inf) ** 2
        return max(law[doubtful].sum(), spread[doubtful].sum() / noticed) <= self.allowed

    def at(self, beta: float) -> Floats:
        """(replicas, 3 + k) the mean, the variance, ln Z and the observed numbers."""
        log_weight, means, wide = self._tilted(beta, slice(None))
        log_z = log_sum(log_weight)
        law = np.exp(log_weight - log_z[:, None])
        mean = (law * means).sum(1)
        variance = (law * ((means - mean[:, None]) ** 2 + ~wide * self.variance)).sum(1)
        return np.c_[mean, variance, log_z, self._observed(log_weight)]

    def temperatures(self, sign: float) -> str:
        """The ranges of temperature of one sign that it supports, in words."""
        gaps = np.diff(np.unique(self.mean[0]))
        width = np.quantile(gaps, 0.1) if len(gaps) else 1.0  # most may lie in a heavy tail
        grid = sorted({float(f"{x:.2g}") for x in width * np.logspace(-4, 8, 361)})
        ranges = []
        for supported, run in groupby(grid, lambda size: self.supports(sign / size)):
            if supported:
                sizes = list(run)
                ends = (
                    0 if sizes[0] == grid[0] else sizes[0],
                    math.inf if sizes[-1] == grid[-1] else sizes[-1],
                )
                ranges.append("from {:g} to {:g}".format(*sorted(sign * end + 0.0 for end in ends)))
        kind = "positive" if sign > 0 else "negative"
        return f"temperatures {' and '.join(ranges)}" if ranges else f"no {kind} temperature"


def _for_every_level(jackknife: Jackknife) -> Moments:
    """The moments. A level with no measurement is taken to be its integer, or even in its bin."""
    binning, moments = jackknife.binning, jackknife.moments
    bare = np.flatnonzero(jackknife.visits)
    if moments:
        bare = np.setdiff1d(bare, jackknife.job.level_of(jackknife.binning, moments.mean))
    totals = np.zeros((len(jackknife.mass), len(bare), moments.totals.shape[2] if moments else 3))
    totals[:, :, 0] = 1
    totals[:, :, 2] = 0 if binning.whole else np.diff(binning.edges)[bare] ** 2 / 12
    partitions, mean = jackknife.job.partitions(binning.cuts), binning.values[bare].astype(float)
    guessed = Moments(partitions, mean, 0 * bare, totals, np.zeros(len(bare)), {})
    return (moments + guessed if len(bare) else moments) if moments else guessed


def _doubtful(jackknife: Jackknife, level: NDArray[np.intp], counts: Counts) -> Flags:
    """The slices of levels that were hardly visited, and the last few of an open end."""
    outside = np.cumsum(counts) - counts, np.cumsum(counts[::-1])[::-1] - counts
    ends = level[[0, -1]]
    if jackknife.job.whole_law:  # chains were lured past any other end, and found nothing
        ends = np.array([0, len(jackknife.binning) - 1])
    fringe = ((level == ends[:, None]) & (np.array(outside) < FRINGE)).any(0)
    one_value = jackknife.job.whole & (np.bincount(level)[level] == 1)
    return (fringe & ~one_value) | ~(jackknife.level_errors[level] <= WORST_LEVEL)


def named(numbers: Floats, shapes: Shapes) -> Averages:
    """The observables that the last axis holds one after another."""
    parts = np.split(numbers, np.cumsum([math.prod(x) for x in shapes.values()], dtype=int), -1)
    return {
        name: part.reshape((*numbers.shape[:-1], *shape))
        for (name, shape), part in zip(shapes.items(), parts, strict=False)
    }
