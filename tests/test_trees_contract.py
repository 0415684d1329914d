"""Every method and every exact answer, on every kind of graph, against enumeration."""

import math
from fractions import Fraction
from functools import cache

import networkx as nx
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import as_tuples, fits, quick

import jaxmc
from jaxmc.reference.trees import all_trees

HOUSE = [(0, 1), (1, 2), (2, 3), (3, 0), (2, 4), (3, 4), (0, 2), (4, 5)]
MULTI = [(0, 1), (1, 0), (1, 2), (0, 2), (2, 2), (2, 3), (3, 0), (3, 0)]
BOW_TIE = [(0, 1), (1, 2), (0, 2), (2, 3), (3, 4), (2, 4), (4, 5), (5, 6), (5, 6)]
PIECES = [(0, 1), (1, 2), (0, 2), (4, 5), (5, 6), (6, 7), (7, 4), (4, 6)]
ARCS = [(0, 1), (1, 2), (2, 0), (2, 3), (3, 1), (0, 3), (3, 4), (4, 2), (1, 4), (4, 0), (4, 0)]
EIGHT = [1, 2, 0.5, 3, 1.5, 1, 2.5, 7]
ELEVEN = [*EIGHT, 1, 2, 0.7]

KINDS = {
    "plain": (HOUSE, {}),
    "weighted": (HOUSE, {"weight": EIGHT}),
    "a zero weight": (HOUSE, {"weight": [0, *EIGHT[1:]], "root": 5}),
    "complete": (jaxmc.complete(5).edges, {}),
    "multigraph": (MULTI, {}),
    "weighted multigraph": (MULTI, {"weight": EIGHT}),
    "blocks": (BOW_TIE, {"weight": ELEVEN[:9], "root": 3}),
    "conditioned": (HOUSE, {"include": [6], "exclude": [4]}),
    "weighted and conditioned": (MULTI, {"weight": EIGHT, "include": [2], "exclude": [0]}),
    "forest": (PIECES, {"forest": True}),
    "conditioned forest": (PIECES, {"forest": True, "weight": EIGHT, "include": [4], "root": 5}),
    "forest with bridges": ([*PIECES, (2, 3), (8, 7), (9, 8)], {"forest": True, "root": 9}),
    "directed with one way out": (ARCS[:-4] + ARCS[-1:], {"root": 2}),
    "directed": (ARCS, {"root": 2}),
    "weighted directed": (ARCS, {"root": 0, "weight": ELEVEN}),
    "conditioned directed": (ARCS, {"root": 2, "weight": ELEVEN, "include": [4], "exclude": [9]}),
}
METHODS = ["auto", "wilson", "aldous-broder", "determinant"]
PAIRS = [(k, m) for k in KINDS for m in METHODS if "directed" not in k or m != "aldous-broder"]
each_kind = pytest.mark.parametrize("kind", KINDS)


def law_of(graph, weight=None, root=None, forest=False, include=(), exclude=()):
    """Each possible tree's weight, as an exact fraction."""
    weights = [1] * graph.num_edges if weight is None else list(map(Fraction, weight))
    law = {
        tree: math.prod(weights[row] for row in tree)
        for tree in all_trees(graph, root)
        if set(include) <= set(tree) and not set(exclude) & set(tree)
    }
    return {tree: weight for tree, weight in law.items() if weight}


def marginals(graph, law):
    held = [sum(law[tree] for tree in law if row in tree) for row in range(graph.num_edges)]
    return np.array([weight / Fraction(sum(law.values())) for weight in held], float)


def log(fraction):
    return math.log(fraction.numerator) - math.log(fraction.denominator)


@cache
def problem(kind):
    edges, options = KINDS[kind]
    graph = jaxmc.Graph(range(np.max(edges) + 1), edges, directed="directed" in kind)
    return graph, options, law_of(graph, **options)


def assert_consistent(trees):
    """Parents lead to the roots by the tree's own edges."""
    graph = trees.graph
    for rows, parents in zip(trees.edges, trees.parents, strict=True):
        assert np.flatnonzero(parents == -1).tolist() == sorted(trees.roots)
        upward = np.column_stack([np.arange(graph.num_nodes), parents])[parents >= 0]
        ours, theirs = (e if graph.directed else np.sort(e) for e in (upward, graph.edges[rows]))
        assert sorted(ours.tolist()) == sorted(theirs.tolist())
        assert nx.is_directed_acyclic_graph(nx.DiGraph(upward.tolist()))


