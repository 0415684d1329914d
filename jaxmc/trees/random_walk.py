"""The random walk on a network, which Wilson's and the Aldous-Broder algorithm both take."""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import NDArray

from jaxmc.chains.indexing import get, padded
from jaxmc.chains.streams import Stream, high_product
from jaxmc.trees.network import Network

UNIT = 2**32
SHARED_ARCS = 2**16


class Alias(NamedTuple):
    """Walker's alias table: an arc drawn uniformly is kept, or else gives way to its `other`.

    The chance of keeping it has 64 bits, since a walk may wait long for a very light arc.
    """

    high: Array
    low: Array
    other: Array

    @classmethod
    def of(cls, network: Network) -> "Alias":
        keep, other = alias_table(network)
        low, high = np.modf(np.minimum(keep, 1 - 2**-53) * UNIT)
        return cls(*(_by_arc(table.astype(np.uint32)) for table in (high, low * UNIT, other + 1)))

    def choose(self, arc: Array, stream: Stream) -> tuple[Array, Stream]:
        high, stream = stream.draw()
        low, stream = stream.draw()
        limit_high, limit_low = (get(word, arc).astype(jnp.uint32) for word in self[:2])
        kept = (high < limit_high) | ((high == limit_high) & (low < limit_low))
        return jnp.where(kept, arc, get(self.other, arc)), stream


def alias_table(network: Network) -> tuple[NDArray[np.float64], NDArray[np.intp]]:
    """Each arc's chance of being kept, and the arc that takes its place otherwise.

    Lay the light arcs' deficits end to end, and beside them the heavy arcs' surpluses. A light arc
    borrows from the surplus at which its deficit begins. A heavy arc that this overdraws borrows
    from the next. The sums are of integers, so they agree exactly at the end of each node's arcs.
    """
    arcs = network.arcs
    share = network.probability * arcs.degree[arcs.tail]
    surplus = np.rint((share - 1) * UNIT).astype(np.int64)
    surplus[network.likeliest] -= np.add.reduceat(surplus, arcs.first[:-1][arcs.degree > 0])
    light, heavy = np.flatnonzero(surplus < 0), np.flatnonzero(surplus > 0)
    borrowed, lent = np.r_[0, -surplus[light].cumsum()], surplus[heavy].cumsum()

    keep, other = np.where(share < 0.5, share, 1 + surplus / UNIT), np.arange(len(share))
    other[light] = heavy[np.searchsorted(lent, borrowed[:-1], "right")]
    overdrawn = borrowed[np.searchsorted(borrowed, lent)] - lent
    keep[heavy] = 1 - overdrawn / UNIT
    other[heavy] = np.where(overdrawn > 0, np.roll(heavy, -1), heavy)
    return keep, other


class RandomWalk(NamedTuple):
    """Adjacency lists on the device. Arcs are numbered from 1, so that 0 can mean no arc."""

    first: Array
    degree: Array
    head: Array
    alias: Alias | None

    @classmethod
    def on(cls, network: Network) -> "RandomWalk":
        arcs = network.arcs
        first = np.where(arcs.degree > 0, arcs.first[:-1] + 1, 0)
        alias = Alias.of(network) if network.weighted else None
        return cls(padded(first), padded(arcs.degree), _by_arc(arcs.head), alias)

    def after(self, start: Array) -> Array:
        return start + 1

    def leave(self, node: Array, stream: Stream) -> tuple[Array, Stream]:
        """A random arc out of `node`, at its probability to within a factor 1 + degree / 2^32."""
        bits, stream = stream.draw()
        choice = high_product(bits, get(self.degree, node).astype(jnp.uint32))
        arc = get(self.first, node) + choice.astype(jnp.int32)
        return (arc, stream) if self.alias is None else self.alias.choose(arc, stream)


def _by_arc(values: NDArray[Any]) -> Array:
    """A table indexed by arc number, long enough that all small graphs share compiled code."""
    return padded(np.pad(values, (1, max(0, SHARED_ARCS - 1 - len(values)))))
