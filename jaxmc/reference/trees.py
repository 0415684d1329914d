"""Spanning trees. A tree is a sorted tuple of rows of `graph.edges`."""

from collections.abc import Iterable, Iterator
from itertools import combinations

import networkx as nx
from numpy.random import Generator

from jaxmc.graphs.graph import Graph

Tree = tuple[int, ...]


def exits(graph: Graph) -> list[list[tuple[int, int]]]:
    """Each node's (edge, neighbour) pairs."""
    result: list[list[tuple[int, int]]] = [[] for _ in graph.labels]
    for edge, (u, v) in enumerate(graph.edges.tolist()):
        if u != v:
            result[u].append((edge, v))
            result[v].append((edge, u))
    return result


def aldous_broder(graph: Graph, rng: Generator, root: int = 0) -> tuple[Tree, int]:
    """A uniform spanning tree, and the cover time of the walk that made it."""
    choices = exits(graph)
    node, visited, tree, steps = root, {root}, [], 0
    while len(visited) < graph.num_nodes:
        edge, node = choices[node][rng.integers(len(choices[node]))]
        steps += 1
        if node not in visited:
            visited.add(node)
            tree.append(edge)
    return tuple(sorted(tree)), steps


def wilson(graph: Graph, rng: Generator, root: int = 0) -> tuple[Tree, int]:
    """A uniform spanning tree, and the number of steps that its walks took."""
    choices = exits(graph)
    in_tree, tree, steps = {root}, [], 0
    for start in range(graph.num_nodes):
        nodes = [start]
        edges: list[int] = []
        while nodes[-1] not in in_tree:
            edge, node = choices[nodes[-1]][rng.integers(len(choices[nodes[-1]]))]
            steps += 1
            if node in nodes:  # erase the loop
                length = nodes.index(node)
                del nodes[length + 1 :], edges[length:]
            else:
                nodes.append(node)
                edges.append(edge)
        in_tree.update(nodes)
        tree += edges
    return tuple(sorted(tree)), steps


def all_trees(graph: Graph, root: int | None = None) -> Iterator[Tree]:
    """Every spanning tree in lexicographic order, by trying every set of that many edges.

    A disconnected graph gives its spanning forests, and a directed one its arborescences to `root`.
    """
    edges = graph.edges.tolist()

    def pieces(rows: Iterable[int]) -> int:
        part = nx.empty_graph(graph.num_nodes)
        part.add_edges_from(edges[row] for row in rows)
        return nx.number_connected_components(part)

    fewest = pieces(range(graph.num_edges))
    others = [node for node in range(graph.num_nodes) if node != root]
    for rows in combinations(range(graph.num_edges), graph.num_nodes - fewest):
        rooted = not graph.directed or sorted(edges[row][0] for row in rows) == others
        if rooted and pieces(rows) == fewest:
            yield rows
