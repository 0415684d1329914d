"""The exact methods, the two kinds of population, and the judging of their counts."""

import itertools
import math
import random
from collections import Counter

import jax
import networkx as nx
import numpy as np
import pytest
import scipy.stats
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import logsumexp
from support import ALARM, fits, quick

import jaxmc
from jaxmc.chains.schedule import Schedule
from jaxmc.paths import batch, population, trials
from jaxmc.paths.batch import Batches
from jaxmc.paths.diagram import count_by_frontier
from jaxmc.paths.frontier import Frontier
from jaxmc.paths.growth import Growth
from jaxmc.paths.problem import Problem
from jaxmc.paths.subsets import count_by_subsets
from jaxmc.paths.sweep import Sweep
from jaxmc.paths.trials import Sample
from jaxmc.reference.paths import paths_between

EXACT = {
    "subsets": count_by_subsets,
    "frontier": lambda problem, *rest: count_by_frontier(Sweep.of(problem), *rest),
}
SAMPLED = {"growth": Growth, "frontier": lambda problem: Frontier(Sweep.of(problem))}


@st.composite
def questions(draw):
    """A small graph, perhaps with a clique, loops and parallel edges; its ends; and lengths."""
    n = draw(st.integers(2, 7))
    node = st.integers(0, n - 1)
    edges = draw(st.lists(st.tuples(node, node), min_size=n, max_size=2 * n))
    edges += itertools.combinations(draw(st.sets(node, max_size=4)), 2)
    graph = jaxmc.Graph(tuple(range(n)), np.array(edges), directed=draw(st.booleans()))
    ends = draw(st.sampled_from([(0, 1), (0, None), (None, None)]))
    length = draw(st.integers(1, n - 1))
    return graph, *ends, *draw(st.sampled_from([(1, n), (1, length), (length, length)]))


def enumerated(graph, source, target, least, most):
    """The problem, its paths as nodes with their multiplicities, and the counts by length."""
    paths = Counter(p for p in paths_between(graph, source, target) if least < len(p) <= most + 1)
    problem = Problem.of(graph, source, target, least, most)
    lengths = np.array([len(path) - 1 for path in paths.elements()], int)
    return problem, paths, np.bincount(lengths, minlength=problem.most + 1)


def is_among(problem, path, paths):
    path = tuple(problem.labels(path))
    return path in paths or (problem.both_ways and path[::-1] in paths)


def run(method, count, examples=0, schedule=()):
    """What populations of the first size find, with the log of each one's total."""
    batches = Batches(method, trials.FIRST_SIZE, Schedule.choose(*schedule), count)
    parts = [part for part in batches.run(0, range(count), examples) if part]
    log_counts, paths = map(np.concatenate, zip(*parts, strict=True))
    return log_counts, [path[path >= 0] for path in paths[:examples]]


@pytest.mark.parametrize("method", EXACT)
@settings(quick, max_examples=300)
@given(questions())
def test_exact_methods_agree_with_enumeration(method, question):
    problem, paths, by_length = enumerated(*question)
    if problem.empty:
        assert not paths
        return
    exact = EXACT[method](problem, random.Random(0), 3)
    assert exact.count == paths.total()
    assert np.exp(exact.log_counts) == pytest.approx(by_length)
    assert len(exact.examples) == 3 * bool(paths)
    assert all(is_among(problem, path, paths) for path in exact.examples)


@pytest.mark.parametrize("method", SAMPLED)
@settings(quick, max_examples=100)
@given(questions())
def test_a_population_with_room_for_everything_agrees_with_enumeration(method, question):
    problem, paths, by_length = enumerated(*question)
    if paths and paths.total() < 500:
        log_counts, examples = run(SAMPLED[method](problem), 1, examples=1)
        assert np.exp(log_counts[0]) == pytest.approx(by_length, rel=1e-4)
        assert is_among(problem, examples[0], paths)


@pytest.mark.parametrize("method", EXACT)
@pytest.mark.parametrize("question", [(0, 1, 1, 9), (0, None, 1, 9), (0, None, 1, 3)])
def test_exact_examples_are_uniform(method, question):
    graph = jaxmc.as_graph([*itertools.combinations(range(5), 2), (0, 1), (0, 1)])
    problem, paths, _ = enumerated(graph, *question)
    drawn = list(map(tuple, EXACT[method](problem, random.Random(0), 3000).examples))
    assert fits(drawn, paths)
    assert not fits(drawn, dict.fromkeys(paths, 1))


@pytest.mark.parametrize("may_split", [None, np.arange(32).reshape(4, 8) % 3 == 0])
def test_thinning_meets_each_chance_and_fills_the_room(may_split):
    priority = np.float32(0.7 ** np.arange(32).reshape(4, 8) / 3.4)
    thin = jax.vmap(lambda bits: population._thin(False, priority, priority > 0, may_split, bits))
    # The offsets are an even grid, so each child's mean weight is 1 but for the grid's spacing.
    kept, log_chance = jax.jit(thin)(np.arange(2**16, dtype=np.uint32) << 11)
    weights = np.bincount(np.ravel(kept), np.exp(-np.ravel(log_chance))) / 2**16
    assert weights[:20] == pytest.approx(1, rel=0.01)
    assert np.isfinite(log_chance).sum(1).min() >= 7


