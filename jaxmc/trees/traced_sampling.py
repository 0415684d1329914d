"""One tree of a law that JAX is tracing: by Wilson's walk, by elimination, or by each in turn."""

from dataclasses import replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.custom_batching import sequential_vmap

from jaxmc.chains.batching import in_every_lane, serially
from jaxmc.chains.indexing import get
from jaxmc.chains.streams import Stream
from jaxmc.chains.walks import Alone
from jaxmc.graphs.graph import Arcs
from jaxmc.trees.first_tree import SMALL
from jaxmc.trees.random_walk import RandomWalk
from jaxmc.trees.restoration import Restoration, draw_tree
from jaxmc.trees.traced_law import Slots, TracedLaw
from jaxmc.trees.wilson import Wilson
from jaxmc.trees.window import WindowFactors

NO_TREE = -2  # every node's parent, in a sample that could not be drawn

# Elimination costs about as much as this many steps of a walk, for each node and for each entry of
# the window at each node.
STEPS_PER_NODE, STEPS_PER_ENTRY = 200, 1 / 32
MOST_STEPS = 2**30  # some seconds' worth, for weights that may trap a walk
ENDLESS = 2**31 - 1  # which no count of steps exceeds
UNSUSPECTED = 64  # steps for each node, before a walk is suspected of being cut off
BATCHED_CELLS = 2**14  # a larger window is worked on for one lane at a time, to save memory


@jax.jit
def draw(law: TracedLaw, key: Array) -> Array:
    """`functional.sample_tree`."""
    law = replace(law, scores=lax.stop_gradient(law.scores))
    walking, restoring = (Stream(*words) for words in jax.random.bits(key, (2, 4), jnp.uint32))
    if law.graph is None or law.single_root:
        return by_elimination(law, restoring)
    n, may_be_trapped = law.size, law.scores is not None or law.graph.directed
    if not (law.within_reach and (may_be_trapped or n > SMALL)):
        return _by_walk(law, law.graph.arcs, walking, MOST_STEPS if may_be_trapped else ENDLESS)[0]

    # How long Wilson's algorithm takes is independent of its tree, so giving up adds no bias.
    patience = int(n * (STEPS_PER_NODE + STEPS_PER_ENTRY * law.width**2))
    parents, slow = _by_walk(law, law.graph.arcs, walking, min(patience, MOST_STEPS))

    def redraw(slow: Array, parents: Array, law: TracedLaw, stream: Stream) -> Array:
        return lax.cond(slow, lambda: by_elimination(law, stream), lambda: parents)

    where_slow = redraw if n * law.width <= BATCHED_CELLS else sequential_vmap(redraw)
    return lax.cond(
        in_every_lane(~slow), lambda: parents, lambda: where_slow(slow, parents, law, restoring)
    )


class LazyWalk(NamedTuple):
    """Proposes an arc uniformly, and takes it with a given chance if it leads to an allowed node.

    Otherwise it takes a self-loop. Loop erasure removes those, so the tree has the law of weights
    in proportion to the chances, and no alias table has to be built.
    """

    uniform: RandomWalk  # whose `head` ends in a self-loop for each node
    allowed: Array  # (n,)
    following: Array  # (n,) the next node that needs a parent, or n
    chance: Array | None  # by arc, or None for certainty

    @classmethod
    def on(
        cls, arcs: Arcs, allowed: Array, following: Array, log_chance: Array | None
    ) -> "LazyWalk":
        loops = len(arcs.head) + 1 + np.arange(arcs.num_nodes)
        first = np.where(arcs.degree > 0, arcs.first[:-1] + 1, loops)
        tables = first, arcs.degree, np.r_[0, arcs.head, : arcs.num_nodes]
        first_arc, degree, head = (jnp.asarray(table, jnp.int32) for table in tables)
        chance = None if log_chance is None else jnp.pad(jnp.exp(log_chance), 1)
        return cls(RandomWalk(first_arc, degree, head, None), allowed, following, chance)

    def after(self, start: Array) -> Array:
        return get(self.following, start)

    @property
    def head(self) -> Array:
        return self.uniform.head

    def leave(self, node: Array, stream: Stream) -> tuple[Array, Stream]:
        arc, stream = self.uniform.leave(node, stream)
        taken = get(self.allowed, get(self.head, arc))
        if self.chance is not None:
            high, stream = stream.draw()
            low, stream = stream.draw()  # so that a small chance keeps its digits
            real = (low.astype(self.chance.dtype) * 2.0**-32 + high) * 2.0**-32
            taken &= real < get(self.chance, arc)
        return jnp.where(taken, arc, len(self.head) - len(self.allowed) + node), stream


