"""`jaxmc.functional` under `jit`, `vmap` and `grad`, against enumeration.

All but the graph and `single_root` is traced, so each pair of those is compiled once.
"""

import math
from collections import Counter
from functools import cache, partial
from itertools import product

import jax
import jax.numpy as jnp
import networkx as nx
import numpy as np
import pytest
from scipy.special import logsumexp
from support import fits

import jaxmc
from jaxmc import functional
from jaxmc.functional import NO_TREE
from jaxmc.trees import traced_law

# A ladder is longer than the window that slides along it. This has a parallel edge and a loop too.
LADDER = [*jaxmc.grid(1, 3).edges.tolist(), (1, 0), (5, 5)]
ARCS = [(0, 1), (1, 0), (1, 2), (2, 0), (2, 3), (3, 1), (3, 4), (4, 2), (4, 3), (4, 5), (5, 4)]
GRAPHS = {
    "ladder": jaxmc.Graph(range(8), LADDER),
    "directed": jaxmc.Graph(range(6), [*ARCS, (5, 3), (5, 3)], directed=True),
    "matrix": jaxmc.Graph(range(5), list(product(range(5), repeat=2)), directed=True),
}
KINDS = [
    ("ladder", False),
    ("ladder", True),
    ("directed", False),
    ("matrix", False),
    ("matrix", True),
]
each_kind = pytest.mark.parametrize(("name", "single_root"), KINDS)
KEYS = jax.random.split(jax.random.key(1), 10_000)


def call(function, name, single_root, scores, root, nodes):
    given = (scores.reshape(5, 5), None) if name == "matrix" else (GRAPHS[name], scores)
    return function(*given, root, nodes, single_root=single_root)


@cache
def sampler(name, single_root):
    def one(key, *arguments):
        return call(partial(functional.sample_tree, key), name, single_root, *arguments)

    return jax.jit(jax.vmap(one, (0, None, None, None)))


@cache
def solver(name, single_root):
    """The log partition function, the edge probabilities and the entropy, for rows of arguments."""

    def one(*arguments):
        functions = functional.log_partition, functional.edge_probabilities, functional.entropy
        return [call(f, name, single_root, *arguments).ravel() for f in functions]

    return jax.jit(jax.vmap(one))


def enumerate_trees(graph, scores, roots, nodes, single_root=False):
    """Each tree's parents, its edges and its score."""
    arcs, children = graph.arcs, [v for v in np.flatnonzero(nodes) if v not in roots]
    choices = [np.flatnonzero((arcs.tail == v) & nodes[arcs.head]) for v in children]
    trees = []
    for chosen in map(list, product(*choices)):
        parents = np.full(graph.num_nodes, -1)
        parents[children] = arcs.head[chosen]
        above = np.append(parents, -1)
        for _ in range(4):
            above = above[above]
        score = np.float64(scores)[arcs.edge[chosen]].sum()
        crowded = single_root and np.isin(parents, roots).sum() > 1
        if (above < 0).all() and score > -np.inf and not crowded:
            trees.append((tuple(parents.tolist()), arcs.edge[chosen], score))
    return trees


def cases(name):
    """Scores, a root and a mask. A spread of 30 traps a walk, and one of 300 underflows a float."""
    graph, rng = GRAPHS[name], np.random.default_rng(2)
    m, everyone = graph.num_edges, np.ones(graph.num_nodes, bool)
    masked = np.arange(graph.num_nodes) != 0
    forbidding = np.where(np.arange(m) == 8, -np.inf, rng.normal(0, 1, m))
    # Two levels far apart keep many trees likely, however deep the traps between them are.
    levels = rng.integers(2, size=m)
    return [
        (np.float32(scores), np.int32(root), nodes)
        for scores, root, nodes in [
            (np.zeros(m), 0, everyone),
            (rng.normal(0, 1, m), 2, everyone),
            (forbidding, 3, masked),
            (rng.normal(0, 30, m), 1, everyone),
            (rng.normal(0, 30, m), 4, masked),
            (rng.normal(0, 300, m), 3, everyone),
            (rng.normal(0, 0.5, m) + 30 * levels, 0, everyone),
            (rng.normal(0, 0.5, m) - 300 * levels, 2, everyone),
        ]
    ]


def follows(parents, trees, tilt=0.0):
    """Whether samples fit the law, with its rare trees pooled. `tilt` favours its likeliest."""
    total, law = logsumexp([score for *_, score in trees]), Counter()
    for tree, _, score in trees:
        law[tree] += math.exp(score - total)
    drawn = list(map(tuple, np.asarray(parents).tolist()))
    assert min(law[tree] for tree in set(drawn)) > 1e-9
    best, *others = (tree for tree, _ in law.most_common())
    name = {tree: tree if law[tree] * len(drawn) >= 20 else None for tree in law}
    if sum(law[tree] for tree in others if name[tree] is None) * len(drawn) < 20:
        name = {tree: name[tree] or best for tree in law}
    pooled = Counter()
    for tree in law:
        pooled[name[tree]] += law[tree]
    pooled[best] *= 1 + tilt
    return len(pooled) == 1 or fits(map(name.get, drawn), pooled)


