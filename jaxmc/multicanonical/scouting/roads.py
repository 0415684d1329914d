"""Other roads: how the chains get to a mode that flattening the statistic does not lead to.

A road is a coordinate along which the mode lies: the log ratio of two normal laws with independent
components, fitted to the mode's states and to typical ones. Its bins have multicanonical weights
of their own. A chain follows one set of weights at a time and changes by a Metropolis step, as in
simulated tempering. Only visits under the levels' weights make the estimate, so a road cannot bias
it: it carries chains between modes, which then fill in their true proportions.
"""

import math
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxmc.chains.indexing import get, round_up
from jaxmc.chains.reproducible import approximate_log, compute_threshold
from jaxmc.multicanonical.binning import Binning, Floats
from jaxmc.multicanonical.job import Job
from jaxmc.multicanonical.kernels.dynamics import Dynamics, Held, Rule, coordinates, count_below
from jaxmc.multicanonical.kernels.interface import Chain
from jaxmc.multicanonical.metropolis import Metropolis
from jaxmc.multicanonical.model import Model, Move, Random
from jaxmc.multicanonical.wang_landau import Road, Weights

BINS = 64  # on each road
MOST_ROADS = 32
BEND = 8  # standard deviations, past which a coordinate counts by its logarithm
APART = 6  # the fall in log density, under one part's law, that makes the other another mode
NOISE = 4  # standard errors, within which a mode's component is taken to be typical
NARROWEST = 0.1  # variance of a mode's component, over a typical one's
BIN_RESOLUTION = 256  # minimum number of quantization steps in a road's narrowest bin
# Quantization steps by which the cuts are lowered. With integer states the first and last cuts,
# which are medians, equal the coordinates of states, and rounding must not put those below them.
TIE_MARGIN = 32


def bent(z: Any, numpy: Any = np) -> Any:
    """Standardised coordinates with their tails drawn in, so that heavy ones fit even bins."""
    log_excess = approximate_log(numpy.maximum(abs(z) * (1 / BEND), 1), numpy)
    return numpy.clip(z, -BEND, BEND) * (1 + log_excess)


def roads_to(caught: Floats, typical: Floats, centre: Floats, scale: Floats) -> list[Road]:
    """A road to each mode among chains' histories (chains, times, dimensions), commonest first."""
    caught, typical = bent((caught - centre) / scale), bent((typical - centre) / scale)
    modes = sorted(_modes(caught), key=len, reverse=True)[:MOST_ROADS]
    return [road for mode in modes if (road := _road(mode, typical, centre, scale))]


def _modes(histories: Floats) -> list[Floats]:
    """Halve a set of chains by 2-means, for as long as one half is out of place in the other."""
    points = np.c_[histories.mean(1), histories.std(1)]
    first = points[((points - points.mean(0)) ** 2).sum(1).argmax()]
    second = points[((points - first) ** 2).sum(1).argmax()]
    for _ in range(8):
        side = (points - (first + second) / 2) @ (first - second) > 0
        if not side.any():
            return [histories]
        first, second = points[side].mean(0), points[~side].mean(0)
    smaller, larger = sorted([histories[side], histories[~side]], key=len)
    mean, variance = larger.mean((0, 1)), np.maximum(larger.var((0, 1)), 1)
    ours, theirs = (((x - mean) ** 2 / (2 * variance)).sum(2).mean() for x in (larger, smaller))
    return [*_modes(larger), *_modes(smaller)] if theirs - ours > APART else [histories]


def _road(histories: Floats, typical: Floats, centre: Floats, scale: Floats) -> Road | None:
    mode = histories.reshape(-1, histories.shape[2])
    shift, ours, theirs = mode.mean(0) - typical.mean(0), mode.var(0), typical.var(0)
    # Successive states of a chain are alike, so four are taken to be worth one.
    error = np.sqrt(4 / len(mode) + 4 / len(typical))
    theirs = np.maximum(theirs, np.maximum(1 / 4, (shift / 8) ** 2))
    ours = np.maximum(ours, NARROWEST * theirs)
    shift = np.where(abs(shift) > NOISE * error * np.sqrt(np.maximum(ours, theirs)), shift, 0)
    changed = abs(np.log(ours / theirs)) > 2 * NOISE * error
    ours = np.where(changed & ((shift != 0) | (ours > theirs)), ours, theirs)
    linear = (typical.mean(0) + shift) / ours - typical.mean(0) / theirs
    quadratic = (1 / theirs - 1 / ours) / 2
    start, goal = (np.median(u @ linear + u**2 @ quadratic) for u in (typical, mode))
    if not goal > start:
        return None
    # Near a narrow mode the coordinate levels off as the square of the distance, and so do bins.
    left = np.linspace(1, 0, BINS - 1)
    binning = Binning.at(goal - (goal - start) * (left + 3 * left**2) / 4, whole=False)
    weights = Weights.uniform(Job("a road", None, whole=False), binning)
    return Road(centre, scale, linear, quadratic, weights)


def _compute_unit(road: Road) -> float:
    """Return the quantization step of the road's coordinate, a power of two."""
    min_width = np.diff(road.weights.binning.edges).min()
    return 2.0 ** math.floor(math.log2(min_width / BIN_RESOLUTION))


