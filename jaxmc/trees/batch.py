"""A batch of trees or of rooted forests, and one of them."""

import os
from collections.abc import Callable, Hashable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from numbers import Integral
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self, overload

import numpy as np
from numpy.typing import NDArray

from jaxmc.errors import InputError, check_integer
from jaxmc.graphs.attributes import Attribute, node_values
from jaxmc.graphs.convert import Exporter
from jaxmc.graphs.graph import Graph
from jaxmc.graphs.rooted import over_subtrees, sum_to_root
from jaxmc.trees.codes import Code, Rows, offsets
from jaxmc.trees.elimination import eliminated
from jaxmc.trees.network import as_network
from jaxmc.trees.tracing import refuse_tracers

if TYPE_CHECKING:
    import networkx as nx

PIECE = 2**16  # nodes times trees worked on at once, which stay in the cache


@dataclass(frozen=True, eq=False, repr=False)
class Trees:
    """Spanning trees of one graph.

    `trees[3]` is a `Tree`, and so is each item of a loop. A slice, a list of places or a boolean
    mask gives a smaller batch.

    Attributes:
        numbers: (count,) each tree's place in the seed's endless sequence.
        steps: (count,) the random walk's steps, and 0 for a tree drawn by determinants. Under
            Aldous-Broder this is the cover time.
        method: what drew them, which is "wilson+determinant" if `auto` used both.
    """

    numbers: NDArray[np.int64]
    steps: NDArray[np.int64]
    method: str
    seed: int | None
    backend: str
    _rows: Rows
    _code: Code

    def __len__(self) -> int:
        return len(self.steps)

    @overload
    def __getitem__(self, which: int | np.integer) -> "Tree": ...
    @overload
    def __getitem__(self, which: slice | list[int] | NDArray[Any]) -> Self: ...
    def __getitem__(self, which: Any) -> "Tree | Self":
        if isinstance(which, Integral) or getattr(which, "ndim", None) == 0:
            if not -len(self) <= which < len(self):
                raise IndexError(f"there is no tree {which} in a batch of {len(self):,}")
            return Tree(self[[which]])
        numbers = self.numbers[which]
        if numbers.ndim != 1:
            raise IndexError("index a batch by an integer, a slice, a list or a boolean mask")
        return replace(self, numbers=numbers, steps=self.steps[which], _rows=self._rows[which])

    def __iter__(self) -> Iterator["Tree"]:
        return (self[place] for place in range(len(self)))

    @property
    def start(self) -> int:
        """The number of the first tree."""
        return int(self.numbers[0]) if len(self) else 0

    @property
    def graph(self) -> Graph:
        return self._code.graph

    @property
    def roots(self) -> list[Any]:
        """The root's label, or for a forest one for each of its trees."""
        return [self.graph.labels[root] for root in self._code.roots]

    @cached_property
    def parents(self) -> NDArray[np.int32]:
        """(count, n) each node's neighbour towards the root, and -1 at a root."""
        return self._by_pieces(self._parents)

    @cached_property
    def edges(self) -> NDArray[np.int32]:
        """(count, n - 1) rows of `graph.edges`. A forest of c trees has n - c."""
        return self._by_pieces(self._edges)

    @cached_property
    def root_of(self) -> NDArray[np.int32]:
        """(count, n) the number of the root that each node's parents lead to."""

        def roots(rows: Rows) -> NDArray[np.int32]:
            parents = self._parents(rows)
            own = (parents < 0) * np.arange(parents.shape[1], dtype=np.int32)
            return sum_to_root(_joined(parents), own.ravel()).reshape(parents.shape)

        return self._by_pieces(roots)

    @cached_property
    def log_probability(self) -> NDArray[np.float64]:
        """(count,) the natural logarithm of the chance with which each tree is drawn."""
        law = self._code.law
        if law is None:
            raise InputError("a file of format 1 does not hold the weights that its trees had")
        weights = self._by_pieces(lambda rows: law.log_weight(self._code.edges(rows)))
        return weights - eliminated(as_network(law)).log_count

    def edge_counts(self) -> NDArray[np.int64]:
        """(m,) how many of the trees hold each edge."""
        counts = self._code.edge_counts(self._rows[piece] for piece in self._pieces())
        return counts[: self.graph.num_edges]

    def subtree_sums(self, values: Attribute) -> NDArray[Any]:
        """(count, n) for each node, the sum of `values` over it and all its descendants.

        That is what cutting the edge to its parent would split off. `values` is the name of a
        node attribute, or a finite number for each node.
        """
        refuse_tracers("Trees.subtree_sums", "subtree_sums", values)
        given = node_values(self.graph, values)
        for node in np.flatnonzero(~np.isfinite(given))[:1]:
            label = self.graph.labels[node]
            raise InputError(f"node {label!r} has the value {given[node]}, which cannot be summed")

        def sums(rows: Rows) -> NDArray[Any]:
            parents = self._parents(rows)
            joint = over_subtrees(np.add, _joined(parents), np.tile(given, len(rows)))
            return joint.reshape(parents.shape)

        return self._by_pieces(sums)

    def to_networkx(self, index: int = 0) -> "nx.Graph":
        """One tree of the batch, with the graph's own labels, directions and attributes."""
        index = check_integer("the tree's index", index, -len(self), len(self) - 1)
        return self._exporter.subgraph(self[index].edges)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a .npz file, which `read_trees` reads, or a .csv file with a row for each edge."""
        from jaxmc.trees.storage import save_trees  # which imports this module

        save_trees(self, Path(path))

    def _edges(self, rows: Rows) -> NDArray[np.int32]:
        return self._code.edges(rows)

    def _parents(self, rows: Rows) -> NDArray[np.int32]:
        return self._code.parents(rows)

    @cached_property
    def _exporter(self) -> Exporter:
        return Exporter(self.graph)

    def _pieces(self) -> list[slice]:
        size = max(1, PIECE // self.graph.num_nodes)
        return [slice(i, i + size) for i in range(0, len(self), size)]

    def _by_pieces(self, function: Callable[[Rows], NDArray[Any]]) -> NDArray[Any]:
        """`function(self._rows)`, without temporary arrays of that size."""
        pieces = self._pieces()
        if len(pieces) < 2:
            return function(self._rows)
        empty = function(self._rows[:0])
        result = np.empty((len(self), *empty.shape[1:]), empty.dtype)
        for piece in pieces:
            result[piece] = function(self._rows[piece])
        return result

    def __repr__(self) -> str:
        name, about = type(self).__name__, f"method={self.method!r}, seed={self.seed}"
        return f"{name}({len(self):,} of {self.graph}, {about})"


class Forests(Trees):
    """Rooted forests of one graph, each with roots of its own. It offers all that `Trees` does.

    `edges` is (count, n): the row of `graph.edges` from each node to its parent, and -1 at a root.
    """

    @property
    def graph(self) -> Graph:
        law = self._code.law
        assert law is not None
        return law.living or law.graph

    @property
    def roots(self) -> list[Any]:
        """For each forest, a list of its roots' labels."""
        return [forest.roots for forest in self]

    def _edges(self, rows: Rows) -> NDArray[np.int32]:
        edges = self._code.edges(rows)
        return np.where(edges < self.graph.num_edges, edges, -1)

    def _parents(self, rows: Rows) -> NDArray[np.int32]:
        parents = self._code.parents(rows)[:, :-1]
        return np.where(parents < self.graph.num_nodes, parents, -1)


