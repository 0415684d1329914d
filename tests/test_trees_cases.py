"""Small inputs on which samplers go wrong, and what is done with a batch."""

import random
from itertools import compress

import jax
import networkx as nx
import numpy as np
import pytest
import scipy.sparse
from support import as_tuples, fits, frequencies_fit

import jaxmc
from jaxmc.graphs.blocks import towards_root
from jaxmc.reference.trees import all_trees
from jaxmc.trees import elimination, methods, sampling
from jaxmc.trees.law import tree_law
from jaxmc.trees.network import as_network
from jaxmc.trees.random_walk import alias_table

TRIANGLES = "0-1 1-2 0-2 3-4 4-5 3-5"
TRAP = f"{TRIANGLES} 2-3:1e-12 0-5:3e-12"


def parsed(text):
    """A graph with the attribute "w", from edges written a-b:w or arcs written a>b:w."""
    parts = [f"{edge}:1".replace(">", "-", 1).split(":") for edge in text.split()]
    edges = np.array([part[0].split("-") for part in parts], int)
    data = {"w": np.array([part[1] for part in parts], float)}
    return jaxmc.Graph(range(edges.max() + 1), edges, directed=">" in text, edge_data=data)


@pytest.mark.parametrize(
    ("text", "count"),
    [
        ("0-1 1-2 0-2 3-4", 3),
        (f"{TRIANGLES} 2-3:1e-12", 9),
        ("0-1 0-1 1-2 0-2", 5),
        ("0-1 1-2 2-3 0-3 0-2", 8),
    ],
)
def test_equally_likely_trees(text, count):
    graph = parsed(text)
    law = dict.fromkeys(all_trees(graph), 1)
    assert len(law) == count == jaxmc.count_trees(graph, forest=True)
    assert fits(as_tuples(jaxmc.sample_trees(graph, 9000, weight="w", forest=True, seed=1)), law)


@pytest.mark.parametrize("method", ["auto", "determinant"])
@pytest.mark.parametrize(
    ("text", "shares"),
    [
        (TRAP, [2 / 3] * 6 + [1 / 4, 3 / 4]),
        ("0-1 0-1 1-2 0-2", [2 / 5, 2 / 5, 3 / 5, 3 / 5]),
        ("0-1:1 0-1:3 1-2:1 0-2:1", [2 / 9, 2 / 3, 5 / 9, 5 / 9]),
        ("0-1:1e-200 1-2:2e-200 0-2:3e-200", [5 / 11, 8 / 11, 9 / 11]),
        ("0-1:0.5e308 1-2:1e308 0-2:1.5e308", [5 / 11, 8 / 11, 9 / 11]),
        ("0-1 1-2 2-3 0-3 0-2", [5 / 8] * 4 + [1 / 2]),
    ],
)
def test_known_edge_probabilities(text, shares, method):
    graph = parsed(text)
    assert jaxmc.edge_probabilities(graph, "w").values == pytest.approx(shares, abs=1e-11)
    trees = jaxmc.sample_trees(graph, 40_000, weight="w", method=method, seed=2)
    assert frequencies_fit(trees, shares)
    assert not frequencies_fit(trees, np.array(shares) + 0.02)


def test_weights_are_used_only_when_asked_for():
    graph = parsed("0-1:1 1-2:50 0-2:-3")
    assert frequencies_fit(jaxmc.sample_trees(graph, 9000, seed=3), [2 / 3] * 3)


def test_counts_past_the_range_of_floats():
    tiny = parsed("0-1:1e-200 1-2:2e-200 0-2:3e-200")
    assert jaxmc.log_count_trees(tiny, "w") == pytest.approx(-918.636142, abs=1e-6)
    assert jaxmc.log_count_trees(jaxmc.complete(150)) == pytest.approx(741.574024, abs=1e-6)
    assert jaxmc.count_trees(jaxmc.complete(150)) == 150**148


def test_one_node_no_nodes_and_pieces():
    one, pieces = nx.empty_graph(1), parsed("0-1 1-2 0-2 3-4")
    assert (jaxmc.count_trees(one), jaxmc.log_count_trees(one)) == (1, 0)
    assert jaxmc.unrank_tree(one, 0).size == jaxmc.edge_probabilities(one).values.size == 0
    assert jaxmc.sample_trees(one, method="determinant").parents.tolist() == [[-1]]
    assert (jaxmc.count_trees(pieces), jaxmc.log_count_trees(pieces)) == (0, -np.inf)
    with pytest.raises(jaxmc.InputError, match="no nodes"):
        jaxmc.sample_trees(nx.Graph())


