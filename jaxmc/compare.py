"""Checks of the current back end against the CPU reference, enumeration and exact formulas."""

import itertools
import math
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, cast

import jax
import jax.numpy as jnp
import numpy as np
from scipy import stats

import jaxmc
from jaxmc.backends import SCHEDULES
from jaxmc.chains.schedule import Schedule
from jaxmc.chains.seeds import Seed, resolve_seed
from jaxmc.errors import InputError
from jaxmc.reference import paths, trees
from jaxmc.reference.wang_landau import wang_landau

ALARM = 1e-5  # for each comparison, so a sound schedule fails the lot about once in 5,000 runs

# Small enough to enumerate, and with no symmetry that could hide a bias.
IRREGULAR = [(0, 1), (1, 2), (2, 3), (3, 4), (4, 5), (0, 2), (0, 3), (1, 5), (1, 5), (2, 4)]

GRID_16 = 6.874544561e61  # paths across 16 x 16 cells: OEIS A007764


@dataclass(frozen=True)
class Comparison:
    subject: str
    against: str
    test: str
    p_value: float
    speed_ratio: float | None = None  # the back end's rate over the reference's, once compiled

    @property
    def passed(self) -> bool:
        return bool(self.p_value > ALARM)


def find_schedules(name: str) -> tuple[list[str], dict[str, str]]:
    """Return the schedules that `name` asks to check, and why each other one is unavailable."""
    if name != "auto":
        return [Schedule.choose(name).name], {}
    available, reasons = [], {}
    for each in (each for each in SCHEDULES if each != "auto"):
        try:
            available.append(Schedule.choose(each).name)
        except InputError as error:
            reasons[each] = str(error)
    return list(dict.fromkeys(available)), reasons


def comparisons(seed: Seed = None, **where: Any) -> Iterator[Comparison]:
    """Run every comparison. `where` holds `schedule` and `threads`."""
    seed = resolve_seed(seed)
    rng, options = np.random.default_rng(seed), where | {"seed": seed}
    yield from _tree_laws(options)
    yield from _walks(rng, options)
    yield from _counts(options)
    yield from _ising(rng, options)
    yield from _compare_with_native(options)


def _tree_laws(options: dict[str, Any]) -> Iterator[Comparison]:
    graph = jaxmc.as_graph(IRREGULAR)
    uneven = 1 + np.arange(graph.num_edges) / 4
    for method, weight in itertools.product(
        ["wilson", "aldous-broder", "determinant"], [None, uneven]
    ):
        batch = jaxmc.sample_trees(graph, 100_000, method=method, weight=weight, **options)
        law = {t: 1 if weight is None else weight[list(t)].prod() for t in trees.all_trees(graph)}
        subject = f"{method} trees" + ("" if weight is None else ", weighted")
        drawn = map(tuple, np.sort(batch.edges).tolist())
        yield Comparison(subject, "enumeration", "chi-square", _chi_square(drawn, law))


def _walks(rng: np.random.Generator, options: dict[str, Any]) -> Iterator[Comparison]:
    graph = jaxmc.grid(7)
    for method, plain in {"wilson": trees.wilson, "aldous-broder": trees.aldous_broder}.items():
        arguments: dict[str, Any] = options | {"method": method, "root": 0}
        ours, seconds = _timed(partial(jaxmc.sample_trees, graph, 50_000, **arguments), warm=True)
        theirs, their_seconds = _timed(lambda f=plain: [f(graph, rng)[1] for _ in range(1000)])
        p_value = stats.ks_2samp(ours.steps, theirs, method="asymp").pvalue
        ratio = (len(ours) / seconds) / (len(theirs) / their_seconds)
        yield Comparison(
            f"{method} steps, grid:7", "reference", "Kolmogorov-Smirnov", p_value, ratio
        )

        other = "vmap" if ours.backend == "cpu" and options.get("schedule") != "vmap" else "native"
        arguments["schedule"] = other
        again = jaxmc.sample_trees(graph, 1000, **arguments)
        same = np.array_equal(again.edges, ours.edges[:1000])
        yield Comparison(f"{method} trees, grid:7", f"{other} schedule", "identical", float(same))


