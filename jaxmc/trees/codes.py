"""How a batch holds its trees: a row of numbers for each, and a code that says what they mean."""

from collections.abc import Iterable
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from jaxmc.graphs.graph import Graph
from jaxmc.graphs.rooted import orient
from jaxmc.trees.law import Law
from jaxmc.trees.network import Network, Pruning

Rows = NDArray[np.integer]  # (count, any length)


class Code:
    """The code of a file, in which a tree is its edges. An old file does not hold its `law`."""

    def __init__(self, graph: Graph, roots: NDArray[np.intp], law: Law | None) -> None:
        self.graph, self.roots, self.law = graph, roots, law

    def edges(self, rows: Rows) -> NDArray[np.int32]:
        """Each tree's rows of `graph.edges`."""
        return rows.astype(np.int32, copy=False)

    def parents(self, rows: Rows) -> NDArray[np.int32]:
        """Each tree's parents, as nodes of the graph."""
        n = self.graph.num_nodes
        offset = offsets(len(rows), n)
        ends = self.graph.edges[self.edges(rows)] + offset[..., None]
        joint = orient(offset.size * n, ends.reshape(-1, 2), (self.roots + offset).ravel())
        return np.maximum(joint.reshape(-1, n) - offset, -1).astype(np.int32)

    def edge_counts(self, pieces: Iterable[Rows]) -> NDArray[np.int64]:
        """How many of the trees hold each edge."""
        counts = np.zeros(self.graph.num_edges, np.int64)
        for rows in pieces:
            np.add.at(counts, self.edges(rows).ravel(), 1)
        return counts


class ArcCode(Code):
    """The code of a sampler, which leaves a number at each node of a network or of its `pruning`.

    The number is 0 at the root. Otherwise it is an arc, numbered from 1, that leads `upward` from
    the node to its parent, or else the other way. Pruning does not change the order of `edges`.
    """

    def __init__(self, network: Network, pruning: Pruning | None, upward: bool = True) -> None:
        super().__init__(network.graph, network.roots, network.law)
        self.network, self.pruning, self.upward = network, pruning, upward
        self.walked = pruning.network if pruning else network
        self.dtype = np.min_scalar_type(len(self.walked.arcs.edge))
        self.width = self.walked.size

    def encode_rows(self, cells: Rows) -> Rows:
        """Return the rows for what a sampler left at the nodes, which in this code is the same."""
        return cells

    def edges(self, rows: Rows) -> NDArray[np.int32]:
        fixed = self.network.fixed
        drawn = np.delete(self._edge.take(self._unpruned(rows), mode="clip"), self.network.root, 1)
        return np.hstack([drawn, np.tile(fixed, (len(drawn), 1))]) if len(fixed) else drawn

    def parents(self, rows: Rows) -> NDArray[np.int32]:
        network = self.network
        if len(network.fixed):  # which way an included edge leads depends on the rest of the tree
            return super().parents(rows)
        parents = self._parent.take(self._unpruned(rows), mode="clip")
        return parents if len(network.roots) == 1 else parents.take(network.group, 1)

    def from_unpruned(self, row: NDArray[Any]) -> NDArray[Any]:
        """One tree's row, given that of the same network without pruning."""
        if self.pruning is None:
            return row
        return np.searchsorted(self.pruning.arcs, row[self.pruning.free] - 1, "right")

    def _unpruned(self, rows: Rows) -> Rows:
        """A column for every node of `network`. The forced arcs are numbered after the others."""
        if self.pruning is None or not len(self.pruning.forced):
            return rows
        column, forced = self._columns
        return rows.take(column, 1, mode="clip") + forced

    @cached_property
    def _columns(self) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
        """For each node its column, or if its arc is forced the root's, and that arc's number."""
        assert self.pruning
        free = self.pruning.free
        column = np.where(free, free.cumsum() - 1, self.walked.root)
        return column, np.where(free, 0, len(self.pruning.arcs) + (~free).cumsum())

    @cached_property
    def _arcs(self) -> Any:
        """The arcs of `network`, in the order of their numbers."""
        return np.r_[self.pruning.arcs, self.pruning.forced] if self.pruning else slice(None)

    @cached_property
    def _edge(self) -> NDArray[np.int32]:
        return np.concatenate([NONE, self.network.arcs.edge[self._arcs]])

    @cached_property
    def _parent(self) -> NDArray[np.int32]:
        network, arcs = self.network, self.network.arcs
        child, parent = (arcs.tail, arcs.head) if self.upward else (arcs.head, arcs.tail)
        if len(network.roots) > 1:  # which root an arc ends at is told by its edge
            nodes = np.unique(network.group, return_index=True)[1]
            parent = network.graph.across(arcs.edge, nodes[child])
        return np.concatenate([NONE, parent[self._arcs]])


NONE = np.array([-1], np.int32)  # the edge and the parent of a root


def offsets(count: int, n: int) -> NDArray[np.intp]:
    """A column that, added to the node numbers of `count` trees, makes them one forest."""
    return n * np.arange(count)[:, None]
