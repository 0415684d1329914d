"""Heating scouts, and pushing them along their coordinates, until they come upon the target."""

import math
from dataclasses import replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxmc.chains.indexing import get
from jaxmc.chains.reproducible import prevent_contraction, sum_quantized
from jaxmc.multicanonical.binning import Floats
from jaxmc.multicanonical.kernels.dynamics import Held, Rule
from jaxmc.multicanonical.kernels.interface import Chain
from jaxmc.multicanonical.metropolis import Metropolis
from jaxmc.multicanonical.model import Model, Move, Random, bound
from jaxmc.multicanonical.scouting.roads import Steered, bent
from jaxmc.multicanonical.walkers import Errand, Leg, Walkers
from jaxmc.multicanonical.wang_landau import Weights, log_sum

SCOUTS = 1024  # at most; in a larger ensemble the rest wait
KINDS = 16  # scout i is of kind i % KINDS: two are driven down and up the levels, the rest pushed
STAGES = 16  # of heating, and also the snapshots that are taken of a set of states
# A short round trip says nothing of how long a push needs, so it gets at least this many proposals,
# and more where a small state makes them cheap: a number of the state costs a sixteenth of a step.
SHORTEST_PUSH, CHEAP_PUSH = 4096, 2**17
LONGEST_PUSH = 256  # sweeps of a local update, each of whose moves then costs a whole state
UNKNOWN_DEPTH = 50.0  # minus the log probability to allow for, if the target was never reached
# Quantization steps of the sums in `Pushed`, which are exact up to 2^16 and 2^10. The projection
# needs the smaller step because it is squared, and its terms shrink with the dimension.
HEIGHT_UNIT = 2.0**-8
PROJECTION_UNIT = 2.0**-14


def frame(typical: Floats) -> tuple[Floats, Floats]:
    """The centre and the scale of each coordinate, with the outermost hundredths drawn in."""
    drawn_in = np.clip(typical, *np.quantile(typical, [0.01, 0.99], axis=0))
    scale, whole = drawn_in.std(0), (typical == typical.round()).all(0)
    # Heat gathers in whichever coordinate's scale was underrated, so near ones are made equal.
    usual = np.median(scale)
    scale = np.where(abs(scale - usual) < usual / 5, usual, scale)
    return drawn_in.mean(0), np.where(whole | (scale == 0), np.maximum(scale, 1 / 4), scale)


class Orders(NamedTuple):
    """What a scout is told. Its *height* is a sum of measures of how untypical it is."""

    energy: Any  # times minus its log probability
    square: Any  # times half its squared distance from the centre
    linear: Any  # times the sum of its standardised coordinates
    avoids: Any  # times minus the square of how far it has gone the way that the chains go
    follows: Any  # whether the weights act on it too, and draw it down any other funnel
    floor: Any  # below this height, its weight is exp(slope x height)
    slope: Any
    low: Any  # the levels that it never leaves, once it has got there
    high: Any
    cools: Any  # whether it is pushed no further once it has
    closes: Any  # whether it must not step away from them


class Expedition(NamedTuple):
    rule: Rule
    centre: Any
    inverse_scale: Any
    known: Any  # the unit vector of the way that the chains go
    orders: Orders  # by `Chain.road`, which numbers the scouts


class Pushed(Steered):
    """`extra` is (the scout's orders, its height)."""

    def enter(self, chain: Chain) -> tuple[Held, Array]:
        held, position = super().enter(chain)
        orders = Orders(*(get(column, chain.road) for column in self.tables.orders))
        return held._replace(extra=(orders, self._height(orders, held))), position

    def propose(self, held: Held, position: Array, site: Array, random: Random, *size: Any) -> Move:
        move, orders = super().propose(held, position, site, random, *size), held.extra[0]
        here, there = (self._distance(orders, position + jump) for jump in (0, move.delta))
        height = self._height(orders, move.change)
        allowed = jnp.isfinite(height) & ((there <= here) | ((here > 0) & ~orders.closes))
        return move._replace(
            allowed=move.allowed & allowed, change=move.change._replace(extra=height)
        )

    def gain(self, held: Held, position: Array, move: Move) -> Array:
        orders, height = held.extra
        rise = jnp.minimum(move.change.extra, orders.floor) - jnp.minimum(height, orders.floor)
        arrived = self._distance(orders, position) == 0
        pull = jnp.where(orders.follows & ~arrived, super().gain(held, position, move), 0)
        height_gain = prevent_contraction(orders.slope * rise)
        return pull + jnp.where(orders.cools & arrived, 0, height_gain)

    def _distance(self, orders: Orders, position: Array) -> Array:
        level = get(self.rule.level, position)
        return jnp.maximum(jnp.maximum(orders.low - level, level - orders.high), 0)

    def _height(self, orders: Orders, held: Held) -> Array:
        z, log_prob = self.standardised(held.state), held.log_prob
        # `square`, `avoids` and `energy` are 0, 1 or 2, so products by them are exact, and
        # contraction to an FMA does not change the result.
        height = sum_quantized((orders.linear + orders.square * z * 0.5) * z, HEIGHT_UNIT)
        projection = jnp.maximum(sum_quantized(self.tables.known * z, PROJECTION_UNIT), 0)
        height -= orders.avoids * (projection * projection)
        if log_prob is None and self.model.log_prob is not None:
            log_prob = jnp.asarray(bound(self.model.log_prob, self.params)(held.state), float)
        return height if log_prob is None else height - orders.energy * log_prob


