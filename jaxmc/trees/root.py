"""Choosing the root. Any root gives the same law, but not at the same cost."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csgraph

from jaxmc.graphs.graph import Arcs
from jaxmc.trees.law import Law


def good_roots(law: Law, arcs: Arcs, component: NDArray[Any]) -> NDArray[np.intp]:
    """The law's roots, and in each component that has none, a node that walks find quickly."""
    given, sizes = np.array(law.roots, np.intp), np.bincount(component)
    rootless = np.ones(len(sizes), bool)
    rootless[component[given]] = False
    if not rootless.any():
        return given
    share = None if law.weight is None else law.relative(arcs.edge, component[arcs.tail])
    degree = np.bincount(arcs.tail, share, arcs.num_nodes)
    if len(sizes) == 1:
        return np.array([_central(arcs, degree, int(degree.argmax()))], np.intp)
    roots = np.lexsort((-degree, component))[sizes.cumsum() - sizes]
    if rootless[largest := sizes.argmax()]:
        roots[largest] = _central(arcs, degree, roots[largest])
    if len(given) > 1:
        return np.concatenate([given, roots[rootless]])
    roots[component[given]] = given
    return roots


def _central(arcs: Arcs, degree: NDArray[Any], root: int) -> int:
    """In the component of `root`, a hub if there is one, else a central node.

    Wilson's algorithm takes, on average, the sum over nodes of degree times effective resistance
    to the root. Resistance falls with the root's degree and grows with its remoteness, which is
    judged here by how late a breadth-first search from each of four outlying nodes reaches it.
    """

    def search(start: int) -> NDArray[np.intp]:
        order = csgraph.breadth_first_order(arcs.matrix, start, return_predecessors=False)
        return order.astype(np.intp)  # which NumPy indexes by several times faster

    remoteness, order = np.zeros(arcs.num_nodes), search(root)
    lateness = (1 + np.arange(len(order)) / len(order)) ** 4
    for again in False, True:
        order = search(root) if again else order
        for _ in range(2):
            order = search(order[-1])
            remoteness[order] += lateness
        root = order[(degree[order] / remoteness[order]).argmax()]
    return root