def _by_walk(law: TracedLaw, arcs: Arcs, stream: Stream, limit: int) -> tuple[Array, Array]:
    """A tree, and whether there are trees but the walk was too slow to find one."""
    logs = None if law.scores is None else law.logs
    valid = law.rooted if logs is None else jnp.isfinite(law.offset)

    def walk(native: bool, children: Array, law: TracedLaw, logs: Any, stream: Stream) -> Any:
        lazy = LazyWalk.on(arcs, law.nodes, _following(native, children), logs)
        rule = Wilson(lazy, jnp.int32(law.size), root=jnp.int32(-1))
        chain = Alone.begin(rule, (~children).astype(jnp.int32), stream)  # the rest are settled
        # Most walks end sooner than a search for nodes that are cut off would be worth making.
        chain = chain.run(native, rule, min(UNSUSPECTED * law.size, limit))

        def go_on() -> tuple[Alone, Array]:
            cut_off = ~_connected(arcs, law, logs, chain.live)
            return chain.run(native, rule, jnp.where(cut_off, -1, limit)), cut_off

        chain, cut_off = lax.cond(in_every_lane(~chain.live), lambda: (chain, False), go_on)
        finished = chain.finished(limit)
        return jnp.where(finished, get(lazy.head, chain.row), NO_TREE), ~finished & ~cut_off

    parents, slow = serially(walk, law.children & valid, law, logs, stream)
    parents = jnp.where(law.children, parents, -1)
    return jnp.where(valid & (parents != NO_TREE).all(), parents, NO_TREE), slow


def _following(native: bool, children: Array) -> Array:
    """For each node the next child, or n."""
    n = jnp.int32(len(children))
    own = jnp.where(children, jnp.arange(len(children), dtype=jnp.int32), n)
    if native:  # where XLA's cumulative minimum is ten times slower
        return lax.scan(lambda least, v: (jnp.minimum(least, v), least), n, own, reverse=True)[1]
    return jnp.append(lax.cummin(own, reverse=True)[1:], n)


def _connected(arcs: Arcs, law: TracedLaw, logs: Array | None, doubted: Array) -> Array:
    """Whether every node can reach a root. Each round goes one arc further from those."""
    usable = law.used if logs is None else logs > -jnp.inf

    def spread(carry: tuple[Array, Array]) -> tuple[Array, Array]:
        before, _ = carry
        after = before.at[arcs.tail].max(usable & before[arcs.head])
        return after, (after != before).any()

    reached, _ = lax.while_loop(lambda carry: carry[1], spread, (law.roots, doubted))
    return ~doubted | (reached == law.nodes).all()


def by_elimination(law: TracedLaw, stream: Stream) -> Array:
    """A tree, in a time that does not depend on the weights."""
    n = law.size
    factors, possible = WindowFactors.of(law.cells(law.logs))
    possible &= jnp.isfinite(law.offset)

    def restore(native: bool, factors: WindowFactors, count: Array, stream: Stream) -> Array:
        return draw_tree(factors, Restoration.empty(n + 2), stream, count).head[:n]

    parents = serially(restore, factors, jnp.int32(n) * possible, stream, fuse=True)
    escapes = parents == n  # by a rare arc, if the node needs a parent
    if law.graph is not None:
        order, place, _, _ = Slots.of(law.graph)
        parents, escapes = jnp.take(order, parents, mode="clip")[place], escapes[place]
    parents = jnp.where(law.children, jnp.where(escapes, law.roots.argmax(), parents), -1)
    return jnp.where(possible, parents, NO_TREE).astype(jnp.int32)
