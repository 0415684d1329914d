"""Biconnected blocks, by the method of Tarjan and Vishkin (1985), which needs no recursion."""

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csgraph

from jaxmc.graphs.graph import Arcs
from jaxmc.graphs.rooted import adjacency, over_subtrees, sum_to_root


def towards_root(arcs: Arcs, root: int) -> NDArray[np.bool]:
    """Which arcs lie in the block through which their tail reaches the root.

    Any other arc leads to where the only way on is back through its tail, so no tree holds it.
    Directions are ignored in finding the blocks, and the graph must be connected.
    """
    n = arcs.num_nodes
    order, above = csgraph.breadth_first_order(arcs.matrix, root, directed=False)
    # In the order of the search, siblings are adjacent and parents never decrease.
    place = np.empty(n, np.int32)
    place[order] = np.arange(n)
    parent = np.r_[-1, place[above[order[1:]]]]
    tail, head = place[arcs.tail], place[arcs.head]

    size = over_subtrees(np.add, parent, np.ones(n, np.intp))
    before = size.cumsum() - size
    preorder = sum_to_root(parent, 1 + before - before[np.searchsorted(parent, parent)])

    # A block is a set of tree edges, each named by its lower end. Two are in one block if an edge
    # joins their lower ends, or if one is just below the other and its subtree has a way around.
    down = parent[head] == tail
    across = ~down & (parent[tail] != head)
    links = np.column_stack([tail[across], head[across]])
    low, high = preorder.copy(), preorder.copy()
    for reach, extreme in (low, np.minimum), (high, np.maximum):
        for here, there in links.T, links.T[::-1]:
            extreme.at(reach, here, preorder[there])
        reach[:] = over_subtrees(extreme, parent, reach)
    escapes = (low < preorder[parent]) | (high >= (preorder + size)[parent])
    lower = np.flatnonzero(escapes & (parent > 0))
    links = np.vstack([links, np.column_stack([lower, parent[lower]])])
    block = csgraph.connected_components(adjacency(n, links), directed=False)[1]
    return ~down | (block[head] == block[tail])
