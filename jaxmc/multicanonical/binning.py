"""How the values of a statistic are divided into levels, and where a division is too coarse."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from jaxmc.errors import InputError

Floats = NDArray[np.float64]
Flags = NDArray[np.bool]

MAX_LEVELS = 20_000
MAX_VALUE = 2**29  # of an integer statistic, which shares 32 bits with a flag

# Under a density exp(-x / s), the room between a level's quantile `outer` and its edge, over the
# distance from its quantile `inner`, passes `ratio` once the level is about 4 s or 7 s wide. The
# second test sees a thin fringe on a broad law, and needs more values.
STEEPNESS_TESTS = (
    {"inner": 0.5, "outer": 0.75, "ratio": 3, "fewest": 64},
    {"inner": 0.9, "outer": 0.98, "ratio": 2, "fewest": 256},
)


@dataclass(frozen=True, eq=False)
class Binning:
    """Level i holds the values from `edges[i]` to below `edges[i + 1]`. Both ends are open."""

    edges: NDArray[Any]

    @classmethod
    def declared(cls, levels: Any, bin_edges: Any) -> "Binning | None":
        """From a model's `levels` or `bin_edges`, if it has either."""
        if levels is not None and bin_edges is not None:
            raise InputError("give levels for an integer statistic or bin_edges, but not both")
        if bin_edges is not None:
            edges = _rising("bin_edges", bin_edges, fewest=2)
            finite = edges[np.isfinite(edges)]
            if len(finite) < 2:
                raise InputError("bin_edges must hold at least 2 finite numbers")
            return cls(np.clip(edges, 2 * finite[0] - finite[1], 2 * finite[-1] - finite[-2]))
        if levels is None:
            return None
        values = _rising("levels", levels, fewest=1)
        if (values != np.rint(values)).any() or abs(values).max() > MAX_VALUE:
            raise InputError(
                f"levels must be integers within ±{MAX_VALUE:,}: give bin_edges for other values"
            )
        last = 2 * values[-1] - values[-2] if len(values) > 1 else values[-1] + 1
        return cls(np.append(values, last).astype(np.int64))

    @classmethod
    def at(cls, cuts: ArrayLike, whole: bool) -> "Binning":
        """Levels that part at these values. Each end is drawn as wide as its neighbour."""
        cuts = np.unique(np.asarray(cuts, np.int64 if whole else float))
        if not len(cuts):
            return cls(np.arange(2, dtype=cuts.dtype))
        widths = np.diff(cuts) if len(cuts) > 1 else np.ones(1, cuts.dtype)
        return cls(np.r_[cuts[0] - widths[0], cuts, cuts[-1] + widths[-1]])

    def __len__(self) -> int:
        return len(self.edges) - 1

    @property
    def whole(self) -> bool:
        """Whether the statistic is an integer."""
        return self.edges.dtype.kind == "i"

    @property
    def cuts(self) -> NDArray[Any]:
        """Where each level but the first begins."""
        return self.edges[1:-1]

    @property
    def bounds(self) -> Floats:
        """The edges, with the ends at infinity."""
        return np.r_[-np.inf, self.cuts, np.inf]

    @property
    def values(self) -> NDArray[Any]:
        """What each level stands for: its integer, or the middle of its bin."""
        return self.edges[:-1] if self.whole else (self.edges[:-1] + self.edges[1:]) / 2

    def within(self, low: float, high: float) -> Flags:
        """The levels that lie wholly between two values."""
        return (low <= self.bounds[:-1]) & (self.bounds[1:] <= high)

    def holding(self, finer: "Binning") -> NDArray[np.intp]:
        """The level that each of a finer binning's levels lies in."""
        return np.searchsorted(self.cuts, finer.bounds[:-1], "right")

    def split(self, cuts: ArrayLike) -> "Binning":
        """These levels, parted at more values."""
        return Binning.at(np.r_[self.cuts, np.asarray(cuts)], self.whole)

    def reaching(self, *points: float) -> "Binning":
        """Levels that part exactly at these points, and run on as they end to get there."""
        if not points:
            return self
        edges = self.edges
        first, last = edges[1] - edges[0], edges[-1] - edges[-2]
        below = max(0, math.floor((edges[0] - min(points)) / first) + 1)
        above = max(0, math.floor((max(points) - edges[-1]) / last) + 1)
        if len(self) + below + above > MAX_LEVELS:
            raise InputError(
                f"{points[-1]:g} is too far outside the model's levels, which run from "
                f"{self.values[0]:g} to {self.values[-1]:g}: widen them, or leave them out"
            )
        lower, upper = first * np.arange(-below, 0), last * np.arange(1, above + 1)
        edges = np.r_[edges[0] + lower, edges, edges[-1] + upper]
        if not self.whole:  # a sliver of a bin would be a trap, so an edge that is near gives way
            near = abs(edges[1:-1, None] - points).min(1) < np.diff(edges[1:]) / 4
            edges = edges[~np.r_[False, near, False]]
        return Binning(np.union1d(edges, points).astype(edges.dtype))


