"""Elimination without subtraction on a matrix whose entries lie near its diagonal.

A dense matrix is the widest case. `elimination.py` gives the method.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import as_strided
from numpy.typing import NDArray
from scipy.sparse import coo_array, csgraph, csr_array

PANEL = 64  # nodes eliminated between matrix products
STRIP = 256  # rows in each product, which keeps its result in the cache


class Ordering(NamedTuple):
    """An order of nodes in which arcs are short.

    Attributes:
        reach: for each panel, a place in that order past all its neighbours.
    """

    nodes: NDArray[np.intp]
    reach: NDArray[np.intp]

    @classmethod
    def of(cls, matrix: csr_array, nodes: NDArray[np.intp]) -> "Ordering":
        if not len(nodes):
            return cls(nodes, nodes)
        inner = matrix[nodes][:, nodes]
        order = csgraph.reverse_cuthill_mckee(inner)
        ends = np.argsort(order)[np.array(inner.tocoo().coords)]
        farthest = np.arange(len(nodes))
        np.maximum.at(farthest, ends.min(0), ends.max(0))
        reach = np.maximum.reduceat(farthest, np.arange(0, len(nodes), PANEL)) + 1
        return cls(nodes[order], np.maximum.accumulate(reach))

    @property
    def widths(self) -> NDArray[np.intp]:
        return self.reach - PANEL * np.arange(len(self.reach))

    @property
    def stride(self) -> int:
        """The entries stored for each node."""
        return min(len(self.nodes), 2 * int(self.widths.max(initial=0)))

    @property
    def panels(self) -> list[tuple[int, int, int]]:
        """Each panel's beginning, end and reach."""
        size, reaches = len(self.nodes), enumerate(self.reach.tolist())
        return [(i * PANEL, min((i + 1) * PANEL, size), reach) for i, reach in reaches]

    def zeros(self) -> NDArray[np.float64]:
        """A square matrix, valid only within the band: beyond it, rows overlap in memory."""
        size = len(self.nodes)
        return as_strided(np.zeros(size * (self.stride + 1)), (size, size), (8 * self.stride, 8))


@dataclass(frozen=True, eq=False)
class Band:
    """The factors of the nodes in `ordering`, in its order.

    Attributes:
        arcs: those between the nodes, before any was eliminated.
        factors: below the diagonal, the weights of the arcs into a node as it was eliminated;
            above it, the probabilities of those out of it.
        escape: the probability of its arc to the root.
        stays: how long a walk from it takes, on average, to reach a node that is left.
    """

    ordering: Ordering
    arcs: coo_array
    factors: NDArray[np.float64]
    escape: NDArray[np.float64]
    pivots: NDArray[np.float64]
    stays: NDArray[np.float64]

    @classmethod
    def eliminate(
        cls, matrix: csr_array, ordering: Ordering, root: int, stays: NDArray[np.float64]
    ) -> "Band":
        """Crout's method, a panel at a time. The caller checks the stays."""
        rows, a = matrix[ordering.nodes], ordering.zeros()
        arcs, escape = rows[:, ordering.nodes].tocoo(), rows[:, [root]].toarray().ravel()
        a[arcs.coords] = arcs.data
        pivots, stays = np.empty(len(a)), stays[ordering.nodes]
        for begin, end, reach in ordering.panels:
            for v in range(begin, end):
                done, rest = slice(begin, v), slice(v + 1, reach)
                a[rest, v] += a[rest, done] @ a[done, v]
                out = a[v, rest] + a[v, done] @ a[done, rest]
                escapes = escape[v] + a[v, done] @ escape[done]
                pivots[v] = pivot = out.sum() + escapes
                a[v, rest], escape[v] = out / pivot, escapes / pivot
                stays[v] = (stays[v] + a[v, done] @ stays[done]) / pivot
            panel, rest = slice(begin, end), slice(end, reach)
            escape[rest] += a[rest, panel] @ escape[panel]
            stays[rest] += a[rest, panel] @ stays[panel]
            for top in range(end, reach, STRIP):
                strip = slice(top, min(top + STRIP, reach))
                a[strip, rest] += a[strip, panel] @ a[panel, rest]
        return cls(ordering, arcs, a, escape, pivots, stays)

    def gradient(self, n: int, root: int) -> csr_array:
        """The g of `Elimination.held` at these nodes' arcs, by the recurrence given there."""
        a, g, to_root = self.factors, self.ordering.zeros(), np.zeros(len(self.escape))
        for begin, end, reach in reversed(self.ordering.panels):
            panel, far = slice(begin, end), slice(end, reach)
            g[far, panel] = g[far, far] @ a[panel, far].T
            g[panel, far] = a[far, panel].T @ g[far, far]
            for v in reversed(range(begin, end)):
                near, rest = slice(v + 1, end), slice(v + 1, reach)
                into = a[rest, v].copy()
                g[near, v] = g[near, far] @ a[v, far]
                g[v, near] = a[far, v] @ g[far, near]
                g[rest, v] += g[rest, near] @ a[v, near] + to_root[rest] * self.escape[v]
                free = 1 - into @ g[rest, v]
                g[v, rest] = (free + g[v, rest] + a[near, v] @ g[near, rest]) / self.pivots[v]
                to_root[v] = (free + into @ to_root[rest]) / self.pivots[v]
        row, column = self.arcs.coords
        return self._sparse(n, root, row, column, g[row, column], to_root)

    def triangles(self, n: int, root: int) -> tuple[csr_array, csr_array]:
        """The arcs into and out of the nodes as they were eliminated, as in a `Round`."""

        def above_diagonal(a: NDArray[np.float64], to_root: NDArray[np.float64]) -> csr_array:
            at = [np.empty((0, 2), np.intp)] + [
                begin + np.argwhere(np.triu(a[begin:end, begin:reach], 1))
                for begin, end, reach in self.ordering.panels
            ]
            row, column = np.vstack(at).T
            return self._sparse(n, root, row, column, a[row, column], to_root)

        into = above_diagonal(self.factors.T, np.zeros_like(self.escape))
        return into, above_diagonal(self.factors, self.escape)

    def _sparse(
        self, n: int, root: int, row: Any, column: Any, values: Any, to_root: Any
    ) -> csr_array:
        nodes = self.ordering.nodes
        at = np.r_[nodes[row], nodes], np.r_[nodes[column], np.full_like(nodes, root)]
        return csr_array((np.r_[values, to_root], at), (n, n))
