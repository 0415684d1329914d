"""Wilson's algorithm (1996): loop-erased random walks, each run until it meets the tree.

From each node in turn, walk until the tree is hit, noting the last exit from every node; a later
exit overwrites an earlier one, which erases the loop between them. Then retrace those exits from
the start and add them to the tree.

A node's cell holds its exit arc: negated while it is only noted, positive once it is in the tree.
"""

from typing import NamedTuple, Protocol

import jax.numpy as jnp
from jax import Array

from jaxmc.chains.indexing import get
from jaxmc.chains.streams import Stream
from jaxmc.chains.walks import Read, Step

WALK, SEEK = 0, -1


class ArcWalk(Protocol):
    """A random walk along arcs that are numbered from 1."""

    @property
    def head(self) -> Array: ...

    def leave(self, node: Array, stream: Stream) -> tuple[Array, Stream]:
        """A random arc out of the node."""

    def after(self, start: Array) -> Array:
        """The next node that needs a parent, or the number of nodes."""


class Branch(NamedTuple):
    """The walk from one start, or its retracing."""

    start: Array  # where this branch began; all earlier nodes are in the tree
    start_exit: Array
    node: Array
    task: Array  # SEEK a start that is off the tree, WALK, or else the noted exit to retrace
    stream: Stream


class Wilson(NamedTuple):
    walk: ArcWalk
    size: Array
    root: Array

    def begin(self, stream: Stream) -> Branch:
        zero = jnp.int32(0)
        return Branch(zero, zero, zero, jnp.int32(SEEK), stream)

    def step(self, state: Branch, read: Read) -> Step:
        start, start_exit, node, task, stream = state
        seeking, walking, retracing = task == SEEK, task == WALK, task > 0

        # Leave the node: by a random arc, or if retracing by the last exit that was noted there.
        drawn, stream = self.walk.leave(node, stream)
        arc = jnp.where(retracing, task, drawn)
        start_exit = jnp.where(node == start, arc, start_exit)
        ahead = jnp.where(seeking, node, get(self.walk.head, arc))

        # A node before the start is known to be in the tree, so look at the next start instead.
        earlier, following = ahead < start, self.walk.after(start)
        noted = read(jnp.where(earlier, following, ahead))
        hit = earlier | (noted > 0) | (ahead == self.root)
        value = jnp.where(seeking, noted, jnp.where(hit | retracing, arc, -arc))

        # At the tree: go back to retrace the branch or, if it is attached, on to the next start.
        attached = hit & (retracing | (node == start))
        last = attached & (following == self.size)
        start = jnp.where(attached & ~last, following, start)
        free = earlier & (noted <= 0) & (start != node) & (start != self.root)
        onward = jnp.where(attached, jnp.where(free, WALK, SEEK), start_exit)
        task = jnp.where(hit, onward, jnp.where(retracing, -noted, WALK))
        after = Branch(start, start_exit, jnp.where(hit, start, ahead), task, stream)
        return Step(after, cell=node, value=value, counts=walking, last=last)
