"""What advances a block of chains, and what it reports to.

A kernel owns the Markov chain and nothing else. The histogram, round trips, measurements, weights,
errors and checkpoints are the same for all kernels.
"""

from abc import ABC, abstractmethod
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxmc.chains.schedule import tally
from jaxmc.chains.streams import Stream
from jaxmc.multicanonical.wang_landau import Weights

GROUPS = 128  # chains are tallied in this many independent groups: chain i is in group i % GROUPS
NEITHER, LOW, HIGH = -1, 0, 1  # the end of the span that a chain touched last


class Chain(NamedTuple):
    """One chain between calls. In a block, each array has the chains first."""

    state: Any
    value: Array  # of the statistic
    log_prob: Array | None  # kept only by a model whose moves make whole states
    faults: Array  # a `Fault` for all that the model's functions have done wrong
    stream: Stream
    road: Any  # which weights it follows; 0 for those of the levels
    quantile: Any  # a uint32, by which the packed kernel chooses its next temperature


class Tally(NamedTuple):
    """The device's counts over one call.

    A chain is in a *cell*: its level or, after all the levels, a bin of another road.
    """

    visits: Array  # by (group, whether falling from the high end, cell), flattened
    moved: Array | None  # by cell, the visits that came straight after an accepted move
    group: Array  # this and the next five are by chain. One that fills out a block has GROUPS.
    cell: Array
    end: Array
    passed: Array  # the clock when it last completed a passage from one end to the other
    trips: Array
    accepted: Array
    span: Array  # the levels at the two ends, and the number of levels
    clock: Array  # samples taken of each chain, modulo 2^32
    cursor: Array  # the kernel's own; see `Kernel.cursor`

    def record(self, fused: bool, cell: Array, accepted: Array) -> "Tally":
        """Take a sample of every chain. `accepted` says whether its last move was."""
        low, high = cell <= self.span[0], (cell >= self.span[1]) & (cell < self.span[2])
        end = jnp.where(high, HIGH, jnp.where(low, LOW, self.end))
        trip, clock = (self.end == HIGH) & low, self.clock + 1
        cells, moved = len(self.visits) // (2 * GROUPS + 2), self.moved
        if moved is not None:
            moved = tally(fused, moved, cell, accepted & (self.group < GROUPS))
        return self._replace(
            visits=tally(fused, self.visits, (2 * self.group + (end == HIGH)) * cells + cell),
            moved=moved,
            cell=cell,
            end=end,
            passed=jnp.where(trip | ((self.end == LOW) & high), clock, self.passed),
            trips=self.trips + trip,
            accepted=self.accepted + accepted,
            clock=clock,
        )


class CudaPlan(NamedTuple):
    """How the `cuda` schedule runs a kernel.

    Attributes:
        group_size: the chains that one call of `Kernel.advance` takes.
        thread_count: the threads that it gets.
        shared_bytes: roughly the shared memory that it needs.
        gpu_nanoseconds: roughly what a sample takes, on a card that is not saturated.
        cpu_nanoseconds: what one chain's sample takes on a core, by the same cost model.
    """

    group_size: int
    thread_count: int
    shared_bytes: int
    gpu_nanoseconds: float
    cpu_nanoseconds: float


class Kernel(ABC):
    """A Markov chain that leaves pi(x) w(level of x) unchanged, for all the chains of a block.

    Compiled code is kept with the model under the kernel's `name`, and serves its other parameters
    too. So `advance` may depend only on the name, the model's functions and its own arguments.

    Attributes:
        name: what a checkpoint knows it by.
        steps: the proposals that each chain makes from one sample to the next.
        nanoseconds: roughly what those take on one core.
        launches: roughly what they take under `vmap` on an accelerator, for all chains together.
        fused: whether a CPU should run its loop as one function; see `chains.fusing`.
        by_cell: whether `Tally.moved` is counted.
        chains: the fewest that it runs well with.
        vector: the chains that fill a CPU's vector register.
        interval: the fewest samples between measurements, so that those cost little.
    """

    name: str
    steps: int
    nanoseconds: float
    launches: float
    fused: bool = True
    by_cell: bool = False
    chains: int = 0
    vector: int = 64
    interval: int = 16

    def cursor(self, samples: int) -> Any:
        """`Tally.cursor` for a call that starts after so many samples, such as the next site."""
        return np.int32(0)

    @abstractmethod
    def plan_cuda(self) -> CudaPlan:
        """Return the plan, or raise `UnsupportedOperation` if the model cannot be compiled."""

    @abstractmethod
    def tables(self, weights: Weights, cells: int) -> Any:
        """The arrays that `advance` needs, in shapes that depend on `cells` and not the levels."""

    @abstractmethod
    def advance(
        self, fused: bool, chains: Chain, tally: Tally, samples: Array, tables: Any, params: Any
    ) -> tuple[Chain, Tally]:
        """Take this many samples, each with `tally.record`.

        How a run is cut into calls must not change it, and neither may a chain's place in a block,
        beyond its place among 64 chains with consecutive numbers.
        """