class RoadTables(NamedTuple):
    """The tables of all roads. Row 0 is for that of the levels, whose weights are in `rule`.

    `linear`, `quadratic` and `cuts` are divided by each road's quantization step.
    """

    rule: Rule
    centre: Any
    inverse_scale: Any
    linear: Any
    quadratic: Any
    cuts: Any  # this and the next are by (road, bin)
    log_weight: Any
    roads: Any
    levels: Any


class Steered(Dynamics):
    """Whole-state moves, with `extra` = (what a chain is told, what follows from its state)."""

    def __init__(self, model: Model, params: Any, tables: Any) -> None:
        super().__init__(model, params, tables.rule)
        self.tables = tables

    def standardised(self, state: Any) -> Array:
        offset = coordinates(self.model, self.params, state) - self.tables.centre
        return offset * self.tables.inverse_scale

    def commit(self, held: Held, site: Array, change: Any, accepted: Array) -> Held:
        told, own = held.extra
        after = super().commit(held._replace(extra=own), site, change, accepted)
        return after._replace(extra=(told, after.extra))

    def idle(self, held: Held, position: Array, site: Array, random: Random) -> Any:
        return held._replace(extra=held.extra[1])


class OnRoads(Steered):
    """`extra` is ((the road, its two vectors), the bin on it)."""

    settles = True

    def enter(self, chain: Chain) -> tuple[Held, Array]:
        held, position = super().enter(chain)
        return held._replace(extra=self._on(chain.road, chain.state)), position

    def leave(self, chain: Chain, held: Held, position: Array) -> Chain:
        return super().leave(chain, held, position)._replace(road=held.extra[0][0])

    def cell(self, held: Held, position: Array) -> Array:
        (road, *_), part = held.extra
        detour = self.tables.levels + (road - 1) * BINS + part
        return jnp.where(road == 0, super().cell(held, position), detour)

    def propose(self, held: Held, position: Array, site: Array, random: Random, *size: Any) -> Move:
        move = super().propose(held, position, site, random, *size)
        part = self._bin(held.extra[0], move.change.state)
        return move._replace(change=move.change._replace(extra=part))

    def gain(self, held: Held, position: Array, move: Move) -> Array:
        (road, *_), part = held.extra
        after = self._log_weight(road, move.change.extra, position + move.delta)
        return after - self._log_weight(road, part, position)

    def settle(self, held: Held, position: Array, random: Random) -> tuple[Held, Array]:
        """Offer a change from the levels' road to any other, or back.

        Each of R other roads is offered with chance 1 / R and has 1 / R of the weight, so the two
        factors cancel, and chains spend half their time on the levels' road.
        """
        (road, *_), part = held.extra
        other = jnp.where(road == 0, 1 + (random() % self.tables.roads).astype(jnp.int32), 0)
        offered = self._on(other, held.state)
        gain = self._log_weight(other, offered[1], position) - self._log_weight(
            road, part, position
        )
        accepted = (random() >> 1) < compute_threshold(gain, 1 / 2)
        road, part = jnp.where(accepted, other, road), jnp.where(accepted, offered[1], part)
        # The levels' road needs no vectors, so those of the other of the two are kept.
        vectors = (
            jnp.where(other > 0, *pair)
            for pair in zip(offered[0][1:], held.extra[0][1:], strict=True)
        )
        return held._replace(extra=((road, *vectors), part)), position

    def _on(self, road: Array, state: Any) -> tuple[tuple[Array, ...], Array]:
        told = road, get(self.tables.linear, road), get(self.tables.quadratic, road)
        return told, self._bin(told, state)

    def _bin(self, told: tuple[Array, ...], state: Any) -> Array:
        (road, linear, quadratic), u = told, bent(self.standardised(state), jnp)
        # Rounding each product prevents contraction to an FMA, and makes the sum exact up to 2^24
        # quantization steps, which is over 100 times the distance from the first cut to the last.
        coordinate = (jnp.rint(linear * u) + jnp.rint(quadratic * (u * u))).sum()
        return count_below(self.tables.cuts, coordinate, road * BINS, BINS - 1)

    def _log_weight(self, road: Array, part: Array, position: Array) -> Array:
        detour = get(self.tables.log_weight, road * BINS + part)
        return jnp.where(road == 0, get(self.rule.log_weight, position), detour)


class Detours(Metropolis):
    """The Metropolis kernel for weights that have other roads."""

    name = "detours"

    def __init__(self, model: Model) -> None:
        super().__init__(model)
        self.kind, self.by_cell, self.max_jump = OnRoads, True, None

    def tables(self, weights: Weights, cells: int) -> RoadTables:
        roads = weights.roads
        units = np.array([[_compute_unit(road)] for road in roads])

        def table(rows: list[Floats] | Floats) -> Any:
            padded = np.zeros((max(8, round_up(len(roads) + 1)), len(rows[0])), np.float32)
            padded[1 : len(rows) + 1] = rows
            return padded

        # Each road's weights have the same mean under the law, so it gets the same time.
        offset = weights.log_mean_weight
        return RoadTables(
            super().tables(weights, cells),
            roads[0].centre.astype(np.float32),
            (1 / roads[0].scale).astype(np.float32),
            table([road.linear for road in roads] / units),
            table([road.quadratic for road in roads] / units),
            table([road.weights.binning.edges[1:] for road in roads] / units - TIE_MARGIN).ravel(),
            table(
                [x.weights.log_weight - x.weights.log_mean_weight + offset for x in roads]
            ).ravel(),
            np.uint32(len(roads)),
            np.int32(len(weights.binning)),
        )
