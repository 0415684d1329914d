"""The graph that every sampler takes."""

from collections.abc import Hashable, Mapping
from contextlib import suppress
from dataclasses import KW_ONLY, dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from jaxmc.errors import InputError

MAX_NODES = 100_000_000
MAX_EDGES = 200_000_000


def pair_keys(ends: NDArray[Any], directed: bool = False) -> NDArray[np.int64]:
    """An integer for each row of (m, 2) `ends`, equal just where rows join the same nodes."""
    u, v = ends.T if directed else (np.minimum(*ends.T), np.maximum(*ends.T))
    return u.astype(np.int64) << 32 | v


def check_size(nodes: int, edges: float) -> None:
    """Refuse a graph past the limits, before anything is allocated for it."""
    if nodes > MAX_NODES or edges > MAX_EDGES:
        raise InputError(
            f"a graph of {nodes:,} nodes and {round(edges):,} edges is past the limit of "
            f"{MAX_NODES:,} nodes and {MAX_EDGES:,} edges"
        )


@dataclass(frozen=True, eq=False, repr=False)
class Graph:
    """A graph with numbered nodes and edges. `as_graph` and `read_graph` make one.

    Attributes:
        labels: (n,) the user's name for each node.
        edges: (m, 2) node numbers. Repeated rows are parallel edges. A self-loop keeps its row,
            but lies in no tree and no path.
        directed: whether each row is an arc from its first node to its second.
        node_data, edge_data: attributes by name, each with an entry for every node or edge, and
            None where one is missing.
        graph_data: what a file says of the whole graph. The `t` and `l` lines of a DIMACS file
            give "terminals", two labels, and "max_length".
        corners: two opposite corners, if the graph was made by `grid`.
    """

    labels: tuple[Hashable, ...]
    edges: NDArray[Any]  # any integer dtype; `__post_init__` converts it to int32
    _: KW_ONLY
    directed: bool = False
    node_data: Mapping[str, NDArray[Any]] = field(default_factory=dict)
    edge_data: Mapping[str, NDArray[Any]] = field(default_factory=dict)
    graph_data: Mapping[str, Any] = field(default_factory=dict)
    corners: tuple[int, int] | None = None

    def __post_init__(self) -> None:
        edges = np.asarray(self.edges).reshape(-1, 2)
        check_size(len(self.labels), len(edges))
        if not len(self.labels):
            raise InputError("the graph has no nodes")
        if edges.size and not 0 <= edges.min() <= edges.max() < len(self.labels):
            raise InputError(f"edges must hold node numbers from 0 to {len(self.labels) - 1}")
        # Tables derived from a graph are cached, so it owns its edges and they cannot change.
        edges = edges.astype(np.int32, order="C")
        edges.flags.writeable = False
        object.__setattr__(self, "edges", edges)
        object.__setattr__(self, "labels", tuple(self.labels))

    @property
    def num_nodes(self) -> int:
        return len(self.labels)

    @property
    def num_edges(self) -> int:
        return len(self.edges)

    def node_number(self, label: Hashable) -> int:
        """The number of the node with this label."""
        plain = label.tolist() if hasattr(label, "tolist") else label
        with suppress(KeyError, TypeError):
            return self._numbers[tuple(plain) if isinstance(plain, list) else plain]
        alike = [x for x in self.labels if str(x).casefold() == str(label).casefold()]
        if alike:
            raise InputError(f"unknown node {label!r}: did you mean {alike[0]!r}?")
        examples = ", ".join(map(repr, self.labels[:3]))
        raise InputError(f"unknown node {label!r}: the graph's labels begin {examples}")

    @cached_property
    def _numbers(self) -> dict[Hashable, int]:
        return {label: number for number, label in enumerate(self.labels)}

    def edge_name(self, row: int | np.integer) -> str:
        """An edge as messages give it."""
        return (">" if self.directed else "-").join(repr(self.labels[v]) for v in self.edges[row])

    def across(self, rows: NDArray[Any], nodes: NDArray[Any]) -> NDArray[np.int32]:
        """The other end of each edge, given one."""
        return (self.edges[rows, 0] + self.edges[rows, 1] - nodes).astype(np.int32)

    @cached_property
    def arcs(self) -> "Arcs":
        """The ways along every edge but the self-loops: two each, or one in a directed graph."""
        rows = np.flatnonzero(self.edges[:, 0] != self.edges[:, 1]).astype(np.int32)
        ends = self.edges[rows]
        if self.directed:
            return Arcs.of(self.num_nodes, ends[:, 0], ends[:, 1], rows)
        return Arcs.of(self.num_nodes, ends.ravel(), ends[:, ::-1].ravel(), rows.repeat(2))

    def __repr__(self) -> str:
        directed = ", directed" if self.directed else ""
        return f"Graph({self.num_nodes:,} nodes, {self.num_edges:,} edges{directed})"


@dataclass(frozen=True, eq=False)
class Arcs:
    """Adjacency lists: the arcs out of node v are numbered `first[v]` to `first[v + 1] - 1`."""

    first: NDArray[np.int32]
    tail: NDArray[np.int32]
    head: NDArray[np.int32]
    edge: NDArray[np.int32]  # the row of `Graph.edges`

    @classmethod
    def of(cls, n: int, tail: NDArray[Any], head: NDArray[Any], edge: NDArray[Any]) -> "Arcs":
        """Group arcs by tail, keeping their order otherwise."""
        order = np.argsort(tail, kind="stable")
        first = np.r_[0, np.bincount(tail, minlength=n).cumsum()].astype(np.int32)
        return cls(first, tail[order], head[order], edge[order])

    def joining(self, tail: int, head: int) -> NDArray[np.int32]:
        """The edges that lead from one node to another, in order."""
        out = slice(self.first[tail], self.first[tail + 1])
        return self.edge[out][self.head[out] == head]

    def keep(self, kept: NDArray[np.bool]) -> "Arcs":
        """Only the arcs where `kept` is true."""
        if kept.all():
            return self
        return Arcs.of(self.num_nodes, self.tail[kept], self.head[kept], self.edge[kept])

    def merge(self, merged: NDArray[Any]) -> "Arcs":
        """The arcs between groups of nodes, given each node's group."""
        tail, head = merged[self.tail].astype(np.int32), merged[self.head].astype(np.int32)
        kept = tail != head
        return Arcs.of(int(merged.max()) + 1, tail[kept], head[kept], self.edge[kept])

    @property
    def num_nodes(self) -> int:
        return len(self.first) - 1

    @property
    def degree(self) -> NDArray[np.int32]:
        return np.diff(self.first)

    @cached_property
    def matrix(self) -> csr_array:
        """The arcs as `scipy.sparse.csgraph` takes them."""
        shape = self.num_nodes, self.num_nodes
        return csr_array((np.ones(len(self.head)), self.head, self.first), shape, copy=True)