@pytest.mark.parametrize(("kind", "method"), PAIRS)
def test_trees_follow_the_law(kind, method):
    graph, options, law = problem(kind)
    trees = as_tuples(jaxmc.sample_trees(graph, 30_000, seed=1, method=method, **options))
    assert fits(trees, law)
    shares = marginals(graph, law)
    favoured = np.abs(shares - 0.5).argmin()
    assert not fits(trees, {tree: w * (1.15 if favoured in tree else 1) for tree, w in law.items()})


@pytest.mark.parametrize(("kind", "method"), PAIRS)
def test_a_batch_describes_itself(kind, method):
    graph, options, law = problem(kind)
    trees = jaxmc.sample_trees(graph, 20, seed=2, method=method, **options)
    assert_consistent(trees)
    expected = [law[tree] / Fraction(sum(law.values())) for tree in as_tuples(trees)]
    assert np.exp(trees.log_probability) == pytest.approx(np.array(expected, float))
    counts = np.bincount(trees.edges.ravel(), minlength=graph.num_edges)
    assert np.array_equal(trees.edge_counts(), counts)
    later = jaxmc.sample_trees(graph, 9, seed=2, method=method, start=11, batch_size=4, **options)
    assert np.array_equal(later.edges, trees.edges[11:])


@each_kind
def test_counts_and_probabilities_are_exact(kind):
    graph, options, law = problem(kind)
    assert jaxmc.log_count_trees(graph, **options) == pytest.approx(math.log(sum(law.values())))
    exact = jaxmc.edge_probabilities(graph, **options)
    assert exact.values == pytest.approx(marginals(graph, law), abs=1e-14)
    assert (exact.method, exact.stderr.max()) == ("exact", 0)
    unweighted = {name: value for name, value in options.items() if name != "weight"}
    assert jaxmc.count_trees(graph, **unweighted) == len(law_of(graph, **unweighted))


@each_kind
def test_sampled_probabilities_agree(kind):
    graph, options, law = problem(kind)
    sampled = jaxmc.edge_probabilities(graph, method="sampled", error=0.004, seed=3, **options)
    assert sampled.stderr.max() <= 0.004
    assert np.all(np.abs(sampled.values - marginals(graph, law)) <= 4.5 * sampled.stderr)


@pytest.mark.parametrize("kind", ["plain", "multigraph", "forest", "directed"])
def test_ranks_list_every_tree_once_and_in_order(kind):
    graph, options, law = problem(kind)
    trees = [tuple(jaxmc.unrank_tree(graph, k, **options).tolist()) for k in range(len(law))]
    assert trees == sorted(law)
    assert [jaxmc.rank_tree(graph, tree[::-1], **options) for tree in trees] == [*range(len(law))]


@st.composite
def problems(draw, most):
    """A random multigraph with loops and weights, and conditions that some tree meets."""
    n, extra, directed = draw(st.tuples(st.integers(1, most), st.integers(0, most), st.booleans()))
    rng = np.random.default_rng(draw(st.integers(0, 10**6)))
    edges = [(v, rng.integers(v)) for v in range(1, n)] + rng.integers(n, size=(extra, 2)).tolist()
    names = rng.permutation(n)
    return jaxmc.Graph(range(n), names[np.array(edges, int)], directed=directed), {
        "weight": 10 ** rng.uniform(-1, 1, len(edges)),
        "root": int(names[0]),
        "include": np.flatnonzero(rng.random(n - 1) < 0.15).tolist(),
        "exclude": (n - 1 + np.flatnonzero(rng.random(extra) < 0.15)).tolist(),
    }


@pytest.mark.parametrize("method", METHODS)
@quick
@given(problem=problems(most=25))
def test_trees_of_random_graphs_are_valid(method, problem):
    graph, options = problem
    method = "wilson" if graph.directed and method == "aldous-broder" else method
    trees = jaxmc.sample_trees(graph, 3, seed=4, method=method, **options)
    assert_consistent(trees)
    for rows in map(set, trees.edges):
        assert rows >= set(options["include"])
        assert not rows & set(options["exclude"])


@quick
@given(problem=problems(most=7))
def test_exact_answers_keep_their_digits_under_extreme_weights(problem):
    graph, options = problem
    options = options | {"weight": options["weight"] ** 20}
    law = law_of(graph, **options)
    log_count = log(Fraction(sum(law.values())))
    assert jaxmc.log_count_trees(graph, **options) == pytest.approx(log_count, abs=1e-11)
    values = jaxmc.edge_probabilities(graph, **options).values
    assert values == pytest.approx(marginals(graph, law), abs=1e-13)