def _counts(options: dict[str, Any]) -> Iterator[Comparison]:
    for model, side in ("faces", 4), ("growth", 4), ("frontier", 4), ("edges", 3):
        graph = jaxmc.grid(side)
        exact = sum(1 for _ in paths.all_paths(graph, 0, graph.num_nodes - 1))
        p_value = _z_test(partial(jaxmc.count_paths, graph, model=model, **options), exact)
        yield Comparison(f"{model} paths, grid:{side}", "enumeration", "z", p_value)

    # The packed kernel takes only models that are too large to enumerate.
    packed = partial(jaxmc.count, jaxmc.models.faces(16), None, rel_error=0.03, **options)
    yield Comparison("packed paths, grid:16", "published count", "z", _z_test(packed, GRID_16))

    # A whole-state model with a law, which takes the acceptance rule's floating-point branch.
    coins = jaxmc.Model(
        init=lambda key: jnp.zeros(30, bool),
        propose=lambda key, x: (x ^ (jnp.arange(30) == jax.random.randint(key, (), 0, 30)), 0.0),
        statistic=jnp.sum,
        levels=range(31),
        log_prob=lambda x: -math.log(3) * x.sum(),
    )
    exact = stats.binom.sf(27, 30, 1 / 4)
    p_value = _z_test(lambda: jaxmc.tail_probability(coins, at_least=28, **options), exact)
    yield Comparison("tail of 30 loaded coins", "binomial law", "z", p_value)


def _ising(rng: np.random.Generator, options: dict[str, Any]) -> Iterator[Comparison]:
    """The 3 x 3 lattice, whose states the reference holds as integers."""
    spins = 2 * (np.arange(512)[:, None] >> np.arange(9) & 1).reshape(-1, 3, 3) - 1
    energy = (-spins * (np.roll(spins, 1, 1) + np.roll(spins, 1, 2))).sum((1, 2)).tolist()
    proposals = itertools.count()

    def flip(state: int, rng: np.random.Generator) -> int:
        next(proposals)
        return state ^ 1 << int(rng.integers(9))

    def reference() -> list[float]:
        runs = (wang_landau(0, flip, energy.__getitem__, rng, 40_000, 0.01) for _ in range(16))
        return [law[-18] for law in runs]

    def ours() -> jaxmc.Density:
        try:
            return jaxmc.density_of_states(jaxmc.models.ising(3), rel_error=0.002, **options)
        except jaxmc.NotConverged as failure:
            return cast(jaxmc.Density, failure.result)

    (dos, seconds), (theirs, their_seconds) = _timed(ours, warm=True), _timed(reference)
    levels, counts = np.unique(energy, return_counts=True)
    found = np.searchsorted(dos.levels, levels)
    worst = np.max(abs(dos.log_probability[found] - np.log(counts / 512)) / dos.stderr[found])
    p_value = min(2 * len(levels) * stats.norm.sf(worst), 1) if dos.converged else 0
    yield Comparison("ising:3, every level", "enumeration", "largest z", p_value)
    t = (np.mean(theirs) - dos.log_probability[0]) / math.hypot(stats.sem(theirs), dos.stderr[0])
    ratio = (dos.proposals / seconds) / (next(proposals) / their_seconds)
    p_value = 2 * stats.t.sf(abs(t), len(theirs) - 1) if dos.converged else 0
    yield Comparison("ising:3, ground states", "reference", "t", p_value, ratio)


def _compare_with_native(options: dict[str, Any]) -> Iterator[Comparison]:
    """Integer models give the same bits on every schedule."""
    if Schedule.choose(options.get("schedule", "auto")).native:
        return
    options = options | {"chains": 1024, "rel_error": 0.1}
    on_native: dict[str, Any] = options | {"schedule": "native"}
    for model in jaxmc.models.potts(3, q=10), jaxmc.models.faces(16):
        try:
            actual = jaxmc.density_of_states(model, **options)
            expected = jaxmc.density_of_states(model, **on_native)
            is_identical = np.array_equal(actual.visits, expected.visits)
        except jaxmc.NotConverged:
            is_identical = False
        yield Comparison(model.name, "native schedule", "identical", float(is_identical))


def _chi_square(outcomes: Iterable[Any], law: Mapping[Any, float]) -> float:
    counts, weights = Counter(outcomes), np.array(list(law.values()))
    if not counts.keys() <= law.keys():
        return 0.0
    expected = counts.total() * weights / weights.sum()
    return stats.chisquare([counts[outcome] for outcome in law], expected).pvalue


def _z_test(run: Callable[[], "jaxmc.Estimate"], exact: float) -> float:
    try:
        estimate = run()
    except jaxmc.NotConverged:
        return 0.0
    return 2 * stats.norm.sf(abs(estimate.log_value - math.log(exact)) / estimate.rel_error)


def _timed[Value](call: Callable[..., Value], warm: bool = False) -> tuple[Value, float]:
    if warm:
        call()
    began = time.perf_counter()
    return call(), time.perf_counter() - began
