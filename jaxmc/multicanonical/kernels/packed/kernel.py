"""The kernel for `BitFlips`: whole sweeps as proposals, with 32 chains to a word.

Under multicanonical weights every site depends on every other, through the level. At a fixed
temperature it depends only on its neighbours. So for one sample a chain chooses a temperature that
suits its level, makes a few sweeps at it, and keeps or drops them by a Metropolis test on what the
temperatures miss of the weights; see `ladder`. The chain of states is exactly multicanonical.
"""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxmc.backends.cuda.cost import cover_iterations
from jaxmc.chains.indexing import get
from jaxmc.chains.streams import high_product
from jaxmc.multicanonical.binning import MAX_LEVELS, Floats
from jaxmc.multicanonical.kernels.dynamics import Source, spacing
from jaxmc.multicanonical.kernels.flips import BitFlips
from jaxmc.multicanonical.kernels.interface import Chain, CudaPlan, Kernel, Tally
from jaxmc.multicanonical.kernels.packed.ladder import CHOICES, Ladder
from jaxmc.multicanonical.kernels.packed.sweeps import WORD, Lines, Sweeper, pack, unpack
from jaxmc.multicanonical.kernels.workload import analyze_model
from jaxmc.multicanonical.model import Model
from jaxmc.multicanonical.validation import Fault, trace
from jaxmc.multicanonical.wang_landau import Weights

FEWEST_SITES = 256  # a smaller job is over before the longer compilation has been repaid
LONGEST_JUMP = 8  # in levels; each costs another uniform number for every flip
SITES_A_SAMPLE = 16  # sets the first round of learning, about a hundredth of a round trip
# The cost model of a word's sample on a GPU: for each update of a class, and each site in those.
CLASS_NANOSECONDS, SITE_NANOSECONDS = 400, 1.5
SHARED_BYTES_PER_LINE = 20  # its word before and after a sample, and the digits of its statistic


class SweepTables(NamedTuple):
    lines: Lines
    ladder: Ladder
    level: Any  # of the run, for each value of the statistic: for each row of the ladder


