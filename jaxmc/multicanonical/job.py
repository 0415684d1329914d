"""What is to be estimated, and how the runs of one job are told from those of another."""

import hashlib
import math
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np
from numpy.typing import NDArray

import jaxmc
from jaxmc.multicanonical.binning import Binning, Flags, Floats

Range = tuple[float, float]  # of the statistic's values, from the first to below the second
EVERYTHING: Range = -math.inf, math.inf
UNKNOWN_LEVEL_COUNT = 64


@dataclass(frozen=True, eq=False)
class Job:
    """The probability or number of the states in the `target`, or else of every level.

    Sampling finds only ratios. `log_size`, the log of the number of states in the `known` range,
    is the one exact value that enters, as the scale of counts.

    Attributes:
        levels: those to report on, parted at the ends of both ranges; None if the run finds them.
        declared: which of them are the model's own. Another is shown only if it occurs.
        counts: whether the answer is a number of states, not a probability.
        whole: whether the statistic is an integer.
        epsilon: the relative spacing of the floats that a real statistic is computed in.
        tolerance: how far rounding can take it from a threshold that it ties with.
    """

    name: str
    levels: Binning | None
    declared: Flags | None = None
    target: Range | None = None
    counts: bool = False
    known: Range = EVERYTHING
    log_size: float | None = None
    unimodal: bool = False
    whole: bool = True
    epsilon: float = 0.0
    tolerance: float = 0.0

    @property
    def whole_law(self) -> bool:
        return self.target is None

    @property
    def level_count(self) -> int:
        """The number of levels, or a guess if the run is to find them."""
        return len(self.levels) if self.levels else UNKNOWN_LEVEL_COUNT

    @property
    def ranges(self) -> list[Range]:
        """Those whose total probabilities the answer rests on."""
        scale = self.known if self.counts else EVERYTHING
        return [scale] if self.target is None else [self.target, scale]

    @property
    def thresholds(self) -> list[float]:
        """The values at which levels must part."""
        return [end for end in self.known + (self.target or ()) if math.isfinite(end)]

    def partitions(self, cuts: NDArray[Any]) -> Floats:
        """What the statistic is compared with, for levels that part at these cuts.

        A value that ties with a cut but for rounding falls on the side that includes the cut.
        """
        if self.whole:
            return cuts - 0.5
        low, high = self.target or EVERYTHING
        slack = 4 * self.epsilon * abs(cuts) + self.tolerance * np.isin(cuts, [low, high])
        moved = np.where(cuts == high, cuts + slack, cuts - slack)
        below = cuts <= low  # any other cut within the slack gives way
        moved[below] = np.minimum.accumulate(moved[below][::-1])[::-1]
        return np.maximum.accumulate(moved)

    def level_of(self, binning: Binning, values: Any) -> NDArray[np.intp]:
        """The level of each value, with ties as in `partitions`."""
        return np.searchsorted(self.partitions(binning.cuts), values, "right")

    def asks_as(self, other: "Job") -> bool:
        """Whether the two ask the same question."""

        def facts(job: Job) -> tuple[Any, ...]:
            size = None if job.log_size is None else f"{job.log_size:.9g}"
            edges = job.levels and job.levels.edges.tolist()
            return edges, job.target, job.counts, (job.known, size) if job.counts else None

        return facts(self) == facts(other)


@dataclass(frozen=True)
class Fingerprint:
    """Digests of a model. Format 1 has no `data`.

    Attributes:
        data: of its parameters and the shapes of its state, which every version sees alike.
        code: of its traced functions. It shows any change to them, but differs between `versions`.
    """

    data: str | None
    code: str
    versions: str

    @classmethod
    def of(cls, data: list[Any], code: str) -> "Fingerprint":
        return cls(digest(*data), code, f"jaxmc {jaxmc.__version__}, jax {jax.__version__}")

    def matches(self, other: "Fingerprint") -> bool:
        """Whether nothing that can be compared differs."""
        data = None in (self.data, other.data) or self.data == other.data
        return data and (self.code == other.code or self.versions != other.versions)


def digest(*facts: Any) -> str:
    parts = (x.tobytes() if isinstance(x, np.ndarray) else repr(x).encode() for x in facts)
    return hashlib.sha256(b"|".join(parts)).hexdigest()