@dataclass(frozen=True, eq=False, repr=False)
class Tree:
    """One tree or forest of a batch. It has the batch's arrays, without their first axis.

    Attributes:
        batch: the same, as a batch of one.
    """

    batch: Trees

    @property
    def graph(self) -> Graph:
        return self.batch.graph

    @property
    def number(self) -> int:
        """Its place in the seed's sequence."""
        return self.batch.start

    @property
    def steps(self) -> int:
        return int(self.batch.steps[0])

    @property
    def edges(self) -> NDArray[np.int32]:
        """The rows of `graph.edges` that it holds."""
        edges = self.batch.edges[0]
        return edges[edges >= 0]

    @property
    def parents(self) -> NDArray[np.int32]:
        return self.batch.parents[0]

    @property
    def roots(self) -> list[Hashable]:
        return [self.graph.labels[root] for root in np.flatnonzero(self.parents < 0)]

    @property
    def root_of(self) -> NDArray[np.int32]:
        return self.batch.root_of[0]

    @property
    def log_probability(self) -> float:
        return float(self.batch.log_probability[0])

    def subtree_sums(self, values: Attribute) -> NDArray[Any]:
        return self.batch.subtree_sums(values)[0]

    def to_networkx(self) -> "nx.Graph":
        return self.batch.to_networkx()

    def save(self, path: str | os.PathLike[str]) -> None:
        self.batch.save(path)

    def __repr__(self) -> str:
        return f"Tree(number {self.number:,} of {self.graph}, seed={self.batch.seed})"


def _joined(parents: NDArray[np.int32]) -> NDArray[np.intp]:
    """The parents of several trees, as those of one forest."""
    return np.where(parents < 0, -1, parents + offsets(*parents.shape)).ravel()


def all_of(methods: Iterable[str]) -> str:
    """The `method` of several batches together, such as "wilson+determinant"."""
    return "+".join(sorted({name for each in methods for name in each.split("+") if name})[::-1])
