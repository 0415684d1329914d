"""Simple paths. Nodes are given by number, and a path is a tuple of rows of `graph.edges`."""

import itertools
from collections.abc import Iterator, Sequence

import networkx as nx

from jaxmc.graphs.graph import Graph
from jaxmc.reference.trees import exits


def all_paths(graph: Graph, source: int, target: int) -> Iterator[tuple[int, ...]]:
    """Every simple path, by depth-first search."""
    choices = exits(graph)

    def extend(nodes: list[int], path: tuple[int, ...]) -> Iterator[tuple[int, ...]]:
        if nodes[-1] == target:
            yield path
            return
        for edge, node in choices[nodes[-1]]:
            if node not in nodes:
                yield from extend([*nodes, node], (*path, edge))

    return extend([source], ())


def paths_between(
    graph: Graph, source: int | None, target: int | None
) -> Iterator[tuple[int, ...]]:
    """The nodes along every simple path with an edge, where an end that is None may be any node."""
    pairs = (
        itertools.permutations if graph.directed or source is not None else itertools.combinations
    )
    edges = (nx.MultiDiGraph if graph.directed else nx.MultiGraph)(graph.edges.tolist())
    for first, last in pairs(sorted(edges), 2):
        if source in (None, first) and target in (None, last):
            yield from map(tuple, nx.all_simple_paths(edges, first, last))


def energy(graph: Graph, source: int, target: int, present: Sequence[bool]) -> int:
    """The `edges` model's energy of a set of edges, given as a flag for each."""
    chosen = nx.MultiGraph(
        [e for e, flag in zip(graph.edges.tolist(), present, strict=True) if flag]
    )
    total = max(0, nx.number_connected_components(chosen) - 1)
    for node in range(graph.num_nodes):
        degree = chosen.degree(node) if node in chosen else 0
        total += abs(degree - 1) if node in (source, target) else min(degree, abs(degree - 2))
    return total
