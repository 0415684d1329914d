import networkx as nx
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from hypothesis import given
from hypothesis import strategies as st
from support import quick

import jaxmc
from jaxmc.graphs.rectangles import as_rectangle
from jaxmc.graphs.structure import components


def test_networkx_keeps_labels_order_and_parallel_edges():
    graph = jaxmc.as_graph(nx.MultiGraph([("b", 1), (1, (2, 3)), ("b", 1)]))
    assert graph.labels == ("b", 1, (2, 3))
    assert graph.edges.tolist() == [[0, 1], [0, 1], [1, 2]]


def test_arrays_and_sparse_matrices():
    rows = np.array([[2, 0], [0, 1], [0, 1]])
    graph = jaxmc.as_graph(rows)
    rows[0] = 1
    assert graph.edges.tolist() == [[2, 0], [0, 1], [0, 1]]
    matrix = scipy.sparse.csr_array(([1, 1, 0, 0, 2, 2], ([0, 1, 0, 2, 1, 2], [1, 0, 2, 0, 2, 1])))
    assert jaxmc.as_graph(matrix).edges.tolist() == [[0, 1], [1, 2]]


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        (nx.Graph(), "no nodes"),
        ([[0, 1], [1]], "two node numbers"),
        ([[0, -1]], "node numbers from 0"),
        ([[0.5, 1]], "integers"),
        ([[0, 10**12]], "past the limit"),
        (np.ones((4, 5)), r"shape \(4, 5\)"),
        ([("a", "b")], "networkx.MultiGraph"),
        ([(1, 2), (2, 3), (1, 3)], "no edge has node 0"),
        ([(0, 10), (10, 20), (0, 20)], "no edge has node 1"),
        (np.argwhere(1 - np.eye(3)), "one edge or two parallel"),
        (np.argwhere(1 - np.eye(3)).T, "one edge or two parallel"),
        (np.array([[0, 1, 0], [1, 2, 2]]), "three edges, in columns, or two with weights"),
        (np.array([[0, 1, 1], [1, 2, 2], [0, 2, 3]]), "matrix or three edges"),
        (pd.DataFrame({"id": [1], "x": [2], "y": [3]}), "source and target"),
        (pd.DataFrame({"source": ["a", "b"], "target": ["b", None]}), "row 1 .* lacks an end"),
        (pd.DataFrame({"source": ["a", "b"], "target": ["b", "a"]}), "both directions"),
        (scipy.sparse.csr_array((2, 3)), "square"),
        ("roads.txt", "read_graph"),
    ],
)
def test_bad_graphs_are_refused(given, cause):
    with pytest.raises(jaxmc.InputError, match=cause):
        jaxmc.as_graph(given)


MATRIX = np.array([[0, 1, 3], [1, 0, 2], [3, 2, 0]])


@pytest.mark.parametrize(
    ("given", "labels"),
    [
        (MATRIX, (0, 1, 2)),
        (MATRIX.tolist(), (0, 1, 2)),
        (pd.DataFrame(MATRIX, list("abc"), list("abc")), tuple("abc")),
        ([(0, 1, 1.0), (1, 2, 2.0), (0, 2, 3.0)], (0, 1, 2)),
        (pd.DataFrame({"source": [2, 1, 0], "target": [0, 2, 1], "weight": [3, 2, 1]}), (0, 1, 2)),
        (pd.DataFrame({"weight": [1, 2, 3], "To": [2, 3, 3], "From": [1, 2, 1]}), (1, 2, 3)),
    ],
)
def test_a_weighted_triangle_in_each_form(given, labels):
    assert jaxmc.as_graph(given).labels == labels
    assert jaxmc.count_trees(given) == 3
    assert jaxmc.log_count_trees(given, weight="weight") == pytest.approx(np.log(2 + 3 + 6))


def test_an_edge_array_may_leave_a_node_alone():
    assert jaxmc.as_graph([(0, 1), (3, 4)]).num_nodes == 5


def test_dense_matrices_and_edges_in_columns():
    assert [jaxmc.count_trees(1 - np.eye(n)) for n in (3, 4, 5)] == [3, 16, 125]
    assert jaxmc.count_trees(np.ones((3, 3), bool)) == 3
    assert jaxmc.count_trees(jaxmc.complete(4).edges.T) == 16


