"""What an estimating run returns."""

import math
from dataclasses import dataclass, field
from decimal import Decimal
from os import PathLike
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import ArrayLike, NDArray

import jaxmc
from jaxmc.errors import InputError
from jaxmc.files import replacing
from jaxmc.multicanonical.binning import Floats
from jaxmc.multicanonical.jackknife import Jackknife
from jaxmc.multicanonical.job import Fingerprint, Job
from jaxmc.multicanonical.observables.measurements import Samples
from jaxmc.multicanonical.observables.slices import Averages, Slices
from jaxmc.multicanonical.observables.thermal import Thermal, columns
from jaxmc.multicanonical.phases import Diagnostics


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Result:
    """What every result says of its run.

    Attributes:
        name: what was estimated.
        rel_error: one standard error of the logarithm; for a density of states, the worst level's.
        converged: whether the run reached its error and passed its diagnostics.
        observables: the average of each: by level in a `Density`, over the target in an `Estimate`.
        observables_stderr: their standard errors.
        samples: weighted states, if the run was asked for `samples`.
        diagnostics: None if production never ran long enough to judge, or was not needed.
        proposals: moves proposed by all chains, learning included. It is 0 for an exact answer.
        seeds: one for each run that was merged into it. `seed` is the first.
        settings: the other options of the run.
        fingerprint: what tells the runs of one model from those of another.
    """

    name: str
    rel_error: float
    converged: bool
    observables: Averages = field(default_factory=dict)
    observables_stderr: Averages = field(default_factory=dict)
    samples: Samples | None = None
    diagnostics: Diagnostics | None = None
    proposals: int = 0
    chains: int = 0
    seeds: tuple[int, ...]
    settings: dict[str, Any] = field(default_factory=dict)
    backend: str
    seconds: float
    version: str = jaxmc.__version__
    fingerprint: Fingerprint | None = None

    @property
    def seed(self) -> int:
        return self.seeds[0]

    def save(self, path: str | PathLike[str]) -> None:
        """Write an .npz file that `jaxmc.load` reads."""
        with replacing(Path(path)) as file:
            self.write(file)

    def write(self, file: BinaryIO) -> None:
        """The same, to an open file."""
        from jaxmc.multicanonical import storage

        storage.write_result(file, self)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Density(Result):
    """The law of a statistic. Arrays have an entry for each level.

    Attributes:
        levels: the values of an integer statistic, or the middles of a real one's bins.
        bin_edges: the edges of those bins, or None.
        log_probability: the natural log of each level's probability; -inf if it is empty.
        log_count: the natural log of the number of states there; None without a `log_size`.
        stderr: the standard error of those logarithms (the larger, if they differ); NaN at an
            empty level.
        visits: production's histogram.
        expected_visits: the histogram that the weights aimed at.
    """

    levels: NDArray[Any]
    bin_edges: Floats | None
    log_probability: Floats
    log_count: Floats | None
    stderr: Floats
    visits: NDArray[np.int64]
    expected_visits: Floats
    jackknife: Jackknife | None = None

    def reweight(self, temperature: ArrayLike) -> Thermal:
        """Averages under the law times exp(-statistic / temperature), with their errors.

        Raises:
            InputError: at a temperature whose weight lies where the run did not look. The message
                names the temperatures that it supports.
        """
        if not self.converged or self.jackknife is None:
            raise InputError("only a sampled run that has converged can be reweighted")
        return Thermal.of(self.jackknife, temperature)

    def to_dict(self) -> dict[str, NDArray[Any]]:
        """Columns with a row for each level, as for `pandas.DataFrame`."""
        names = "levels", "log_count", "log_probability", "stderr", "visits"
        table = {name: getattr(self, name) for name in names if getattr(self, name) is not None}
        return table | columns(self.observables, self.observables_stderr, 1, table)

    def __str__(self) -> str:
        if not self.converged:
            return "not converged"
        logs = {"log probability": self.log_probability, "log count": self.log_count}
        shown = {name: column for name, column in logs.items() if column is not None}
        lines = [f"{'level':>10}" + "".join(f"{name:>17}" for name in shown) + f"{'stderr':>10}"]
        for i in np.flatnonzero(self.visits):
            row = "".join(f"{column[i]:17.4f}" for column in shown.values())
            lines.append(f"{self.levels[i]:10.7g}{row}{self.stderr[i]:10.4f}")
        return "\n".join(lines)

    def __repr__(self) -> str:
        state = f"{np.count_nonzero(self.visits):,} levels" if self.converged else "not converged"
        return f"Density({self.name}: {state}, seed={self.seed})"


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Estimate(Result):
    """An estimate of a number that may be far too large or too small for a float.

    Attributes:
        log_value: its natural log; NaN if the run stopped while it was still learning weights.
        exact: the number itself, if it was counted and not sampled.
        density: the law of the statistic that it came from, over the levels that were visited.
        examples: a few of the states that were counted: roughly, not exactly, a fair sample.
    """

    log_value: float
    exact: int | None = None
    density: Density | None = None
    examples: list[Any] = field(default_factory=list)

    def to_dict(self) -> dict[str, Any]:
        """One row of a table, as in `pandas.DataFrame([run.to_dict() for run in runs])`."""
        row = {
            name: getattr(self, name) for name in ("log_value", "rel_error", "proposals", "seed")
        }
        averages = columns(self.observables, self.observables_stderr, 0, row)
        return row | {name: column.item() for name, column in averages.items()}

    def __str__(self) -> str:
        if not self.converged:
            return "not converged"
        if self.exact is not None:
            return f"exactly {Decimal(self.exact)}"  # an int of over 4,300 digits has no `str`
        percent = max(100 * self.rel_error, 1e-4)
        decimals = max(0, 1 - math.floor(math.log10(float(f"{percent:.2g}"))))
        return f"{_scientific(self.log_value, decimals + 1)} ± {percent:.{decimals}f}%"

    def __repr__(self) -> str:
        return f"Estimate({self}, seed={self.seed})"


