"""The temperatures that the packed kernel's chains choose from, for one set of weights.

At the temperature k the law is proportional to exp(slope_k n), n being the level's position. A
chain at n chooses k with a chance proportional to c_k exp(slope_k n). That alone would sample with
the weight m(n), the sum of those terms, and c_k is set so that m is nearly 1 / g. The rest of the
weight, r = w / m, then varies slowly, and a Metropolis test on r makes w exact.
"""

import functools
import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from jaxmc.multicanonical.binning import Flags, Floats
from jaxmc.multicanonical.kernels.packed.sweeps import LAZY_BITS

GAP = 1.5  # between neighbouring temperatures, in standard deviations of the level
CHOICES = 4  # temperatures at each level, which then span three standard deviations either way
MOST_RUNGS = 2048  # a bound on the table's length; 10,000 sites need about 200
NEAR = 2  # levels; the test on r takes a chain this much beyond the coldest temperature's mode


class Ladder(NamedTuple):
    """The device's tables. All but the last two are by level."""

    first: NDArray[np.int32]  # the first of the temperatures that it chooses from
    quantiles: NDArray[np.uint32]  # 2^32 times the sums of their chances from 0 to 1, flattened
    mantissa: NDArray[np.float32]  # of r, whose range no float holds
    exponent: NDArray[np.int32]
    code: NDArray[np.uint32]  # by temperature; see `codes`
    digits: NDArray[np.uint32]  # 0, 1, ... for each binary digit of a code

    @classmethod
    def of(cls, n: Floats, log_g: Floats, log_weight: Floats, known: Flags, sites: int) -> "Ladder":
        """For levels at the positions `n`, of which some have a `known` ln g."""
        hull = _Hull.of(n[known], log_g[known])
        digits = _precision(hull, sites)
        slope, code = codes(digits)
        mode, height = hull.touched(slope)
        rungs = _spaced(slope, mode)
        slope, log_c = slope[rungs], -(height + slope * mode)[rungs]

        # Each level chooses among the temperatures whose terms are the largest there.
        def term(rung: NDArray[np.intp]) -> Floats:
            rung = np.clip(rung, 0, len(rungs) - 1)
            return log_c[rung] + slope[rung] * n

        best = np.searchsorted(-np.diff(log_c) / np.diff(slope), n)
        first = best - CHOICES // 2 + (term(best + 1) > term(best - 1))
        first = np.clip(first, 0, len(rungs) - CHOICES)
        terms = term(first + np.arange(CHOICES)[:, None])
        sums = np.exp(terms - terms.max(0)).cumsum(0)
        quantiles = np.minimum(np.vstack([0 * n, sums / sums[-1]]) * 2**32, 2**32 - 1)
        log_rest = log_weight - terms.max(0) - np.log(sums[-1])
        exponent, fraction = np.divmod(log_rest / np.log(2), 1)
        return cls(
            first.astype(np.int32),
            quantiles.T.astype(np.uint32).ravel(),
            np.exp2(fraction).astype(np.float32),
            exponent.astype(np.int32),
            np.pad(code[rungs], (0, MOST_RUNGS - len(rungs))),
            np.arange(digits + 1, dtype=np.uint32),
        )

    @classmethod
    def of_one(cls, code: int, digits: int, levels: int) -> "Ladder":
        """A single temperature, with no test."""
        zeros, ones = np.zeros(levels, np.int32), np.ones(levels, np.float32)
        quantiles = np.tile(np.array([0] + [2**32 - 1] * CHOICES, np.uint32), levels)
        rungs = np.full(MOST_RUNGS, code, np.uint32)
        return cls(zeros, quantiles, ones, zeros, rungs, np.arange(digits + 1, dtype=np.uint32))


@functools.cache
def codes(digits: int) -> tuple[Floats, NDArray[np.uint32]]:
    """The rising slopes that a threshold of so many digits gives, and the code of each.

    A code is the threshold, and above it a bit that is set if the chain is pulled down.
    """
    eager = 2**digits - 2 ** (digits - LAZY_BITS)
    threshold = np.arange(1, eager + 1, dtype=np.uint32)
    # Beyond a thousand or so, closer temperatures would only slow the search for their modes.
    threshold = threshold[np.unique(np.rint(np.geomspace(1, eager, 4096)).astype(int) - 1)]
    slope = np.log(threshold / eager)
    return np.r_[slope, -slope[-2::-1]], np.r_[threshold + 2**digits, threshold[-2::-1]]


def usual_digits(sites: int) -> int:
    """The digits of a threshold, each of which costs a random word for every word of sites.

    The level's standard deviation is about sqrt(sites), which sets how close temperatures must be.
    """
    return max(math.ceil(math.log2(sites) / 2) + 2, LAZY_BITS + 2)


class _Hull(NamedTuple):
    """The corners of the concave hull of ln g: the levels that some temperature favours."""

    n: Floats
    log_g: Floats

    @classmethod
    def of(cls, n: Floats, log_g: Floats) -> "_Hull":
        first, *others = zip(n.tolist(), log_g.tolist(), strict=True)
        corners, slopes = [first], [math.inf]
        for x, y in others:
            while (slope := (y - corners[-1][1]) / (x - corners[-1][0])) >= slopes[-1]:
                del corners[-1], slopes[-1]
            corners.append((x, y))
            slopes.append(slope)
        return cls(*np.transpose(corners))

    def touched(self, slope: Floats) -> tuple[Floats, Floats]:
        """The likeliest level at each temperature, and its ln g."""
        corner = np.searchsorted(-np.diff(self.log_g) / np.diff(self.n), slope)
        return self.n[corner], self.log_g[corner]


def _precision(hull: _Hull, sites: int) -> int:
    """More digits, if the usual are not cold enough: a dilute gas needs a slope of ln(sites)."""
    usual = usual_digits(sites)
    finest = max(math.ceil(math.log2(sites)) + 1, usual)
    ends = [hull.touched(codes(digits)[0][[0, -1]])[0] for digits in (usual, finest)]
    return usual if abs(ends[0] - ends[1]).max() <= NEAR else finest


def _spaced(slope: Floats, mode: Floats) -> list[int]:
    """Temperatures about `GAP` apart. The level's variance is d(mode) / d(slope)."""
    slopes, modes, rungs = slope.tolist(), mode.tolist(), [0]
    for i in range(1, len(slopes) - 1):
        rise, shift = ((x[i] + x[i + 1]) / 2 - x[rungs[-1]] for x in (slopes, modes))
        if rise * (shift + 1) >= GAP**2:
            rungs.append(i)
    return [*rungs, len(slopes) - 1]
