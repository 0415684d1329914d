"""Chains that never finish, and all step together. Their arrays have the chains first."""

import math
import threading
from collections.abc import Callable, Iterable
from operator import methodcaller
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import ArrayLike, NDArray

from jaxmc.backends.devices import usable_cores
from jaxmc.chains import hosts
from jaxmc.chains.schedule import Schedule
from jaxmc.chains.streams import Stream, streams

VECTOR = 64  # chains in a vector register, at a byte each
WIDEST = 512  # a wider block gains nothing on CPU, and leaves the cache sooner
MOST_CHAINS = 2**20
WARM_UP = 2**36  # steps of all of a device's chains that one round trip of each may take


def count_fitting_chains(schedule: Schedule, chain_bytes: int) -> int:
    """Return how many chains fit on one accelerator, with its copies and temporaries."""
    memory = (schedule.devices[0].memory_stats() or {}).get("bytes_limit", 2**33)
    return max(memory // (16 * chain_bytes), VECTOR)


def usual_count(
    schedule: Schedule, fewest: int, chain_bytes: int, trip: int, vector: int = VECTOR
) -> int:
    """The number of chains for this hardware, given a guess at the steps of a round trip.

    A CPU needs a vector of chains for each core. On an accelerator more chains are nearly free,
    but each must make some round trips before it counts, and its state must fit several times over.
    """
    if schedule.backend == "cpu":
        here = vector * usable_cores()
    else:
        lanes = min(max(WARM_UP // trip, 2**12), 2**17, count_fitting_chains(schedule, chain_bytes))
        here, fewest = len(schedule.devices) << (lanes.bit_length() - 1), VECTOR
    return int(np.clip(hosts.gather(here).min() * hosts.count(), fewest, MOST_CHAINS))


class Ensemble:
    """Numbered chains, shared out between the hosts, and within each in blocks of one width.

    There is one block on each device, or a few for each thread.
    """

    def __init__(self, schedule: Schedule, count: int) -> None:
        self.schedule, self.count = schedule, count
        self.ours, devices = hosts.share(count, VECTOR), len(schedule.devices)
        length = max(1, len(self.ours))
        parts = schedule.threads * math.ceil(length / (schedule.threads * WIDEST))
        parts = parts if schedule.native else devices
        self.width = width = VECTOR * math.ceil(length / (parts * VECTOR))
        shape = math.ceil(length / (devices * width)), devices, width
        self._places = self.ours.start + np.arange(math.prod(shape), dtype=np.int32).reshape(shape)
        # Chains that only fill out a block are all numbered `count`.
        numbers = np.where(self._places < self.ours.stop, self._places, np.int32(count))
        self._numbers = [schedule.deal(list(block)) for block in numbers]
        self.blocks: list[Any] = []

    def streams(self, seed: int) -> list[Stream]:
        """The random streams of each block."""
        return [
            self.schedule.deal([streams(seed, int(row[0]), len(row)) for row in block])
            for block in self._places
        ]

    def advance(self, compiled: Callable[..., tuple[Any, Any]], *shared: Any) -> list[Any]:
        """Run `block, report = compiled(block, numbers, *shared)` on every block.

        Returns each block's report as NumPy arrays, whose first axis is the device.
        """

        def work(i: int, _: threading.Event) -> Any:
            self.blocks[i], report = compiled(self.blocks[i], self._numbers[i], *shared)
            return self.schedule.collect(report)

        return self.schedule.map(work, range(len(self.blocks)))

    @staticmethod
    def total(parts: Iterable[NDArray[Any]]) -> NDArray[np.int64]:
        """The sum over all devices, blocks and hosts of a count in their reports, in 64 bits."""
        return hosts.gather(sum(part.sum(0, np.int64) for part in parts)).sum(0)

    def joined(self, parts: Iterable[NDArray[Any]]) -> NDArray[Any]:
        """All chains in order, from an array of shape (devices, chains, ...) for each block."""
        rows = np.concatenate([on_one for part in parts for on_one in part])
        return hosts.join(rows[: len(self.ours)], self.count, VECTOR)

    def gather(self, blocks: list[Any]) -> Any:
        """All chains in order as NumPy arrays, from a dealt pytree for each block."""
        return jax.tree.map(lambda *parts: self.joined(parts), *self.schedule.collect(blocks))

    def shard(self, chains: Any) -> list[Any]:
        """The inverse of `gather`: a dealt pytree for each block."""

        def part(places: NDArray[np.int32]) -> Any:
            return jax.tree.map(methodcaller("take", places, 0, mode="clip"), chains)

        return [self.schedule.deal(list(map(part, block))) for block in self._places]

    def select(self, mask: ArrayLike, chosen: list[Any], others: list[Any]) -> list[Any]:
        """Return new blocks, made on the devices, with `chosen` where `mask` is set."""
        masks = self.shard(np.broadcast_to(mask, self.count))
        return list(map(self.schedule.each(_select_chains, dealt=3), masks, chosen, others))


@jax.jit
def _select_chains(mask: Array, chosen: Any, others: Any) -> Any:
    def select_leaf(first: Array, second: Array) -> Array:
        return jnp.where(jnp.expand_dims(mask, range(1, first.ndim)), first, second)

    return jax.tree.map(select_leaf, chosen, others)
