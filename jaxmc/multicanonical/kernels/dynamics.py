"""The three kinds of move, as the Metropolis step sees them.

In the loop a chain carries an integer *position*, from which `row` finds its entry in the tables
of a `Rule`. A dynamics is made while tracing, from traced tables and parameters.
"""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import NDArray

from jaxmc.chains.indexing import get
from jaxmc.chains.reproducible import prevent_contraction
from jaxmc.chains.streams import Stream
from jaxmc.multicanonical.kernels.interface import Chain
from jaxmc.multicanonical.model import LocalUpdate, Model, Move, Random, bound
from jaxmc.multicanonical.validation import Fault, trace

STEP_SPREAD = 0.35  # the mean distance of a move's log size from the tuned one
STEP_MARGIN = 2.0  # how far below the least tuned log size untuned moves go
CANCELLATION = 1000  # terms so much larger than their sum leave a float32 four digits
DRIFT = 1e-3  # how far a sum of real deltas may round, relative to the sum of their sizes


class Rule(NamedTuple):
    """One set of weights as the device needs them, in tables by row.

    An integer statistic of modest range has a row for each value from `origin` on. Any other has
    a row for each level, which is found among the `cuts`.
    """

    level: NDArray[np.int32]
    log_weight: NDArray[np.float32]
    threshold: NDArray[np.uint32] | None  # by (row, jump): 2^32 times the chance of accepting it
    log_step: NDArray[np.float32] | None
    origin: Any
    cuts: NDArray[Any] | None


class Held(NamedTuple):
    """A model's state, and what is kept beside it in the loop."""

    state: Any
    faults: Array
    value: Any = None  # of the statistic, unless the position is that
    log_prob: Array | None = None
    extra: Any = None


class Source:
    """A stream that moves on at each call while tracing, so that no draw is made in vain."""

    def __init__(self, stream: Stream) -> None:
        self.stream = stream

    def __call__(self) -> Array:
        bits, self.stream = self.stream.draw()
        return bits


def fresh_key(model: Model, random: Random) -> Array:
    return jax.random.wrap_key_data(jnp.stack([random(), random()]), impl=trace(model).keys)


def strong(state: Any) -> Any:
    """Python's scalars as arrays of a fixed type, which a loop can carry."""
    return jax.tree.map(lambda leaf: jnp.asarray(leaf, jnp.asarray(leaf).dtype), state)


def flattened(arrays: Any) -> Array:
    """All the real numbers of a pytree, as one vector."""
    parts = (jnp.real(leaf).astype(float).ravel() for leaf in jax.tree.leaves(arrays))
    return jnp.concatenate([jnp.zeros(0), *parts])


def coordinates(model: Model, params: Any, state: Any) -> Array:
    """Where a state is, as scouts see it."""
    assert model.coordinates is not None
    return flattened(strong(bound(model.coordinates, params)(state)))


def evaluated(model: Model, params: Any, state: Any) -> Held:
    """A state with its statistic and probability found afresh."""
    state = strong(state)
    value = jnp.asarray(bound(model.statistic, params)(state))
    faults, log_prob = Fault.STATISTIC.where(jnp.isnan(value)), None
    if jnp.issubdtype(value.dtype, jnp.floating):
        faults |= Fault.FRACTION.where(jnp.floor(value) < value)
    if model.log_prob is not None:
        log_prob = jnp.asarray(bound(model.log_prob, params)(state), float)
        faults |= Fault.LOG_PROB.where(~(log_prob < jnp.inf))
    return Held(state, faults, value.astype(trace(model).value), log_prob)


def spacing(model: Model) -> int:
    """The step between the values that a local update's integer statistic may take."""
    if isinstance(model.propose, LocalUpdate) and model.binning and model.binning.whole:
        return int(np.gcd.reduce(np.diff(model.binning.edges)))
    return 1


