"""The order in which the frontier method takes the edges, and the slots that hold their ends.

A path is closed into a cycle through extra nodes, so that one rule covers every kind of end. A
start node is joined to each node that a path may start at, a finish node to each that it may end
at, and the two to each other. For unordered pairs they are one node.
"""

import math
from collections import defaultdict
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import networkx as nx
import numpy as np
from numpy.typing import NDArray

from jaxmc.paths.problem import Integers, Problem

MAX_WIDTH = 120  # a slot's number must fit in a signed byte
SEARCH = 60_000  # edges placed by all tries at an order together: about a tenth of a second
MOST_TRIES = 48
STATES_PER_SLOT = 2.0  # roughly how the number of states grows with the frontier's width


class Link(NamedTuple):
    """An edge, or a run of edges through the `inner` nodes, which have no others."""

    tail: int
    head: int
    ways: int = 1
    inner: tuple[int, ...] = ()
    block: int = 0  # its place among the blocks in series between two given ends


@dataclass(frozen=True, eq=False)
class Sweep:
    """The links in order. The start node is numbered `problem.size`, and the finish node next.

    Attributes:
        slots: (links, 2) where a state keeps each link's tail and head.
        last: (links, 2) whether this is that node's last link, after which its slot is free.
    """

    problem: Problem
    links: list[Link]
    slots: Integers
    last: NDArray[np.bool]

    @classmethod
    def of(cls, problem: Problem) -> "Sweep | None":
        """The narrowest sweep that a short search finds, or None if all are too wide."""
        links = _links(problem)
        if problem.target is not None:
            links = _in_blocks(links, *problem.ends)
        order = _narrow_order(problem, links)
        if order is None:
            return None
        links = _with_ends(problem, _in_order(links, order))
        final = {node: step for step, link in enumerate(links) for node in link[:2]}
        slot, free = {problem.size: 0, problem.size + 1: 1}, list(range(MAX_WIDTH + 4, 1, -1))
        slots, last = [], []
        for step, link in enumerate(links):
            slot |= {node: free.pop() for node in link[:2] if node not in slot}
            slots.append([slot[node] for node in link[:2]])
            last.append([final[node] == step for node in link[:2]])
            free += [slot.pop(v) for v in link[:2] if final[v] == step and v < problem.size]
        return cls(problem, links, np.array(slots), np.array(last))

    @property
    def width(self) -> int:
        return int(self.slots.max()) + 1

    @property
    def nodes(self) -> Integers:
        """(links, 2) each link's tail and head."""
        return np.array([link[:2] for link in self.links])

    @property
    def sides(self) -> Integers:
        """(links, 2) 0, but at a node between two blocks: 1 in the first, and 2 in the second."""
        blocks, nodes = np.array([[link.block] * 2 for link in self.links]), self.nodes
        first, last = np.full((2, self.problem.size + 2), [[len(blocks)], [0]])
        np.minimum.at(first, nodes, blocks)
        np.maximum.at(last, nodes, blocks)
        return (first < last)[nodes] * (1 + blocks - first[nodes])

    @property
    def lengths(self) -> Integers:
        """The edges that each link adds to a path: none, if it leads to an extra node."""
        real = self.nodes.max(1) < self.problem.size
        return real * np.array([1 + len(link.inner) for link in self.links])

    @property
    def log_ways(self) -> NDArray[np.float64]:
        return np.array([math.log(link.ways) for link in self.links])

    def path(self, steps: list[int]) -> list[int]:
        """The nodes along a path, from the links of its cycle."""
        exits = defaultdict(list)
        for step in sorted(steps):
            link = self.links[step]
            exits[link.tail].append((step, link.head, link.inner))
            exits[link.head].append((step, link.tail, link.inner[::-1]))
        came, node, _ = exits[self.problem.size][0]
        path: list[int] = []
        while node < self.problem.size:
            path.append(node)
            came, node, inner = next(way for way in exits[node] if way[0] != came)
            path += inner
        return path


def _links(problem: Problem) -> list[Link]:
    """The edges. Between two given ends of an undirected graph, those in series become one."""
    ways = problem.ways[problem.edge_arcs].tolist()
    links = [Link(u, v, count) for (u, v), count in zip(problem.edges.tolist(), ways, strict=True)]
    if problem.graph.directed or problem.target is None:
        return links
    exits = defaultdict(list)
    for link in links:
        exits[link.tail].append((link.head, link.ways))
        exits[link.head].append((link.tail, link.ways))
    passed = {node for node, out in exits.items() if len(out) == 2} - set(problem.ends)
    runs = []
    for tail in sorted(exits.keys() - passed):
        for head, count in exits[tail]:
            nodes = [tail]
            while head in passed:
                nodes.append(head)
                head, more = next(way for way in exits[head] if way[0] != nodes[-2])
                count *= more
            if tail < head:
                runs.append(Link(tail, head, count, tuple(nodes[1:])))
    return runs


