"""Every question about trees, reduced to one: each node but a root picks an arc, with no cycle.

An undirected edge is two arcs. Excluded and weightless edges are deleted, included ones are
contracted, and the roots of a forest are merged into one.
"""

from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csgraph

from jaxmc.errors import InputError
from jaxmc.graphs.blocks import towards_root
from jaxmc.graphs.graph import Arcs, Graph
from jaxmc.graphs.rooted import adjacency, sum_to_root
from jaxmc.trees.law import Disconnected, Law
from jaxmc.trees.root import good_roots


@dataclass(frozen=True, eq=False)
class Network:
    """Arcs by which every node can reach `root`. A node may stand for several of the graph's.

    Attributes:
        roots: the root of each tree of the forest, as nodes of the graph.
        fixed: the contracted rows of `graph.edges`, which are in every tree.
        group: for each node of the graph, the one that stands for it here.
    """

    law: Law
    roots: NDArray[np.intp]
    fixed: NDArray[np.int32]
    group: NDArray[np.integer]
    arcs: Arcs

    @property
    def graph(self) -> Graph:
        return self.law.graph

    @property
    def size(self) -> int:
        return self.arcs.num_nodes

    @property
    def root(self) -> int:
        return int(self.group[self.roots[0]])

    @property
    def weighted(self) -> bool:
        return self.law.weight is not None

    @property
    def pruned(self) -> "Network":
        return self.pruning.network

    @cached_property
    def pruning(self) -> "Pruning":
        """The same trees, without the arcs that leave the root or lead away from it for good.

        An arc that is then a node's only way out, as a bridge is, is contracted.
        """
        whole = self.arcs
        numbered = replace(whole, edge=np.arange(len(whole.edge), dtype=np.int32))
        arcs = numbered.keep(towards_root(whole, self.root) & (whole.tail != self.root))
        free = arcs.degree != 1
        forced, group = arcs.edge[~free[arcs.tail]], self.group
        if len(forced):
            above = np.full(self.size, -1)
            above[whole.tail[forced]] = whole.head[forced]
            merged = sum_to_root(above, free * (free.cumsum() - 1))
            arcs, group = arcs.merge(merged), merged[group]
        fixed, kept = (
            np.r_[self.fixed, whole.edge[forced]],
            replace(arcs, edge=whole.edge[arcs.edge]),
        )
        return Pruning(Network(self.law, self.roots, fixed, group, kept), arcs.edge, free, forced)

    @cached_property
    def looped(self) -> "Network":
        """With an arc for each self-loop. No tree holds one, but a walk spends time on it."""
        (u, v), arcs = self.graph.edges.T, self.arcs
        loops = np.flatnonzero((u == v) & self.law.usable).astype(np.int32)
        if not len(loops):
            return self
        at = self.group[u[loops]].astype(np.int32)
        ends = np.r_[arcs.tail, at], np.r_[arcs.head, at]
        return replace(self, arcs=Arcs.of(self.size, *ends, np.r_[arcs.edge, loops]))

    @cached_property
    def probability(self) -> NDArray[np.float64]:
        """Each arc's share of the weight out of its tail."""
        tail = self.arcs.tail
        if not self.weighted:
            return 1 / self.arcs.degree[tail]
        weight = self.law.relative(self.arcs.edge, tail)  # so that no sum overflows
        return weight / np.bincount(tail, weight)[tail]

    @cached_property
    def likeliest(self) -> NDArray[np.intp]:
        """The most probable arc out of each node that has any."""
        arcs = self.arcs
        most = np.zeros(self.size)
        np.maximum.at(most, arcs.tail, self.probability)
        best = np.flatnonzero(self.probability == most[arcs.tail])
        return best[np.diff(arcs.tail[best], prepend=-1) > 0]


class Pruning(NamedTuple):
    """A pruned network, and where its parts lie in the whole one."""

    network: Network
    arcs: NDArray[np.int32]  # for each of its arcs, that of the whole; they ascend
    free: NDArray[np.bool]  # which nodes of the whole are its nodes
    forced: NDArray[np.int32]  # the one arc out of each of the others


@lru_cache(maxsize=1)  # for callers who draw a few trees at a time from one graph
def as_network(law: Law) -> Network:
    """Reduce a law, or say why it has no tree."""
    graph, fixed = law.graph, np.array(law.include, np.int32)
    arcs = graph.arcs.keep(law.usable[graph.arcs.edge])
    if law.include:
        _check_included(law)
    if graph.directed:
        if not law.roots:
            raise InputError(
                "the graph is directed: give a root for arborescences towards it, or ignore "
                "directions with graph.to_undirected(), matrix.maximum(matrix.T) or --undirected"
            )
        roots = np.array(law.roots)
        network = _contracted(law, roots, fixed[:0], _forcing(graph, arcs, fixed, roots))
        _check_reaches(network)
        return network
    component = _components(arcs)
    rootless = np.count_nonzero(np.bincount(component)) - len(set(component[list(law.roots)]))
    if rootless > (not law.roots) and not law.forest:
        raise _no_tree(law, component)
    return _contracted(law, good_roots(law, arcs, component), fixed, arcs)


