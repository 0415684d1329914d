"""Simple paths of any graph, as the ground states among all subsets of its edges.

The statistic is the energy

    sum over the two ends of |degree - 1|  +  sum over other nodes of min(degree, |degree - 2|)
        + max(0, components with an edge - 1)

which is zero exactly on simple paths between the ends. A move flips one edge.
"""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxmc.graphs.graph import Graph
from jaxmc.local import LocalUpdate, Model, Move, Random, get, put
from jaxmc.paths.labels import CHAINS, Adjacency


class Subset(NamedTuple):
    present: Array  # a bit for each edge, and a last one that is never set
    components: Array


def edges(graph: Graph, source: int, target: int) -> Model:
    """The model of a graph without self-loops, with the ends given by number."""
    adjacency, m = Adjacency.of(graph), graph.num_edges
    terminal = np.isin(np.arange(graph.num_nodes), [source, target])

    def init(key: Array) -> Subset:
        present = jnp.append(jax.random.bernoulli(key, 0.5, (m,)), False)
        return Subset(present, adjacency.components(present))

    def energy(state: Subset) -> Array:
        faults = _fault(adjacency.degrees(state.present), jnp.asarray(terminal))
        return faults.sum() + _surplus(adjacency.components(state.present))

    def propose(state: Subset, site: Array, random: Random) -> Move:
        # Work out what the edge adds to the set without it; taking it away undoes just that.
        ends, had = get(graph.edges, site), get(state.present, site)
        degrees = [adjacency.degree(state.present, end) - had for end in ends]
        faults = sum(
            _fault(degree + 1, get(terminal, end)) - _fault(degree, get(terminal, end))
            for degree, end in zip(degrees, ends, strict=True)
        )
        isolated = (degrees[0] == 0) & (degrees[1] == 0)
        touches_two = (degrees[0] > 0) & (degrees[1] > 0)
        merges = touches_two & ~adjacency.bypassed(state.present, site, touches_two)
        sign = jnp.where(had, -1, 1).astype(jnp.int32)
        components = state.components + sign * (isolated.astype(jnp.int32) - merges)
        delta = sign * faults + _surplus(components) - _surplus(state.components)
        return Move(delta, change=components)

    def commit(state: Subset, site: Array, components: Array, accepted: Array) -> Subset:
        present = put(state.present, site, get(state.present, site) ^ accepted)
        return Subset(present, jnp.where(accepted, components, state.components))

    return Model(
        init=init,
        propose=LocalUpdate(m, propose, commit, max_delta=3),  # each end, and one component
        statistic=energy,
        levels=range(2 * m + 3),
        log_size=m * math.log(2),
        coordinates=None,
        describe=lambda state: state.present[:-1],
        chains=CHAINS,
        name=f"paths among the subsets of {m} edges",
    )


def _fault(degree: Array, terminal: Array) -> Array:
    return jnp.where(terminal, jnp.abs(degree - 1), jnp.minimum(degree, jnp.abs(degree - 2)))


def _surplus(components: Array) -> Array:
    return jnp.maximum(components - 1, 0)