def steep_cuts(
    bounds: Floats, values: Floats, resolution: Floats, down: Flags, up: Flags
) -> list[float]:
    """Where to split the levels whose values keep far from their lower or upper bound.

    No weight acts inside a level, so chains would seldom cross such a one. Each cut takes off the
    quarter of its values that lie nearest the far bound, as in adaptive multilevel splitting.
    `values` rise, and each is the same as any other that is within its `resolution`. `down` and
    `up` say which levels may be cut on each side.
    """
    mirrored = _upward_cuts(-bounds[::-1], -values[::-1], resolution[::-1], down[::-1])
    return [*_upward_cuts(bounds, values, resolution, up), *(-cut for cut in mirrored)]


def _upward_cuts(bounds: Floats, values: Floats, resolution: Floats, wanted: Flags) -> list[float]:
    first = np.searchsorted(values, bounds)
    padded = np.r_[-np.inf, values, np.inf]
    cuts: dict[int, float] = {}
    for test in STEEPNESS_TESTS:
        level = np.flatnonzero(wanted & (np.diff(first) >= test["fewest"]))
        inner, outer, fringe = (
            first[level] + (share * np.diff(first)[level]).astype(int)
            for share in (test["inner"], test["outer"], (2 * test["outer"] + 1) / 3)
        )
        at, least = values[outer], resolution[outer]
        # A statistic on a lattice has nothing in a room that is no wider than its spacing.
        spacing = np.minimum(
            padded[1 + np.searchsorted(values, at + least, "right")] - at,
            at - padded[np.searchsorted(values, at - least)],
        )
        spread = np.maximum(test["ratio"] * (at - values[inner]), 3 * least)
        room = bounds[level + 1] - at
        steep = (room > spread) & ((room > 1.01 * spacing) | np.isinf(spacing))
        for i in np.flatnonzero(steep):
            farthest = max(values[fringe[i]], at[i] + 2 * least[i])
            cuts.setdefault(int(level[i]), roundest(at[i] + least[i], farthest))
    return list(cuts.values())


def roundest(low: float, high: float) -> float:
    """The number between two with the fewest binary digits, so that runs share their edges."""
    if low <= 0 <= high or low == high:
        return min(max(low, 0.0), high)
    unit = 2.0 ** math.ceil(math.log2(max(abs(low), abs(high))))
    while math.ceil(low / unit) * unit > high:
        unit /= 2
    return math.ceil(low / unit) * unit


def _rising(name: str, given: Any, fewest: int) -> Floats:
    if not hasattr(given, "__len__") or getattr(given, "ndim", 1) != 1:
        raise InputError(f"{name} must be a sequence of numbers, such as range(10)")
    if not fewest <= len(given) <= MAX_LEVELS:
        raise InputError(f"{name} must hold {fewest} to {MAX_LEVELS:,} values, not {len(given):,}")
    values = np.asarray(given)
    if values.dtype.kind not in "iuf" or values.ndim != 1 or not (values[1:] > values[:-1]).all():
        raise InputError(f"{name} must be numbers that rise from each to the next")
    return values.astype(float)