def wheel():
    """A hub with more arcs than a growing path looks at, in a graph too large for a bit each."""
    return jaxmc.as_graph(nx.wheel_graph(1500))


@pytest.mark.parametrize(
    ("method", "graph", "question"),
    [
        ("growth", jaxmc.grid(6), (8, 40, 1, 24)),
        ("growth", wheel(), (None, None, 3, 3)),
        ("frontier", jaxmc.grid(7), (9, 54, 1, 99)),
        ("frontier", jaxmc.grid(6), (None, None, 48, 48)),
        ("frontier", jaxmc.as_graph(nx.gnp_random_graph(14, 0.45, 0, True)), (0, None, 1, 99)),
    ],
)
def test_thinned_populations_are_unbiased(method, graph, question):
    problem = Problem.of(graph, *question)
    ratios = np.exp(logsumexp(run(SAMPLED[method](problem), 96)[0], 1))
    ratios /= EXACT["frontier"](problem, random.Random(0), 0).count
    assert ratios.std() > 1e-4
    assert scipy.stats.ttest_1samp(ratios, 1).pvalue > ALARM
    assert scipy.stats.ttest_1samp(ratios, 1.1).pvalue < ALARM


@pytest.mark.parametrize("method", SAMPLED)
def test_the_schedule_and_the_slices_change_nothing(method, monkeypatch):
    method = SAMPLED[method](Problem.of(jaxmc.grid(7), 9, 54, 1, 24))
    usual = run(method, 5, examples=5)
    monkeypatch.setattr(batch, "SLICE", 2**16)
    for schedule in ("native", 3), ("vmap",):
        with jax.enable_x64():
            np.testing.assert_equal(run(method, 5, 5, schedule), usual)


def test_blocks_in_series_add_no_variance():
    """Valjean parts Napoleon from the rest, so the paths from either are as hard to count."""
    graph = jaxmc.as_graph(nx.les_miserables_graph())
    problem = Problem.of(graph, *map(graph.node_number, ["Napoleon", "Cosette"]), 1, 99)
    assert trials.spread(logsumexp(run(SAMPLED["frontier"](problem), 16)[0], 1)) < 0.2


def sample(counts, method="growth", size=trials.FIRST_SIZE, production=False):
    return Sample(method, size, production, np.log(counts))


def test_a_heavy_tailed_sample_is_seldom_right_and_is_never_trusted():
    rng = np.random.default_rng(0)
    samples = [sample(rng.lognormal(-4.5, 3, 64), production=True) for _ in range(500)]  # mean 1
    assert sum(abs(s.log_mean) <= 2 * s.rel_error for s in samples) < 350
    assert all(trials.complaint(s, [s]) for s in samples)


def test_only_a_count_that_is_too_low_is_contradicted():
    rng = np.random.default_rng(0)
    right, half = sample(np.ones(64)), sample(np.full(64, 0.4))
    for sigma in 0.3, 1, 3:  # of 3,000 in all, at most 3 are expected, and 13 has a chance of 2e-5
        others = [sample(rng.lognormal(-(sigma**2) / 2, sigma, 16)) for _ in range(1000)]
        assert sum(other.contradicts(right) for other in others) < 13
    assert sample(rng.lognormal(0, 0.3, 16)).contradicts(half)


def test_production_goes_on_while_it_is_skewed():
    rare = sample(np.r_[np.ones(63), 1.5], production=True)
    assert rare.rel_error < 0.01
    assert not trials.enough(rare, [rare], 0.01)
    often = sample(np.tile(np.exp(rare.logs), 32), production=True)
    assert trials.enough(often, [often], 0.01)


def test_the_trial_chooses_by_cost_and_never_a_method_that_misses_paths():
    problem = Problem.of(jaxmc.grid(7), 9, 54, 1, 99)
    methods = {name: make(problem) for name, make in SAMPLED.items()}
    noise = np.exp(np.linspace(-1, 1, trials.TRIAL))

    def choice(growth, frontier):
        samples = [sample(growth), sample(frontier, "frontier")]
        chosen = trials.next_sample(samples, methods, list(methods))
        return chosen.method, chosen.size // trials.FIRST_SIZE, chosen.production

    assert choice(noise**0.2, noise**0.2) == ("growth", 1, True)
    assert choice(noise**0.6, noise**0.1) == ("frontier", 1, True)
    assert choice(noise**0.2 / 4, noise**0.2) == ("frontier", 1, True)
    assert choice(noise**0.2 / 100, noise**2) == ("frontier", trials.GROWTH, False)
    last = [sample(noise**3, name, trials.LAST_SIZE) for name in methods]
    assert trials.next_sample(last, methods, list(methods)) is None


def test_walks_bound_the_paths_and_equal_them_where_there_is_no_cycle():
    arcs = np.array(list(itertools.combinations(range(40), 2)))
    graph = jaxmc.Graph(tuple(range(40)), arcs, directed=True)
    assert Growth(Problem.of(graph, 0, 39, 1, 99)).log_bound == pytest.approx(38 * math.log(2))
    walks = Growth(Problem.of(jaxmc.grid(20), 220, None, 10, 10)).log_bound
    assert 44_100 < math.exp(walks) < 4 * 3**9  # OEIS A001411, and those that may pass the source
