"""Elimination for weights that trap a walk for longer than a float can count.

Log weights that differ by some hundreds do that. The window's numbers have any range, so the
network is handed to it as a directed graph. It is slower, and has to be compiled for each graph.
"""

from functools import cached_property
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import NDArray

from jaxmc import functional
from jaxmc.chains.streams import Stream
from jaxmc.graphs.graph import Graph
from jaxmc.trees.determinant import numbered_streams
from jaxmc.trees.network import Network
from jaxmc.trees.traced_law import TracedLaw, traced_law
from jaxmc.trees.traced_sampling import by_elimination

AT_ONCE = 64  # trees, which share an elimination


class DeepElimination:
    """What `Elimination` and `Determinant` offer, for a network with no arc out of its root."""

    def __init__(self, network: Network) -> None:
        arcs, self.network = network.arcs, network
        ends = np.column_stack([arcs.tail, arcs.head])
        self._graph = Graph(tuple(range(network.size)), ends, directed=True)
        self._arguments = self._graph, network.law.log_weight(arcs.edge[:, None]), network.root

    @property
    def within_reach(self) -> bool:
        return traced_law(self._graph, None, 0, None, False).within_reach

    @cached_property
    def log_count(self) -> float:
        with jax.enable_x64(True):
            drawn = float(functional.log_partition(*self._arguments))
        return drawn + float(self.network.law.log_weight(self.network.fixed))

    def held(self) -> NDArray[np.float64]:
        with jax.enable_x64(True):
            return np.asarray(functional.edge_probabilities(*self._arguments))

    def run(self, seed: int, numbers: NDArray[np.uint64], rows: NDArray[Any], threads: int) -> None:
        with jax.enable_x64(True):
            law = traced_law(*self._arguments, None, False)
            for part in np.split(
                np.arange(len(rows)), np.flatnonzero(np.diff(numbers // AT_ONCE)) + 1
            ):
                if len(part):
                    drawn = _arcs(law, numbered_streams(seed, numbers[part], AT_ONCE))
                    rows[part] = np.asarray(drawn)[: len(part)]


@jax.jit
def _arcs(law: TracedLaw, seeds: Stream) -> Array:
    """For each seed a tree, as each node's arc numbered from 1, and 0 at the root."""
    assert law.graph
    arcs = law.graph.arcs

    def one(stream: Stream) -> Array:
        words = []
        for _ in range(2):
            word, stream = stream.draw()
            words.append(word)
        key = jax.random.wrap_key_data(jnp.stack(words), impl="threefry2x32")
        # Among parallel arcs to the parent, the largest log weight plus Gumbel noise wins.
        joins = by_elimination(law, stream)[arcs.tail] == arcs.head
        noisy = jnp.where(joins, law.logs + jax.random.gumbel(key, joins.shape), -jnp.inf)
        wins = noisy == jax.ops.segment_max(noisy, arcs.tail, law.size)[arcs.tail]
        return jnp.zeros(law.size, int).at[arcs.tail].max(wins * jnp.arange(1, len(wins) + 1))

    return jax.vmap(one)(seeds)
