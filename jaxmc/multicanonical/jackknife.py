"""From visits to estimates, with errors from leaving out each group of chains in turn.

Groups share nothing but the frozen weights, so their spread shows all the error that is not
common to them, however slowly they mix. Consecutive blocks of time would be correlated.

Arrays of *replicas* have them first: row 0 uses all groups, and row g + 1 all but group g.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from statistics import NormalDist

import numpy as np

from jaxmc.multicanonical.binning import Binning, Floats
from jaxmc.multicanonical.job import Job
from jaxmc.multicanonical.observables.measurements import Moments
from jaxmc.multicanonical.wang_landau import Counts, Histogram, Weights, log_sum


@dataclass(frozen=True, eq=False)
class Jackknife:
    """Production's visits with the weights divided out: `mass * exp(log_unit)`.

    In the mean that is the law times the number of samples, so those of several runs add.

    Attributes:
        mass: by (group, level).
        expected: the visits that the weights aimed at.
        moments: of the statistic and the observables within the levels, if they were measured.
        draws: by group, for a method whose mass is a sum of so many unbiased estimates of counts.
    """

    job: Job
    binning: Binning
    mass: Floats
    log_unit: Floats
    visits: Counts
    expected: Floats
    moments: Moments | None = None
    draws: Floats | None = None

    @classmethod
    def of(cls, histogram: Histogram, weights: Weights) -> "Jackknife":
        mass, visits = histogram.by_group.astype(float), histogram.visits
        log_unit = weights.log_mean_weight - weights.log_weight
        return cls(weights.job, weights.binning, mass, log_unit, visits, weights.expected(visits))

    def on(self, binning: Binning) -> "Jackknife":
        """The same with coarser levels, whose cuts are among ours."""
        if len(binning) == len(self.binning):
            return replace(self, binning=binning)
        parent = binning.holding(self.binning)
        starts, units = np.searchsorted(parent, np.arange(len(binning))), self._units
        unit = np.maximum.reduceat(units, starts)
        mass = np.add.reduceat(self.mass * np.exp(units - unit[parent]), starts, 1)
        visits, expected = (np.add.reduceat(x, starts) for x in (self.visits, self.expected))
        return replace(
            self, binning=binning, mass=mass, log_unit=unit, visits=visits, expected=expected
        )

    @cached_property
    def reported(self) -> "Jackknife":
        """On the job's own levels, if it has any."""
        return self.on(self.job.levels) if self.job.levels else self

    def shared(self, other: "Jackknife") -> tuple["Jackknife", "Jackknife"]:
        """Both on the levels that they have in common."""
        common = Binning.at(np.intersect1d(self.binning.cuts, other.binning.cuts), self.job.whole)
        return self.on(common), other.on(common)

    def __add__(self, other: "Jackknife") -> "Jackknife":
        ours, theirs = self.shared(other)
        unit = np.maximum(ours._units, theirs._units)
        moments = ours.moments or theirs.moments
        return replace(
            ours,
            mass=ours.mass * np.exp(ours._units - unit)
            + theirs.mass * np.exp(theirs._units - unit),
            log_unit=unit,
            visits=ours.visits + theirs.visits,
            expected=ours.expected + theirs.expected,
            moments=ours.moments + theirs.moments if ours.moments and theirs.moments else moments,
            draws=None if ours.draws is None or theirs.draws is None else ours.draws + theirs.draws,
        )

    @property
    def _units(self) -> Floats:
        return np.where(self.visits > 0, self.log_unit, -1e300)

    @cached_property
    def _log_masses(self) -> Floats:
        with np.errstate(divide="ignore"):
            return np.log(replicas(self.mass).clip(0)) + self.log_unit

    @cached_property
    def log_laws(self) -> Floats:
        """(replicas, levels) the log probability of each level."""
        with np.errstate(invalid="ignore"):
            return self._log_masses - log_sum(self._log_masses)[:, None]

    @cached_property
    def log_counts(self) -> Floats | None:
        """(replicas, levels) the log of the number of states at each level."""
        if self.draws is not None:
            return self._log_masses - np.log(replicas(self.draws))[:, None]
        if self.job.log_size is None:
            return None
        with np.errstate(invalid="ignore"):
            known = log_sum(self.log_laws[:, self.binning.within(*self.job.known)])[:, None]
            return self.log_laws - known + self.job.log_size

    @cached_property
    def level_errors(self) -> Floats:
        """(levels,) the larger of the errors of those two, and NaN at a level never visited."""
        errors = [stderr(logs) for logs in (self.log_laws, self.log_counts) if logs is not None]
        if self.draws is not None:
            # Sums of independent estimates can be heavy-tailed, and their spread then says nothing.
            with np.errstate(divide="ignore", invalid="ignore"):
                spread = np.log(self.mass / self.draws[:, None]).std(0)
            errors.append(np.where(spread <= 1, 0, np.inf))
        return np.where(self.visits > 0, np.max(errors, 0), np.nan)

    @cached_property
    def answers(self) -> Floats:
        """(replicas, k) the logs that the job asks for: one, or one for every reported level."""
        source = self.reported if self.job.whole_law else self
        logs = source.log_counts if self.job.counts else source.log_laws
        assert logs is not None
        if self.job.target is None:
            return logs
        return log_sum(logs[:, self.binning.within(*self.job.target)])[:, None]

    @property
    def error(self) -> float:
        """The error of the answer, or of the worst level that is known to occur."""
        if not self.job.whole_law:
            return float(stderr(self.answers)[0])
        errors = self.reported.level_errors[self.reported.expected > 0]
        return float(np.nan_to_num(errors, nan=np.inf, posinf=np.inf).max())

    @property
    def flatness(self) -> float:
        """The share of visits that fell where the weights meant them to."""
        return float(np.minimum(self.visits, self.expected).sum() / self.visits.sum())

    def distance(self, other: "Jackknife") -> float:
        """The largest difference between the answers of the two, in standard errors."""
        ours, theirs = self.shared(other)
        with np.errstate(invalid="ignore"):
            difference = ours.answers - theirs.answers
            return float(np.nan_to_num(abs(difference[0]) / (stderr(difference) + 1e-12)).max())

    def correlation(self, other: "Jackknife") -> float:
        """How alike each group's departure from the rest is in the two."""
        sound = np.isfinite(self.answers + other.answers).all(0)
        ours, theirs = (x[1:, sound] - x[1:, sound].mean(0) for x in (self.answers, other.answers))
        return float((ours * theirs).sum() / (np.sqrt((ours**2).sum() * (theirs**2).sum()) + 1e-20))


def replicas(by_group: Floats) -> Floats:
    """The sum over all groups, and then over all but each."""
    total = by_group.sum(0)
    return np.concatenate([total[None], total - by_group])


def stderr(estimates: Floats) -> Floats:
    """The standard error of replica 0. It is infinite where that rests on a single group."""
    with np.errstate(invalid="ignore"):
        error = np.sqrt((len(estimates) - 2) * estimates[1:].var(axis=0))
    return np.where(np.isfinite(error), error, np.inf)


def chance_limit(alarm: float) -> float:
    """The standard errors that a sound estimate is off by with this probability."""
    return -NormalDist().inv_cdf(alarm / 2)
