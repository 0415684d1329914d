"""Simple paths of any graph, among the sets of edges in which just the two ends have odd degree.

Those sets are one path plus any sum of cycles, so there are 2^(m - n + 1). The statistic is the
cycle rank, edges - nodes touched + components, which is zero exactly on simple paths. A move flips
every edge of one short cycle.
"""

import math

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxmc.graphs.graph import Graph
from jaxmc.local import LocalUpdate, Model, Move, Random, get, put
from jaxmc.paths.cycle_space import short_cycles, shortest_path
from jaxmc.paths.labels import CHAINS, Adjacency


def cycles(graph: Graph, source: int, target: int) -> Model:
    """The model of a connected graph with a cycle and no self-loop, with the ends given by number.

    The state is a bit for each edge, and a last one that is never set.
    """
    adjacency, m = Adjacency.of(graph), graph.num_edges
    found, rank = short_cycles(graph), m - graph.num_nodes + 1
    longest = max(map(len, found))
    rings = np.array([cycle + [m] * (longest - len(cycle)) for cycle in found], np.int32)
    path = np.isin(np.arange(m + 1), shortest_path(graph, source, target))

    def init(key: Array) -> Array:
        chosen = jax.random.bernoulli(key, 0.5, (len(rings), 1))
        flips = jnp.asarray(path, jnp.int32).at[rings].add(chosen.astype(jnp.int32))
        return (flips % 2 == 1).at[m].set(False)

    def cycle_rank(present: Array) -> Array:
        touched = (adjacency.degrees(present) > 0).sum()
        return present.sum() - touched + adjacency.components(present)

    def propose(present: Array, site: Array, random: Random) -> Move:
        # An edge adds one to the rank if other edges join its ends, and otherwise nothing.
        ring = get(rings, site)
        matters = adjacency.bypassed_in_turn(present, ring)
        signs = (jnp.where(get(present, edge), -1, 1) for edge in ring)
        return Move(
            jnp.asarray(sum(sign * flag for sign, flag in zip(signs, matters, strict=True)))
        )

    def commit(present: Array, site: Array, change: None, accepted: Array) -> Array:
        for edge in get(rings, site):
            present = put(present, edge, get(present, edge) ^ (accepted & (edge < m)))
        return present

    return Model(
        init=init,
        propose=LocalUpdate(len(rings), propose, commit, max_delta=longest),
        statistic=cycle_rank,
        levels=range(rank + 1),
        log_size=rank * math.log(2),
        coordinates=None,
        describe=lambda present: present[:-1],
        chains=CHAINS,
        name=f"paths among the sums of {rank} cycles",
    )
