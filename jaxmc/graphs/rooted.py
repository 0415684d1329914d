"""Rooted forests, given as each node's parent and -1 at a root. Nothing here loops over nodes."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import coo_array, csgraph


def over_subtrees(combine: np.ufunc, parent: NDArray[Any], values: NDArray[Any]) -> NDArray[Any]:
    """Each node's value combined with those of all its descendants."""
    values = values.copy()
    for nodes, ancestors in _leaps(parent):
        combine.at(values, ancestors, values[nodes])
    return values


def sum_to_root(parent: NDArray[Any], values: NDArray[Any]) -> NDArray[Any]:
    """Each node's value plus those of all its ancestors."""
    values = values.copy()
    for nodes, ancestors in _leaps(parent):
        values[nodes] += values[ancestors]
    return values


def _leaps(parent: NDArray[Any]) -> Iterator[tuple[NDArray[np.intp], NDArray[np.intp]]]:
    """Pointer jumping: the nodes that have an ancestor 1, 2, 4, ... steps up, and those."""
    above = parent.astype(np.intp)
    nodes = np.flatnonzero(above >= 0)
    while len(nodes):
        ancestors = above[nodes]
        yield nodes, ancestors
        above[nodes] = further = above[ancestors]
        nodes = nodes[further >= 0]


def orient(n: int, ends: NDArray[Any], roots: NDArray[Any]) -> NDArray[np.int32]:
    """The parents in a forest on `n` nodes, given its edges' (k, 2) ends and a root to a tree."""
    ends = np.vstack([ends, np.column_stack([roots, np.full_like(roots, n)])])
    parent = csgraph.breadth_first_order(adjacency(n + 1, ends), n, directed=False)[1][:n]
    parent[roots] = -1
    return parent


def adjacency(n: int, ends: NDArray[Any]) -> coo_array:
    """Edges with (k, 2) ends, as `scipy.sparse.csgraph` takes them."""
    return coo_array((np.ones(len(ends)), ends.T), (n, n))