@pytest.mark.parametrize(
    ("module", "name", "line"),
    [
        ("igraph", "Graph", "graph.to_networkx()"),
        ("networkit.graph", "Graph", "nk2nx(graph)"),
        ("rustworkx", "PyGraph", "graph.edge_list()"),
        ("gerrychain.graph.graph", "Graph", "graph.to_networkx_graph()"),
    ],
)
def test_another_library_s_graph_is_refused_with_the_line_that_converts_it(module, name, line):
    theirs = type(name, (), {"__module__": module})
    with pytest.raises(jaxmc.InputError) as refusal:
        jaxmc.as_graph(type("Mine", (theirs,), {})())
    assert line in str(refusal.value)


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        (jaxmc.grid(3), nx.grid_2d_graph(4, 4)),
        (jaxmc.grid(1, 4), nx.grid_2d_graph(2, 5)),
        (jaxmc.grid(1, 1, 1), nx.hypercube_graph(3)),
        (jaxmc.complete(5), nx.complete_graph(5)),
        (jaxmc.gnp(6, 1), nx.complete_graph(6)),
    ],
)
def test_families(ours, theirs):
    assert nx.is_isomorphic(nx.MultiGraph(ours.edges.tolist()), nx.MultiGraph(theirs))


def test_random_families():
    for degree in 3, 37:
        assert set(jaxmc.regular(40, degree).arcs.degree) == {degree}
    graph = jaxmc.gnp(1000, 0.01)
    assert abs(graph.num_edges - 4995) < 4 * 70.3
    assert np.array_equal(graph.edges, jaxmc.gnp(1000, 0.01).edges)
    assert not any(components(jaxmc.gnp(50, 0.08, seed=seed)).any() for seed in range(20))
    assert components(jaxmc.gnp(50, 0.02)).any()


@pytest.mark.parametrize(
    "make",
    [
        lambda: jaxmc.grid(-1),
        lambda: jaxmc.grid(10**6),
        lambda: jaxmc.complete(10**6),
        lambda: jaxmc.gnp(10, 1.5),
        lambda: jaxmc.regular(5, 3),
    ],
)
def test_impossible_families_are_refused(make):
    with pytest.raises(jaxmc.InputError):
        make()


@quick
@given(st.integers(1, 6), st.integers(1, 6), st.integers(0, 100))
def test_a_rectangle_is_recognised_under_any_numbering(rows, columns, seed):
    grid, rng = jaxmc.grid(rows, columns), np.random.default_rng(seed)
    number = rng.permutation(grid.num_nodes)
    layout = as_rectangle(jaxmc.as_graph(rng.permutation(number[grid.edges])))
    truth = number.reshape(rows + 1, columns + 1)
    assert any(np.array_equal(layout, np.rot90(x, k)) for x in (truth, truth.T) for k in range(4))


def test_near_rectangles_are_not_rectangles():
    edges = jaxmc.grid(4).edges
    twisted = [e for e in edges.tolist() if e not in ([6, 7], [11, 12])] + [[6, 12], [11, 7]]
    for changed in twisted, np.delete(edges, 20, 0), np.vstack([edges, [6, 12]]):
        assert as_rectangle(jaxmc.as_graph(changed)) is None


def test_a_matrix_keeps_the_order_of_its_entries():
    matrix = scipy.sparse.coo_array(([5, 1, 2, 3], ([2, 0, 1, 0], [0, 1, 2, 1])))
    graph = jaxmc.as_graph(matrix)
    assert graph.edges.tolist() == [[2, 0], [0, 1], [1, 2]]
    assert (graph.directed, graph.edge_data["weight"].tolist()) == (True, [5, 4, 2])


@pytest.mark.parametrize(("other", "directed"), [(0.3, False), (0.3000001, True)])
def test_rounding_does_not_make_a_matrix_directed(other, directed):
    assert jaxmc.as_graph(scipy.sparse.csr_array([[0, 0.1 + 0.2], [other, 0]])).directed == directed


def test_numbers_and_labels_as_numpy_gives_them():
    assert jaxmc.as_graph(np.array([[0.0, 1.0]])).edges.tolist() == [[0, 1]]
    graph = jaxmc.as_graph(nx.path_graph(["a", (0, 1), 5]))
    assert [graph.node_number(label) for label in (np.array([0, 1]), np.int64(5))] == [1, 2]
