"""Growing paths from their first node, an edge at a time (Rosenbluth and Rosenbluth 1955).

The guide is the number of walks that never turn straight back and arrive at a length that counts.
Those include every path, so it is nearly right when paths are short, and is an upper bound always.
The strata are the nodes that the paths have reached, so that no branch of the graph is starved.
"""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import NDArray
from scipy.sparse import csgraph
from scipy.special import logsumexp

from jaxmc.chains.fusing import stored
from jaxmc.chains.indexing import get, round_up
from jaxmc.chains.streams import high_product
from jaxmc.paths.population import Arrivals, Children, padded, strata
from jaxmc.paths.problem import Problem

MAX_TABLE = 2**26  # arcs times steps, at four bytes each
FEWEST_CHOICES, MOST_CHOICES = 4, 32  # the arcs that a path looks at in one step
ALL_CHOICES = 8  # up to this degree it sees them all
USUAL_SHARE = (
    0.75  # beyond it, this share of a usual node's: the rest would cost more than they tell
)
EVEN_STARTS = 0.25  # the share of first nodes that is drawn without the guide


class Paths(NamedTuple):
    node: Any
    seen: Any  # a bit for each node, or the list of nodes so far if that is shorter


class GrowthTables(NamedTuple):
    """The rule that grows paths. No arc leads to the target: `log_finish` counts those."""

    least: Any
    last_edge: Any  # 1 if a path takes one more edge as it arrives, and 0 if it may stop anywhere
    first: Any
    log_finish: Any
    place: Any  # of each node in an order that keeps neighbours close, from 0 to below 1
    head: Any
    log_ways: Any
    to_hub: Any  # whether its head has more arcs than `choices`
    log_guide: Any  # (steps, arcs)
    choices: Any  # 0, 1, ...: a path looks at this many arcs, a random few if its node has more

    def branch(
        self, fused: bool, paths: Paths, log_weight: Array, step: Array, bits: Array
    ) -> tuple[Children, Arrivals]:
        length, width = step + self.last_edge, len(self.choices)
        finished = jnp.where(length < self.least, -jnp.inf, get(self.log_finish, paths.node))
        arrivals = Arrivals(log_weight + finished, jnp.broadcast_to(length, log_weight.shape))

        first = stored(get(self.first, paths.node))
        degree = stored(get(self.first, paths.node + 1) - first)
        # Choice j stands for the arcs j, j + width, ..., and takes one of them at random.
        among = (degree - self.choices[:, None] + width - 1) // width
        which = high_product(bits, among.astype(jnp.uint32)).astype(jnp.int32)
        arc = stored(jnp.where(among > 0, first + self.choices[:, None] + width * which, 0))
        head = stored(get(self.head, arc))
        log_weight = log_weight + get(self.log_ways, arc)
        log_weight = jnp.where((among > 0) & ~_has(paths.seen, head), log_weight, -jnp.inf)
        stratum = (get(self.place, head) * strata(len(bits))).astype(jnp.int32)
        log_guide = get(get(self.log_guide, step), arc)
        to_hub = stored(get(self.to_hub, arc))
        return Children(stored(log_weight), log_guide, (stratum,), head, to_hub), arrivals

    def keep(self, paths: Paths, children: Children, kept: Array, step: Array) -> Paths:
        node = get(children.choice.ravel(), kept)
        return Paths(node, _adding(jnp, get(paths.seen, kept % len(kept)), node, step + 1))


def _has(seen: Array, nodes: Array) -> Array:
    if seen.dtype == jnp.int32:
        return (seen == nodes[:, :, None]).any(2)
    words = get(seen.ravel(), seen.shape[1] * jnp.arange(len(seen)) + (nodes >> 5))
    return words >> (nodes & 31).astype(jnp.uint32) & 1 == 1


def _adding(xp: Any, seen: Any, node: Any, position: Any) -> Any:
    columns, node = xp.arange(seen.shape[1]), node[:, None]
    if seen.dtype == np.int32:
        return xp.where(columns == position, node, seen)
    return seen | (columns == node >> 5).astype("uint32") << (node & 31).astype("uint32")


