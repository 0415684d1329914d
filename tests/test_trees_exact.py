"""Determinants on graphs too large to enumerate, and cover times."""

import math

import networkx as nx
import numpy as np
import pytest
from support import frequencies_fit, is_spanning_tree

import jaxmc
from jaxmc.trees.elimination import eliminated
from jaxmc.trees.law import tree_law
from jaxmc.trees.network import as_network

# Spanning trees of a grid with this many cells a side: OEIS A007341.
GRID_TREES = {
    1: 4,
    2: 192,
    3: 100352,
    6: 19872369301840986112,
    11: 2954540993952788006228764987084443226815814190099484786032640000,
}


def large(directed):
    """A weighted graph that needs both rounds and a band of several panels."""
    edges = jaxmc.grid(33).edges
    edges = np.vstack([edges, edges[:, ::-1]]) if directed else edges
    weights = np.random.default_rng(1).lognormal(0, 0.7, len(edges))
    return jaxmc.Graph(range(34**2), edges, directed=directed), weights


def by_dense_inverse(graph, weights):
    """The log count and the edge probabilities for the root 0, as the textbook has them."""
    (u, v), n = graph.edges.T, graph.num_nodes
    matrix, green = np.zeros((n, n)), np.zeros((n, n))
    matrix[u, v] = weights
    matrix += 0 if graph.directed else matrix.T.copy()
    minor = (np.diag(matrix.sum(1)) - matrix)[1:, 1:]
    green[1:, 1:] = np.linalg.inv(minor)
    back = 0 if graph.directed else green[v, v] - green[u, v]
    return np.linalg.slogdet(minor)[1], weights * (green[u, u] - green[v, u] + back)


@pytest.mark.parametrize("cells", GRID_TREES)
def test_grids_have_their_published_counts(cells):
    assert jaxmc.count_trees(jaxmc.grid(cells)) == GRID_TREES[cells]


def test_the_log_count_of_a_large_grid_matches_its_eigenvalues():
    path = 2 - 2 * np.cos(np.pi * np.arange(120) / 120)
    expected = np.log(np.add.outer(path, path).ravel()[1:]).sum() - 2 * math.log(120)
    assert jaxmc.log_count_trees(jaxmc.grid(119)) == pytest.approx(expected, rel=1e-13)


@pytest.mark.parametrize("directed", [False, True])
def test_sparse_elimination_matches_a_dense_inverse(directed):
    graph, weights = large(directed)
    factors = eliminated(as_network(tree_law(graph, weights, root=0)))
    assert factors.rounds
    assert factors.band.ordering.stride < len(factors.band.ordering.nodes)
    log_count, shares = by_dense_inverse(graph, weights)
    assert jaxmc.log_count_trees(graph, weights, root=0) == pytest.approx(log_count, rel=1e-12)
    values = jaxmc.edge_probabilities(graph, weights, root=0).values
    assert values == pytest.approx(shares, abs=1e-9)


@pytest.mark.parametrize("method", ["wilson", "determinant"])
@pytest.mark.parametrize("directed", [False, True])
def test_edge_frequencies_on_a_large_graph(directed, method):
    graph, weights = large(directed)
    trees = jaxmc.sample_trees(graph, 1000, weight=weights, root=0, method=method, seed=2)
    assert frequencies_fit(trees, by_dense_inverse(graph, weights)[1])
    assert not frequencies_fit(trees, by_dense_inverse(graph, weights**0.7)[1])


@pytest.mark.parametrize("method", ["wilson", "aldous-broder", "determinant"])
@pytest.mark.parametrize("graph", [jaxmc.complete(9), jaxmc.grid(4)], ids=["complete", "grid"])
def test_edge_frequencies_to_a_fraction_of_a_percent(graph, method):
    weights = np.random.default_rng(7).lognormal(size=graph.num_edges)
    trees = jaxmc.sample_trees(graph, 200_000, weight=weights, method=method, seed=7)
    assert frequencies_fit(trees, by_dense_inverse(graph, weights)[1])
    assert not frequencies_fit(trees, by_dense_inverse(graph, weights**0.97)[1])


