import math
import pickle
from collections import Counter

import networkx as nx
import numpy as np
import pytest
import scipy.stats
from support import ALARM, GRID_PATHS, agrees, skew_weights

import jaxmc
from jaxmc.reference.paths import all_paths, energy
from jaxmc.reference.wang_landau import wang_landau


@pytest.mark.parametrize("shape", [(1, 1), (1, 2), (3, 3), (6, 6), (10, 10), (2, 8), (5, 6)])
def test_faces_agrees_with_exact_counts(shape):
    estimate = jaxmc.count_paths(jaxmc.grid(*shape), seed=0)
    assert estimate.converged
    assert estimate.rel_error <= 0.01
    assert agrees(estimate, GRID_PATHS[shape])


def test_a_strip_has_a_path_for_every_set_of_cells():
    assert agrees(jaxmc.count_paths(jaxmc.grid(60, 1), seed=0), 2**60)


@pytest.mark.parametrize("side", [1, 3, 5])
def test_edges_agrees_with_exact_counts(side):
    estimate = jaxmc.count_paths(jaxmc.grid(side), model="edges", seed=0, rel_error=0.02)
    assert agrees(estimate, GRID_PATHS[side, side])


def test_a_wrong_acceptance_rule_is_caught(monkeypatch):
    skew_weights(monkeypatch, 0.97)
    assert not agrees(jaxmc.count_paths(jaxmc.grid(6), seed=0), GRID_PATHS[6, 6])


@pytest.mark.parametrize(
    ("graph", "source", "target"),
    [
        (nx.complete_graph(5), 0, 1),
        (nx.barbell_graph(4, 3), 0, 10),
        (nx.MultiGraph([(0, 1), (0, 1), (1, 1), (1, 2), (1, 2), (0, 2), (2, 3)]), 0, 3),
        (jaxmc.grid(3), 1, 10),
    ],
)
@pytest.mark.parametrize("model", ["auto", "edges", "growth", "frontier"])
def test_any_graph_agrees_with_enumeration(graph, source, target, model):
    graph = jaxmc.as_graph(graph)
    exact = len(list(all_paths(graph, *map(graph.node_number, (source, target)))))
    estimate = jaxmc.count_paths(graph, source, target, model=model, seed=0)
    assert abs(estimate.log_value - math.log(exact)) <= 4 * estimate.rel_error + 1e-12
    assert_paths(estimate, nx.Graph(graph.edges.tolist()), source, target)


def assert_paths(estimate, graph, source, target):
    assert estimate.examples
    for path in estimate.examples:
        assert nx.is_simple_path(graph, path)
        assert (path[0], path[-1]) == (source, target)


def test_paths_that_never_meet_are_counted_exactly():
    graph = nx.complete_bipartite_graph(2, 3000)
    estimate = jaxmc.count_paths(graph, 0, 1)
    assert (estimate.log_value, estimate.proposals) == (math.log(3000), 0)
    assert_paths(estimate, graph, 0, 1)


def test_errors_are_the_size_of_the_deviations():
    runs = [jaxmc.count_paths(jaxmc.grid(6), seed=seed, rel_error=0.03) for seed in range(100)]
    z = np.array([(run.log_value - math.log(GRID_PATHS[6, 6])) / run.rel_error for run in runs])
    low, high = scipy.stats.chi2(100).interval(1 - ALARM / 2)
    assert low < (z**2).sum() < high
    assert abs(z.sum()) / 10 < scipy.stats.norm.isf(ALARM / 4)
    assert not low < ((2 * z) ** 2).sum() < high


def test_the_density_counts_paths_by_length():
    density = jaxmc.count_paths(jaxmc.grid(3), seed=0).density
    exact = Counter(map(len, all_paths(jaxmc.grid(3), 0, 15)))
    assert density.levels.tolist() == sorted(exact)
    counts = np.array([exact[length] for length in density.levels])
    assert (abs(density.log_count - np.log(counts)) <= 4.5 * density.stderr).all()
    assert (abs(density.log_probability - np.log(counts / 184)) <= 4.5 * density.stderr).all()


