"""The Aldous-Broder algorithm (Broder 1989, Aldous 1990): one walk that covers the graph.

Walk from the root until every node is visited, and keep the arc by which each was first entered.
The number of steps is the cover time.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxmc.chains.indexing import get
from jaxmc.chains.streams import Stream
from jaxmc.chains.walks import Read, Step
from jaxmc.trees.random_walk import RandomWalk


class Cover(NamedTuple):
    node: Array
    unvisited: Array
    stream: Stream


class AldousBroder(NamedTuple):
    walk: RandomWalk
    size: Array
    root: Array

    def begin(self, stream: Stream) -> Cover:
        return Cover(self.root, self.size - 1, stream)

    def step(self, state: Cover, read: Read) -> Step:
        arc, stream = self.walk.leave(state.node, state.stream)
        node = get(self.walk.head, arc)
        entry = read(node)
        new = (entry == 0) & (node != self.root)
        unvisited = state.unvisited - new
        return Step(
            Cover(node, unvisited, stream),
            cell=node,
            value=jnp.where(new, arc, entry),
            counts=state.unvisited > 0,
            last=unvisited == 0,
        )