def summarise(
    job: Job, jackknife: Jackknife | None, examples: list[Any], **about: Any
) -> Estimate | Density:
    """The result that a job asks for. `about` holds the other fields of `Result`."""
    about |= {"name": job.name, "rel_error": jackknife.error if jackknife else math.inf}
    if jackknife is None:
        return (
            _unknown_density(job, about) if job.whole_law else Estimate(log_value=math.nan, **about)
        )
    slices = Slices.of(jackknife) if jackknife.moments and jackknife.moments.shapes else None
    if job.target is None:
        return _density(jackknife, slices, about)
    density = _density(jackknife, slices, about | {"samples": None})
    if slices:
        inside = jackknife.binning.within(*job.target)[slices.level]
        means, errors = (
            {k: x[0] for k, x in each.items()} for each in slices.averaged(inside - 1, 1)
        )
        about |= {"observables": means, "observables_stderr": errors}
    log_value = float(jackknife.answers[0, 0])
    return Estimate(log_value=log_value, density=density, examples=examples, **about)


def _density(jackknife: Jackknife, slices: Slices | None, about: dict[str, Any]) -> Density:
    job, reported = jackknife.job, jackknife.reported
    binning, visited = reported.binning, np.flatnonzero(reported.visits)
    shown = np.arange(visited[0], visited[-1] + 1)
    binned = not job.whole or (job.levels is None and (np.diff(binning.edges)[shown] > 1).any())
    if job.declared is not None:
        listed = job.declared | (reported.visits > 0)
        shown = np.flatnonzero(listed) if job.whole_law else shown[listed[shown]]
    elif not binned:  # leave out the integers that are off the statistic's lattice
        shown = shown[:: np.gcd.reduce(np.diff(visited)) or 1]
    if slices:
        row = np.full(len(binning), -1)
        row[shown] = np.arange(len(shown))
        means, errors = slices.averaged(
            row[binning.holding(jackknife.binning)[slices.level]], len(shown)
        )
        about = about | {"observables": means, "observables_stderr": errors}
    edges = binning.edges[shown[0] : shown[-1] + 2] - job.whole / 2
    return Density(
        levels=(edges[:-1] + edges[1:]) / 2 if binned else binning.values[shown],
        bin_edges=edges if binned else None,
        log_probability=reported.log_laws[0, shown],
        log_count=None if reported.log_counts is None else reported.log_counts[0, shown],
        stderr=reported.level_errors[shown],
        visits=reported.visits[shown],
        expected_visits=reported.expected[shown],
        jackknife=jackknife,
        **about,
    )


def _unknown_density(job: Job, about: dict[str, Any]) -> Density:
    levels = job.levels.values[job.declared] if job.levels else np.zeros(0)
    unknown = np.full(len(levels), np.nan)
    return Density(
        levels=levels,
        bin_edges=job.levels.edges if job.levels and not job.whole else None,
        log_probability=unknown,
        log_count=None if job.log_size is None else unknown,
        stderr=unknown,
        visits=np.zeros(len(levels), np.int64),
        expected_visits=unknown,
        **about,
    )


def _scientific(log_value: float, decimals: int) -> str:
    power, fraction = divmod(log_value / math.log(10), 1)
    digits, carry = f"{10**fraction:.{decimals}e}".split("e")
    return f"{digits}e{int(power) + int(carry)}"
