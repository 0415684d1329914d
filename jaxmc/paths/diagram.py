"""Exact counts in narrow graphs, by the frontier method with every state kept."""

import random
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from jaxmc.paths.mates import States, Steps
from jaxmc.paths.problem import Exact
from jaxmc.paths.sweep import Sweep

MOST_STATES = 40_000  # at one link. They multiply fast, so a wide graph is given up early.
BUDGET = 2_000_000  # states at all links together: about a second
LINK_COST = 50  # out of that budget, however few the states
MOST_CELLS = 500_000_000  # states times lengths, for the counts by length

DEAD, DONE = -2, -1  # children that are no state; they index the end of a list of counts


class Layer(NamedTuple):
    """The states before one link."""

    children: NDArray[np.int32]  # (states, 2), without the link and with it
    completions: NDArray[Any]  # Python integers, for the next layer's states, `DEAD` and `DONE`


def count_by_frontier(sweep: Sweep, rng: random.Random, examples: int) -> Exact | None:
    """The exact count, or None if there are too many states."""
    diagram = _diagram(sweep)
    if diagram is None:
        return None
    layers, counts = [], np.array([0, 1], object)
    for link, children in zip(sweep.links[::-1], diagram[::-1], strict=True):
        layers.append(Layer(children, counts))
        taken = counts[children[:, 1]]
        totals = counts[children[:, 0]] + (taken if link.ways == 1 else link.ways * taken)
        counts = np.append(totals, np.array([0, 1], object))
    layers.reverse()
    paths = [_draw(sweep, layers, rng) for _ in range(examples if counts[0] else 0)]
    return Exact(counts[0], _by_length(sweep, layers), paths)


def _diagram(sweep: Sweep) -> list[NDArray[np.int32]] | None:
    """The children of each state before each link."""
    steps = Steps.of(sweep, np.ones(sweep.slots.shape))
    states = steps.start(sweep.problem.size, sweep.width)
    diagram, budget = [], BUDGET
    for step in range(len(sweep.links)):
        budget -= len(states.length) + LINK_COST
        if budget < 0 or len(states.length) > MOST_STATES:
            return None
        offspring, log_gain, closes = steps.branch(np, states, step)
        alive = np.flatnonzero(log_gain > -np.inf)
        flat = offspring.flattened()
        # Without a limit, all that matters of a length is that a path needs one edge.
        length = flat.length[alive].clip(max=None if sweep.problem.limited else 1)
        firsts, numbers = _distinct(np.vstack([flat.mates.take(alive, 1), length]))
        children = np.full(log_gain.shape, DEAD, np.int32)
        children.ravel()[alive] = numbers
        children[1, closes] = DONE
        diagram.append(children.T)
        states = States(*(part.take(alive[firsts], -1) for part in flat))
    return diagram


def _distinct(words: NDArray[np.int32]) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
    """A column of each kind, and each column's kind. A clash of hashes can only split a kind."""
    hashes = np.zeros(words.shape[1], np.uint64)
    for row in words.view(np.uint32):
        hashes = (hashes ^ hashes >> 29 ^ row) * np.uint64(0x9E3779B97F4A7C15)
    order = hashes.argsort()
    new = np.ones(len(order), bool)
    new[1:] = np.diff(words.take(order, 1)).any(0)
    numbers = np.empty_like(order)
    numbers[order] = new.cumsum() - 1
    return order[new], numbers


def _by_length(sweep: Sweep, layers: list[Layer]) -> NDArray[np.float64] | None:
    """The log of the count of each length, from the last link back.

    Each length has a scale of its own, since the counts span more than a float can.
    """
    size = sweep.problem.most + 1
    if size * sum(len(layer.children) for layer in layers) > MOST_CELLS:
        return None
    counts, log_scale = np.zeros((0, 1)), np.zeros(1)
    for layer, edges, log_ways in zip(
        layers[::-1], sweep.lengths[::-1], sweep.log_ways[::-1], strict=True
    ):
        old, new = len(log_scale), min(len(log_scale) + edges, size)
        counts = np.vstack([counts, np.zeros((2, old))])
        counts[DONE, 0] = np.exp(-log_scale[0])
        reach = max(new - edges, 0)
        scale = np.full(new, -np.inf)
        scale[:old] = log_scale
        scale[edges:] = np.maximum(scale[edges:], log_scale[:reach] + log_ways)
        scale = scale.clip(0)  # a count that is not 0 is at least 1
        sums = np.zeros((len(layer.children), new))
        sums[:, :old] = counts[layer.children[:, 0]] * np.exp(log_scale - scale[:old])
        factors = np.exp(log_scale[:reach] + log_ways - scale[edges:])
        sums[:, edges:] += counts[layer.children[:, 1], :reach] * factors
        tops = sums.max(0, initial=0)
        log_scale = np.where(tops > 0, scale + np.log(np.where(tops > 0, tops, 1)), 0)
        counts = sums / np.where(tops > 0, tops, 1)
    with np.errstate(divide="ignore"):
        logs = np.log(counts[0]) + log_scale
    return np.pad(logs, (0, size - len(logs)), constant_values=-np.inf)


def _draw(sweep: Sweep, layers: list[Layer], rng: random.Random) -> list[int]:
    """A path, uniformly at random."""
    state, taken = 0, []
    for step, (children, completions) in enumerate(layers):
        without, having = completions[children[state]]
        takes = rng.randrange(without + sweep.links[step].ways * having) >= without
        taken += [step] * takes
        if (state := children[state, int(takes)]) == DONE:
            break
    return sweep.path(taken)
