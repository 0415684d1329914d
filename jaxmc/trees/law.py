"""The arguments that say which trees are meant and how likely each is, checked."""

from dataclasses import dataclass
from functools import cached_property, lru_cache
from numbers import Integral, Real
from typing import Any

import numpy as np
from numpy.typing import NDArray

from jaxmc.errors import InputError
from jaxmc.graphs.attributes import (
    Attribute,
    Edges,
    edge_rows,
    edge_values,
    edge_weights,
    node_values,
)
from jaxmc.graphs.convert import GraphLike, as_graph
from jaxmc.graphs.graph import Graph

Roots = Any  # a node's label, several labels, or None


class Disconnected(InputError):
    """The law has no tree, because some node has no way to a root."""


@dataclass(frozen=True)
class Law:
    """A law on trees: each has the product of its edges' weights. Equal laws hash alike.

    Attributes:
        weight: the bytes of a float64 for each edge, or None if all trees are equally likely.
        logarithmic: whether those are the weights' logarithms.
        roots: the nodes that were asked to be roots.
        include, exclude: rows of `graph.edges`.
        living: for a law on rooted forests, their graph. `graph` then has one more node, which is
            the root, and an edge to it from each of the others.
    """

    graph: Graph
    weight: bytes | None = None
    logarithmic: bool = False
    roots: tuple[int, ...] = ()
    forest: bool = False
    include: tuple[int, ...] = ()
    exclude: tuple[int, ...] = ()
    living: Graph | None = None

    @property
    def values(self) -> NDArray[np.float64]:
        """(m,) `weight` as numbers."""
        return np.ones(self.graph.num_edges) if self.weight is None else np.frombuffer(self.weight)

    @cached_property
    def usable(self) -> NDArray[np.bool]:
        """(m,) whether each edge has weight and is not excluded."""
        usable = self.values > (-np.inf if self.logarithmic else 0)
        if self.exclude:
            usable[list(self.exclude)] = False
        return usable

    def relative(self, rows: NDArray[Any], group: NDArray[Any]) -> NDArray[np.float64]:
        """The weight of each of these edges, over that of the heaviest in its group."""
        values, heaviest = self.values[rows], np.full(group.max(initial=0) + 1, -np.inf)
        np.maximum.at(heaviest, group, values)
        return np.exp(values - heaviest[group]) if self.logarithmic else values / heaviest[group]

    def log_weight(self, rows: NDArray[np.int32]) -> NDArray[np.float64]:
        """The logarithm of the product of the weights, along the last axis of `rows`."""
        if self.weight is None:
            return np.zeros(rows.shape[:-1])
        values = self.values[rows]
        return (values if self.logarithmic else np.log(values)).sum(-1)


def tree_law(
    graph: GraphLike,
    weight: Attribute | None = None,
    log_weight: Attribute | None = None,
    root: Roots = None,
    forest: bool = False,
    include: Edges = (),
    exclude: Edges = (),
) -> Law:
    """The law of `sample_trees`, which describes these arguments."""
    graph = as_graph(graph)
    for name, edges in {"include": include, "exclude": exclude}.items():
        if isinstance(edges, tuple) and len(edges) == 2 and isinstance(edges[0], Integral):
            raise InputError(
                f"{name}={edges} is ambiguous: write [{edges}] for the edge between two nodes, "
                f"or {list(edges)} for two rows of graph.edges"
            )
    return Law(
        graph,
        _weight(graph, weight, log_weight),
        log_weight is not None,
        () if root is None else _roots(graph, root),
        bool(forest),
        edge_rows(graph, "include", include),
        edge_rows(graph, "exclude", exclude),
    )


def forest_law(law: Law, killing: Attribute) -> Law:
    """Rooted forests, as the trees of a graph with a cemetery that a killed walk steps to."""
    graph, n = law.graph, law.graph.num_nodes
    if isinstance(killing, Real) or getattr(killing, "shape", None) == ():
        killing = np.full(n, killing)
    rates = node_values(graph, killing).astype(np.float64)
    for node in np.flatnonzero(~np.isfinite(rates) | (rates < 0))[:1]:
        raise InputError(
            f"node {graph.labels[node]!r} has the killing rate {rates[node]}: rates must be finite "
            "and not negative"
        )
    with np.errstate(divide="ignore"):
        weight = np.r_[law.values, np.log(rates) if law.logarithmic else rates].tobytes()
    return Law(with_cemetery(graph), weight, law.logarithmic, (n,), living=graph)


@lru_cache(maxsize=1)  # so that the same arguments give an equal law
def with_cemetery(graph: Graph) -> Graph:
    """The graph with one more node, and after its own edges one from each node to that."""
    n = graph.num_nodes
    edges = np.vstack([graph.edges, np.column_stack([np.arange(n), np.full(n, n)])])
    return Graph((*graph.labels, object()), edges, directed=graph.directed)


def _weight(graph: Graph, weight: Attribute | None, log_weight: Attribute | None) -> bytes | None:
    if log_weight is None:
        return None if weight is None else edge_weights(graph, weight).tobytes()
    if weight is not None:
        raise InputError("give weight or log_weight, not both")
    logs = edge_values(graph, log_weight).astype(np.float64)
    for row in np.flatnonzero(~(logs < np.inf))[:1]:
        raise InputError(
            f"edge {graph.edge_name(row)} has log weight {logs[row]}: it must be finite or -inf"
        )
    return logs.tobytes()


def _roots(graph: Graph, root: Roots) -> tuple[int, ...]:
    """One label, or several. What could be either, such as a tuple, is one label."""
    try:
        return (graph.node_number(root),)
    except InputError:
        like_a_label = isinstance(root, str | bytes | type(graph.labels[0]))
        if like_a_label or not np.iterable(root):
            raise
    numbers = list(map(graph.node_number, root))
    if not numbers:
        raise InputError("root must name at least one node")
    return tuple(sorted(numbers) if isinstance(root, set | frozenset) else dict.fromkeys(numbers))