@each_kind
def test_samples_follow_the_law(name, single_root):
    for number, (scores, root, nodes) in enumerate(cases(name)):
        trees = enumerate_trees(GRAPHS[name], scores, [root], nodes, single_root)
        parents = sampler(name, single_root)(KEYS, scores, root, nodes)
        assert follows(parents, trees), number
        assert number != 1 or not follows(parents, trees, tilt=0.5)


@each_kind
def test_exact_answers_keep_their_digits(name, single_root):
    graph, rows = GRAPHS[name], cases(name)
    # The whole batch needs wide numbers, and one of copies of a gentle case does not.
    for batch in rows, rows[1:3] * 4:
        results = solver(name, single_root)(*map(np.stack, zip(*batch, strict=True)))
        for (scores, root, nodes), total, held, entropy in zip(batch, *results, strict=True):
            trees = enumerate_trees(graph, scores, [root], nodes, single_root)
            logs = np.array([score for *_, score in trees])
            chances, shares = np.exp(logs - logsumexp(logs)), np.zeros(graph.num_edges)
            for (_, edges, _), chance in zip(trees, chances, strict=True):
                shares[edges] += chance
            assert total[0] == pytest.approx(logsumexp(logs), rel=2e-6, abs=1e-5)
            assert np.asarray(held) == pytest.approx(shares, abs=1e-4)
            assert entropy[0] == pytest.approx(logsumexp(logs) - chances @ logs, abs=2e-3)


@each_kind
def test_no_tree_cannot_be_taken_for_one(name, single_root):
    scores, root, everyone = cases(name)[1]
    n, leaves_1 = len(everyone), (GRAPHS[name].edges == 1).any(1)
    rows = [
        (np.where(leaves_1, np.float32("nan"), scores), root, everyone),
        (np.where(leaves_1, np.float32("inf"), scores), root, everyone),
        (np.where(leaves_1, -np.float32("inf"), scores), root, everyone),
        (scores, root, np.arange(n) != root),
        (scores, np.int32(n), everyone),
        (scores, np.int32(-1), everyone),
        (scores, root, ~everyone),
        (np.where(leaves_1, np.float32("nan"), scores), root, np.arange(n) == root),
    ]
    if name != "matrix":  # a mask in two pieces
        rows[6] = scores, np.int32(0), np.isin(np.arange(n), [0, 1, n - 2, n - 1])
    total, held, entropy = solver(name, single_root)(*map(np.stack, zip(*rows, strict=True)))
    assert np.array_equal(total.ravel(), [np.nan] * 2 + [-np.inf] * 5 + [0], equal_nan=True)
    assert np.isnan(held[:7]).all()
    assert np.isnan(entropy[:7]).all()
    for row, parent in zip(rows, [NO_TREE] * 7 + [-1], strict=True):
        assert (sampler(name, single_root)(KEYS, *row) == parent).all()


def test_masks_and_several_roots_without_weights():
    graph, roots = GRAPHS["ladder"], np.array([[0, 7], [2, 2], [0, 0]])
    masks = np.array([[1] * 8, [0, 1, 1, 1, 0, 1, 1, 1], [1, 0, 1, 1, 1, 0, 1, 1]], bool)
    draw = jax.vmap(lambda key, root, nodes: functional.sample_tree(key, graph, None, root, nodes))
    keys = jax.random.split(KEYS[0], (20_000, 3))
    parents = jax.jit(jax.vmap(draw, (0, None, None), 1))(keys, roots, masks)
    for i in 0, 1:
        trees = enumerate_trees(graph, np.zeros(graph.num_edges), roots[i], masks[i])
        assert follows(parents[i], trees)
        assert not follows(parents[i], trees, tilt=1)
    assert (parents[2] == NO_TREE).all()


def test_gradients_are_edge_probabilities_and_their_covariances():
    graph, (scores, root, nodes) = GRAPHS["ladder"], cases("ladder")[2]
    trees = enumerate_trees(graph, scores, [root], nodes)
    logs = np.array([score for *_, score in trees])
    holds = np.array([np.bincount(edges, minlength=graph.num_edges) for _, edges, _ in trees])
    chances = np.exp(logs - logsumexp(logs))
    covariance = np.cov(holds.T, aweights=chances, bias=True)

    @jax.jit
    def gradients(scores):
        functions = functional.log_partition, functional.entropy
        return [jax.grad(f, 1)(graph, scores, root, nodes) for f in functions]

    first, second = map(np.asarray, gradients(scores))
    assert first == pytest.approx(chances @ holds, abs=1e-5)
    assert second == pytest.approx(-covariance @ np.nan_to_num(scores, neginf=0), abs=1e-5)