def _in_blocks(links: list[Link], source: int, target: int) -> list[Link]:
    """Number the blocks that every path crosses, and leave out any others."""
    graph = nx.Graph(link[:2] for link in links)
    blocks = enumerate(nx.biconnected_component_edges(graph))
    block = {frozenset(edge): number for number, edges in blocks for edge in edges}
    crossed = (block[frozenset(edge)] for edge in pairwise(nx.shortest_path(graph, source, target)))
    place = {number: place for place, number in enumerate(dict.fromkeys(crossed))}
    placed = ((link, place.get(block[frozenset(link[:2])])) for link in links)
    return [link._replace(block=number) for link, number in placed if number is not None]


def _narrow_order(problem: Problem, links: list[Link]) -> list[int] | None:
    neighbours = defaultdict(set)
    for tail, head, *_ in links:
        neighbours[tail].add(head)
        neighbours[head].add(tail)
    # Try the ends, then nodes of low degree, which tend to lie at the rim, among others.
    nodes = sorted(neighbours, key=lambda node: len(neighbours[node]))
    tries = min(max(SEARCH // (1 + len(links)), 2), MOST_TRIES) // 2
    starts = [end for end in (problem.source, problem.target) if end is not None]
    starts += [nodes[len(nodes) * i * i // tries**2] for i in range(tries)]
    best, least = None, math.inf
    for start in list(dict.fromkeys(starts))[:tries]:
        for by_edges in False, True:
            if found := _greedy_order(neighbours, start, by_edges, least):
                best, least = found
    return best


def _greedy_order(
    neighbours: dict[int, set[int]], start: int, by_edges: bool, to_beat: float
) -> tuple[list[int], float] | None:
    """An order of the nodes and a guess at its number of states, unless that is too many.

    The frontier is the placed nodes with a neighbour to come. Each next node is the one that adds
    the fewest nodes to it, or the fewest edges out of it, and then the one that has waited longest.
    """
    waiting = {node: set(others) for node, others in neighbours.items()}  # neighbours to come
    frees: dict[int, int] = defaultdict(int)  # the frontier nodes that wait for this one alone
    placed: dict[int, None] = {}
    unplaced, scores = iter(neighbours), {start: (0, 0)}
    width, cost = 0, 0.0

    def score(node: int) -> tuple[int, int]:
        nodes = bool(waiting[node]) - frees[node]
        edges = 2 * len(waiting[node]) - len(neighbours[node])
        return (edges, nodes) if by_edges else (nodes, edges)

    while len(placed) < len(neighbours):
        scores = scores or {next(node for node in unplaced if node not in placed): (0, 0)}
        node = min(scores, key=scores.__getitem__)
        del scores[node]
        placed[node] = None
        cost += (len(neighbours[node]) - len(waiting[node])) * STATES_PER_SLOT**width
        width += bool(waiting[node]) - frees[node]
        if cost >= to_beat or width > MAX_WIDTH:
            return None
        changed = sorted(waiting[node])
        for other in neighbours[node]:
            waiting[other].remove(node)
        for other in (node, *neighbours[node]):
            if other in placed and len(waiting[other]) == 1:
                changed += waiting[other]
                frees[changed[-1]] += 1
        scores |= {other: score(other) for other in changed}
    return list(placed), cost


def _in_order(links: list[Link], order: list[int]) -> list[Link]:
    """Block by block, each node's links to earlier ones in turn."""
    place = {node: number for number, node in enumerate(order)}

    def turn(link: Link) -> tuple[int, ...]:
        return link.block, *sorted([place[link.tail], place[link.head]], reverse=True)

    return sorted(links, key=turn)


def _with_ends(problem: Problem, links: list[Link]) -> list[Link]:
    """Add the extra nodes' links: a given end's before its others, and a free end's after."""
    start = problem.size
    first = {node: step for step, link in reversed(list(enumerate(links))) for node in link[:2]}
    final = {node: step for step, link in enumerate(links) for node in link[:2]}
    timed = [(float(step), link) for step, link in enumerate(links)]
    for node in final:
        if problem.source in (None, node):
            when = final[node] + 0.5 if problem.source is None else first[node] - 0.5
            timed.append((when, Link(start, node)))
        if problem.target in (None, node) and not problem.both_ways:
            when = final[node] + 0.5 if problem.target is None else first[node] - 0.5
            timed.append((when, Link(node, start + 1, block=links[-1].block)))
    return [link for _, link in sorted(timed, key=lambda pair: pair[0])]
