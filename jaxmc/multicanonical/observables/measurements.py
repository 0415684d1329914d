"""What is accumulated beside the histogram.

Every so often the device measures each chain, and the host hands that to an `Accumulator`. Sums
are made in 64 bits, in the order of time and then of the chains, so they are the same on any
schedule and however a run is interrupted. `device_sums` makes the same sums on a GPU.
"""

import math
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Protocol

import jax
import numpy as np
from numpy.typing import NDArray

from jaxmc.multicanonical.binning import Flags, Floats
from jaxmc.multicanonical.kernels.interface import GROUPS
from jaxmc.multicanonical.validation import Shapes
from jaxmc.multicanonical.wang_landau import Counts, Weights, log_sum

# A bin is measured in slices, over which any Boltzmann factor that it can support is nearly even.
SLICES, MOST_SLICES = 8, 2048
TIE_BAND = 8  # the slice beside a threshold's tolerance is this many tolerances wide


class Measurements(NamedTuple):
    """Arrays of shape (times, chains, ...)."""

    counted: Flags  # False for a chain that is on another road
    value: Floats
    observed: NDArray[Any]  # the observables, as one vector


class Accumulator(Protocol):
    def add(self, measurements: Measurements) -> None: ...


@dataclass(eq=False)
class Sums:
    """Production's running sums, by group of chains and by slice of the levels.

    Attributes:
        partitions: where the slices part.
        totals: (groups, slices, 3 + k) the sums of 1, d, d^2 and the k observed numbers, where d
            is the statistic less the slice's `anchor`. They are on a GPU while it adds to them.
    """

    partitions: Floats
    totals: Any

    @classmethod
    def empty(cls, weights: Weights, observed: int, spacing: int) -> "Sums":
        partitions = _slices(weights, spacing)
        return cls(partitions, np.zeros((GROUPS, len(partitions) + 1, 3 + observed)))

    @property
    def anchor(self) -> Floats:
        return np.r_[self.partitions[:1], self.partitions] if len(self.partitions) else np.zeros(1)

    def fetch_totals(self) -> "Sums":
        """Return the same sums, in an array on the host."""
        return replace(self, totals=np.asarray(self.totals)[:, : len(self.partitions) + 1])

    def by_level(self, weights: Weights) -> Floats:
        """How many measurements each level has had."""
        level = weights.level_of(np.r_[-np.inf, self.partitions])
        return np.bincount(level, self.totals[:, :, 0].sum(0), len(weights.binning)).astype(float)

    def add(self, measurements: Measurements) -> None:
        counted, value, observed = measurements
        group = np.broadcast_to(np.arange(counted.shape[1]) % GROUPS, counted.shape)[counted]
        part, terms = compute_terms(
            np, self.partitions, self.anchor, value[counted], observed[counted]
        )
        first = (group * self.totals.shape[1] + part) * terms.shape[1]
        index = first[:, None] + np.arange(terms.shape[1])
        np.add.at(self.totals.reshape(-1), index.ravel(), terms.ravel())


def compute_terms(
    numpy: Any, partitions: Any, anchor: Any, value: Any, observed: Any
) -> tuple[Any, Any]:
    """Return the slice of each measurement, and the row that it adds to `Sums.totals`."""
    part = numpy.searchsorted(partitions, value, "right")
    offset = numpy.clip(value, -1e100, 1e100) - anchor[part]
    return part, numpy.column_stack([numpy.ones_like(offset), offset, offset * offset, observed])


