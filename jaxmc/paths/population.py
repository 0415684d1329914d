"""A population of partial paths, branched and thinned without bias at every step.

Each member has a weight, which is how many partial paths it stands for, and a guide, which is a
guess at the ways to finish it. A step makes all children of all members and keeps as many as there
is room for, each with a chance in proportion to weight times guide, or surely if that would exceed
1 (Fearnhead and Clifford 2003). A survivor's weight is divided by its chance, so the weight that
arrives is an unbiased count under any guide that is not 0 where a path can be finished.

A guide can be wrong by any factor. So the children are sorted into strata, and part of the room is
shared equally between those, however poor they look.
"""

import itertools
from typing import Any, NamedTuple, Protocol

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from numpy.typing import NDArray

from jaxmc.chains.bitwise import fold
from jaxmc.chains.fusing import stored
from jaxmc.chains.indexing import get, put, round_up
from jaxmc.chains.streams import Stream
from jaxmc.paths.scatters import add_at, max_at

RESERVE = 0.25  # the share of the room that goes to all strata alike, in each way of sorting
SLACK = 1 / 64  # the share that is left for rounding every chance up
FILLS = 3  # rounds of passing on the room that the sure children cannot use
NOTHING = -1e30  # stands for the log of 0 where two such would be subtracted


class Children(NamedTuple):
    """Arrays of shape (choices, members).

    Attributes:
        strata: an array for each way of sorting them.
        choice: what `path` needs to know of this step.
        may_split: where a child will look at a random part of its own choices, so that copies of
            it are worth their room.
        rest: whatever else `keep` needs.
    """

    log_weight: Array
    log_guide: Array
    strata: tuple[Array, ...]
    choice: Array
    may_split: Array | None = None
    rest: Any = None


class Arrivals(NamedTuple):
    """The whole paths that each member gives at a step."""

    log_weight: Array
    length: Array


class Builder(Protocol):
    """A way to build paths. It is a pytree of padded tables, so that graphs share compiled code."""

    def branch(
        self, fused: bool, members: Any, log_weight: Array, step: Array, bits: Array
    ) -> tuple[Children, Arrivals]:
        """`bits` is a random word for each member."""

    def keep(self, members: Any, children: Children, kept: Array, step: Array) -> Any:
        """The next members, given their places among the flattened children."""


class History(NamedTuple):
    """A row for each step: what arrived from each member, and where each next member came from."""

    arrived: Array
    parent: Array
    choice: Array


class WideSums(NamedTuple):
    """Numbers of any size, as `scaled * exp(power)`. The powers are whole, so they add exactly."""

    power: Any
    scaled: Any

    @classmethod
    def zeros(cls, size: int) -> "WideSums":
        return cls(np.full(size, NOTHING, np.float32), np.zeros(size, np.float32))

    @classmethod
    def of(cls, fused: bool, logs: Array, places: Array, size: int) -> "WideSums":
        """The sum of `exp(logs)` in each place."""
        power, scaled = map(jnp.asarray, cls.zeros(size))
        power = jnp.ceil(max_at(fused, power, places, logs))
        terms = jnp.exp(logs - get(power, places))
        return cls(power, add_at(fused, scaled, places, terms))

    def plus(self, other: "WideSums") -> "WideSums":
        power = jnp.maximum(self.power, other.power)
        return WideSums(
            power, sum(part.scaled * jnp.exp(part.power - power) for part in (self, other))
        )

    @property
    def logs(self) -> Array:
        return self.power + jnp.log(self.scaled)


class Population(NamedTuple):
    """Between two steps. The first three have an entry for each place; an empty one weighs 0."""

    members: Any
    log_weight: Array
    stream: Stream
    step: Any
    power: Any  # of e, that all weights are to be multiplied by
    counts: WideSums  # of the paths that have arrived, by length
    history: History

    @classmethod
    def starting(
        cls, members: Any, log_weight: Any, stream: Stream, lengths: int, remembered: int
    ) -> "Population":
        """As NumPy arrays. The history means nothing unless all steps are `remembered`."""
        counts, kinds = WideSums.zeros(lengths), (np.float32, np.uint32, np.int32)
        history: list[Any] = [np.zeros((remembered, len(log_weight)), kind) for kind in kinds]
        return cls(
            members, log_weight, stream, np.int32(0), np.float32(0), counts, History(*history)
        )


def advance(fused: bool, population: Population, rule: Builder, until: Array) -> Population:
    """Take a population on to a later step."""
    size, lengths = len(population.log_weight), len(population.counts.power)

    def one_step(step: Array, population: Population) -> Population:
        members, log_weight, stream, _, power, counts, history = population
        bits, stream = stream.draw()
        offsets, stream = stream.draw()
        children, arrivals = rule.branch(fused, members, log_weight, step, bits)
        arrived = WideSums.of(fused, arrivals.log_weight, arrivals.length, lengths)
        counts = counts.plus(arrived._replace(power=arrived.power + power))

        worth = stored(children.log_weight + children.log_guide)
        priority = stored(_priorities(fused, worth, children.strata, strata(size)))
        kept, log_chance = _thin(fused, priority, worth > -jnp.inf, children.may_split, offsets[0])
        members = rule.keep(members, children, kept, step)
        log_weight = get(children.log_weight.ravel(), kept) - log_chance

        row = History(arrivals.log_weight + power, kept % size, get(children.choice.ravel(), kept))
        history = jax.tree.map(lambda rows, new: put(rows, step, new), history, row)
        # Keep the weights that matter near 1, where a float has most digits.
        shift = jnp.round(jnp.nan_to_num(_greatest(log_weight), neginf=0))
        return Population(
            members, log_weight - shift, stream, step + 1, power + shift, counts, history
        )

    return lax.fori_loop(population.step, until, one_step, population)