class Scouts(Metropolis):
    name = "scouts"

    def __init__(self, model: Model) -> None:
        super().__init__(model)
        self.kind, self.by_cell, self.max_jump = Pushed, False, None


def push(
    walkers: Walkers, weights: Weights, trip: float, typical: Floats, funnel: Floats
) -> Errand[None]:
    """Raise the scouts' floors stage by stage, let them close in on their goals, and cool them."""
    kernel, weights = Scouts(walkers.model), replace(weights.using(weights.log_weight), roads=())
    steps = trip * walkers.kernel.steps
    if walkers.sites > 1:
        steps = min(steps, LONGEST_PUSH * walkers.sites)
    # Nor is there a point in more steps than plain sampling would meet the target in.
    cheap = CHEAP_PUSH / (1 + walkers.traced.numbers / 16)
    cheap = math.exp(min(math.log(cheap), _depth(weights) - math.log(walkers.count)))
    stage = math.ceil(max(steps, SHORTEST_PUSH, cheap) / (STAGES * kernel.steps))
    centre, scale = frame(typical[:, 1:])
    orders, floors = _orders(weights, typical[:, 0], (typical[:, 1:] - centre) / scale)
    known = bent((funnel - centre) / scale).mean(0)
    known /= np.linalg.norm(known) + 1e-30
    walkers.assign_fields(road=np.arange(walkers.count, dtype=np.int32) % SCOUTS)

    def leg(samples: int, **changes: Any) -> Leg:
        rule = kernel.tables(weights, walkers.cells(weights))
        tables = jax.tree.map(_narrow, (centre, 1 / scale, known, orders._replace(**changes)))
        return Leg(weights, samples, kernel, Expedition(rule, *tables))

    for floor in floors:
        yield leg(stage, floor=floor)
    yield leg(4 * stage, floor=floors[-1], closes=np.ones(SCOUTS, bool))
    yield leg(4 * stage, slope=np.zeros(SCOUTS))


def _orders(weights: Weights, energy: Floats, z: Floats) -> tuple[Orders, Floats]:
    """The scouts' orders, and their floors at each stage, from the measures of typical states."""
    kind, random = np.arange(SCOUTS) % KINDS, np.random.default_rng(0)
    linear = np.where((kind >= 2) & (kind < 6), (-1.0) ** kind, 0)
    by_energy = (kind >= 10) & (np.ptp(energy) > 0)
    square = (linear == 0) & ~by_energy
    measures = np.c_[energy, (z**2).sum(1) / 2, z.sum(1)]
    low, usual, high = np.quantile(measures, [0.16, 0.5, 0.84], axis=0)
    mix: Floats = np.c_[by_energy, square, linear]
    usual, spread = mix @ usual, np.maximum(abs(mix) @ (high - low) / 2, 1)
    depth, dimensions = _depth(weights), z.shape[1]
    # At a temperature of depth / 3, a mode of probability exp(-depth) is common. A height's mean
    # rises with temperature as fast as its variance, and its tail falls as exp(-height).
    heat, shift = spread**2 * depth / 3 + 2 * depth, dimensions + 2 * spread * math.sqrt(depth)
    top = np.where(linear == 0, heat, shift) * random.choice([0.5, 1, 2, 8], SCOUTS)
    ramp = np.arange(1, STAGES + 1)[:, None] / STAGES
    floors = usual + spread * ((1 + top / spread) ** ramp - 1)
    orders = Orders(
        energy=mix[:, 0],
        square=mix[:, 1],
        linear=mix[:, 2],
        avoids=2.0 * (np.arange(SCOUTS) // KINDS % 2),
        follows=np.arange(SCOUTS) // KINDS % 4 == 1,
        floor=floors[0],
        # Enough to outweigh the law, which a slope of 1 would just cancel if it were normal.
        slope=np.where(by_energy, 1.2, 2 + np.sqrt(2 * depth / dimensions) * abs(linear)),
        **_goals(weights, random),
        cools=random.random(SCOUTS) < 0.5,
        closes=np.zeros(SCOUTS, bool),
    )
    return orders, floors


def _depth(weights: Weights) -> float:
    """Minus the log probability of the rarest thing that the job asks about."""
    if not weights.reached:
        return UNKNOWN_DEPTH
    log_g = np.where(weights.seen, weights.log_g, -np.inf)
    rarest = (
        [log_g[weights.seen].min()]
        if weights.job.whole_law
        else [log_sum(log_g[x]) for x in weights.sets]
    )
    return max(float(log_sum(log_g) - min(rarest)), 10.0)


def _goals(weights: Weights, random: np.random.Generator) -> dict[str, Any]:
    """The first and last level of each scout's goal: its target, or some way towards an end."""
    last, mode = len(weights.binning) - 1, weights.mode
    if weights.job.whole_law:
        low, high = weights.span
        # Half aim at the ends and just past them, and the rest evenly between.
        aim = random.uniform(-0.5, 1.5, SCOUTS)
        goal = np.clip(np.rint(low + aim * (high - low)), low - (aim < -0.4), high + (aim > 1.4))
    else:
        target = np.flatnonzero(weights.sets[0])
        goal = np.full(SCOUTS, target[abs(target - mode).argmin()])
        goal = np.where(goal == mode, random.choice(weights.span, SCOUTS), goal)
    goal = goal.astype(int)
    return {"low": np.where(goal > mode, goal, 0), "high": np.where(goal < mode, goal, last)}


def _narrow(column: Any) -> Any:
    return column.astype({"f": np.float32, "i": np.int32, "b": bool}[column.dtype.kind])