class Packed(Kernel):
    name = "packed"
    chains = 1024
    vector = 16 * WORD  # a line then fills a 512-bit register
    interval = 128  # a measurement unpacks the chains and packs them again, at the cost of several

    def __init__(self, model: Model, flips: BitFlips, values: range) -> None:
        self.flips, self.values, self.lines = flips, values, Lines.of(flips, trace(model).numbers)
        self.model = model
        self.jump = math.lcm(values.step, flips.unit)
        self.steps = self.lines.turns * flips.sites // len(self.lines.site)
        self.nanoseconds, self.launches = 0.04 * self.steps, 15 + 4 * self.lines.turns
        self.round = flips.sites // SITES_A_SAMPLE + 1

    @classmethod
    def if_faster(cls, model: Model) -> "Packed | None":
        """The kernel, if it can run this model, and does so sooner than one site at a time."""
        flips = model.propose
        if not isinstance(flips, BitFlips) or flips.sites < FEWEST_SITES:
            return None
        if model.binning and model.binning.whole:
            edges = model.binning.edges.tolist()
            values = range(edges[0], edges[-1], spacing(model))
            usable = len(values) == len(model.binning)
        else:
            low, high = flips.bounds or (0, -1)
            values = range(low, high + 1)
            usable = model.binning is None and 0 < len(values) < MAX_LEVELS - 2
        longest = LONGEST_JUMP * math.lcm(values.step, flips.unit)
        return cls(model, flips, values) if usable and 0 < flips.max_delta <= longest else None

    @property
    def positions(self) -> Floats:
        """Those of the values, counted in the shortest jumps, which temperatures act on."""
        return np.arange(len(self.values)) * self.values.step / self.jump

    def plan_cuda(self) -> CudaPlan:
        """A block for each word of chains, with a thread for each site of a class."""
        analyze_model(self.model)
        thread_count = cover_iterations(self.lines.site.shape[1])
        nanoseconds = CLASS_NANOSECONDS * self.lines.turns + SITE_NANOSECONDS * self.steps
        shared_bytes = SHARED_BYTES_PER_LINE * len(self.lines.place)
        return CudaPlan(WORD, thread_count, shared_bytes, nanoseconds, self.nanoseconds)

    def tables(self, weights: Weights, cells: int) -> SweepTables:
        level = weights.level_of(self.values)
        known = weights.seen[level]
        log_g, log_weight = weights.log_g[level], weights.log_weight[level]
        ladder = Ladder.of(
            self.positions, log_g, log_weight, known | ~known.any(), self.flips.sites
        )
        return SweepTables(self.lines, ladder, level.astype(np.int32))

    def advance(
        self, fused: bool, chains: Chain, tally: Tally, samples: Array, tables: Any, params: Any
    ) -> tuple[Chain, Tally]:
        lines, ladder, levels = tables
        width, lowest, step = len(chains.value) // WORD, self.values.start, self.values.step
        given = () if params is None else (params,)
        sweeper = Sweeper.of(fused, self.flips, self.jump, lines, width, *given)
        statistic = jax.jit(sweeper.statistic)  # traced once, for its two uses

        def row_of(value: Array) -> Array:
            return jnp.clip(lax.div(value - lowest, jnp.int32(step)), 0, len(levels) - 1)

        def sample(_: Array, carry: tuple[Chain, Tally]) -> tuple[Chain, Tally]:
            chains, tally = carry
            random, old, here = Source(chains.stream), chains.state, row_of(chains.value)
            rung = _temperature(ladder, here, chains.quantile)
            keys = jnp.stack([random()[::WORD] for _ in range(3)])  # from each word's first chain
            digits = pack(get(ladder.code, rung)[:, None] >> ladder.digits & 1)
            new = sweeper.sweep(old.ravel(), keys, digits)
            value = offset + statistic(new)
            there = row_of(value)
            accepted = _accepted(ladder, here, there, rung, random())
            row = jnp.where(accepted, there, here)
            chains = chains._replace(
                state=old ^ (pack(accepted) & (old ^ new.reshape(old.shape))),
                value=jnp.where(accepted, value, chains.value),
                faults=chains.faults | Fault.UNLISTED.where(value != lowest + step * there),
                quantile=~_quantile(ladder, row, rung, random()),
                stream=random.stream,
            )
            return chains, tally.record(fused, get(levels, row), accepted)

        words = get(jnp.pad(pack(chains.state), ((0, 1), (0, 0))), lines.place)
        offset = chains.value - statistic(words.ravel())
        after, tally = lax.fori_loop(0, samples, sample, (chains._replace(state=words), tally))
        state = unpack(get(after.state, lines.line), chains.state.dtype)
        return after._replace(state=state), tally


def _temperature(ladder: Ladder, row: Array, quantile: Array) -> Array:
    """The one at this quantile of the row's choices."""
    passed = (quantile > get(ladder.quantiles, row * (CHOICES + 1) + i) for i in range(1, CHOICES))
    return get(ladder.first, row) + sum(each.astype(jnp.int32) for each in passed)


def _quantile(ladder: Ladder, row: Array, rung: Array, bits: Array) -> Array:
    """A random one of the quantiles that give this temperature.

    The next choice is made at its complement. That is overrelaxation: a chain that has climbed
    above its temperature's mean takes a temperature as far beyond, and so goes on climbing.
    """
    entry = row * (CHOICES + 1) + rung - get(ladder.first, row)
    low, high = get(ladder.quantiles, entry), get(ladder.quantiles, entry + 1)
    return low + 1 + high_product(bits, high - low)


def _accepted(ladder: Ladder, here: Array, there: Array, rung: Array, bits: Array) -> Array:
    """The Metropolis test on r. Products and comparisons round alike on every back end."""
    can_return = (rung - get(ladder.first, there)).astype(jnp.uint32) < CHOICES
    exponent = jnp.clip(32 + get(ladder.exponent, there) - get(ladder.exponent, here), -64, 64)
    power = lax.bitcast_convert_type((exponent + 127) << 23, jnp.float32)
    drawn = (bits | 1).astype(jnp.float32) * get(ladder.mantissa, here)
    return can_return & (drawn < power * get(ladder.mantissa, there))
