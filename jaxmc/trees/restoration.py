"""A sampler whose time does not depend on the weights (after Colbourn, Myrvold and Neufeld 1996).

Eliminate every node, then put them back in reverse order, keeping a random tree of those present.
Each of its arcs stands either for an arc of the graph or for a way through an eliminated node, and
which is drawn as soon as the arc is made. When v is put back, the arcs that went through it now end
at it. It takes over the head of one of them, which has the right law if that head reaches the root
without v; if there are none, it draws its own.
"""

from typing import Any, NamedTuple, Protocol

import jax.numpy as jnp
from jax import Array, lax

from jaxmc.chains.indexing import get, put
from jaxmc.chains.streams import Stream


class Factors(Protocol):
    """What elimination leaves of a network, as a pytree."""

    @property
    def size(self) -> Array:
        """The number of nodes, with the root."""

    @property
    def root(self) -> Array: ...

    def restored(self, count: Array) -> Array:
        """The node to put back after `count` others."""

    def draw_head(self, v: Array, stream: Stream) -> tuple[Array, Stream]:
        """The head of a random arc out of v, as they were when it was eliminated."""

    def draw_via(self, u: Array, x: Array, stream: Stream) -> tuple[Array, Stream]:
        """A random way from u to x: an eliminated node, or for an arc, a number from `size` up."""


class Restoration(NamedTuple):
    """A tree of the nodes that have been put back. Arrays are longer than the network's size."""

    head: Array
    via: Array
    waiting: Array  # for each eliminated node, how many arcs go through it
    links: Array  # their tails, as linked lists: each tail's successor, then each list's first
    marks: Array  # for each node, the last search that reached it
    searches: Array

    @classmethod
    def empty(cls, length: int) -> "Restoration":
        zeros = jnp.zeros(length, jnp.int32)
        return cls(zeros, zeros, zeros, jnp.tile(zeros, 2), zeros, jnp.int32(0))


def draw_tree(factors: Factors, tree: Restoration, stream: Stream, count: Array) -> Restoration:
    """Put back `count` nodes: all but the root, for a whole tree. `tree` may be an earlier one."""

    def restore(done: Array, carry: tuple[Restoration, Stream]) -> tuple[Restoration, Stream]:
        return _restore(factors, factors.restored(done), *carry)

    tree = tree._replace(waiting=jnp.zeros_like(tree.waiting))
    return lax.fori_loop(jnp.int32(0), count, restore, (tree, stream))[0]


def _restore(
    factors: Factors, v: Array, tree: Restoration, stream: Stream
) -> tuple[Restoration, Stream]:
    own, stream = factors.draw_head(v, stream)
    tree, last = _last_through(factors, v, tree)
    parent = jnp.where(get(tree.waiting, v) > 0, get(tree.head, last), own)

    def attach(_: Array, carry: tuple[Array, Array, Restoration, Stream]) -> tuple[Any, ...]:
        u, following, tree, stream = carry  # v itself, and then the tails of the arcs through it
        head = jnp.where(u == v, parent, v)
        via, stream = factors.draw_via(u, head, stream)
        tree = tree._replace(head=put(tree.head, u, head), via=put(tree.via, u, via))
        tree = _push(tree, jnp.minimum(via, factors.size), u)
        return following, get(tree.links, following), tree, stream

    start = v, _first(tree, v), tree, stream
    *_, tree, stream = lax.fori_loop(jnp.int32(-1), get(tree.waiting, v), attach, start)
    return tree, stream


def _last_through(factors: Factors, v: Array, tree: Restoration) -> tuple[Restoration, Array]:
    """The tail of the last arc through v on one path to the root. Its head does without v.

    It begins at their lowest tail: the order of the list depends on the heads, and would bias.
    """

    def lower(_: Array, carry: tuple[Array, Array]) -> tuple[Array, Array]:
        u, lowest = carry
        return get(tree.links, u), jnp.minimum(u, lowest)

    def later(_: Array, carry: tuple[Array, Array, Array, Array]) -> tuple[Array, ...]:
        u, last, marks, search = carry
        marks, ancestor = _common_ancestor(tree.head, factors.root, u, last, marks, search + 1)
        return get(tree.links, u), jnp.where(ancestor == u, u, last), marks, search + 1

    zero, waiting, first = jnp.int32(0), get(tree.waiting, v), _first(tree, v)
    _, lowest = lax.fori_loop(zero, waiting, lower, (first, factors.size))
    start = first, lowest, tree.marks, tree.searches
    _, last, marks, searches = lax.fori_loop(zero, waiting * (waiting > 1), later, start)
    return tree._replace(marks=marks, searches=searches), last


def _common_ancestor(
    head: Array, root: Array, a: Array, b: Array, marks: Array, search: Array
) -> tuple[Array, Array]:
    """Climb from both nodes in turn, so that the cost is their distance and not their depth."""

    def climb(carry: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        marks, a, b = carry  # it is a's turn, and b is -1 once it has passed the root
        above = jnp.where(a == root, -1, get(head, a))
        return put(marks, a, search), jnp.where(b < 0, above, b), jnp.where(b < 0, b, above)

    marks, met, _ = lax.while_loop(lambda c: get(c[0], c[1]) != search, climb, (marks, a, b))
    return marks, met


def _first(tree: Restoration, via: Array) -> Array:
    return get(tree.links, len(tree.head) + via)


def _push(tree: Restoration, via: Array, u: Array) -> Restoration:
    links = put(put(tree.links, u, _first(tree, via)), len(tree.head) + via, u)
    return tree._replace(links=links, waiting=put(tree.waiting, via, get(tree.waiting, via) + 1))