def test_labels_that_look_alike_and_global_generators():
    before = random.getstate(), np.random.get_state()[1].tolist()  # noqa: NPY002
    tree = jaxmc.sample_trees(nx.cycle_graph(["01", "1", "b", "c"])).to_networkx(0)
    assert list(tree) == ["01", "1", "b", "c"]
    assert before == (random.getstate(), np.random.get_state()[1].tolist())  # noqa: NPY002


@pytest.mark.parametrize(
    ("text", "options", "cause"),
    [
        ("0-1 1-2 0-2 2-3:0", {}, "node 3 is cut off"),
        ("0-1 1-2:2 0-2:-3", {}, "edge 0-2 has weight -3"),
        ("0-1 1-2:2 0-2:nan", {}, "edge 0-2 has weight nan"),
        ("0-1 1-2:inf", {}, "edge 1-2 has weight inf"),
        ("0-1 1-2", {"weight": "length"}, "'length': choose from 'w'"),
        ("0-1 1-2", {"weight": [1, None]}, "edge 1-2 has no value"),
        ("0-1 1-2", {"weight": [1]}, "2 numbers"),
        ("0-1 1-2 0-2", {"include": [0, 1, 2]}, "0-2: it closes a cycle"),
        ("0-1 1-2 0-2", {"include": [(1, 0)], "exclude": [0]}, "0-1, which is excluded"),
        ("0-1 1-2", {"exclude": [(0, 2)]}, "no edge leads from 0 to 2"),
        ("0-1 1-2", {"exclude": [(1, 2)]}, "node 2 is cut off"),
        ("0>1 1>2", {}, "give a root.*to_undirected"),
        ("0>1 1>2", {"root": 1}, "node 2 cannot reach the root 1"),
        ("0>1 1>2 0>2", {"root": 2, "include": [0, 2]}, "two arcs out of node 0"),
        ("0>1 1>0", {"root": 0, "method": "aldous-broder"}, "biased"),
        (TRAP, {"method": "wilson"}, "did not finish.*auto or determinant"),
        (TRAP, {"method": "aldous-broder"}, "did not finish.*auto or determinant"),
    ],
)
def test_refusals_name_the_cause(text, options, cause, monkeypatch):
    monkeypatch.setattr(methods, "TRIAL_STEPS", 10**6)
    with pytest.raises(jaxmc.InputError, match=cause):
        jaxmc.sample_trees(parsed(text), **{"weight": "w"} | options)


def test_giving_up_on_slow_walks_leaves_no_bias_and_no_trace_of_the_schedule():
    graph = parsed("0-1:500 0-1:1000 2-3:2500 1-2:1 0-3:2 0-2:0.5")
    law = {tree: graph.edge_data["w"][list(tree)].prod() for tree in all_trees(graph)}
    common = {tree: weight for tree, weight in law.items() if weight > 10**5}
    trees = jaxmc.sample_trees(graph, 60_000, weight="w", seed=4)
    assert trees.method == "wilson+determinant"
    assert 0.2 < np.mean(trees.steps == 0) < 0.8
    for part in trees.steps == 0, trees.steps > 0:
        drawn = [tree for tree in compress(as_tuples(trees), part) if tree in common]
        assert len(drawn) > 0.99 * part.sum()
        assert fits(drawn, common)
    for how in {"schedule": "vmap"}, {"batch_size": 1}, {"threads": 3}:
        other = jaxmc.sample_trees(graph, 100, weight="w", seed=4, start=250, **how)
        assert np.array_equal(other.edges, trees.edges[250:350])
        assert np.array_equal(other.steps, trees.steps[250:350])


def test_a_slow_walk_goes_on_where_determinants_are_out_of_reach(monkeypatch):
    monkeypatch.setattr(elimination, "MAX_BAND", 0)
    monkeypatch.setattr(elimination, "MAX_ARCS", 0)
    graph = parsed("0-1:5000 2-3:9000 1-2:1 0-3:2")
    auto, wilson = (
        jaxmc.sample_trees(graph, 50, weight="w", seed=5, start=1, method=m)
        for m in ("auto", "wilson")
    )
    assert auto.steps.max() > methods.patience(4)
    assert np.array_equal(auto.edges, wilson.edges)


