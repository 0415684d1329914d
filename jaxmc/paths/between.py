"""The part of a graph that matters to the simple paths between two nodes."""

from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any

import networkx as nx
import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csgraph

from jaxmc.graphs.graph import Graph
from jaxmc.graphs.structure import components


@dataclass(frozen=True)
class Core:
    """A smaller graph whose simple paths between `ends` stand one for one for those of `whole`.

    If it has no edge, there is exactly one path.
    """

    graph: Graph
    ends: tuple[int, int]
    whole: Graph
    whole_ends: tuple[int, int]
    rows: NDArray[np.intp]  # the edges of the whole graph that lie on some path
    follows: NDArray[np.intp]  # the core's edge that each goes with, or -1 if it is on every path

    @classmethod
    def of(cls, whole: Graph, source: int, target: int, *, series: bool) -> "Core":
        """Keep the blocks between two connected nodes, and contract their bridges.

        With `series`, a run of edges through nodes of degree 2 also becomes one edge.
        """
        block = block_between(whole.edges, source, target)
        loop = whole.edges[:, 0] == whole.edges[:, 1]
        rows = np.flatnonzero(np.isin(whole.edges, block).all(1) & ~loop)
        useful = Graph(whole.labels, whole.edges[rows])

        bridges = set(map(frozenset, nx.bridges(nx.MultiGraph(useful.edges.tolist()))))
        bridge = np.array([frozenset(edge) in bridges for edge in useful.edges.tolist()], bool)
        leader = _leaders(useful, source, target) if series else np.arange(len(rows))
        kept = ~bridge & (leader == np.arange(len(rows)))
        merged = components(Graph(whole.labels, useful.edges[~kept]))
        nodes, ends = np.unique(
            merged[np.r_[source, target, useful.edges[kept].ravel()]], False, True
        )
        graph = Graph(tuple(range(len(nodes))), ends[2:].astype(np.int32))
        follows = np.where(bridge, -1, kept.cumsum()[leader] - 1)
        return cls(graph, (int(ends[0]), int(ends[1])), whole, (source, target), rows, follows)

    def path(self, present: NDArray[Any]) -> list[Hashable]:
        """The labels along a path of the whole graph, from a flag for each edge of the core."""
        rows = self.rows[np.append(present, True)[self.follows]]
        return labels_along(self.whole, self.whole.edges[rows], self.whole_ends[0])


def block_between(edges: NDArray[Any], source: int, target: int) -> list[int]:
    """The nodes that lie on some simple path between two connected nodes."""
    # They are those that share a cycle with a detour through a new node, -1.
    closed = nx.Graph([*edges.tolist(), (source, -1), (-1, target)])
    return list(next(block for block in nx.biconnected_components(closed) if -1 in block) - {-1})


def labels_along(graph: Graph, edges: NDArray[Any], source: int) -> list[Hashable]:
    """The labels in order along a path, from its edges in any order."""
    links = Graph(graph.labels, edges).arcs.matrix
    nodes = csgraph.breadth_first_order(links, source, return_predecessors=False)
    return [graph.labels[node] for node in nodes]


def _leaders(graph: Graph, source: int, target: int) -> NDArray[np.intp]:
    """For each edge, the first of those in series with it."""
    arcs = graph.arcs
    passed = np.setdiff1d(np.flatnonzero(arcs.degree == 2), [source, target])
    pairs = arcs.edge[arcs.first[passed, None] + np.arange(2)]
    run = components(Graph(tuple(range(graph.num_edges)), pairs))
    return np.unique(run, return_index=True)[1][run]
