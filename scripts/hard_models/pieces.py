"""What the hard models share: the questions asked of them, common moves, and graphs."""

import functools
import itertools
import math
from collections.abc import Callable, Hashable, Iterable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import networkx as nx
import numpy as np
from jax import Array
from scipy import integrate

import jaxmc

Answer = tuple[float, float, float]  # the log of the estimate, its standard error, the exact log
Propose = Callable[[Array, Any], tuple[Any, Any]]
Edges = list[tuple[Hashable, Hashable]]

MODES, CAUSES, GOLF = "failure modes", "common causes", "golf courses"
TRANSITIONS, CONSTRAINTS = "first-order transitions", "hard constraints"
HEAVY, GRAPHS = "heavy tails", "bottlenecked graphs"


class Case(NamedTuple):
    name: str
    kind: str
    run: Callable[..., Answer]  # takes an estimator's options


class Question(NamedTuple):
    """What is asked of a model at the value `at`, and the exact answer at any value."""

    model: jaxmc.Model
    asked: str  # "at_least", "at_most", "count", or "density" for the level or bin that holds `at`
    at: float
    exact: Callable[[float], float]

    def answer(self, **options: Any) -> Answer:
        exact = math.log(self.exact(self.at))
        if self.asked == "density":
            dos = jaxmc.density_of_states(self.model, **options)
            starts = dos.levels if dos.bin_edges is None else dos.bin_edges
            level = np.searchsorted(starts, self.at, "right") - 1
            if dos.bin_edges is None and starts[level] != self.at:
                return -math.inf, 0.0, exact
            return dos.log_probability[level], np.nan_to_num(dos.stderr[level]), exact
        if self.asked == "count":
            estimate = jaxmc.count(self.model, self.at, **options)
        else:
            estimate = jaxmc.tail_probability(self.model, **{self.asked: self.at}, **options)
        return estimate.log_value, estimate.rel_error, exact


class Paths(NamedTuple):
    """The number of simple paths from "s" to "t"."""

    edges: Edges
    exact: int

    def answer(self, **options: Any) -> Answer:
        estimate = jaxmc.count_paths(nx.Graph(self.edges), "s", "t", **options)
        return estimate.log_value, estimate.rel_error, math.log(self.exact)


def case(cases: list[Case], kind: str) -> Callable[[Any], Any]:
    """Add a question to `cases`. It is built on first use and kept, so seeds share its code."""

    def add(build: Callable[[], Question | Paths]) -> Callable[[], Question | Paths]:
        built = functools.cache(build)
        cases.append(Case(build.__name__, kind, lambda **options: built().answer(**options)))
        return built

    return add


def either(*chances: float) -> float:
    """The chance of at least one of some independent events."""
    return functools.reduce(lambda p, q: p + q - p * q, chances)


def integral(function: Callable[[float], float], cuts: Iterable[float]) -> float:
    """By quadrature between each two cuts, to a relative error however small the value is."""
    pieces = itertools.pairwise(cuts)
    return sum(integrate.quad(function, a, b, epsabs=0, epsrel=1e-6)[0] for a, b in pieces)


def law_of_sum(laws: Iterable[Any]) -> np.ndarray:
    """Of independent counts, each with the chances of 0, 1, ..."""
    return functools.reduce(np.convolve, laws)


def normals(n: int) -> Callable[[Array], Array]:
    return lambda key: jax.random.normal(key, (n,))


def normal_log_prob(x: Array) -> Array:
    return -(x * x).sum() / 2


def bits(chances: Any) -> Callable[[Array], Array]:
    return lambda key: jax.random.bernoulli(key, jnp.asarray(chances))


def bits_log_prob(chances: np.ndarray) -> Callable[[Array], Array]:
    return lambda state: (np.log(chances / (1 - chances)) * state).sum()


def _one_coordinate(key: Array, x: Array, small: float, large: float) -> tuple[Array, Array, Array]:
    """An index, a size that is log-uniform from `small` to `large`, and a normal draw."""
    which, size, noise = jax.random.split(key, 3)
    i = jax.random.randint(which, (), 0, len(x))
    return i, large * (small / large) ** jax.random.uniform(size), jax.random.normal(noise)


def nudge(small: float, large: float) -> Propose:
    """A symmetric step in one coordinate."""

    def propose(key: Array, x: Array) -> tuple[Array, float]:
        i, size, noise = _one_coordinate(key, x, small, large)
        return x.at[i].add(size * noise), 0.0

    return propose


def stretch(key: Array, x: Array) -> tuple[Array, Array]:
    """A step in the asinh of one coordinate, which is in proportion to a large one."""
    i, size, noise = _one_coordinate(key, x, 0.2, 3.0)
    old = jnp.arcsinh(x[i])
    new = old + size * noise
    return x.at[i].set(jnp.sinh(new)), jnp.logaddexp(new, -new) - jnp.logaddexp(old, -old)


def crank_nicolson(key: Array, x: Array) -> tuple[Array, float]:
    """Reversible for the standard normal law, so the model needs no log_prob."""
    size, noise = jax.random.split(key)
    s = 0.05 ** jax.random.uniform(size)
    return jnp.sqrt(1 - s * s) * x + s * jax.random.normal(noise, x.shape), 0.0


def partial_redraw(key: Array, x: Array) -> tuple[Array, float]:
    """`crank_nicolson` in one coordinate."""
    i, s, noise = _one_coordinate(key, x, 0.1, 1.0)
    return x.at[i].set(jnp.sqrt(1 - s * s) * x[i] + s * noise), 0.0


def flip(key: Array, state: Array) -> tuple[Array, float]:
    i = jax.random.randint(key, (), 0, len(state))
    return state.at[i].set(~state[i]), 0.0


def room(n: int) -> Edges:
    return list(itertools.combinations(range(n), 2))


def paths_across_room(n: int) -> int:
    return sum(math.perm(n - 2, k) for k in range(n - 1))


def placed(edges: Iterable[Any], name: Hashable, joints: dict[Any, Hashable]) -> Edges:
    """A copy of a graph with labels of its own, but for the nodes in `joints`."""
    return [(joints.get(a, f"{name}:{a}"), joints.get(b, f"{name}:{b}")) for a, b in edges]