class Growth:
    """The method for one problem.

    Attributes:
        log_bound: the log of the number of walks, which the number of paths cannot exceed.
    """

    def __init__(self, problem: Problem) -> None:
        self.problem, n = problem, problem.size
        self.steps = problem.most + (problem.target is None)
        log_guide, self._log_walks = _walks(problem, self.steps)
        if problem.source is not None:
            self._log_walks[np.arange(n) != problem.source] = -np.inf
        self._log_repeats = np.log(2) * problem.both_ways
        self.log_bound = float(logsumexp(self._log_walks) - self._log_repeats)

        onward = problem.head != problem.target
        degree = np.bincount(problem.tail[onward], minlength=n)
        usual = (degree**2).sum() / max(int(degree.sum()), 1)  # the degree that a walk meets
        wanted = max(int(USUAL_SHARE * usual) + 1, min(int(degree.max()), ALL_CHOICES))
        width = np.clip(round_up(wanted), FEWEST_CHOICES, MOST_CHOICES)
        first, tail = np.r_[0, degree.cumsum()], problem.tail[onward]
        among = (degree[tail] - (np.arange(len(tail)) - first[tail]) % width + width - 1) // width
        finish = np.bincount(problem.tail[~onward], problem.ways[~onward], n)
        with np.errstate(divide="ignore"):
            log_finish = np.zeros(n) if problem.target is None else np.log(finish)
        self._hubs = degree > width
        self.cost = int(width) * self.steps
        self.rule = GrowthTables(
            np.int32(problem.least),
            np.int32(problem.target is not None),
            padded(first, np.int32, 1024),
            padded(log_finish, np.float32, 1024),
            padded((_places(problem) + 0.5) / n, np.float32, 1024),
            padded(problem.head[onward], np.int32, 4096),
            padded(np.log(problem.ways[onward] * among), np.float32, 4096),
            padded(self._hubs[problem.head[onward]], bool, 4096),
            padded(log_guide[:, onward], np.float32, 32, 4096),
            np.arange(width, dtype=np.int32),
        )

    def start(self, size: int, uniform: float) -> tuple[Paths, NDArray[np.float32]]:
        """The first nodes and their log weights, by systematic sampling."""
        nodes = np.flatnonzero(self._log_walks > -np.inf)
        guided = np.exp(self._log_walks[nodes] - logsumexp(self._log_walks))
        due = (size - 1) * ((1 - EVEN_STARTS) * guided + EVEN_STARTS / len(nodes))
        due = np.where(self._hubs[nodes], due, due.clip(max=1))
        copies = np.diff(np.floor(np.r_[0, due.cumsum()] + uniform)).astype(int)
        nodes, weights = nodes.repeat(copies), 1 / due.repeat(copies)
        node, log_weight = np.zeros(size, np.int32), np.full(size, -np.inf, np.float32)
        node[: len(nodes)], log_weight[: len(nodes)] = nodes, np.log(weights) - self._log_repeats
        words, rows = round_up(max(self.problem.size // 32 + 1, 4)), len(self.rule.log_guide)
        seen = (
            np.zeros((size, words), np.uint32)
            if words <= rows
            else np.full((size, rows), -1, np.int32)
        )
        return Paths(node, _adding(np, seen, node, 0)), log_weight

    def path(self, start: Paths, member: int, choices: list[int]) -> list[int]:
        """The nodes along the path of one first member, from its choices before it arrived."""
        last = [] if self.problem.target is None else [self.problem.target]
        return [int(start.node[member]), *choices, *last]


def _walks(problem: Problem, steps: int) -> tuple[NDArray[np.float32], NDArray[np.float64]]:
    """The log of the number of walks that go on from each arc at each step, and from each node.

    Each step's are on a scale of their own. Rounding never makes one 0.
    """
    tail, head, back, n = problem.tail, problem.head, problem.reverse, problem.size
    ends = np.ones(len(head), bool) if problem.target is None else head == problem.target
    log_guide = np.full((steps, len(head)), -np.inf, np.float32)
    walks, log_scale = np.zeros(len(head)), 0.0
    for step in reversed(range(problem.most)):
        onward = np.append(problem.ways * walks, 0)  # the last is for an arc with no reverse
        total = np.bincount(tail, onward[:-1], n)[head]
        possible = np.bincount(tail, walks > 0, n)[head] > (onward[back] > 0)
        walks = possible * np.maximum(total - onward[back], (1e-12 * total).clip(1e-200))
        if step + 1 >= problem.least:
            walks += ends * max(np.exp(-log_scale), 1e-200)
        top = walks.max() or 1.0
        walks, log_scale = walks / top, log_scale + np.log(top)
        np.log(walks, out=log_guide[step], where=walks > 0, casting="same_kind")
    with np.errstate(divide="ignore"):
        return log_guide, np.log(np.bincount(tail, problem.ways * walks, n)) + log_scale


def _places(problem: Problem) -> NDArray[np.intp]:
    """Each node's place in a depth-first order, where a branch of the graph is mostly one run."""
    order = csgraph.depth_first_order(problem.matrix, problem.source or 0, False, False)
    places = np.arange(problem.size)
    places[np.r_[order, np.setdiff1d(places, order)]] = np.arange(problem.size)
    return places
