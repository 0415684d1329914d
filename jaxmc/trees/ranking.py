"""Trees by rank, in the lexicographic order of their sorted edge numbers (Guenoche 1983).

The trees that hold the first edge come before those that do not, and so on down the edges. How
many hold an edge is read from the Laplacian's adjugate, and contracting or deleting the edge
changes that by a matrix of rank one. All arithmetic is on exact integers.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from jaxmc.errors import InputError, check_integer
from jaxmc.graphs.attributes import Edges, edge_rows
from jaxmc.graphs.convert import GraphLike
from jaxmc.trees.counting import exact, laplacian
from jaxmc.trees.law import Roots, tree_law
from jaxmc.trees.network import Network, as_network

MAX_WORK = 2 * 10**8  # edges times nodes squared


def unrank_tree(
    graph: GraphLike, rank: int, *, root: Roots = None, forest: bool = False
) -> NDArray[np.int32]:
    """The spanning tree of this rank, from 0 to `count_trees` - 1, as sorted rows of its edges."""
    minor = _Minor(as_network(tree_law(graph, root=root, forest=forest)))
    rank, rows = check_integer("the rank", rank, 0, minor.count - 1), []
    for row, holding in minor.edges():
        minor.decide(keep := rank < holding)
        if keep:
            rows.append(row)
        else:
            rank -= holding
    return np.array(rows, np.int32)


def rank_tree(graph: GraphLike, edges: Edges, *, root: Roots = None, forest: bool = False) -> int:
    """The inverse of `unrank_tree`. `edges` are rows of `graph.edges` or pairs of labels."""
    network = as_network(tree_law(graph, root=root, forest=forest))
    rows, minor = set(edge_rows(network.graph, "edges", edges)), _Minor(network)
    if len(rows) != network.size - 1:
        raise InputError(f"a spanning tree has {network.size - 1:,} edges, not {len(rows):,}")
    rank = 0
    for row, holding in minor.edges():
        keep = row in rows
        if holding == (0 if keep else minor.count):
            break
        minor.decide(keep)
        rows.discard(row)
        rank += 0 if keep else holding
    if rows:
        raise InputError("these edges are not a spanning tree: they leave a node without its root")
    return rank


class _Minor:
    """What is left of a network once some of its edges are contracted and others deleted."""

    def __init__(self, network: Network) -> None:
        n, m = network.size, network.graph.num_edges
        if m * n**2 > MAX_WORK:
            raise InputError(
                f"ranking is limited to {MAX_WORK:,} edges times nodes squared, and this graph has "
                f"{m:,} edges and {n:,} nodes: to draw trees use sample_trees"
            )
        self._network = network
        matrix = laplacian(network).toarray()
        matrix[network.root], matrix[:, network.root] = 0, 0
        matrix[network.root, network.root] = 1
        integers = exact(matrix)
        self.count = int(integers.det())
        self._adjugate = (integers.inv() * self.count).numer_denom()[0]

    def edges(self) -> Iterator[tuple[int, int]]:
        """Each edge in turn, and the number of the remaining trees that hold it."""
        arcs, directed = self._network.arcs, self._network.graph.directed
        for row, arc in zip(*np.unique(arcs.edge, return_index=True), strict=True):
            # The edge's part in the Laplacian is the outer product of `leaves` and `across`.
            tail, head = self._unit(arcs.tail[arc]), self._unit(arcs.head[arc])
            across = exact((tail - head)[None])
            leaves = exact(tail[:, None]) if directed else across.transpose()
            self._column, self._row = self._adjugate * leaves, across * self._adjugate
            self._holding = int((across * self._column)[0, 0])
            yield int(row), self._holding

    def decide(self, keep: bool) -> None:
        """Contract the latest edge, or delete it."""
        if 0 < self._holding < self.count:
            count = self._holding if keep else self.count - self._holding
            change = (-self._column if keep else self._column) * self._row
            self._adjugate, self.count = (self._adjugate * count + change) / self.count, count

    def _unit(self, node: int) -> NDArray[Any]:
        nodes = np.arange(self._network.size)
        return ((nodes == node) & (nodes != self._network.root)).astype(int)
