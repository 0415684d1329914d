"""The bonds of a spin model, on a periodic square lattice or any graph."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from numbers import Number
from typing import Any

import numpy as np
from jax import Array, lax
from numpy.typing import NDArray

from jaxmc.errors import InputError, check_integer
from jaxmc.graphs.convert import GraphLike, as_graph
from jaxmc.graphs.graph import Graph
from jaxmc.local import get

MAX_SIDE = 128
MAX_SIZE = 2 * MAX_SIDE**2  # nodes, and edges
ROW = 8  # neighbours that are unrolled; a site with more takes several turns of a loop


@dataclass(frozen=True)
class Bonds:
    """Equal for graphs with the same edges in the same order, which can then share a model."""

    graph: Graph = field(compare=False)
    shape: tuple[int, ...]  # of a state, as users see it
    edges: bytes

    @classmethod
    def of(cls, given: int | GraphLike) -> "Bonds":
        """On a lattice, bond [0, y, x] leads from (y, x) to the left, and [1, y, x] upwards."""
        if isinstance(given, Number):
            side = check_integer("the side of a lattice", given, 2, MAX_SIDE)
            sites = np.arange(side**2).reshape(side, side)
            ends = np.stack([[sites, sites], [np.roll(sites, 1, 1), np.roll(sites, 1, 0)]], -1)
            graph = Graph(tuple(range(side**2)), ends.astype(np.int32))
            return cls(graph, (side, side), graph.edges.tobytes())
        graph = as_graph(given)
        if graph.directed:
            raise InputError("bonds have no direction: make the graph undirected (--undirected)")
        if not graph.num_edges:
            raise InputError("the graph has no edges, so its spins have no energy")
        if max(graph.num_nodes, graph.num_edges) > MAX_SIZE:
            raise InputError(f"{graph} is past the limit of {MAX_SIZE:,} spins or bonds")
        return cls(graph, (graph.num_nodes,), graph.edges.tobytes())

    @property
    def name(self) -> str:
        size = f" on {self.graph.num_nodes:,} nodes and {self.graph.num_edges:,} edges"
        return f":{self.shape[0]}" if self.lattice else size

    @property
    def lattice(self) -> bool:
        return len(self.shape) == 2

    @property
    def degree(self) -> NDArray[np.int32]:
        """Of each site, without self-loops."""
        return self.graph.arcs.degree

    def over[Total](
        self, site: Array, step: Callable[[Total, Array, Array, Any], Total], total: Total
    ) -> Total:
        """Pass `total` through `step(total, neighbour, edge, real)` for each bond of a site.

        Lists are padded with the site itself, for which `real` is false.
        """
        first, neighbours, edges = self.rows
        padded = (self.degree != neighbours.shape[1]).any()

        def row(number: Array, total: Total) -> Total:
            for other, edge in zip(get(neighbours, number), get(edges, number), strict=True):
                total = step(total, other, edge, other != site if padded else True)
            return total

        if len(neighbours) == self.graph.num_nodes:
            return row(site, total)
        return lax.fori_loop(get(first, site), get(first, site + 1), row, total)

    @cached_property
    def rows(self) -> tuple[NDArray[np.int32], ...]:
        """Each site's first row, and the neighbours and edges in each row."""
        arcs, width = self.graph.arcs, min(max(int(self.degree.max()), 1), ROW)
        counts = np.maximum(-(-self.degree // width), 1)
        first = np.r_[0, counts.cumsum()].astype(np.int32)
        neighbours = np.arange(len(counts), dtype=np.int32).repeat(counts * width)
        edges = np.zeros_like(neighbours)
        places = width * first[arcs.tail] + np.arange(len(arcs.tail)) - arcs.first[arcs.tail]
        neighbours[places], edges[places] = arcs.head, arcs.edge
        return first, neighbours.reshape(-1, width), edges.reshape(-1, width)

    def unlike(self, spins: Array) -> Array:
        """For each bond, whether its ends differ."""
        return spins[self.graph.edges[:, 0]] != spins[self.graph.edges[:, 1]]


def moments(order: Array) -> dict[str, Array]:
    return {"m": order, "m2": order**2, "m4": order**4}