def test_a_large_graph_full_of_traps_finishes():
    graph = jaxmc.grid(40)
    weights = np.random.default_rng(3).lognormal(0, 30, graph.num_edges)
    trees = jaxmc.sample_trees(graph, 3, weight=weights, seed=3)
    assert trees.method == "determinant"
    assert all(is_spanning_tree(graph, rows) for rows in trees.edges)
    values = jaxmc.edge_probabilities(graph, weights).values
    assert values.sum() == pytest.approx(graph.num_nodes - 1, abs=1e-9)


@pytest.mark.parametrize("method", ["exact", "sampled"])
def test_bridges_are_exactly_one_and_a_rare_edge_is_not_certain(method):
    edges = [(0, 1), (1, 2), (0, 2), (2, 3), (3, 4), (4, 5), (3, 5), (5, 5)]
    result = jaxmc.edge_probabilities(edges, [1, 1, 1e-9, 0.3, 1, 1, 1, 1], method=method, seed=4)
    assert (result.values[[3, 7]].tolist(), result.stderr[[3, 7]].tolist()) == ([1, 0], [0, 0])
    assert result.values[2] == pytest.approx(2e-9 if method == "exact" else 0, rel=1e-6)
    assert (result.stderr[:3] > 0).all() == (method == "sampled")


def test_a_graph_out_of_reach_is_sampled_or_refused():
    graph = jaxmc.gnp(30_000, 0.002)
    result = jaxmc.edge_probabilities(graph, error=0.2, seed=5)
    assert (result.method, result.count) == ("sampled", 7)
    assert result.values.sum() == pytest.approx(graph.num_nodes - 1)
    for function in jaxmc.log_count_trees, jaxmc.count_trees:
        with pytest.raises(jaxmc.InputError, match=r"too large|use log_count_trees"):
            function(graph)
    with pytest.raises(jaxmc.InputError, match="ranking is limited"):
        jaxmc.unrank_tree(graph, 0)


def test_ranks_beyond_64_bits_and_bad_ranks():
    graph = jaxmc.grid(7)
    count = jaxmc.count_trees(graph)
    for rank in count // 3, count - 1:
        assert jaxmc.rank_tree(graph, jaxmc.unrank_tree(graph, rank)) == rank > 2**64
    for rank in -1, count:
        with pytest.raises(jaxmc.InputError, match="rank must be"):
            jaxmc.unrank_tree(graph, rank)
    for rows in [0, 1], [0, 1, 3], [3, 4, 5]:
        with pytest.raises(jaxmc.InputError, match="spanning tree"):
            jaxmc.rank_tree(jaxmc.complete(4), rows)


def test_the_forward_tree_grows_to_the_whole_at_the_cover_time():
    graph = jaxmc.grid(3)
    trees = jaxmc.sample_trees(graph, 3, method="aldous-broder", root=5, start=40, seed=6)
    stages = [jaxmc.forward_tree(trees, 2, time).tolist() for time in range(trees.steps[2] + 1)]
    sizes = list(map(len, stages))
    assert (sizes[:2], sizes[-2:], set(np.diff(sizes))) == ([0, 1], [14, 15], {0, 1})
    assert sorted(stages[-1]) == sorted(trees.edges[2])
    for rows in stages[1:]:
        grown = nx.Graph(graph.edges[rows].tolist())
        assert rows == stages[-1][: len(rows)]
        assert nx.is_tree(grown)
        assert 5 in grown
    with pytest.raises(jaxmc.InputError, match="aldous-broder"):
        jaxmc.forward_tree(jaxmc.sample_trees(graph), 0, 1)


@pytest.mark.parametrize(
    ("graph", "gap"),
    [
        (nx.complete_graph(10), 10 / 9),
        (nx.cycle_graph(12), 1 - math.cos(math.pi / 6)),
        (nx.hypercube_graph(10), 2 / 10),
        (nx.cycle_graph(3000), 1 - math.cos(2 * math.pi / 3000)),
    ],
)
def test_known_spectral_gaps(graph, gap):
    assert jaxmc.spectral_gap(graph) == pytest.approx(gap, abs=1e-11)


def test_the_weighted_spectral_gap():
    edges, weights = [(0, 1), (1, 2), (0, 2)], np.array([[0, 1, 5], [1, 0, 2], [5, 2, 0]])
    second = np.sort(np.linalg.eigvals(weights / weights.sum(1, keepdims=True)).real)[-2]
    assert jaxmc.spectral_gap(edges, [1, 2, 5]) == pytest.approx(1 - second)
