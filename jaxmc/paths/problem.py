"""What is to be counted, on the part of the graph that a counted path can use."""

from collections.abc import Hashable, Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import networkx as nx
import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csgraph, csr_array

from jaxmc.errors import InputError
from jaxmc.graphs.graph import Graph
from jaxmc.paths.between import block_between

MAX_EDGES = 500_000  # within reach of the ends
MAX_DOMINATED_ARCS = 40_000  # finding dominators takes about a second here, and is optional

Integers = NDArray[np.integer[Any]]


@dataclass(frozen=True, eq=False)
class Problem:
    """Count the simple paths of `least` to `most` edges, where `least` is at least 1.

    Attributes:
        graph: the user's graph.
        nodes: the number in `graph` of each node here.
        tail, head, ways: the distinct arcs, sorted, and how many parallel edges each stands for.
            An undirected edge is two arcs, or one if no path can take it the other way.
        source, target: the ends, or None where any node will do.
    """

    graph: Graph
    nodes: Integers
    tail: Integers
    head: Integers
    ways: Integers
    source: int | None
    target: int | None
    least: int
    most: int

    @classmethod
    def of(
        cls, graph: Graph, source: int | None, target: int | None, least: int, most: int
    ) -> "Problem":
        """The problem without the arcs that are known to lie on no path. None may be left."""
        n, arcs = graph.num_nodes, graph.arcs
        ways = np.ones(len(arcs.tail), np.int64)
        problem = cls(graph, np.arange(n), arcs.tail, arcs.head, ways, source, target, least, most)
        problem = problem._within_reach()._bundled()
        if problem.num_edges > MAX_EDGES:
            raise InputError(
                f"there are {problem.num_edges:,} edges within reach of the ends, past the limit "
                f"of {MAX_EDGES:,} for counting paths"
            )
        if target is not None and not graph.directed and len(problem.tail):
            block = block_between(problem.edges, *problem.ends)
            problem = problem._keeping(np.isin(problem.tail, block) & np.isin(problem.head, block))
        if 0 < len(problem.tail) <= MAX_DOMINATED_ARCS:
            problem = problem._keeping(~problem._doubling_back())._within_reach()
        return replace(problem, most=min(most, problem.size - 1))

    @property
    def size(self) -> int:
        return len(self.nodes)

    @property
    def ends(self) -> tuple[int, int]:
        assert self.source is not None
        assert self.target is not None
        return self.source, self.target

    @property
    def empty(self) -> bool:
        """Whether there is plainly no path to count. No method takes such a problem."""
        return not len(self.tail) or self.least > self.most

    @property
    def limited(self) -> bool:
        """Whether the lengths asked for may leave some path out."""
        return self.least > 1 or self.most < self.size - 1

    @property
    def both_ways(self) -> bool:
        """Whether following the arcs finds each path twice, once from each end."""
        return self.source is None and not self.graph.directed

    @cached_property
    def edge_arcs(self) -> Integers:
        """One arc for each edge."""
        if self.graph.directed:
            return np.arange(len(self.tail))
        return np.flatnonzero((self.tail < self.head) | (self.reverse < 0))

    @property
    def edges(self) -> Integers:
        return np.column_stack([self.tail, self.head])[self.edge_arcs]

    @property
    def num_edges(self) -> int:
        return len(self.edge_arcs)

    @cached_property
    def first(self) -> Integers:
        """The arcs out of node v are numbered `first[v]` to `first[v + 1] - 1`."""
        return np.searchsorted(self.tail, np.arange(self.size + 1))

    @cached_property
    def reverse(self) -> Integers:
        """The arc that goes back along each, or -1."""
        keys, back = self.tail * self.size + self.head, self.head * self.size + self.tail
        place = np.searchsorted(keys, back).clip(max=len(keys) - 1)
        return np.where(keys[place] == back, place, -1)

    @cached_property
    def matrix(self) -> csr_array:
        return csr_array((np.ones(len(self.tail)), (self.tail, self.head)), (self.size, self.size))

    @cached_property
    def to_target(self) -> NDArray[np.float64]:
        return self._distances(self.matrix.T, self.target)

    def labels(self, path: Iterable[int]) -> list[Hashable]:
        return [self.graph.labels[self.nodes[node]] for node in path]

    def _distances(self, matrix: Any, end: int | None) -> NDArray[np.float64]:
        if end is None:
            return np.zeros(self.size)
        return csgraph.dijkstra(matrix, indices=end, unweighted=True, limit=self.most)

    def _within_reach(self) -> "Problem":
        from_source = self._distances(self.matrix, self.source)
        near = from_source[self.tail] + 1 + self.to_target[self.head] <= self.most
        for end, side in (self.source, self.head), (self.target, self.tail):
            if end is not None:
                near &= side != end
        return self._keeping(near)

    def _bundled(self) -> "Problem":
        keys, ways = np.unique(self.tail * self.size + self.head, return_counts=True)
        return replace(self, tail=keys // self.size, head=keys % self.size, ways=ways)

    def _keeping(self, arcs: NDArray[np.bool]) -> "Problem":
        """Only these arcs, their nodes and the ends."""
        tail, head, ends = self.tail[arcs], self.head[arcs], (self.source, self.target)
        kept = np.zeros(self.size, bool)
        kept[tail] = kept[head] = kept[[end for end in ends if end is not None]] = True
        number = kept.cumsum() - 1
        source, target = (None if end is None else int(number[end]) for end in ends)
        arrays = self.nodes[kept], number[tail], number[head], self.ways[arcs]
        return Problem(self.graph, *arrays, source, target, self.least, self.most)

    def _doubling_back(self) -> NDArray[np.bool]:
        """The arcs into a node that a path must have passed, or out of one that it has yet to.

        Without them, blocks in series are separate strongly connected components.
        """
        back = np.zeros(len(self.tail), bool)
        if self.source is not None:
            back |= self._dominated(self.source, self.tail, self.head)
        if self.target is not None:
            back |= self._dominated(self.target, self.head, self.tail)
        return back

    def _dominated(self, root: int, tail: Integers, head: Integers) -> NDArray[np.bool]:
        """For each arc, whether every way from `root` to its tail passes its head."""
        arcs = nx.DiGraph(zip(tail.tolist(), head.tolist(), strict=True))
        arcs.add_node(root)
        above = nx.immediate_dominators(arcs, root)
        tree = nx.DiGraph((parent, node) for node, parent in above.items() if node != root)
        tree.add_node(root)
        before, after = np.zeros((2, self.size), int)
        before[list(nx.dfs_preorder_nodes(tree, root))] = np.arange(len(tree))
        after[list(nx.dfs_postorder_nodes(tree, root))] = np.arange(len(tree))
        return (before[head] < before[tail]) & (after[head] > after[tail])


@dataclass(frozen=True)
class Exact:
    """An exact count.

    Attributes:
        log_counts: by length from 0, or None if there would be too many lengths to hold.
        examples: paths drawn uniformly and independently, as lists of a problem's nodes.
    """

    count: int
    log_counts: NDArray[np.float64] | None
    examples: list[list[int]]
