"""Judging what independent populations found, and choosing which to run next.

Every population gives an unbiased count. But one that is too small for its graph is nearly always
too low and now and then far too high, and then a sample's error is too small as well. So a method
is used only at a size where its populations agree with each other to within a modest factor, and
only if nothing that any other populations found proves it too low.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Protocol

import numpy as np
from numpy.typing import NDArray
from scipy.special import logsumexp

Floats = NDArray[np.float64]

TRIAL = 16  # populations in a trial
FIRST_SIZE, GROWTH, LAST_SIZE = 2**10, 8, 2**19  # few sizes, since each is compiled
LAST_SEARCH = 2**16  # the last size while no path has been seen, and there may be none
MOST_WORK = 2**31  # children of one population at all steps together: about half a minute
STEADY = 0.5  # the most `spread` of a trial that passes
WILD = 0.7  # the `spread` at which production is given up
HOPELESS = 10.0  # spreads past this say nothing of which method is nearer to working
COCHRAN = 25  # a mean is near normal from this many samples for each unit of squared skewness
UNSEEN = 0.1  # what n populations never met may still shift their mean, by about this over n
FALSE_ALARM = 1e-3  # the most that a right answer is taken for too low, by one sample
# If walks outnumber paths by no more than e to this, then a share of the paths that matters is
# also a share of the walks that the shortest production, of 2^16 growing paths, cannot miss.
TIGHT = 8.0


class Candidate(Protocol):
    cost: int  # of one member at all steps, in children of a growing path
    log_bound: float  # on the count, from the guide


@dataclass(eq=False)
class Sample:
    """The logs of the counts from populations of one method and size."""

    method: str
    size: int
    production: bool
    logs: Floats = field(default_factory=lambda: np.zeros(0))

    @property
    def log_mean(self) -> float:
        return float(logsumexp(self.logs) - math.log(len(self.logs)))

    @property
    def spread(self) -> float:
        return float(spread(self.logs))

    @property
    def rel_error(self) -> float:
        if len(self.logs) < 2 or self.log_mean == -np.inf:
            return math.inf
        count = len(self.logs)
        return max(float(self._deviations.std(ddof=1)) / math.sqrt(count), UNSEEN / count)

    @property
    def skewness(self) -> float:
        return float((self._deviations**3).mean()) / (self.rel_error**2 * len(self.logs)) ** 1.5

    @property
    def near_normal(self) -> bool:
        return len(self.logs) >= COCHRAN * self.skewness**2

    def contradicts(self, other: "Sample") -> bool:
        """Whether this proves that the count lies above the other's, by over three of its errors.

        If it does not, staking a share of one's wealth on each count in turn is no better than a
        fair bet, and by Markov's inequality seldom wins much. That holds for tails of any weight.
        """
        if other.log_mean == -np.inf:
            return self.log_mean > -np.inf
        log_odds = self.logs - other.log_mean - 3 * other.rel_error
        stakes = np.array([[0.5 / len(self.logs)], [0.1], [0.5], [0.9]])
        log_wealth = np.logaddexp(np.log1p(-stakes), np.log(stakes) + log_odds).sum(1)
        return bool(logsumexp(log_wealth) > math.log(len(stakes) / FALSE_ALARM))

    @property
    def _deviations(self) -> Floats:
        return np.expm1(self.logs - self.log_mean)


def spread(logs: Floats) -> Floats:
    """How far independent counts, along the first axis, are from agreeing.

    It is their coefficient of variation or the deviation of their logs, whichever is larger: the
    first sees a count that is far too high, and the second sees the many that are too low.
    """
    found = (logs > -np.inf).all(0)
    logs = np.where(found, logs, 0)
    ratios = np.exp(logs - logsumexp(logs, 0)) * len(logs)
    return np.where(found, np.maximum(ratios.std(0, ddof=1), logs.std(0, ddof=1)), np.inf)


def complaint(sample: Sample, samples: list[Sample]) -> str | None:
    """Why a sample is not to be trusted, if it is not."""
    if sample.log_mean == -np.inf:
        return "no such path was found"
    if sample.spread > (WILD if sample.production else STEADY):
        return "the counts of independent populations are heavy-tailed"
    if _too_low(sample, samples):
        return "another trial found more paths"
    return None


def _too_low(sample: Sample, samples: list[Sample]) -> bool:
    return any(other.contradicts(sample) for other in samples)


def next_sample(
    samples: list[Sample], methods: Mapping[str, Candidate], allowed: list[str]
) -> Sample | None:
    """What to run after these, which are finished or failed, or None if nothing is left to try.

    All `methods` have a trial, as a check on each other, but only the `allowed` go further.
    """
    latest = {sample.method: sample for sample in samples}
    contenders = [latest[name] for name in allowed if name in latest]
    sound = [sample for sample in contenders if not complaint(sample, samples)]
    certain = any(methods[s.method].log_bound - s.log_mean <= TIGHT for s in sound)
    if not certain and (untried := [name for name in methods if name not in latest]):
        return Sample(untried[0], FIRST_SIZE, production=False)

    def promise(sample: Sample) -> tuple[bool, float]:
        work = sample.size * methods[sample.method].cost
        return _too_low(sample, samples), min(sample.spread, HOPELESS) ** 2 * work

    if sound:
        best = min(sound, key=promise)
        return Sample(best.method, best.size, production=True)
    largest = LAST_SIZE if any(s.log_mean > -np.inf for s in samples) else LAST_SEARCH
    for sample in sorted(contenders, key=promise):
        size = GROWTH * sample.size
        if size <= largest and size * methods[sample.method].cost <= MOST_WORK:
            return Sample(sample.method, size, production=False)
    return None


def enough(sample: Sample, samples: list[Sample], rel_error: float) -> bool:
    """Whether sound production may stop.

    It must outlast any that failed, or it could succeed by not meeting what that one met.
    """
    failed = [s.size * len(s.logs) for s in samples if s.production and s is not sample]
    outlasted = sample.size * len(sample.logs) >= 2 * max(failed, default=0)
    return sample.rel_error <= rel_error and sample.near_normal and outlasted