class Dynamics:
    """Each move makes a whole new state, whose statistic is found afresh. Positions are rows."""

    settles = False  # whether `settle` has anything to do

    def __init__(self, model: Model, params: Any, rule: Any) -> None:
        self.model, self.params, self.rule = model, params, rule
        self.spacing = spacing(model)
        if model.step is not None:
            least = rule.log_step.min()
            self.log_sizes = least - STEP_MARGIN, jnp.maximum(least, math.log(model.step))

    def enter(self, chain: Chain) -> tuple[Held, Array]:
        """A chain as the loop holds it, and its position."""
        return Held(chain.state, chain.faults, chain.value, chain.log_prob), self.locate(
            chain.value
        )

    def leave(self, chain: Chain, held: Held, position: Array) -> Chain:
        return chain._replace(
            state=held.state, value=held.value, log_prob=held.log_prob, faults=held.faults
        )

    def locate(self, value: Array) -> Array:
        """The row of a value."""
        rule = self.rule
        if rule.cuts is not None:
            return count_below(rule.cuts, value)
        last = rule.origin + self.spacing * (len(rule.level) - 1)
        return jax.lax.div(
            jnp.clip(value, rule.origin, last) - rule.origin, jnp.int32(self.spacing)
        )

    def row(self, position: Array) -> Array:
        return position

    def cell(self, held: Held, position: Array) -> Array:
        return get(self.rule.level, self.row(position))

    def propose(self, held: Held, position: Array, site: Array, random: Random, *size: Any) -> Move:
        """A move whose `delta` is the change of position."""
        new, log_ratio, possible = self._candidate(held, site, random, size)
        faults = jnp.where(possible, new.faults, new.faults & Fault.RULED_OUT)
        harmless = jnp.int32(Fault.FRACTION | Fault.RULED_OUT)
        delta = self.locate(new.value) - position
        return Move(
            delta, possible & (faults & ~harmless == 0), new._replace(faults=faults), log_ratio
        )

    def gain(self, held: Held, position: Array, move: Move) -> Array:
        """The log of the ratio of the weights after and before a move."""
        before, after = (get(self.rule.log_weight, self.row(position + d)) for d in (0, move.delta))
        return after - before

    def commit(self, held: Held, site: Array, change: Any, accepted: Array) -> Held:
        after = jax.tree.map(lambda new, old: jnp.where(accepted, new, old), change, held)
        return after._replace(faults=held.faults | change.faults)

    def idle(self, held: Held, position: Array, site: Array, random: Random) -> Any:
        """A change that can be refused."""
        return held

    def settle(self, held: Held, position: Array, random: Random) -> tuple[Held, Array]:
        """What happens once a sample, with no move pending."""
        return held, position

    def _candidate(
        self, held: Held, site: Array, random: Random, size: tuple[Any, ...]
    ) -> tuple[Any, Array, Array]:
        """The state that a move would lead to, its log ratio, and whether it is possible."""
        model, update = self.model, self.model.propose
        if isinstance(update, LocalUpdate):
            move = bound(update.propose, self.params)(held.state, site, random, *size)
            state = bound(update.commit, self.params)(held.state, site, move.change, jnp.bool(True))
            new = Held(strong(state), jnp.int32(0), held.value + jnp.int32(move.delta))
            if held.value.dtype.kind == "f":
                new = evaluated(model, self.params, state)._replace(log_prob=None)
            ratio, possible = 0.0 if move.log_ratio is None else move.log_ratio, move.allowed
        else:
            state, ratio = bound(update, self.params)(fresh_key(model, random), held.state, *size)
            new, possible = evaluated(model, self.params, state), True
        log_ratio = jnp.asarray(ratio, float)
        faults = new.faults | Fault.RATIO.where(jnp.isnan(log_ratio))
        possible &= log_ratio != -jnp.inf
        if new.log_prob is not None and held.log_prob is not None:
            change = prevent_contraction(new.log_prob) - held.log_prob
            log_ratio = prevent_contraction(log_ratio) + change
            if model.log_size is not None:
                faults |= Fault.UNEVEN.where(new.log_prob != held.log_prob)
                faults |= Fault.RULED_OUT.where(new.log_prob == -jnp.inf)
            possible &= new.log_prob != -jnp.inf
        return new._replace(faults=faults), log_ratio, jnp.asarray(possible)


class Local(Dynamics):
    """Each move changes a few sites, and an integer statistic, which is the position itself."""

    def enter(self, chain: Chain) -> tuple[Held, Array]:
        return Held(chain.state, chain.faults), (chain.value - self.rule.origin) // self.spacing

    def leave(self, chain: Chain, held: Held, position: Array) -> Chain:
        value = self.rule.origin + self.spacing * position
        return chain._replace(state=held.state, value=value, faults=held.faults)

    def row(self, position: Array) -> Array:
        if self.rule.cuts is None:
            return jnp.clip(position, 0, len(self.rule.level) - 1)
        return self.locate(self.rule.origin + self.spacing * position)

    def propose(self, held: Held, position: Array, site: Array, random: Random, *size: Any) -> Move:
        move = self._move(held, site, random, size)
        jump = jax.lax.div(jnp.asarray(move.delta, jnp.int32), jnp.int32(self.spacing))
        return move._replace(delta=jump)

    def commit(self, held: Held, site: Array, change: Any, accepted: Array) -> Held:
        assert isinstance(self.model.propose, LocalUpdate)
        change, faults = change
        state = bound(self.model.propose.commit, self.params)(held.state, site, change, accepted)
        faults = held.faults if faults is None else held.faults | faults
        return held._replace(state=strong(state), faults=faults)

    def idle(self, held: Held, position: Array, site: Array, random: Random) -> Any:
        size = () if self.model.step is None else (jnp.asarray(self.model.step, float),)
        change = self.propose(held, position, site, random, *size).change
        return change[0], jax.tree.map(jnp.zeros_like, change[1]), *change[2:]

    def _move(self, held: Held, site: Array, random: Random, size: tuple[Any, ...]) -> Move:
        assert isinstance(self.model.propose, LocalUpdate)
        move = bound(self.model.propose.propose, self.params)(held.state, site, random, *size)
        faults = None
        if move.log_ratio is not None:
            faults = Fault.RATIO.where(move.allowed & jnp.isnan(move.log_ratio))
        return move._replace(change=(strong(move.change), faults))


