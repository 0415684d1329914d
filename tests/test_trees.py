import networkx as nx
import numpy as np
import pytest
import scipy.stats
from support import ALARM, as_tuples, fits

import jaxmc
from jaxmc.reference import trees as reference

WALKS = {"wilson": reference.wilson, "aldous-broder": reference.aldous_broder}
IRREGULAR = {
    "diamond": [(0, 1), (1, 2), (2, 3), (0, 3), (0, 2)],
    "house with a tail": [(0, 1), (1, 2), (2, 3), (3, 0), (2, 4), (3, 4), (0, 2), (4, 5)],
    "fan and loop": [
        (0, 1),
        (0, 2),
        (0, 3),
        (0, 4),
        (1, 2),
        (2, 3),
        (3, 4),
        (4, 5),
        (5, 6),
        (6, 0),
    ],
    "multigraph": [(0, 1), (0, 1), (1, 2), (0, 2), (2, 2), (2, 3), (3, 0)],
}
each_walk = pytest.mark.parametrize("method", WALKS)
each_graph = pytest.mark.parametrize(
    "graph", [*map(jaxmc.as_graph, IRREGULAR.values())], ids=IRREGULAR
)


def uniform(graph):
    return dict.fromkeys(reference.all_trees(graph), 1)


@each_walk
@each_graph
def test_every_tree_is_equally_likely(graph, method):
    assert fits(as_tuples(jaxmc.sample_trees(graph, 30_000, method=method, seed=1)), uniform(graph))


@each_graph
def test_the_same_test_rejects_minimum_trees_of_random_weights(graph):
    trees = list(uniform(graph))
    weights = np.random.default_rng(1).random((30_000, graph.num_edges))
    lightest = weights[:, trees].sum(2).argmin(1)
    assert not fits([trees[i] for i in lightest], uniform(graph))


@each_walk
def test_the_reference_is_uniform_and_takes_as_many_steps(method):
    # One block, so that no arc is pruned.
    graph, rng = jaxmc.as_graph(IRREGULAR["fan and loop"]), np.random.default_rng(2)
    trees, steps = zip(*(WALKS[method](graph, rng, 5) for _ in range(5000)), strict=True)
    assert fits(trees, uniform(graph))
    ours = jaxmc.sample_trees(graph, 5000, method=method, root=5, seed=2).steps
    assert scipy.stats.ks_2samp(ours, steps).pvalue > ALARM
    assert scipy.stats.ks_2samp(ours + 1, steps).pvalue < ALARM


def test_successive_trees_are_independent():
    graph = jaxmc.as_graph(IRREGULAR["diamond"])
    trees = as_tuples(jaxmc.sample_trees(graph, 20_000, seed=3))
    pairs = {(a, b): 1 for a in uniform(graph) for b in uniform(graph)}
    assert fits(zip(trees[::2], trees[1::2], strict=True), pairs)


@each_walk
@pytest.mark.parametrize(
    "how",
    [
        {"schedule": "vmap"},
        {"schedule": "vmap", "batch_size": 37},
        {"threads": 3},
        {"batch_size": 1},
        {"batch_size": 29, "threads": 2},
    ],
    ids=str,
)
def test_trees_do_not_depend_on_how_they_are_scheduled(method, how):
    graph = jaxmc.grid(5, 7)
    one = jaxmc.sample_trees(graph, 200, seed=4, method=method, schedule="native", threads=1)
    other = jaxmc.sample_trees(graph, 200, seed=4, method=method, **how)
    assert np.array_equal(one.parents, other.parents)
    assert np.array_equal(one.edges, other.edges)
    assert np.array_equal(one.steps, other.steps)


def test_lanes_of_the_vmap_schedule_are_refilled():
    graph = jaxmc.complete(4)
    one, other = (jaxmc.sample_trees(graph, 40_000, seed=4, schedule=s) for s in ("native", "vmap"))
    assert np.array_equal(one.edges, other.edges)


def test_walks_longer_than_one_call_of_the_kernel_resume():
    graph = jaxmc.as_graph(nx.cycle_graph(1500))
    together, alone = (
        jaxmc.sample_trees(graph, 24, seed=5, method="aldous-broder", threads=1, batch_size=size)
        for size in (None, 1)
    )
    assert together.steps.max() > 2**20
    assert np.array_equal(together.steps, alone.steps)
    assert np.array_equal(together.edges, alone.edges)


def test_a_stream_can_be_split_anywhere():
    graph = jaxmc.grid(3)
    whole = jaxmc.sample_trees(graph, 25, seed=6)
    batches = list(jaxmc.iter_trees(graph, 20, seed=6, start=5, batch_size=8))
    assert [(batch.start, len(batch)) for batch in batches] == [(5, 8), (13, 8), (21, 4)]
    assert np.array_equal(np.vstack([batch.edges for batch in batches]), whole.edges[5:])


def test_a_fresh_seed_is_kept():
    first, second = jaxmc.iter_trees(jaxmc.grid(4), 6, batch_size=3)
    again = jaxmc.sample_trees(jaxmc.grid(4), 6, seed=first.seed)
    assert np.array_equal(again.edges, np.vstack([first.edges, second.edges]))


def test_labels_survive():
    tree = jaxmc.sample_trees(nx.Graph([(10, 2), (2, 7), (7, 1)]), seed=0).to_networkx(0)
    assert set(map(frozenset, tree.edges)) == set(map(frozenset, [(10, 2), (2, 7), (7, 1)]))


@each_walk
def test_one_node_and_no_trees(method):
    trees = jaxmc.sample_trees(nx.empty_graph(1), 2, method=method)
    assert (trees.parents.tolist(), trees.edges.shape) == ([[-1], [-1]], (2, 0))
    assert trees.steps.tolist() == [0, 0]
    assert jaxmc.sample_trees(jaxmc.grid(1), 0, method=method).edges.shape == (0, 3)


def test_the_default_root_is_a_hub_or_central():
    assert jaxmc.sample_trees(jaxmc.grid(20)).parents.argmin() == 220
    graph = jaxmc.as_graph(nx.barabasi_albert_graph(2000, 2, seed=0))
    root = jaxmc.sample_trees(graph).parents.argmin()
    assert graph.arcs.degree[root] > 0.7 * graph.arcs.degree.max()


def test_a_disconnected_graph_is_refused_before_iterating():
    with pytest.raises(jaxmc.InputError, match="2 components, of 3 and 2 nodes"):
        jaxmc.iter_trees([(0, 1), (1, 2), (0, 2), (3, 4)], 1)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"count": -1}, "count"),
        ({"count": 2.5}, "count"),
        ({"count": 10**13}, "iter_trees"),
        ({"method": "kruskal"}, "wilson"),
        ({"schedule": "fast"}, "native"),
        ({"root": "3"}, "did you mean 3"),
        ({"batch_size": 0}, "batch_size"),
    ],
)
def test_bad_arguments_are_refused(arguments, cause):
    with pytest.raises(jaxmc.InputError, match=cause):
        jaxmc.sample_trees(jaxmc.grid(2), **arguments)
