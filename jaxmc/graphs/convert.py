"""Other libraries' graphs as a `Graph`, and back."""

import os
import sys
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from itertools import chain
from numbers import Integral, Real
from typing import TYPE_CHECKING, Any

import numpy as np
import scipy.sparse
from numpy.typing import NDArray

from jaxmc.errors import InputError
from jaxmc.graphs.graph import Graph, check_size, pair_keys

if TYPE_CHECKING:
    import networkx as nx  # slow to load, so it is left until it is needed

GraphLike = Any  # whatever `as_graph` takes

# The line that converts another library's graph.
CONVERSIONS = {
    "igraph": "graph.to_networkx()",
    "networkit": "networkit.nxadapter.nk2nx(graph)",
    "gerrychain": "graph.to_networkx_graph()",
    "rustworkx": "jaxmc.Graph(graph.node_indices(), graph.edge_list(), "
    "directed=isinstance(graph, rustworkx.PyDiGraph))",
    "torch_geometric": "torch_geometric.utils.to_networkx(graph, to_undirected=True)",
}
END_COLUMNS = [("source", "target"), ("from", "to"), ("src", "dst"), ("u", "v")]


def as_graph(graph: GraphLike) -> Graph:
    """Convert a networkx graph, an adjacency matrix, an array of edges or a DataFrame of edges.

    Labels and attributes survive, and nodes and edges are numbered in the input's order. Every
    function that takes a graph calls this; call it yourself to convert once and sample many times.

    A matrix, dense or sparse, is directed unless it is symmetric to within rounding, when its upper
    triangle gives the edges. Its values become the attribute "weight". The rows of an edge array
    are two node numbers, counted from 0, and perhaps a weight. A DataFrame has labels in the
    columns `source` and `target`, and attributes in the others.
    """
    if isinstance(graph, Graph):
        return graph
    if _is_a(graph, "networkx", "Graph"):
        return _from_networkx(graph)
    if _is_a(graph, "pandas", "DataFrame"):
        return _from_frame(graph)
    if scipy.sparse.issparse(graph):
        return _from_sparse(graph)
    if isinstance(graph, str | os.PathLike):
        raise InputError(f"{os.fspath(graph)!r} is not a graph: load a file with read_graph")
    for kind in type(graph).__mro__:
        library = kind.__module__.partition(".")[0]
        if library in CONVERSIONS and kind.__name__.endswith(("Graph", "Data")):
            raise InputError(f"convert a graph of {library} first: pass {CONVERSIONS[library]}")
    return _from_array(graph)


def _is_a(value: object, library: str, kind: str) -> bool:
    """`isinstance`, without loading a library that the user has not."""
    return isinstance(value, getattr(sys.modules.get(library), kind, ()))


