"""Exact counts from the sets of nodes that a path can have used, as in Held and Karp's recursion.

Two things keep the sets few. A path forgets a block or a strongly connected component once it
leaves it, so a tree or an acyclic graph has a state or two for each edge. And twins, which are
nodes with the same neighbours, are not told apart, so a clique has one for each number used.
"""

import math
import random
from collections import defaultdict
from graphlib import TopologicalSorter
from typing import Any, NamedTuple

import networkx as nx
import numpy as np
from scipy.sparse import csgraph

from jaxmc.paths.problem import Exact, Integers, Problem

BUDGET = 100_000  # moves tried beyond one for each arc: about a fifth of a second
MOST_BITS = 2**32  # in the counts by length of all states together
ONE_WAY = -1  # the part of an arc that lies on no cycle

Exit = tuple[int, ...]  # where an arc leads, its parallel edges, and its part


class PartialPath(NamedTuple):
    """A path so far, as much of it as matters to how it can go on."""

    twins: list[int]  # the nodes that it may have ended at
    depth: int  # the fewest edges that lead here
    ahead: int  # a lower bound on the edges still to come
    moves: list[tuple[int, int]]  # the next states, each with the number of ways there


def count_by_subsets(problem: Problem, rng: random.Random, examples: int) -> Exact | None:
    """The exact count, or None if there are too many states."""
    states = _states(problem)
    if states is None:
        return None
    onward = {number: [state for state, _ in states[number].moves] for number in range(len(states))}
    order = list(TopologicalSorter(onward).static_order())
    totals = _Completions(problem, states, order, bits=0)
    by_length = _Completions.by_length(problem, states, order, totals)
    if by_length is None and problem.limited:
        return None
    counted = by_length if by_length and problem.limited else totals
    repeats = 2 if problem.both_ways else 1
    count = counted.between(0, problem.least, problem.most) // repeats
    log_counts = None
    if by_length:
        log_counts = np.full(problem.most + 1, -np.inf)
        for length, paths in by_length.lengths(0, problem.least, problem.most):
            log_counts[length] = math.log(paths // repeats)
    return Exact(count, log_counts, [counted.draw(rng) for _ in range(examples if count else 0)])


def _states(problem: Problem) -> list[PartialPath] | None:
    """Search breadth first from state 0, which stands one move before the start of every path."""
    parts = _parts(problem)
    classes, exits = _twins(problem, parts)
    ahead = [int(min(problem.to_target[twins[0]], problem.size)) for twins in classes]
    # Within a part, `used` is an integer with a field for each class: how many of its nodes.
    filled: dict[int, int] = defaultdict(int)
    shifts: dict[tuple[int, int], int] = {}
    for at, moves in enumerate(exits):
        for _, _, part in moves:
            if part != ONE_WAY and (part, at) not in shifts:
                shifts[part, at] = filled[part]
                filled[part] += len(classes[at]).bit_length()
    starts = (c for c, twins in enumerate(classes) if problem.source in (None, twins[0]))
    exits.append([(c, 1, ONE_WAY) for c in starts])

    budget = BUDGET + len(problem.tail)
    price = 1 + max(filled.values(), default=0) // 2048  # long integers are slower
    states, keys, numbers = [PartialPath([], -1, 0, [])], [(-1, ONE_WAY, 0)], {}
    for state, (at, inside, used) in zip(states, keys, strict=False):  # both grow meanwhile
        if budget < 0:
            return None
        for to, ways, part in exits[at]:
            free, key = len(classes[to]), (to, part, 0)
            if part != ONE_WAY:
                kept, shift = used if part == inside else 1 << shifts[part, at], shifts[part, to]
                free -= kept >> shift & (1 << free.bit_length()) - 1
                key = to, part, kept + (1 << shift)
            if free and state.depth + 1 + ahead[to] <= problem.most:
                if key not in numbers:
                    numbers[key] = len(states)
                    keys.append(key)
                    budget -= price * len(exits[to])  # in advance, so as to give up sooner
                    states.append(PartialPath(classes[to], state.depth + 1, ahead[to], []))
                state.moves.append((numbers[key], ways * free))
    return states


def _parts(problem: Problem) -> Integers:
    """For each arc, a number for the part of the graph in which a path could come back to it."""
    component = csgraph.connected_components(problem.matrix, connection="strong")[1]
    parts = np.where(
        component[problem.tail] == component[problem.head], component[problem.tail], ONE_WAY
    )
    if problem.source is None and not problem.graph.directed and len(parts) <= BUDGET:
        # With a source, the problem has no arcs back into an earlier block, so this adds nothing.
        blocks = nx.biconnected_component_edges(nx.Graph(problem.edges.tolist()))
        block = {frozenset(edge): number for number, edges in enumerate(blocks) for edge in edges}
        arcs = zip(problem.tail.tolist(), problem.head.tolist(), strict=True)
        return np.array([block[frozenset(arc)] for arc in arcs])
    return parts


def _twins(problem: Problem, parts: Integers) -> tuple[list[list[int]], list[list[Exit]]]:
    """Classes of nodes that can stand in for each other, and the arcs out of each.

    Twins lie in one part, and are either all joined to each other by single edges or not at all.
    """
    out: list[set[Exit]] = [set() for _ in range(problem.size)]
    into: list[set[Exit]] = [set() for _ in range(problem.size)]
    arcs = np.column_stack([problem.tail, problem.head, problem.ways, parts])
    for tail, head, ways, part in arcs.tolist():
        out[tail].add((head, ways, part))
        into[head].add((tail, ways, part))
    leader = list(range(problem.size))
    cyclic = dict(arcs[parts != ONE_WAY][:, [0, 3]].tolist())
    for joined in False, True:
        seen: dict[Any, int] = {}
        for node, part in cyclic.items():
            if leader[node] == node and node not in (problem.source, problem.target):
                itself = {(node, 1, part)} if joined else set()
                key = frozenset(out[node] | itself), frozenset(into[node] | itself)
                leader[node] = seen.setdefault(key, node)
    members = defaultdict(list)
    for node, first in enumerate(leader):
        members[first].append(node)
    number = {first: place for place, first in enumerate(members)}
    exits = [{(number[leader[head]], *rest) for head, *rest in out[first]} for first in members]
    return list(members.values()), [sorted(each) for each in exits]


class _Completions:
    """The number of ways to finish from each state.

    A state's counts by length are packed in one integer, `bits` to each, from its `ahead` up
    (Kronecker substitution). With no bits they add up to the total, whatever the length.
    """

    def __init__(
        self, problem: Problem, states: list[PartialPath], order: list[int], bits: int
    ) -> None:
        self.problem, self.states, self.bits = problem, states, bits
        self.packed = packed = [0] * len(states)
        for number in order:
            state = states[number]
            total = int(self._may_end(state))
            for to, ways in state.moves:
                total += ways * packed[to] << bits * (states[to].ahead + (number > 0) - state.ahead)
            room = bits * (problem.most - max(state.depth, 0) - state.ahead + 1)
            packed[number] = total & (1 << room) - 1 if 0 < room < total.bit_length() else total

    @classmethod
    def by_length(
        cls, problem: Problem, states: list[PartialPath], order: list[int], totals: "_Completions"
    ) -> "_Completions | None":
        """The completions with enough bits for any count, if they fit in memory."""
        bits = 8 * (max(totals.packed).bit_length() // 8 + 1)
        longest = [0] * len(states)
        for number in order:
            longest[number] = max((longest[to] + 1 for to, _ in states[number].moves), default=0)
        spans = (min(n, problem.most) - s.ahead + 1 for n, s in zip(longest, states, strict=True))
        return cls(problem, states, order, bits) if bits * sum(spans) <= MOST_BITS else None

    def lengths(self, number: int, least: int, most: int) -> list[tuple[int, int]]:
        """The lengths in a range that have completions, each with its count."""
        packed, width = self.packed[number], self.bits // 8
        digits = packed.to_bytes(packed.bit_length() // 8 + 1, "little")
        counts = (
            int.from_bytes(digits[at : at + width], "little") for at in range(0, len(digits), width)
        )
        found = enumerate(counts, self.states[number].ahead)
        return [(length, count) for length, count in found if count and least <= length <= most]

    def between(self, number: int, least: int, most: int) -> int:
        if self.bits:
            return sum(count for _, count in self.lengths(number, least, most))
        lone = self.problem.target is None and number == 0  # a start alone is not a path
        return self.packed[number] - lone * sum(ways for _, ways in self.states[0].moves)

    def draw(self, rng: random.Random) -> list[int]:
        """A path, uniformly at random."""
        path: list[int] = []
        used: set[int] = set()
        state, least, most = self.states[0], self.problem.least, self.problem.most
        while True:
            # Without bits, only a path of no edges has to be ruled out.
            lone = not (self.bits or path) and self.problem.target is None
            shares = [ways * (self.between(to, least, most) - lone) for to, ways in state.moves]
            pick = rng.randrange(sum(shares) + (least < 0 and self._may_end(state)))
            for (to, _), share in zip(state.moves, shares, strict=True):
                if (pick := pick - share) < 0:
                    state, least, most = self.states[to], least - 1, most - 1
                    break
            else:
                return path
            path.append(rng.choice([node for node in state.twins if node not in used]))
            used.add(path[-1])

    def _may_end(self, state: PartialPath) -> bool:
        return bool(state.twins) and self.problem.target in (None, state.twins[0])