def _components(arcs: Arcs) -> NDArray[np.int32]:
    if len(csgraph.breadth_first_order(arcs.matrix, 0)[0]) == arcs.num_nodes:  # ten times quicker
        return np.zeros(arcs.num_nodes, np.int32)
    return csgraph.connected_components(arcs.matrix, directed=False)[1]


def _contracted(law: Law, roots: NDArray[Any], fixed: NDArray[np.int32], arcs: Arcs) -> Network:
    graph, n = law.graph, law.graph.num_nodes
    if len(roots) == 1 and not len(fixed):
        return Network(law, roots, fixed, np.arange(n), arcs)
    links = np.vstack([graph.edges[fixed], np.column_stack([roots[:-1], roots[1:]])])
    group = csgraph.connected_components(adjacency(n, links), directed=False)[1]
    return Network(law, roots, fixed, group, arcs.merge(group))


def _check_included(law: Law) -> None:
    from networkx.utils import UnionFind  # slow to load

    graph, fixed, joined = law.graph, np.array(law.include), UnionFind()
    for row in fixed[~law.usable[fixed]][:1]:
        why = "is excluded" if row in law.exclude else "has weight 0"
        raise InputError(f"cannot include edge {graph.edge_name(row)}, which {why}")
    joined.union(*law.roots)
    for row, (u, v) in zip(fixed, graph.edges[fixed].tolist(), strict=True):
        if joined[u] == joined[v]:
            twins = fixed[(np.sort(graph.edges[fixed]) == sorted([u, v])).all(1)].tolist()
            hint = f" (of the parallel edges {twins}, name one by number)" if twins[1:] else ""
            fault = "closes a cycle" + " or joins two roots" * (len(law.roots) > 1)
            raise InputError(f"cannot include edge {graph.edge_name(row)}: it {fault}{hint}")
        joined.union(u, v)


def _forcing(graph: Graph, arcs: Arcs, fixed: NDArray[np.int32], roots: NDArray[Any]) -> Arcs:
    """The arcs that are left when each included one is the only way out of its tail."""
    chosen = np.bincount(np.r_[roots, graph.edges[fixed, 0]], minlength=graph.num_nodes)
    for node in np.flatnonzero(chosen > 1)[:1]:
        arcs_out = "an arc out of the root" if node in roots else "two arcs out of node"
        raise InputError(f"cannot include {arcs_out} {graph.labels[node]!r}")
    return arcs.keep((chosen[arcs.tail] == 0) | np.isin(arcs.edge, fixed))


def _check_reaches(network: Network) -> None:
    law, labels = network.law, network.graph.labels
    stranded = csgraph.breadth_first_order(network.arcs.matrix.T, network.root)[1] < 0
    stranded[network.root] = False
    for node in np.flatnonzero(stranded[network.group])[:1]:
        if law.living:
            raise _immortal(labels[node])
        root = "any root" if law.roots[1:] else f"the root {labels[law.roots[0]]!r}"
        given = law.usable.all() and not law.include
        raise Disconnected(
            f"node {labels[node]!r} cannot reach {root}"
            + ("" if given else " under these weights and conditions")
            + ": in an arborescence every arc points towards the root"
        )


def _no_tree(law: Law, component: NDArray[np.int32]) -> Disconnected:
    graph, remedy = law.graph, "ask for a forest (forest=True, --forest)"
    if law.living or law.roots[1:]:
        label = graph.labels[np.isin(component, component[list(law.roots)]).argmin()]
        if law.living:
            return _immortal(label)
        return Disconnected(f"no path joins node {label!r} to any root: add a root, or {remedy}")
    count, whole = csgraph.connected_components(graph.arcs.matrix, directed=False)
    parts = whole if count > 1 else component
    sizes = np.bincount(parts)
    inside, outside = (graph.labels[f(parts == sizes.argmax())] for f in (np.argmax, np.argmin))
    if count == 1:
        return Disconnected(
            f"node {outside!r} is cut off from node {inside!r} by edges that have weight 0 or are "
            f"excluded: change those, or {remedy}"
        )
    *larger, last = [f"{size:,}" for size in -np.sort(-sizes)[:5]]
    which = "of" if count <= 5 else "the largest of"
    return Disconnected(
        f"the graph is disconnected: it has {count:,} components, {which} {', '.join(larger)} and "
        f"{last} nodes (no path joins {inside!r} to {outside!r}); {remedy} or take one component "
        "(--largest-component)"
    )


def _immortal(label: object) -> Disconnected:
    return Disconnected(f"node {label!r} cannot reach any node with a killing rate above 0")