class RealLocal(Local):
    """Each move changes a few sites, and a real statistic. Positions are rows.

    A sum of deltas gathers rounding errors, so the statistic is found afresh at every sample, and
    whenever it has cancelled too far, as when two overlapping atoms part. `Held.extra` is the sum
    of the sizes of the terms since then.
    """

    settles = True
    leave, row = Dynamics.leave, Dynamics.row

    def enter(self, chain: Chain) -> tuple[Held, Array]:
        held, position = Dynamics.enter(self, chain)
        return held._replace(extra=abs(chain.value)), position

    def propose(self, held: Held, position: Array, site: Array, random: Random, *size: Any) -> Move:
        move = self._move(held, site, random, size)
        value = held.value + jnp.asarray(move.delta, held.value.dtype)
        change, faults = move.change

        def afresh(_: Any) -> tuple[Array, Array]:
            state = super(RealLocal, self).commit(held, site, (change, None), jnp.bool(True)).state
            return evaluated(self.model, self.params, state).value, jnp.bool(False)

        terms = held.extra + abs(value - held.value)
        cancelled = move.allowed & (terms > CANCELLATION * (abs(value) + self.rule.origin))
        # A loop of one turn at most, unlike `lax.cond`, is skipped if no chain needs it.
        value, _ = jax.lax.while_loop(lambda carry: carry[1], afresh, (value, cancelled))
        terms = jnp.where(cancelled, abs(value), terms)
        undefined = Fault.STATISTIC.where(move.allowed & jnp.isnan(value))
        faults = undefined if faults is None else faults | undefined
        allowed, delta = move.allowed & jnp.isfinite(value), self.locate(value) - position
        return Move(delta, allowed, (change, faults, value, terms), move.log_ratio)

    def commit(self, held: Held, site: Array, change: Any, accepted: Array) -> Held:
        value = jnp.where(accepted, change[2], held.value)
        terms = jnp.where(accepted, change[3], held.extra)
        return super().commit(held, site, change[:2], accepted)._replace(value=value, extra=terms)

    def settle(self, held: Held, position: Array, random: Random) -> tuple[Held, Array]:
        fresh = evaluated(self.model, self.params, held.state)
        # `origin` is the size of a typical value, as rounding does not shrink where that is near 0.
        stale = abs(fresh.value - held.value) > DRIFT * (held.extra + self.rule.origin)
        faults = held.faults | fresh.faults | Fault.STALE.where(stale)
        held = held._replace(value=fresh.value, faults=faults, extra=abs(fresh.value))
        return held, self.locate(fresh.value)


def tuned_move(
    dynamics: Dynamics, held: Held, position: Array, site: Array, random: Random
) -> Move:
    """A move whose log size is drawn from a Laplace law about the one tuned for the chain's level.

    The way back needs the same size from the other level's law, so the ratio of the two densities
    joins the Hastings ratio. That is right for any move that is reversible at each fixed size.

    A level may hold a narrow mode beside the one that it was tuned on. So a quarter of the moves
    ignore the level, and take a log size that is uniform from below the least to the first guess.
    """
    bits, centre = random(), get(dynamics.rule.log_step, dynamics.row(position))
    distance = -jnp.log(((bits >> 8).astype(jnp.float32) + 0.5) / 2**24)
    log_size = centre + STEP_SPREAD * jnp.where(bits & 1 == 1, distance, -distance)
    blind, share = bits & 6 == 0, (bits >> 8).astype(jnp.float32) / 2**24
    low, high = dynamics.log_sizes
    log_size = jnp.where(blind, low + share * (high - low), log_size)
    move = dynamics.propose(held, position, site, random, jnp.exp(log_size).astype(float))
    back = abs(log_size - get(dynamics.rule.log_step, dynamics.row(position + move.delta)))
    ratio = jnp.where(blind, 0, distance - back / STEP_SPREAD)
    return move._replace(log_ratio=ratio if move.log_ratio is None else move.log_ratio + ratio)


def count_below(cuts: Any, value: Array, first: Any = 0, length: int | None = None) -> Array:
    """How many of some rising cuts a value has reached. `length` is a power of two, less one."""
    count, stride = jnp.int32(0), ((length or len(cuts)) + 1) // 2
    while stride:
        count += jnp.where(get(cuts, first + count + (stride - 1)) <= value, jnp.int32(stride), 0)
        stride //= 2
    return count
