"""Short cycles that generate all the others. A set of edges is an integer with a bit for each."""

import itertools
import random
from collections.abc import Iterator

from jaxmc.graphs.graph import Graph


def short_cycles(graph: Graph) -> list[list[int]]:
    """A minimum cycle basis (Horton 1987), and others of its lengths that could stand in it.

    In a dense graph a basis alone favours a few nodes. The others give up to four times as many.
    """
    rank = graph.num_edges - graph.num_nodes + 1
    pivots: dict[int, int] = {}
    basis: list[int] = []
    spares: list[int] = []

    def remainder(cycle: int) -> int:
        while cycle.bit_length() in pivots:
            cycle ^= pivots[cycle.bit_length()]
        return cycle

    for _, alike in itertools.groupby(sorted(_candidates(graph), key=int.bit_count), int.bit_count):
        if len(basis) == rank:
            break
        for cycle in list(filter(remainder, alike)):  # those that no shorter cycles add up to
            if rest := remainder(cycle):
                pivots[rest.bit_length()] = rest
            (basis if rest else spares).append(cycle)
    cycles = basis + random.Random(0).sample(spares, min(len(spares), 3 * rank))
    return [members(cycle) for cycle in cycles]


def shortest_path(graph: Graph, source: int, target: int) -> list[int]:
    """The edges of one shortest path."""
    return members(_routes(_exits(graph), source, least=0)[target])


def members(edges: int) -> list[int]:
    """The edges in a set."""
    return [edge for edge, bit in enumerate(reversed(f"{edges:b}")) if bit == "1"]


def _candidates(graph: Graph) -> Iterator[int]:
    """The cycles made of an edge and shortest routes to both its ends from their lowest node."""
    exits, edges = _exits(graph), graph.edges.tolist()
    for root in range(graph.num_nodes):
        route = _routes(exits, root, least=root)
        for edge, (u, v) in enumerate(edges):
            if u in route and v in route and not route[u] & route[v]:
                cycle = route[u] ^ route[v] ^ (1 << edge)
                if cycle:
                    yield cycle


def _exits(graph: Graph) -> list[list[tuple[int, int]]]:
    arcs = graph.arcs
    pairs = list(zip(arcs.edge.tolist(), arcs.head.tolist(), strict=True))
    return [pairs[first:last] for first, last in itertools.pairwise(arcs.first.tolist())]


def _routes(exits: list[list[tuple[int, int]]], root: int, least: int) -> dict[int, int]:
    """A shortest route to each node that is reached through nodes numbered `least` or more."""
    route, queue = {root: 0}, [root]
    for node in queue:
        for edge, other in exits[node]:
            if other >= least and other not in route:
                route[other] = route[node] | 1 << edge
                queue.append(other)
    return route