def test_alias_tables_keep_the_digits_of_every_probability():
    graph, rng = jaxmc.gnp(300, 0.1), np.random.default_rng(6)
    for spread in 1e-12, 1, 30:
        network = as_network(tree_law(graph, rng.lognormal(0, spread, graph.num_edges)))
        keep, other = alias_table(network)
        tail = network.arcs.tail
        assert np.array_equal(tail[other], tail)
        drawn = (keep + np.bincount(other, 1 - keep, len(keep))) / network.arcs.degree[tail]
        assert drawn == pytest.approx(network.probability, rel=2e-8, abs=0)


def test_pruning_keeps_the_arcs_in_each_nodes_block_towards_the_root():
    for seed in range(40):
        graph = nx.random_labeled_tree(30, seed=seed)
        graph.add_edges_from(nx.gnm_random_graph(30, seed % 12, seed=seed).edges)
        depth, expected = nx.shortest_path_length(graph, 0), set()
        for block in nx.biconnected_components(graph):
            top = min(block, key=depth.get)
            expected |= {arc for arc in graph.subgraph(block).to_directed().edges if arc[0] != top}
        arcs = jaxmc.as_graph(graph).arcs
        arcs = arcs.keep(towards_root(arcs, 0) & (arcs.tail != 0))
        assert set(zip(arcs.tail.tolist(), arcs.head.tolist(), strict=True)) == expected
        assert len(as_network(tree_law(graph)).pruned.fixed) == len(list(nx.bridges(graph)))


def test_an_asymmetric_matrix_gives_arborescences():
    matrix = scipy.sparse.csr_array([[0, 1, 3], [0, 0, 1], [5, 0, 0]])
    values = jaxmc.edge_probabilities(matrix, "weight", root=2).values
    assert values == pytest.approx([1 / 4, 3 / 4, 1, 0])
    assert jaxmc.sample_trees(matrix, root=2).to_networkx(0).out_degree(2) == 0


def test_to_networkx_keeps_attributes_and_the_identity_of_parallel_edges():
    graph = nx.MultiGraph()
    graph.add_nodes_from([("a", {"people": 3, "at": (0, 1)}), ((1, 2), {"people": 4}), "c"])
    graph.add_edges_from([("a", (1, 2), {"name": "old"}), ("a", (1, 2), {"name": "new"})])
    graph.add_edge("a", "c", length=2.5)
    tree = jaxmc.sample_trees(graph, 2, exclude=[0]).to_networkx(-1)
    assert dict(tree.nodes(data=True)) == dict(graph.nodes(data=True))
    assert dict(tree["a"]) == {(1, 2): {"key": 1, "name": "new"}, "c": {"key": 0, "length": 2.5}}


def test_subtree_sums_are_what_a_cut_splits_off():
    graph = nx.disjoint_union(nx.grid_2d_graph(4, 5), nx.cycle_graph(4))
    nx.set_node_attributes(graph, {v: v * v for v in graph}, "people")
    trees = jaxmc.sample_trees(graph, 3000, seed=7, forest=True)
    sums = trees.subtree_sums("people")
    for i in 0, 2999:
        down = nx.DiGraph((p, v) for v, p in enumerate(trees.parents[i].tolist()) if p >= 0)
        assert sums[i].tolist() == [
            sum(u * u for u in {v} | nx.descendants(down, v)) for v in graph
        ]


def test_similar_graphs_share_compiled_code(caplog):
    def draw(n):
        graph = nx.connected_watts_strogatz_graph(n, 4, 0.2, seed=n)
        for method in sampling.METHODS:
            jaxmc.sample_trees(graph, n // 4, method=method, threads=1)

    draw(50)
    with jax.log_compiles():
        draw(77)
        draw(200)
        assert "Compiling" not in caplog.text
        jax.jit(lambda x: x + 1)(0)
        assert "Compiling" in caplog.text


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"include": (2, 3)}, r"write \[\(2, 3\)\] for the edge"),
        ({"weight": [10**400, 1, 1, 1, 1, 1]}, "edge 0-1 .* too large"),
        ({"weight": np.ma.masked_equal(np.arange(1, 7), 2)}, "edge 0-2 has no value"),
    ],
)
def test_slips_are_not_misread(arguments, cause):
    with pytest.raises(jaxmc.InputError, match=cause):
        jaxmc.sample_trees(jaxmc.complete(4), **arguments)


def test_no_tree_avoids_a_bridge():
    assert jaxmc.count_trees([(0, 1), (1, 2), (0, 2), (2, 3)], exclude=[(2, 3)]) == 0
