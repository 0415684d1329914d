"""Named families of graphs. Nodes are labelled 0, 1, 2 and so on."""

import math

import numpy as np
from scipy.sparse.csgraph import connected_components

from jaxmc.errors import InputError, check_integer
from jaxmc.graphs.graph import Graph, check_size


def grid(*cells: int) -> Graph:
    """A grid with this many cells along each axis, its nodes numbered row by row.

    `grid(6)` is 6 x 6 cells and 49 nodes, `grid(4, 8)` a rectangle and `grid(2, 2, 2)` a cube.
    """
    if not cells:
        raise InputError("a grid needs a size, as in grid(6) or grid(4, 8)")
    sides = cells * 2 if len(cells) == 1 else cells
    shape = [check_integer("a grid's side", side, 0) + 1 for side in sides]
    n = math.prod(shape)
    check_size(n, sum(n - n // side for side in shape))
    nodes = np.arange(n, dtype=np.int32).reshape(shape)
    pairs = [
        np.column_stack([np.delete(nodes, -1, axis).ravel(), np.delete(nodes, 0, axis).ravel()])
        for axis in reversed(range(len(shape)))
    ]
    edges = np.concatenate(pairs)
    return Graph(tuple(range(n)), edges[np.argsort(edges[:, 0], kind="stable")], corners=(0, n - 1))


def complete(n: int) -> Graph:
    """The complete graph on `n` nodes."""
    n = check_integer("the number of nodes", n, 1)
    check_size(n, math.comb(n, 2))
    return Graph(tuple(range(n)), np.column_stack(np.triu_indices(n, 1)).astype(np.int32))


def gnp(n: int, p: float, *, seed: int = 0) -> Graph:
    """An Erdos-Renyi graph: each pair of `n` nodes is an edge with probability `p`.

    Above p = ln(n) / n most such graphs are connected, and one that is not is drawn again.
    """
    n = check_integer("the number of nodes", n, 1)
    if not 0 <= p <= 1:
        raise InputError(f"an edge's probability must be from 0 to 1, not {p}")
    pairs = math.comb(n, 2)
    check_size(n, p * pairs)
    rng = np.random.default_rng(check_integer("seed", seed, 0))
    first_pair = np.arange(n).cumsum() - np.arange(n)  # of those whose higher node is v
    while True:
        chosen = np.sort(rng.choice(pairs, rng.binomial(pairs, p), replace=False, shuffle=False))
        higher = np.searchsorted(first_pair, chosen, "right") - 1
        graph = Graph(tuple(range(n)), np.column_stack([chosen - first_pair[higher], higher]))
        if p <= math.log(n) / n or connected_components(graph.arcs.matrix)[0] == 1:
            return graph


def regular(n: int, degree: int, *, seed: int = 0) -> Graph:
    """A random simple graph on `n` nodes that all have this degree."""
    n = check_integer("the number of nodes", n, 1)
    degree = check_integer("the degree", degree, 0, n - 1)
    if n * degree % 2:
        raise InputError(f"no graph has {n} nodes of degree {degree}: one of the two must be even")
    check_size(n, n * degree // 2)
    import networkx as nx  # slow to load

    # Pairing half-edges at random hardly ever succeeds in a dense graph, so draw its complement.
    sparser = min(degree, n - 1 - degree)
    graph = nx.random_regular_graph(sparser, n, seed=check_integer("seed", seed, 0))
    graph = graph if sparser == degree else nx.complement(graph)
    return Graph(tuple(range(n)), np.array(sorted(graph.edges), np.int32))
