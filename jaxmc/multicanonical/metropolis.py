"""The one Metropolis step, and the kernel that runs it on a block of chains with fixed weights."""

import math
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from numpy.typing import NDArray

from jaxmc.backends.cuda.cost import choose_thread_count, count_instructions
from jaxmc.chains.fusing import repeat
from jaxmc.chains.indexing import get, round_up
from jaxmc.chains.lanes import lanewise
from jaxmc.chains.reproducible import compute_threshold, prevent_contraction
from jaxmc.chains.streams import Stream
from jaxmc.multicanonical.kernels.dynamics import (
    Dynamics,
    Held,
    Local,
    RealLocal,
    Rule,
    Source,
    spacing,
    tuned_move,
)
from jaxmc.multicanonical.kernels.interface import Chain, CudaPlan, Kernel, Tally
from jaxmc.multicanonical.kernels.workload import analyze_model
from jaxmc.multicanonical.model import LocalUpdate, Model
from jaxmc.multicanonical.validation import trace
from jaxmc.multicanonical.wang_landau import Weights

# Moves that are always accepted could make a chain periodic, so some are refused at random.
EAGERNESS = 7 / 8

MAX_TABLE = 2**18  # entries; a larger table leaves the cache, and is slower than arithmetic

# Proposals from one sample to the next. A level changes too slowly for more samples to pay, and
# a prime meets every site. A real statistic is found afresh at each, which costs about a sweep.
WHOLE_STRIDE, LOCAL_STRIDE, LONGEST_STRIDE = 4, 17, 257

# The cost model by which `auto` chooses: the instructions of a step besides the model's own, and
# the nanoseconds of one. A GPU thread waits for each, and a core runs it on a vector of chains.
STEP_INSTRUCTIONS = 60
GPU_INSTRUCTION_NANOSECONDS, CPU_INSTRUCTION_NANOSECONDS = 4.0, 0.04


class Decided(NamedTuple):
    """A chain whose last move is decided but not yet made.

    Making it waits for the top of the next step. If anything read from the state were still needed
    after a write to it, XLA would copy the whole state at every step. The position and the decision
    share a word because XLA:CPU would compute two outputs from scratch, one after the other.
    """

    held: Held
    change: Any
    outcome: Array  # twice the position, plus 1 if the move was accepted
    stream: Stream

    @property
    def position(self) -> Array:
        return self.outcome >> 1

    @property
    def accepted(self) -> Array:
        return self.outcome & 1 == 1