def advance_all(fused: bool, populations: Population, rule: Builder, until: Array) -> Population:
    """`advance` under `vmap`, for populations that are all at the same step."""
    axes: Any = Population._make([0] * len(populations))._replace(step=None)
    together = jax.vmap(lambda each: advance(fused, each, rule, until), (axes,), axes)
    ahead = together(populations._replace(step=populations.step[0]))
    return ahead._replace(step=jnp.full_like(populations.step, ahead.step))


def padded(table: NDArray[Any], kind: Any, *least: int) -> NDArray[Any]:
    """A table with zeros added, so that its first axes have lengths that similar graphs share."""
    lengths = [round_up(max(pair)) for pair in zip(table.shape, least, strict=False)]
    result = np.zeros((*lengths, *table.shape[len(least) :]), kind)
    result[tuple(map(slice, table.shape))] = table
    return result


def strata(size: int) -> int:
    """So many that each has a place reserved, and a lone path in one is never lost."""
    return int(RESERVE * size)


def _greatest(values: Array) -> Array:
    """XLA:CPU hands a long reduction of floats to a library, which a fused function cannot call."""
    return fold(jnp.maximum, stored(values))


def _total(counts: Array) -> Array:
    return counts.ravel().sum(dtype=jnp.int32)


def _priorities(fused: bool, worth: Array, sortings: tuple[Array, ...], count: int) -> Array:
    """Each child's due of the room. They add up to 1 at most."""
    priority = jnp.zeros_like(worth)
    for stratum in sortings:
        sums = WideSums.of(fused, worth.ravel(), stratum.ravel(), count)
        occupied = sums.scaled > 0
        dues = jnp.float32(RESERVE) / _total(occupied).clip(1)
        if stratum is sortings[0]:
            shares = jnp.exp(sums.logs - _greatest(sums.logs).clip(NOTHING))
            # The sum is of integers, so that it does not depend on the order that XLA adds in.
            total = _total(jnp.ceil(shares * 2**14).astype(jnp.int32)).clip(1) / jnp.float32(2**14)
            dues += (1 - RESERVE * len(sortings)) * shares / total
        factors = stored(jnp.where(occupied, dues / sums.scaled, 0))
        priority += jnp.exp(worth - get(sums.power, stratum)) * get(factors, stratum)
    return priority


def _thin(
    fused: bool, priority: Array, alive: Array, may_split: Array | None, bits: Array
) -> tuple[Array, Array]:
    """Keep no more children than there are members, by systematic sampling.

    Chances are whole multiples of 1 / `sure`, so each is met exactly, and none that is alive is 0.
    The chance of a child that may split can exceed 1, and is then its mean number of copies.

    Returns:
        For each place the child there and the log of its chance, which is inf if there is none.
    """
    size = priority.shape[1]
    sure = 2**30 // size  # sizes are powers of 2
    room = int(2**30 * (1 - SLACK)) - priority.size

    most = sure if may_split is None else jnp.where(may_split, room, sure)

    def tickets(scale: Array) -> Array:
        return jnp.ceil(priority * scale).clip(alive, most).astype(jnp.int32)

    def fill(_: Array, scale: Array) -> Array:
        held = stored(tickets(scale))
        unsure = _total(jnp.where(held < most, held, 0))
        left = (room - _total(held)).clip(0).astype(jnp.float32)
        return scale * (1 + left / (unsure + sure).astype(jnp.float32))

    held = stored(tickets(lax.fori_loop(0, FILLS, fill, jnp.float32(room))))
    # Siblings take their tickets in a row, so that about one of each family is kept.
    within = jnp.stack(list(itertools.accumulate(held)))
    ends = within[-1].cumsum(dtype=jnp.int32) + (bits & sure - 1).astype(jnp.int32)
    ours = (stored(ends - within[-1]) + stored(within)).astype(jnp.uint32)
    first = (ours - held.astype(jnp.uint32)) // sure
    place = jnp.where(ours // sure > first, first, size)
    numbers = jnp.arange(1, held.size + 1, dtype=jnp.uint32)
    kept = max_at(fused, jnp.zeros(size + 1, jnp.uint32), place.ravel(), numbers)[:size]
    if may_split is not None:  # further copies take the places after the first
        kept = get(kept, lax.cummax(jnp.where(kept > 0, jnp.arange(size, dtype=jnp.int32), 0)))
    kept = kept.clip(1) - 1
    log_chance = jnp.log(get(held.ravel(), kept).astype(jnp.float32) / sure)
    return kept, jnp.where(jnp.arange(size) < ends[-1] // sure, log_chance, jnp.inf)
