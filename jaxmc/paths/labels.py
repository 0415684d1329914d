"""Degrees and connectivity of a subset of a graph's edges, by label propagation.

A subset is a boolean array with an entry for each edge and one more, always False, which stands
for "no edge" in padded lists.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from numpy.typing import NDArray

from jaxmc.graphs.graph import Arcs, Graph
from jaxmc.local import bitwise, fold, get, put

CHAINS = 1024  # at eight to a byte, it takes this many to keep vector registers busy
UNROLLED = 12  # neighbours; a longer list is folded, which compiles sooner but runs slower


class Adjacency(NamedTuple):
    """Each node's edges and the neighbours across them, in padded lists of shape (width, nodes).

    So that one hub does not lengthen every list, its edges go to extra nodes that are tied to it.
    """

    edge: NDArray[Any]
    neighbour: NDArray[Any]
    tie: NDArray[np.bool]
    graph: Graph

    @classmethod
    def of(cls, graph: Graph) -> "Adjacency":
        m, n = graph.num_edges, graph.num_nodes
        width = min(int(graph.arcs.degree.max()), max(UNROLLED, 4 * m // n))
        ends, node = graph.edges.ravel().tolist(), 0
        while node < n:
            places = [place for place, end in enumerate(ends) if end == node]
            if len(places) <= width:
                node += 1
                continue
            for place in places[: width - 1]:
                ends[place] = n
            ends, n = [*ends, node, n], n + 1
        arcs = Graph(tuple(range(n)), np.array(ends)).arcs
        edge, neighbour = _lists(arcs, arcs.edge, -1, width).T, _lists(arcs, arcs.head, 0, width).T
        return cls(np.where((edge < 0) | (edge >= m), m, edge), neighbour, edge >= m, graph)

    def degrees(self, present: Array) -> Array:
        """(n,) the degree of every node."""
        ones = present[:-1, None].astype(jnp.int32)
        return jnp.zeros(self.graph.num_nodes, jnp.int32).at[self.graph.edges].add(ones)

    def degree(self, present: Array, node: Array) -> Array:
        """The degree of one node."""
        arcs = self.graph.arcs
        lists = _lists(arcs, arcs.edge, self.graph.num_edges, int(arcs.degree.max()))
        return sum((get(present, edge) for edge in get(lists, node)), jnp.int32(0))

    def components(self, present: Array) -> Array:
        """The number of components that have an edge. Each is labelled by its lowest node."""
        links = present[self.edge] | self.tie
        nodes = jnp.arange(self.edge.shape[1], dtype=jnp.int32)

        def spread(labels: Array) -> Array:
            return jnp.minimum(labels, jnp.where(links, labels[self.neighbour], labels).min(0))

        lowest = (_settle(spread, nodes) == nodes)[: self.graph.num_nodes]
        return (lowest & (self.degrees(present) > 0)).sum(dtype=jnp.int32)

    def bypassed(self, present: Array, edge: Array, asked: Array) -> Array:
        """Whether other edges join the ends of `edge`. False, at no cost, unless `asked`."""
        return bitwise(self._bypassed)(edge, present, asked)

    def bypassed_in_turn(self, present: Array, edges: Array) -> Array:
        """`bypassed` for each of a padded list of edges, with those before it flipped."""
        return bitwise(self._bypassed_in_turn)(edges, present)

    def _bypassed(self, edge: Array, present: Array, asked: Array) -> Array:
        start, goal = get(self.graph.edges, edge)
        links = get(present, jnp.where(self.edge == edge, self.graph.num_edges, self.edge))
        if self.tie.any():
            tie = self.tie.reshape(self.tie.shape + (1,) * asked.ndim)
            links = jnp.where(tie, ~jnp.zeros_like(asked), links)

        def spread(labelled: Array) -> Array:
            if len(links) > UNROLLED:
                new = fold(jnp.bitwise_or, links & get(labelled, self.neighbour))
            else:
                offers = map(functools.partial(get, labelled), self.neighbour)
                new = functools.reduce(jnp.bitwise_or, map(jnp.bitwise_and, links, offers))
            return labelled | (new & ~get(labelled, goal))  # a label that has arrived can rest

        return get(_settle(spread, put(jnp.zeros_like(links[0]), start, asked)), goal)

    def _bypassed_in_turn(self, edges: Array, present: Array) -> Array:
        def flip(i: Array, carry: tuple[Array, Array]) -> tuple[Array, Array]:
            (present, answers), edge = carry, get(edges, i)
            answer = self._bypassed(edge, present, ~jnp.zeros_like(present[0]))
            return put(present, edge, ~get(present, edge)), put(answers, i, answer)

        answers = jnp.zeros((len(edges), *present.shape[1:]), present.dtype)
        length = (edges < self.graph.num_edges).sum(dtype=jnp.int32)
        return lax.fori_loop(0, length, flip, (present, answers))[1]


def _lists(arcs: Arcs, values: NDArray[Any], padding: int, width: int) -> NDArray[np.int32]:
    """(nodes, width) the values of each node's arcs."""
    lists = np.full((arcs.num_nodes, width), padding, np.int32)
    lists[np.arange(width) < arcs.degree[:, None]] = values
    return lists


def _settle(spread: Callable[[Array], Array], labels: Array) -> Array:
    """Spread labels until nothing changes."""

    def twice(carry: tuple[Array, Array]) -> tuple[Array, Array]:
        old = spread(carry[0])
        new = spread(old)
        return new, fold(jnp.bitwise_or, new ^ old)

    start = labels, jnp.ones_like(labels[0])
    return lax.while_loop(lambda carry: carry[1].any(), twice, start)[0]