def test_the_reference_wang_landau_finds_the_same_count():
    graph = jaxmc.grid(1, 2)

    def flip(state, rng):
        return state ^ (np.arange(7) == rng.integers(7))

    def count(seed):
        rng, start = np.random.default_rng(seed), np.zeros(7, bool)
        law = wang_landau(start, flip, lambda x: levels[x.tobytes()], rng, 25_000, final_log_f=0.01)
        return math.exp(law[0]) * 2**7

    states = (np.arange(128)[:, None] >> np.arange(7)) & 1 > 0
    levels = {state.tobytes(): energy(graph, 0, 5, state) for state in states}
    counts = [count(seed) for seed in range(12)]
    assert scipy.stats.ttest_1samp(counts, 4).pvalue > ALARM
    assert scipy.stats.ttest_1samp(counts, 5).pvalue < ALARM


@pytest.mark.parametrize(("model", "side"), [("faces", 3), ("edges", 2)])
def test_estimates_do_not_depend_on_how_they_are_scheduled(model, side):
    ways = [{"schedule": "native", "threads": 1}, {"threads": 3}, {"schedule": "vmap"}]
    runs = [jaxmc.count_paths(jaxmc.grid(side), model=model, seed=3, chains=150, **w) for w in ways]
    assert len({(run.log_value, run.rel_error, run.proposals) for run in runs}) == 1


def test_the_clock_changes_nothing(monkeypatch):
    usual = jaxmc.count_paths(jaxmc.grid(3), seed=3)
    monkeypatch.setattr("jaxmc.multicanonical.driver.SLICE", 1e-9)
    assert jaxmc.count_paths(jaxmc.grid(3), seed=3, max_time=1e6).log_value == usual.log_value


def test_a_networkx_grid_is_a_grid():
    ours = jaxmc.count_paths(jaxmc.grid(3), seed=0).log_value
    assert jaxmc.count_paths(nx.grid_2d_graph(4, 4), seed=0).log_value == ours
    estimate = jaxmc.count_paths(nx.grid_2d_graph(4, 4), (3, 0), (0, 3), seed=0)
    assert estimate.log_value == ours
    assert_paths(estimate, nx.grid_2d_graph(4, 4), (3, 0), (0, 3))


@pytest.mark.parametrize(("target", "count"), [(0, 1), (5, 0), (3, 1)])
def test_trivial_counts_are_exact(target, count):
    estimate = jaxmc.count_paths([(0, 1), (1, 2), (0, 2), (0, 3), (4, 5)], 0, target)
    assert (math.exp(estimate.log_value), estimate.rel_error, estimate.proposals) == (count, 0, 0)
    assert str(estimate) == f"exactly {count}"


def test_running_out_of_time_raises_with_the_partial_result():
    with pytest.raises(jaxmc.NotConverged, match="time ran out") as failure:
        jaxmc.count_paths(jaxmc.grid(6), seed=0, rel_error=1e-5, max_time=2)
    result = pickle.loads(pickle.dumps(failure.value)).result
    assert (result.converged, str(result)) == (False, "not converged")
    assert result.rel_error > 1e-5


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"source": 0, "target": 99}, "unknown node 99"),
        ({"source": 0}, "both a source and a target"),
        ({"source": 0, "target": 1, "model": "faces"}, "opposite corners"),
        ({"graph": nx.petersen_graph()}, "give a source and a target"),
        ({"graph": jaxmc.grid(101)}, "past the limit"),
        ({"graph": jaxmc.grid(60), "model": "edges"}, "past the limit"),
        ({"model": "lines"}, "unknown model"),
        ({"rel_error": 0}, "rel_error"),
        ({"rel_error": 5}, "1% is 0.01"),
        ({"max_time": math.nan}, "max_time"),
        ({"chains": 8}, "at least 64"),
    ],
)
def test_bad_arguments_are_refused(arguments, cause):
    with pytest.raises(jaxmc.InputError, match=cause):
        jaxmc.count_paths(**{"graph": jaxmc.grid(2)} | arguments)