def decide(dynamics: Dynamics, site: Array, chain: Decided) -> Decided:
    """Accept x -> y with chance min(1, pi(y) w(y) q(y -> x) / (pi(x) w(x) q(x -> y)))."""
    random, here, rule = Source(chain.stream), chain.position, dynamics.rule
    propose = dynamics.propose if rule.log_step is None else partial(tuned_move, dynamics)
    move = propose(chain.held, here, site, random)
    if rule.threshold is not None and move.log_ratio is None:
        jumps = len(rule.threshold) // len(rule.level)
        # A jump longer than `max_delta` then leaves a stale position, which an audit catches.
        move = move._replace(delta=jnp.clip(move.delta, -(jumps // 2), jumps // 2))
        threshold = get(rule.threshold, dynamics.row(here) * jumps + jumps // 2 + move.delta)
    else:
        gain = dynamics.gain(chain.held, here, move)
        if move.log_ratio is not None:
            gain += prevent_contraction(move.log_ratio)
        threshold = compute_threshold(gain, EAGERNESS)
    accepted = move.allowed & (random() < threshold)
    outcome = 2 * here + jnp.where(accepted, 2 * move.delta + 1, 0)
    return Decided(chain.held, move.change, outcome, random.stream)


def commit(dynamics: Dynamics, site: Array, chain: Decided) -> Decided:
    """Make the move that was last decided."""
    return chain._replace(held=dynamics.commit(chain.held, site, chain.change, chain.accepted))


def settle(dynamics: Dynamics, site: Array, chain: Decided) -> Decided:
    random = Source(chain.stream)
    held, position = dynamics.settle(commit(dynamics, site, chain).held, chain.position, random)
    return Decided(held, chain.change, 2 * position, random.stream)


class Metropolis(Kernel):
    """One proposal after another. It runs every model, under any weights."""

    name = "metropolis"

    def __init__(self, model: Model) -> None:
        self.model, self.value = model, trace(model).value
        self.kind: type[Dynamics] = Dynamics
        self.sites, self.steps, self.max_jump = 1, WHOLE_STRIDE, None
        if isinstance(update := model.propose, LocalUpdate):
            self.kind, self.sites, self.steps = Local, update.sites, LOCAL_STRIDE
            if self.value.kind == "f":
                self.kind = RealLocal
                self.steps = min(max(self.sites, LOCAL_STRIDE), LONGEST_STRIDE)
            elif update.max_delta is not None:
                self.max_jump = update.max_delta // spacing(model)
        self.by_cell = self.kind is not Local or model.step is not None
        # A whole-state move draws from a key, and makes and weighs every number of the state.
        whole = self.kind is Dynamics
        self.nanoseconds = self.steps * (10 + trace(model).numbers if whole else 2)
        self.launches = self.steps * (4 if whole else 2.5)

    def cursor(self, samples: int) -> Any:
        """The site of the last step."""
        return np.int32(samples * self.steps % self.sites)

    def plan_cuda(self) -> CudaPlan:
        workload = analyze_model(self.model)
        is_local = issubclass(self.kind, Local)
        step = workload.local_step if is_local else workload.full_step
        thread_count = choose_thread_count(step, STEP_INSTRUCTIONS)
        instructions = STEP_INSTRUCTIONS + count_instructions(step, thread_count)
        state_copies = 1 if is_local else 3
        shared_bytes = state_copies * trace(self.model).state_bytes + 16
        # The arrays of a local update are cheap on a CPU, which packs its chains into bits.
        serial = instructions if is_local else STEP_INSTRUCTIONS + count_instructions(step, 1)
        return CudaPlan(
            group_size=1,
            thread_count=thread_count,
            shared_bytes=shared_bytes,
            gpu_nanoseconds=self.steps * instructions * GPU_INSTRUCTION_NANOSECONDS,
            cpu_nanoseconds=self.steps * serial * CPU_INSTRUCTION_NANOSECONDS,
        )

    def tables(self, weights: Weights, cells: int) -> Any:
        partitions = weights.job.partitions(weights.binning.cuts)
        first = self.model.binning.edges[0] if self.model.binning else 0
        step, margin, cuts, threshold = spacing(self.model), self.max_jump or 0, None, None
        low, high = (partitions[[0, -1]] - first) / step if len(partitions) else (0, 0)
        # From `margin` rows beyond the outermost cuts, no move gets back inside them.
        row = math.floor(low) - 1 - margin, math.ceil(high) + 1 + margin
        if self.value == np.int32 and row[1] - row[0] <= MAX_TABLE:
            values = math.ceil(first) + step * np.arange(*row)
            level, origin = np.searchsorted(partitions, values, "right"), np.int32(values[0])
            rows = round_up(max(len(level), 2 * cells))
        else:
            level, rows = np.arange(len(weights.binning)), round_up(cells)
            cuts = _padded(self._comparable(partitions), rows - 1, self._comparable(np.inf))
            typical = np.median(abs(weights.binning.edges))
            origin = self.value.type(typical if self.value.kind == "f" else first)
        weight = weights.log_weight[level]
        if (
            cuts is None
            and self.max_jump is not None
            and len(level) * (2 * margin + 1) <= MAX_TABLE
        ):
            reached = np.lib.stride_tricks.sliding_window_view(
                np.pad(weight, margin, "edge"), 2 * margin + 1
            )
            chance = EAGERNESS * np.exp(np.minimum(reached - weight[:, None], 0))
            threshold = _padded(np.rint(chance * 2**32).astype(np.uint32), rows).ravel()
        steps = None
        if weights.log_step is not None and self.model.step is not None:
            steps = (weights.log_step[level] + math.log(self.model.step)).astype(np.float32)
        return Rule(
            _padded(level.astype(np.int32), rows),
            _padded(weight.astype(np.float32), rows),
            threshold,
            None if steps is None else _padded(steps, rows),
            origin,
            cuts,
        )

    def _comparable(self, partitions: Any) -> NDArray[Any]:
        """The least numbers of the statistic's type that are not below the partitions."""
        if self.value.kind == "f":
            return np.asarray(partitions).astype(self.value)
        bounds = np.iinfo(self.value)
        most = np.floor(np.nextafter(bounds.max + 1.0, 0))
        return np.asarray(np.clip(np.ceil(partitions), bounds.min, most)).astype(self.value)

    def dynamics(self, tables: Any, params: Any) -> Dynamics:
        return self.kind(self.model, params, tables)

    def advance(
        self, fused: bool, chains: Chain, tally: Tally, samples: Array, tables: Any, params: Any
    ) -> tuple[Chain, Tally]:
        dynamics = self.dynamics(tables, params)
        is_one_function = fused or len(chains.value) == 1  # a single chain is in a CUDA kernel

        def enter(chain: Chain) -> Decided:
            """A chain with a refused move for the first step to make."""
            held, position = dynamics.enter(chain)
            change = dynamics.idle(held, position, tally.cursor, Source(chain.stream))
            return Decided(held, change, 2 * position, chain.stream)

        def step(carry: tuple[Decided, Array]) -> tuple[Decided, Array]:
            lanes, site = carry
            lanes = lanewise(partial(commit, dynamics, site))(lanes)
            site = jnp.where(site + 1 < self.sites, site + 1, 0)
            return lanewise(partial(decide, dynamics, site))(lanes), site

        def sample(_: Array, carry: tuple[Decided, Tally]) -> tuple[Decided, Tally]:
            lanes, tally = carry
            lanes, site = repeat(is_one_function, self.steps, step, (lanes, tally.cursor))
            accepted = lanes.accepted
            if dynamics.settles:
                lanes = lanewise(partial(settle, dynamics, site))(lanes)
            cell = lanewise(dynamics.cell)(lanes.held, lanes.position)
            return lanes, tally._replace(cursor=site).record(fused, cell, accepted)

        def leave(chain: Chain, lane: Decided) -> Chain:
            held = commit(dynamics, tally.cursor, lane).held
            return dynamics.leave(chain._replace(stream=lane.stream), held, lane.position)

        # With the chains last, a site of them all is a vector load on CPU, a coalesced one on GPU.
        chains = jax.tree.map(lambda x: jnp.moveaxis(x, 0, -1), chains)
        lanes, tally = lax.fori_loop(0, samples, sample, (lanewise(enter)(chains), tally))
        return jax.tree.map(lambda x: jnp.moveaxis(x, -1, 0), lanewise(leave)(chains, lanes)), tally


def _padded(table: NDArray[Any], rows: int, last: Any = None) -> NDArray[Any]:
    """Tables keep their shapes while the levels change, so that nothing is compiled again."""
    padded = np.empty((rows, *table.shape[1:]), table.dtype)
    padded[: len(table)], padded[len(table) :] = table, table[-1] if last is None else last
    return padded
