"""What `reliability` returns."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.special import gammaln, logsumexp, xlog1py, xlogy

import jaxmc
from jaxmc.errors import InputError

Floats = NDArray[np.float64]


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Reliability:
    """The chance that a network falls apart, at every chance of failure of its m edges.

    Attributes:
        min_cut: the fewest failed edges that part the terminals: 0 if they are apart already, and
            m + 1 if there is only one.
        log_groups: (groups, m + 1) independent estimates of `log_fraction`.
        samples: the number of random orders of the edges. It is 0 for an exact answer.
        converged: whether the run reached its error.
    """

    min_cut: int
    log_groups: Floats
    samples: int
    converged: bool
    seed: int
    backend: str
    seconds: float
    version: str = jaxmc.__version__

    @property
    def log_fraction(self) -> Floats:
        """For k from 0 to m, ln of the share of the sets of k edges that part the terminals."""
        return self._pooled(self.log_groups)[0]

    @property
    def stderr(self) -> Floats:
        """The standard error of `log_fraction`, and 0 where that is -inf."""
        return self._pooled(self.log_groups)[1]

    @property
    def rel_error(self) -> float:
        """The largest of `stderr`, which bounds the relative error at every probability."""
        seen = np.isfinite(self.log_fraction[self.min_cut :]).all()
        return float(self.stderr.max()) if seen else np.inf

    def failure(self, probability: ArrayLike) -> tuple[Any, Any]:
        """The chance that the terminals are apart if each edge fails with this probability.

        Returns the chance and its standard error, each in the shape of `probability`.
        """
        log_value, rel_error = self.log_failure(probability)
        if (np.isfinite(log_value) & (log_value < np.log(np.finfo(float).tiny))).any():
            raise InputError("the chance of failure is too small for a float: use log_failure")
        return np.exp(log_value), np.exp(log_value) * rel_error

    def log_failure(self, probability: ArrayLike) -> tuple[Any, Any]:
        """The natural log of `failure`, and the standard error of that."""
        given = check_probability(probability)
        if not self.converged:
            raise InputError("a run that has not converged gives no chance of failure")
        m = self.log_groups.shape[1] - 1
        k = np.arange(m + 1)
        log_sets = gammaln(m + 1) - gammaln(k + 1) - gammaln(m - k + 1)
        logs = np.empty((len(self.log_groups), given.size))
        for i, p in enumerate(given.flat):
            binomial = log_sets + xlogy(k, p) + xlog1py(m - k, -p)
            logs[:, i] = logsumexp(self.log_groups + binomial - logsumexp(binomial), 1)
        value, error = self._pooled(logs)
        return value.reshape(given.shape)[()], error.reshape(given.shape)[()]

    @property
    def probabilities(self) -> Floats:
        """A range for tables and plots, from where failure is rare to where it is nearly sure."""
        least = min(1e-6, 1e-3 / self.log_groups.shape[1])
        return np.r_[np.geomspace(least, 0.1, 41), np.linspace(0.1, 1, 46)[1:]]

    def _pooled(self, logs: Floats) -> tuple[Floats, Floats]:
        """The log of each column's mean, and its error."""
        value = np.minimum(logsumexp(logs, 0) - np.log(len(logs)), 0)
        if not self.samples:
            return value, np.zeros_like(value)
        possible = np.isfinite(value)
        spread = np.exp(logs - np.where(possible, value, 0)).std(0, ddof=1) / np.sqrt(len(logs))
        # Samples that all agree do not rule out what happens once in as many.
        return value, np.where(possible, np.hypot(spread, 1 / self.samples), 0)

    def __repr__(self) -> str:
        state = f"minimum cut {self.min_cut}" if self.converged else "not converged"
        return f"Reliability({self.log_groups.shape[1] - 1:,} edges, {state}, seed={self.seed})"


def check_probability(probability: ArrayLike) -> Floats:
    given = np.asarray(probability)
    if given.dtype.kind not in "iuf":
        raise InputError(f"a probability must be a number from 0 to 1, not {probability!r:.40}")
    for bad in given[~((given >= 0) & (given <= 1))][:1]:
        raise InputError(f"a probability must be from 0 to 1, not {bad}")
    return given.astype(float)
