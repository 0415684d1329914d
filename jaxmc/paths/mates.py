"""One step of the frontier method (Knuth's SIMPATH), for NumPy and JAX arrays alike.

The links are taken or left one at a time. Those taken so far form pieces of a cycle, and all that
matters to the rest is which nodes of the frontier are free, which are full, and which are the two
ends of one piece: each other's mates.
"""

from typing import Any, NamedTuple

import numpy as np

from jaxmc.paths import bethe
from jaxmc.paths.sweep import Sweep

NO_ROOM = 127  # in place of a mate, at a node that has both its edges
AT_TAIL = 128  # added to the mate of a directed piece's tail


class States(NamedTuple):
    """Sets of links, along the last axis, so that each operation is one vector across them.

    Attributes:
        mates: rows of 32-bit words with a byte for each slot. That is 0 at a free node, `NO_ROOM`
            at a full one, and otherwise one more than its mate's slot.
        length: the edges taken.
        pieces: how many they form.
        spare: how many more nodes may be left out, if the path is to be long enough.
    """

    mates: Any
    length: Any
    pieces: Any
    spare: Any

    def mate(self, slot: Any) -> Any:
        return self.mates[slot >> 2] >> 8 * (slot & 3) & 255

    def flattened(self) -> "States":
        """Children with their last two axes as one."""
        return States(*(part.reshape(*part.shape[:-2], -1) for part in self))


class Steps(NamedTuple):
    """A sweep as arrays. The first four have a row for each link."""

    slots: Any
    last: Any
    lengths: Any
    log_gains: Any  # see `bethe.log_gains`
    at_tail: Any  # `AT_TAIL`, or 0 in an undirected graph
    rooted: Any  # whether the extra nodes are a piece from the start
    least: Any
    most: Any

    @classmethod
    def of(cls, sweep: Sweep, messages: bethe.Floats) -> "Steps":
        problem = sweep.problem
        return cls(
            sweep.slots.astype(np.int32),
            sweep.last,
            sweep.lengths.astype(np.int32),
            bethe.log_gains(sweep, messages).astype(np.float32),
            np.int32(AT_TAIL * problem.graph.directed),
            np.bool(not problem.both_ways),
            np.int32(problem.least),
            np.int32(problem.most),
        )

    def start(self, nodes: int, width: int) -> States:
        """The one state before any link."""
        mates = np.zeros((-(-width // 4), 1), np.int32)
        mates[0] = self.rooted * (2 | 1 + self.at_tail << 8)
        counts = np.array([[0], [self.rooted], [nodes - 1 - self.least]], np.int32)
        return States(mates, *counts)

    def branch(self, xp: Any, states: States, step: Any) -> tuple[States, Any, Any]:
        """Leave a link, and take it.

        Returns:
            The children, with the last axes (2, states); the change in the log of their guide,
            which is -inf where they cannot finish; and the states that the link closes into a path.
        """
        take, gains = xp.arange(2)[:, None] == 1, self.log_gains[step][..., None]
        slots, last, edges = self.slots[step], self.last[step], self.lengths[step]
        ends = [states.mate(slots[end]) for end in (0, 1)]
        free = [mate == 0 for mate in ends]
        # The far ends of the pieces that the link joins, as mates are written.
        far = [xp.where(free[end], slots[end] + 1, ends[end] & 127) for end in (0, 1)]
        cycle = ends[1] == slots[0] + 1 + self.at_tail

        length = states.length + take * edges
        pieces = states.pieces + take * (free[0].astype("int32") + free[1] - 1)
        spare = states.spare - ~take * xp.maximum(edges - 1, 0)
        log_gain, changes = 0, []
        for end, (slot, mate) in enumerate(zip(slots, ends, strict=True)):
            spare -= ~take & free[end] & last[end] & (slot > 1)
            gain = xp.where(mate < AT_TAIL, gains[end, bethe.HEAD], gains[end, bethe.TAIL])
            gain = xp.where(mate == NO_ROOM, gains[end, bethe.FULL], gain)
            log_gain += xp.where(free[end], gains[end, bethe.FREE], gain)
            joined = xp.where(free[end], far[1 - end] + self.at_tail * (1 - end), NO_ROOM)
            changes.append((slot, mate ^ xp.where(take, joined, mate) * ~last[end]))
            changes.append((far[end] - 1, (take & ~free[end]) * (slot + 1 ^ far[1 - end])))
        # Each piece needs a link to join it on, and only two of those can be to extra nodes.
        fits = (spare >= 0) & (length + xp.maximum(pieces - 2, 0) <= self.most)
        log_gain = xp.where(fits & ~(take & cycle), log_gain, -xp.inf)

        closes = cycle & (states.pieces == 1) & (self.rooted | (states.mate(0) != 0))
        closes &= (self.least <= length[1]) & (length[1] <= self.most)

        mates, word = states.mates[:, None], xp.arange(len(states.mates))[:, None, None]
        for slot, flipped in changes:
            mates = mates ^ xp.where(word == slot >> 2, flipped << 8 * (slot & 3), 0)
        return States(mates, length, pieces, spare), log_gain, closes
