"""A guess at how many ways a state of the frontier method has to finish.

The guess is the Bethe approximation, by belief propagation, for the sets of edges that give each
node degree 0 or 2. It is a product with a factor for each node, so a link changes just two factors.
It ignores stray cycles, which costs variance and not bias. A node between two blocks in series
counts as two, each of degree 1.
"""

from collections import defaultdict
from typing import Any

import numpy as np
from numpy.typing import NDArray

from jaxmc.paths.sweep import Sweep

Floats = NDArray[np.float64]

# What a node of the frontier is to the edges chosen so far. An undirected piece has two heads.
FREE, HEAD, TAIL, FULL = range(4)

LOOSE_END = 0.02  # the weight of a node of degree 1, which keeps messages from dying out
UNUSED_END = 1e-3  # the weight of an extra node of degree 0, which keeps them finite
ITERATIONS = 60
MOST_TILT = 4.0  # in the log of an edge's weight; beyond it, next to no node is left free
LOG_RANGE = 20.0  # of a message, so that sums of their squares keep some digits


def log_gains(sweep: Sweep, messages: Floats) -> Floats:
    """(links, 2, 4, 2) the change in the log of the guess, from the messages into each link's ends.

    It is given for each end, by what that end was, for a link that is left out and one that is
    taken. It is -inf just where the link does not fit, or leaves a loose end that nothing can join.
    """
    directed = sweep.problem.graph.directed
    # Over each node's links from here on: the sums of messages out and in, and over pairs of them.
    sums: dict[int, tuple[float, float, float]] = defaultdict(lambda: (0.0, 0.0, 0.0))
    rows = []
    for nodes, pair in zip(_split(sweep)[::-1].tolist(), messages[::-1].tolist(), strict=True):
        for end in 1, 0:
            out, into, pairs = after = sums[nodes[end]]
            if directed and end:
                before = out, into + pair[end], pairs + pair[end] * out
            else:
                before = out + pair[end], into, pairs + pair[end] * (into if directed else out)
            sums[nodes[end]] = before
            rows.append((before, after))
    out_sums, in_sums, pair_sums = np.array(rows[::-1]).reshape(-1, 2, 2, 3).transpose(3, 2, 0, 1)
    zero, one = np.zeros_like(out_sums), np.ones_like(out_sums)
    by_side: list[list[Floats]] = [
        [1 + pair_sums, out_sums, in_sums, one],
        [out_sums + in_sums, one, zero, zero],
        [zero, out_sums, zero, one],
    ]
    with np.errstate(divide="ignore"):
        was, now = np.log(np.choose(sweep.sides[..., None], [np.stack(x, -1) for x in by_side]))
    taken = np.full_like(now, -np.inf)
    for end, joins in enumerate([HEAD, TAIL if directed else HEAD]):
        taken[:, end, joins] = now[:, end, FULL]
        taken[:, end, FREE] = now[:, end, TAIL if directed and not end else HEAD]
    return np.stack([now, taken], -1) - np.nan_to_num(was, neginf=0)[..., None]


def propagate(sweep: Sweep) -> tuple[Floats, float]:
    """The messages, and the log weight for each edge that brings the mean length into range."""
    problem = sweep.problem
    messages, length = _messages(sweep, 0.0)
    wanted = min(max(length, problem.least), problem.most)
    if wanted == length or not problem.limited:
        return messages, 0.0
    tilt = np.copysign(MOST_TILT / 2, wanted - length)
    for halving in range(2, 10):
        tilt += np.copysign(MOST_TILT / 2**halving, wanted - _messages(sweep, tilt)[1])
    return _messages(sweep, tilt)[0], float(tilt)


def _split(sweep: Sweep) -> NDArray[Any]:
    """(links, 2) a number for each end, which tells the two sides of a node apart."""
    return 2 * sweep.nodes + (sweep.sides == 2)


def _messages(sweep: Sweep, tilt: float) -> tuple[Floats, float]:
    """(links, 2) the odds that each link offers each of its ends, and the mean length."""
    problem, nodes, lengths = sweep.problem, _split(sweep), sweep.lengths
    log_weight = (sweep.log_ways + tilt * lengths)[:, None]
    extra, size = (sweep.nodes >= problem.size) | (sweep.sides > 0), nodes.max() + 1

    def by_node(values: Floats, ends: slice = slice(2)) -> NDArray[Any]:
        return np.bincount(nodes[:, ends].ravel(), values[:, ends].ravel(), size)[nodes]

    logs = np.zeros(nodes.shape)
    for _ in range(ITERATIONS):
        messages = np.exp(logs)
        others = (by_node(messages) - messages).clip(0)
        if problem.graph.directed:
            out, into = by_node(messages, slice(1)), by_node(messages, slice(1, 2))
            partners = np.column_stack([into[:, 0], out[:, 1]])
            pairs = partners * (others - partners).clip(0)
        else:
            partners = others
            pairs = (others**2 - by_node(messages**2) + messages**2).clip(0) / 2
        odds = (partners + LOOSE_END) / (1 + pairs + LOOSE_END * others)
        forced = (others + UNUSED_END, pairs) if problem.both_ways else (1.0, others)
        odds = np.where(extra, forced[0] / (forced[1] + UNUSED_END), odds)
        offered = (log_weight + np.log(odds[:, ::-1])).clip(-LOG_RANGE, LOG_RANGE)
        logs = (logs + offered) / 2  # damped, or it oscillates
    taken = messages[:, 0] * odds[:, 0]
    return np.exp(logs), float(lengths @ (taken / (1 + taken)))