class Exporter:
    """Makes networkx graphs of all of a graph's nodes and some of its edges, with attributes."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        records = _records(graph.node_data, np.arange(graph.num_nodes))
        self._nodes = list(zip(graph.labels, records, strict=True))
        self._labels = np.fromiter(graph.labels, object, graph.num_nodes)

    def subgraph(self, rows: NDArray[np.int32]) -> "nx.Graph":
        """The one with these rows of `graph.edges`, no two of them parallel."""
        import networkx as nx

        result = nx.DiGraph() if self.graph.directed else nx.Graph()
        result.add_nodes_from(self._nodes if self.graph.node_data else self.graph.labels)
        parts = self._labels[self.graph.edges[rows].T].tolist()
        if self.graph.edge_data:
            parts.append(_records(self.graph.edge_data, rows))
        result.add_edges_from(zip(*parts, strict=True))
        return result


def _records(columns: Mapping[str, NDArray[Any]], rows: NDArray[Any]) -> list[dict[str, Any]]:
    records: list[dict[str, Any]] = [{} for _ in range(len(rows))]
    for name, column in columns.items():
        for record, value in zip(records, column[rows].tolist(), strict=True):
            if value is not None:
                record[name] = value
    return records


def _from_networkx(graph: "nx.Graph") -> Graph:
    number = {label: i for i, label in enumerate(graph)}
    keyed = graph.is_multigraph()
    # Not `list`, which would first count the edges in a pass of its own.
    rows = [*iter(graph.edges(data=True, keys=True) if keyed else graph.edges(data=True))]
    keys = {"key": _column([row[2] for row in rows])} if keyed else {}
    return Graph(
        tuple(number),
        np.array([[number[row[0]] for row in rows], [number[row[1]] for row in rows]]).T,
        directed=graph.is_directed(),
        node_data=_columns(list(graph.nodes.values())),
        edge_data=keys | _columns([row[-1] for row in rows]),
    )


def _from_frame(frame: Any) -> Graph:
    names = {str(name).lower(): name for name in frame.columns}
    ends = next(([names[u], names[v]] for u, v in END_COLUMNS if {u, v} <= names.keys()), None)
    if not ends and len(frame) > 2 and frame.index.equals(frame.columns):
        return replace(_from_array(frame.to_numpy(), matrix=True), labels=tuple(frame.columns))
    if not ends and frame.shape[1] != 2:
        raise InputError(f"name two columns source and target, among {list(frame.columns)[:9]}")
    pairs = frame[ends] if ends else frame
    for row in np.flatnonzero(pairs.isna().any(axis=1))[:1]:
        raise InputError(f"row {frame.index[row]!r} of the DataFrame lacks an end")
    cells = pairs.to_numpy().ravel().tolist()
    labels = list(dict.fromkeys(cells))
    if set(labels) == set(range(len(labels))):  # node numbers, as in an array
        labels = list(range(len(labels)))
    number = {label: i for i, label in enumerate(labels)}
    edges = np.array([number[cell] for cell in cells], np.int32).reshape(-1, 2)
    _check_listed_once(edges)
    others = frame.columns.drop(pairs.columns)
    return Graph(tuple(labels), edges, edge_data={x: _column(frame[x].tolist()) for x in others})


def _columns(records: list[dict[str, Any]]) -> dict[str, NDArray[Any]]:
    names = dict.fromkeys(chain.from_iterable(records))
    return {name: _column([record.get(name) for record in records]) for name in names}


def _column(values: list[Any]) -> NDArray[Any]:
    """Integers or floats if all values are such, and otherwise the objects themselves."""
    kinds = set(map(type, values))
    if bool not in kinds and all(issubclass(kind, Real) for kind in kinds):
        whole = all(issubclass(kind, Integral) for kind in kinds)
        with suppress(OverflowError):
            return np.array(values, np.int64 if whole else np.float64)
    return np.fromiter(values, object, len(values))


def _from_sparse(matrix: Any) -> Graph:
    if matrix.ndim != 2 or matrix.shape[0] != matrix.shape[1]:
        raise InputError(f"an adjacency matrix must be square, not of shape {matrix.shape}")
    check_size(matrix.shape[0], matrix.nnz / 2)
    n, stored = matrix.shape[0], matrix.tocoo()
    tail, head = (ends.astype(np.int64) for ends in stored.coords)
    places, first, entry = np.unique(tail * n + head, return_index=True, return_inverse=True)
    values = np.zeros(len(places), np.result_type(stored.data, np.int64))
    np.add.at(values, entry, stored.data)
    places, first, values = (part[values != 0] for part in (places, first, values))
    mirrors = head[first] * n + tail[first]
    order = mirrors.argsort()
    directed = not np.array_equal(places, mirrors[order]) or not np.allclose(
        values, values[order], rtol=_rounding(stored.dtype), atol=0, equal_nan=True
    )
    kept = np.flatnonzero(directed | (places <= mirrors))
    kept = kept[first[kept].argsort()]
    edges = np.column_stack([tail, head])[first[kept]]
    return Graph(tuple(range(n)), edges, directed=directed, edge_data={"weight": values[kept]})


def _rounding(dtype: np.dtype[Any]) -> float:
    """How far apart arithmetic may leave two entries that are meant to be equal."""
    return 16 * float(np.finfo(dtype).eps) if dtype.kind == "f" else 0.0


def _from_array(given: Any, matrix: bool = False) -> Graph:
    try:
        table = np.asarray(given)
    except ValueError:
        raise InputError("every row of an edge array must hold two node numbers") from None
    if table.ndim != 2 or not (table.shape[1] in (2, 3, len(table)) or len(table) == 2):
        raise InputError(
            "expected a Graph, a networkx graph, a square matrix or an (m, 2) array of edges, not "
            + type(given).__name__
            + (f" of shape {table.shape}" if table.ndim else "")
        )
    if table.dtype.kind not in "biuf":
        raise InputError(
            f"an array must hold numbers, not {table.dtype}: for edges with other labels or with "
            "attributes, pass networkx.MultiGraph(edges) or a DataFrame"
        )
    # A list of tuples is a list of edges, as in networkx.
    listed = isinstance(given, list | tuple) and isinstance(given[0], tuple)
    if matrix or _is_matrix(table, listed):
        return _from_sparse(scipy.sparse.coo_array(table))
    if table.shape == (2, 3) and not listed and _is_whole(table):
        raise InputError(
            "a (2, 3) array could be three edges, in columns, or two with weights: pass its "
            "transpose, or a list of tuples (u, v, weight)"
        )
    if table.shape[1] > 3:
        table = table.T  # the `edge_index` of graph learning
    return _from_edges(table[:, :2], {"weight": table[:, 2].copy()} if table.shape[1] > 2 else {})


def _is_matrix(table: NDArray[Any], listed: bool) -> bool:
    """Whether a table is an adjacency matrix. One of 3 x 3 could also be three weighted edges."""
    if table.shape != (3, 3):
        return len(table) == table.shape[1] > 3
    hollow = not table.diagonal().any()
    if listed:
        return hollow and np.array_equal(table, table.T)
    if hollow or not _is_whole(table[:, :2]) or (table[:, 0] == table[:, 1]).any():
        return True
    raise InputError(
        "a 3 x 3 array could be an adjacency matrix or three edges with weights: pass "
        "scipy.sparse.coo_array(matrix), or a list of tuples (u, v, weight)"
    )


def _is_whole(values: NDArray[Any]) -> bool:
    """Whether these are integers, if only as the floats that `np.loadtxt` gives."""
    if values.dtype.kind != "f":
        return values.dtype.kind != "b"
    return bool(((values == values.round()) & (abs(values) < 2**53)).all())


def _from_edges(edges: NDArray[Any], data: dict[str, NDArray[Any]]) -> Graph:
    if not _is_whole(edges):
        raise InputError("the ends of edges must be integers, the nodes' numbers")
    nodes = int(edges.max(initial=0)) + 1 if edges.size else 0
    check_size(nodes, len(edges))
    graph = Graph(tuple(range(nodes)), edges, edge_data=data)
    # A few nodes may have no edge. If the first has none, or half, the numbers are likely labels.
    degree = np.bincount(graph.edges.ravel())
    if not degree[0] or 2 * np.count_nonzero(degree) <= nodes:
        raise InputError(
            f"no edge has node {degree.argmin()}, and nodes are numbered from 0: pass "
            "networkx.MultiGraph(edges) if the numbers are labels, or "
            f"jaxmc.Graph(range({nodes}), edges) if that node is alone"
        )
    _check_listed_once(graph.edges)
    return graph


def _check_listed_once(edges: NDArray[np.int32]) -> None:
    """Refuse edges that all come in both directions, which would multiply a count of trees."""
    u, v = edges.T
    if u.sum() == v.sum() and (u != v).any():
        forwards, backwards = (
            np.sort(pair_keys(x, directed=True)) for x in (edges, edges[:, ::-1])
        )
        if np.array_equal(forwards, backwards):
            raise InputError(
                "every edge is given in both directions, so each could be one edge or two parallel "
                "ones: for one keep only those with u < v, and for two give both as u < v"
            )