def test_large_matrices_of_wide_scores_agree_with_the_host():
    scores = np.random.default_rng(3).normal(0, 30, (2, 3, 30, 30)).astype(np.float32)
    graph = jaxmc.Graph(range(30), list(product(range(30), repeat=2)), directed=True)
    both = jax.vmap(jax.vmap(jax.value_and_grad(functional.log_partition)))
    totals, held = jax.jit(both)(scores)
    for at in np.ndindex(2, 3):
        options = {"log_weight": scores[at].ravel(), "root": 0}
        assert totals[at] == pytest.approx(jaxmc.log_count_trees(graph, **options), rel=1e-6)
        exact = jaxmc.edge_probabilities(graph, **options).values
        assert np.ravel(held[at]) == pytest.approx(exact, abs=2e-5)


def test_two_words_under_one_root_and_a_root_alone():
    assert functional.entropy(np.zeros((3, 3)), single_root=True) == pytest.approx(math.log(2))
    assert functional.sample_tree(jax.random.PRNGKey(0), [[1.0]]).tolist() == [-1]


def test_subtree_sums_and_roots():
    trees = jaxmc.sample_forests(jaxmc.grid(9), 20, killing=0.02, seed=4)
    values = np.arange(100) ** 2
    sums = jax.vmap(functional.subtree_sums, (0, None))(trees.parents, values)
    assert np.array_equal(sums, trees.subtree_sums(values))
    assert np.array_equal(jax.vmap(functional.root_of)(trees.parents), trees.root_of)
    root = trees.root_of[0, 0]
    slopes = jax.grad(lambda x: functional.subtree_sums(trees.parents[0], x)[root])(1.0 * values)
    assert np.array_equal(slopes, trees.root_of[0] == root)


def test_a_graph_too_large_to_eliminate_is_still_sampled(monkeypatch):
    monkeypatch.setattr(traced_law, "MAX_CELLS", 0)
    graph = jaxmc.grid(3)
    parents = functional.sample_tree(KEYS[0], graph, np.ones(24), root=5).tolist()
    assert nx.is_arborescence(nx.DiGraph((p, v) for v, p in enumerate(parents) if v != 5))
    with pytest.raises(jaxmc.InputError, match=r"too large.*log_count_trees"):
        functional.log_partition(graph)


@pytest.mark.parametrize("platform", ["cuda", "tpu"])
def test_lowers_for_accelerators_in_32_bits(platform):
    def everything(seed, scores):
        parents = functional.sample_tree(jax.random.key(seed), GRAPHS["ladder"], scores)
        sums = functional.subtree_sums(parents, jnp.ones(8))
        return sums, functional.edge_probabilities(GRAPHS["ladder"], scores)

    export = jax.export.export(jax.jit(jax.vmap(everything)), platforms=[platform])
    text = export(np.arange(3, dtype=np.int32), np.zeros((3, 12), np.float32)).mlir_module()
    assert "f64" not in text
    assert "xla_cpu" not in text


@pytest.mark.parametrize(
    ("arguments", "options", "cause"),
    [
        ((nx.path_graph(3),), {}, "as_graph"),
        ((np.zeros((4, 3, 3)),), {}, r"\(4, 3, 3\).*vmap"),
        ((np.zeros((3, 3)), 1), {}, "by name"),
        ((GRAPHS["ladder"], np.zeros(5)), {}, r"shape \(12,\)"),
        ((GRAPHS["ladder"], "weight"), {}, "edge_data"),
        ((GRAPHS["ladder"],), {"root": 8}, "at most 7"),
        ((GRAPHS["ladder"],), {"root": "a"}, "not its label"),
        ((GRAPHS["ladder"],), {"nodes": [0, 1, 2]}, "boolean mask"),
        ((GRAPHS["ladder"],), {"root": [0, 1], "single_root": True}, "one root"),
    ],
)
def test_bad_arguments_are_refused(arguments, options, cause):
    with pytest.raises(jaxmc.InputError, match=cause):
        functional.log_partition(*arguments, **options)


def test_a_host_function_names_its_twin_and_leaves_the_graph_usable():
    graph, ones = jaxmc.grid(2), np.ones(12)
    for function, twin in [
        (lambda _: jaxmc.sample_trees(graph, 5), "sample_tree"),
        (lambda x: jaxmc.sample_trees(graph, seed=x[0].astype(int)), "sample_tree"),
        (lambda x: jaxmc.log_count_trees(graph, list(x)), "log_partition"),
        (lambda x: jaxmc.edge_probabilities(graph, log_weight=x), "edge_probabilities"),
    ]:
        with pytest.raises(jaxmc.InputError, match=rf"use jaxmc\.functional\.{twin}\b"):
            jax.jit(function)(ones)
    assert jaxmc.sample_trees(graph, 5).edges.shape == (5, 8)