def _slices(weights: Weights, spacing: int) -> Floats:
    """Each level in equal parts, and each open end in parts that widen slowly and then fast."""
    binning, job = weights.binning, weights.job
    edges, parts = binning.edges, int(np.clip(MOST_SLICES // len(binning), 1, SLICES))
    inner = edges[:-1, None] + np.diff(edges)[:, None] * np.arange(1, parts) / parts
    outward = np.cumsum(np.r_[1.08 ** np.arange(64), 1.08**64 * 2.0 ** np.arange(32)]) / SLICES
    low, high = (binning.cuts if len(binning) > 1 else edges)[[0, -1]]
    below = low - outward * (edges[1] - edges[0]) if weights.seen[0] else []
    above = high + outward * (edges[-1] - edges[-2]) if weights.seen[-1] else []
    seen = np.flatnonzero(weights.seen[1:-1]) + 1
    extra = np.r_[below, inner[seen].ravel(), above]
    if job.whole:
        lattice = low + spacing * np.ceil((extra - low) / spacing)
        return np.union1d(binning.cuts, lattice) - 0.5
    own = job.partitions(binning.cuts)
    band = np.add.outer(job.thresholds, np.array([-1, 1]) * (1 + TIE_BAND) * job.tolerance)
    return np.union1d(own, np.r_[extra - 4 * job.epsilon * abs(extra), band.ravel()])


@dataclass(frozen=True, eq=False)
class Moments:
    """`Sums` with the weights divided out, for the slices that were measured. Those of runs add.

    Attributes:
        partitions: where all the slices part, measured or not.
        mean: of the statistic in each measured slice.
        counts: the measurements in each.
        totals: as in `Sums`, with d taken from `mean`, in units of `exp(log_unit)`.
    """

    partitions: Floats
    mean: Floats
    counts: Counts
    totals: Floats
    log_unit: Floats
    shapes: Shapes

    @classmethod
    def of(cls, sums: Sums, weights: Weights, shapes: Shapes) -> "Moments | None":
        counts, first = sums.totals[:, :, :2].sum(0).T
        if not len(used := np.flatnonzero(counts)):
            return None
        shift = first[used] / counts[used]
        mean, lower = sums.anchor[used] + shift, np.r_[-np.inf, sums.partitions][used]
        level = weights.level_of(lower)
        log_unit = weights.log_mean_weight - weights.log_weight[level]
        totals = _shifted(sums.totals[:, used], shift)
        return cls(sums.partitions, mean, counts[used].astype(np.int64), totals, log_unit, shapes)

    def __add__(self, other: "Moments") -> "Moments":
        """The other's slices are pooled with ours by where their means fall."""
        mean, counts, log_unit = (
            np.r_[getattr(self, name), getattr(other, name)]
            for name in ("mean", "counts", "log_unit")
        )
        _, first, part = np.unique(np.searchsorted(self.partitions, mean, "right"), True, True)
        unit = np.full(len(first), -np.inf)
        np.maximum.at(unit, part, log_unit)
        totals = np.concatenate([self.totals, other.totals], 1)
        totals = _shifted(totals, mean[first][part] - mean) * np.exp(log_unit - unit[part])[:, None]
        pooled = np.zeros((len(totals), len(first), totals.shape[2]))
        np.add.at(pooled.swapaxes(0, 1), part, totals.swapaxes(0, 1))
        shift = pooled[:, :, 1].sum(0) / pooled[:, :, 0].sum(0)
        counts = np.bincount(part, counts).astype(np.int64)
        totals = _shifted(pooled, shift)
        return replace(self, mean=mean[first] + shift, counts=counts, totals=totals, log_unit=unit)


def _shifted(totals: Floats, shift: Floats) -> Floats:
    """The same sums, with `shift` taken from every d."""
    zeroth, first, second = np.moveaxis(totals[:, :, :3], 2, 0)
    moved = totals.copy()
    moved[:, :, 1] = first - shift * zeroth
    moved[:, :, 2] = second - 2 * shift * first + shift**2 * zeroth
    return moved


@dataclass(frozen=True, eq=False)
class Samples:
    """States from production. Each array has the samples first.

    Attributes:
        states: the model's states, as one pytree of NumPy arrays.
        statistic: the value of each.
        log_weight: weights that lead back to the model's law or, in an `Estimate`, to that law
            given the target. Their exponentials add up to 1.
    """

    states: Any
    statistic: NDArray[Any]
    log_weight: Floats

    def __len__(self) -> int:
        return len(self.statistic)

    @classmethod
    def joined(cls, parts: list["Samples"]) -> "Samples":
        """The states of several, with their weights as they are."""
        structure = jax.tree.structure(parts[0].states)
        columns = zip(*(jax.tree.leaves(part.states) for part in parts), strict=True)
        return cls(
            jax.tree.unflatten(structure, map(np.concatenate, columns)),
            np.concatenate([part.statistic for part in parts]),
            np.concatenate([part.log_weight for part in parts]),
        )

    def first(self, count: int) -> "Samples":
        """The first ones, with weights that add up to 1."""
        states, log_weight = jax.tree.map(lambda x: x[:count], self.states), self.log_weight[:count]
        return Samples(states, self.statistic[:count], log_weight - log_sum(log_weight))

    @classmethod
    def pooled(cls, runs: list["Samples"]) -> "Samples":
        """Those of independent runs, each with a share of the weight that follows its number."""
        parts = [replace(run, log_weight=run.log_weight + math.log(len(run))) for run in runs]
        return cls.joined(parts).first(sum(map(len, runs)))

    @classmethod
    def among(cls, chains: Any, weights: Weights) -> "Samples":
        """The gathered chains that are on the levels' road, and in the target if there is one."""
        level = weights.level_of(chains.value)
        kept = (chains.road == 0) & (weights.job.whole_law | weights.sets[0][level])
        states = jax.tree.map(lambda x: x[kept], chains.state)
        return cls(states, chains.value[kept], -weights.log_weight[level[kept]])
