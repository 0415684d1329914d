"""The frontier method as a sampler: equal states are merged, and the rest are thinned.

Where the graph is narrow every state is kept, so a bottleneck costs nothing. The guide is the Bethe
approximation, which takes every region still to come for one that the path can enter. Whether it
can is decided at the few nodes that cut the region off, so the states are stratified by how they
use those hubs, as well as by length.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import NDArray

from jaxmc.chains.fusing import stored
from jaxmc.chains.indexing import get, round_up
from jaxmc.paths import bethe
from jaxmc.paths.mates import NO_ROOM, States, Steps
from jaxmc.paths.population import NOTHING, Arrivals, Children, padded, strata
from jaxmc.paths.scatters import add_at, max_at
from jaxmc.paths.sweep import Sweep

MAX_LINKS = 4096
HUBS = 4  # with three statuses each, and three classes of the rest, there are 243 strata
BUCKETS = 4  # in the hash table, for each child
MIXER = 0x9E3779B1  # a prime near 2^32 over the golden ratio
COST = 5  # of a member's step, in children of a growing path


class Members(NamedTuple):
    states: States
    log_guide: Any


class FrontierTables(NamedTuple):
    """The rule that sweeps the links."""

    steps: Steps
    log_ways: Any
    hubs: Any  # (links, HUBS) slots
    tilt: Any  # see `bethe.propagate`

    def branch(
        self, fused: bool, members: Members, log_weight: Array, step: Array, bits: Array
    ) -> tuple[Children, Arrivals]:
        offspring = self.steps.branch(jnp, members.states, step)
        states, log_gain, closes = jax.tree.map(stored, offspring)
        take = jnp.broadcast_to(jnp.arange(2, dtype=jnp.int32)[:, None], log_gain.shape)
        log_weight = log_weight + jnp.where(take, get(self.log_ways, step), 0)
        length = states.length.clip(max=self.steps.most)
        arrivals = Arrivals(jnp.where(closes, log_weight[1], -jnp.inf), length[1])

        log_weight = jnp.where(log_gain > -jnp.inf, log_weight, -jnp.inf)
        states = states.flattened()
        halves = stored(jnp.concatenate([bits >> 16, bits & 0xFFFF]))
        log_weight = _merged(fused, states, stored(log_weight.ravel()), halves).reshape(take.shape)
        log_guide = members.log_guide + log_gain
        bands = jnp.float32(strata(len(bits))) / (self.steps.most + 1)
        by_length = (length * bands).astype(jnp.int32)
        by_hubs = stored(_hub_strata(states, get(self.hubs, step))).reshape(take.shape)
        tilted = log_guide + self.tilt * length
        rest = Members(states, log_guide.ravel())
        return Children(log_weight, tilted, (by_length, by_hubs), take, rest=rest), arrivals

    def keep(self, members: Members, children: Children, kept: Array, step: Array) -> Members:
        return jax.tree.map(lambda part: _columns(part, kept), children.rest)


def _hubs(sweep: Sweep) -> NDArray[np.int32]:
    """After each link, the slots of the nodes that will stay in the frontier longest."""
    final = {node: step for step, link in enumerate(sweep.links) for node in link[:2]}
    leaves = np.full(max(sweep.width, HUBS + 2), -1)
    rows = []
    for link, slots in zip(sweep.links, sweep.slots, strict=True):
        leaves[slots] = final[link.tail], final[link.head]
        rows.append(2 + np.argsort(-leaves[2:], kind="stable")[:HUBS])
    return np.array(rows, np.int32)


def _hub_strata(states: States, hubs: Array) -> Array:
    """Sort states by what each hub is, and by whether no, few or many pieces end elsewhere."""
    stratum, elsewhere = jnp.int32(0), 2 * states.pieces
    for place, slot in enumerate([0, 1, *hubs]):
        mate = stored(states.mate(slot))
        elsewhere -= (mate != 0) & (mate != NO_ROOM)
        if place >= 2:  # the extra nodes' slots come first
            stratum = 3 * stratum + (mate != 0) + (mate == NO_ROOM)
    return 3 * stratum + (elsewhere > 0) + (elsewhere > 2)


def _columns(table: Array, places: Array) -> Array:
    return table.at[..., places].get(mode="promise_in_bounds")


def _merged(fused: bool, states: States, log_weight: Array, bits: Array) -> Array:
    """Give the weight of equal states to one of them, drawn in proportion to its own.

    Each bucket of a hash table has one leader. States that differ from their leader stay unmerged,
    which is as right and only wastes room. `bits` are 16 random bits for each state.
    """
    count = len(log_weight)
    words = states.mates.astype(jnp.uint32)
    hashes = states.length.astype(jnp.uint32)
    for word in words:
        hashes = (hashes ^ hashes >> 15 ^ word) * jnp.uint32(MIXER)
    bucket = stored(hashes >> 33 - (BUCKETS * count).bit_length())
    # The greatest log weight plus Gumbel noise is a draw in proportion to the weights.
    bid = stored(log_weight - jnp.log(-jnp.log((bits.astype(jnp.float32) + 0.5) / 2**16)))
    best = jnp.full(BUCKETS * count, NOTHING, jnp.float32)
    best = max_at(fused, best, bucket, bid)
    numbers = jnp.arange(count, dtype=jnp.uint32)
    leaders = jnp.zeros(BUCKETS * count, jnp.uint32)
    won = jnp.where(bid == get(best, bucket), numbers, 0)
    leader = get(max_at(fused, leaders, bucket, won), bucket)
    same = (log_weight > -jnp.inf) & (get(states.length, leader) == states.length)
    for word, other in zip(words, _columns(words, leader), strict=True):
        same &= word == other
    leader = jnp.where(same, leader, numbers)
    leader = stored(leader)
    ratio = jnp.exp(stored(jnp.where(leader == numbers, 0, log_weight - get(log_weight, leader))))
    sums = add_at(fused, jnp.zeros(count, jnp.float32), leader, ratio)
    return stored(log_weight + jnp.log(sums))


class Frontier:
    """The method for one problem."""

    log_bound = np.inf

    def __init__(self, sweep: Sweep) -> None:
        self.sweep, self.problem, self.steps = sweep, sweep.problem, len(sweep.links)
        self.cost = COST * self.steps
        messages, tilt = bethe.propagate(sweep)
        tables = FrontierTables(
            Steps.of(sweep, messages), np.float32(sweep.log_ways), _hubs(sweep), np.float32(tilt)
        )
        self.rule = jax.tree.map(lambda x: padded(x, x.dtype, 256) if x.ndim else x, tables)

    def start(self, size: int, uniform: float) -> tuple[Members, NDArray[np.float32]]:
        """One empty set of edges."""
        state = self.rule.steps.start(self.problem.size, round_up(max(self.sweep.width, 16)))
        states = States(*(part.repeat(size, -1) for part in state))
        log_weight = np.where(np.arange(size) == 0, 0, -np.inf).astype(np.float32)
        return Members(states, np.zeros(size, np.float32)), log_weight

    def path(self, start: Members, member: int, choices: list[int]) -> list[int]:
        """The nodes along a path, from its choices before the link that closed it."""
        return self.sweep.path([*np.flatnonzero(choices).tolist(), len(choices)])
