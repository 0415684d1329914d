"""The elimination of `elimination.py`, for weights that JAX is tracing.

No choice can depend on those, so nodes go in a fixed order in which no arc spans `width` places.
Only that many nodes are then in play at once. They sit in a window, node v in slot `v % width`, and
when one is eliminated the next takes its slot. A dense matrix is the case in which all are in play
from the start.

After its slots, each row has two ways to escape to the root. `SURE` is an ordinary arc. `RARE` has
its weight times an infinitesimal, so the trees that count have the fewest of those: it adds to no
pivot, except that of a *sink*, a node with no other way left.

Within the elimination, arrays have a last axis of lanes, which holds a caller's `vmap`.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxmc.chains.batching import lanes_last, one_lane
from jaxmc.chains.indexing import get
from jaxmc.chains.streams import Stream
from jaxmc.trees.numbers import Plain, Wide

SURE, RARE = -2, -1

Numbers = Any  # `Plain` or `Wide`


class Cells(NamedTuple):
    """A number for each arc, by the slot of its other end when a node comes into the window."""

    out: Array  # (n, width + 2) for the arcs out of each node
    into: Array  # (n - width, width) for those into each node that is not there from the start


class Pivot(NamedTuple):
    """One node as it was eliminated, or all of them along a first axis."""

    weight: Numbers
    sink: Array
    stay: Numbers  # how long a walk from it takes, on average, to reach a node that is left
    into: Numbers  # (width,) the weights of the arcs into it
    row: Numbers  # (width + 2,) and of those out of it
    out: Numbers  # (width + 2,) their probabilities. A sink is then sure to escape.


def eliminated[Result](use: Callable[[Cells, Pivot], Result], logs: Cells) -> Result:
    """`use(logs, pivots)`, given the logarithms of weights whose largest out of each node is 1.

    Plain floats are several times faster than `Wide` ones, and are tried first. What underflows in
    them changes the trees' total weight by at most itself times the length of a walk to the root.
    """

    def in_lanes(logs: Cells) -> Result:
        pivots, kind = _factorise(Plain, logs), jnp.finfo(logs.out.dtype)
        stay, sink = pivots.stay.value, pivots.sink
        longest = jnp.where(sink, 0, stay).sum(0) * (1 + jnp.where(sink, stay, 0).sum(0))
        exact = _has_trees(pivots) & (longest < kind.eps / kind.tiny / logs.out.shape[1])
        return lax.cond(exact.all(), lambda: use(logs, pivots), lambda: _widely(use, logs))

    return one_lane(lanes_last(in_lanes))(logs)


@jax.custom_jvp
def log_total(logs: Cells) -> Array:
    """The logarithm of the total weight of the trees that have at most one rare arc."""
    return eliminated(_log_total, logs)


@jax.custom_jvp
def marginals(logs: Cells) -> tuple[Array, Cells]:
    """`log_total`, and each arc's probability of being in the tree, which is its gradient."""
    return eliminated(_marginals, logs)


@log_total.defjvp
def _first_derivative(primals: tuple[Cells], tangents: tuple[Cells]) -> tuple[Array, Array]:
    total, (out, into) = marginals(*primals)
    return total, (out * tangents[0].out).sum() + (into * tangents[0].into).sum()


@marginals.defjvp
def _second_derivative(primals: tuple[Cells], tangents: tuple[Cells]) -> Any:
    return jax.jvp(one_lane(partial(_widely, _marginals)), primals, tangents)


class WindowFactors(NamedTuple):
    """The `Factors` that draw a tree, in logarithms. The root is node n."""

    logs: Cells
    into: Array  # (width, n) by slot, and then by the node that was eliminated
    out: Array  # (width + 2, n)
    escape: Array  # (n,) the slot of each node's way to the root: `SURE` if it has that, or `RARE`

    @classmethod
    def of(cls, logs: Cells) -> tuple["WindowFactors", Array]:
        """The factors, and whether there is any tree."""

        def use(logs: Cells, pivots: Pivot) -> tuple[Array, ...]:
            escape = logs.out.shape[1] + jnp.where(pivots.row.is_zero[:, SURE], RARE, SURE)
            return pivots.into.log(), pivots.out.log(), escape, _has_trees(pivots)

        into, out, escape, possible = eliminated(use, logs)
        return cls(logs, into.T, out.T, escape.astype(jnp.int32)), possible

    @property
    def root(self) -> Array:
        return jnp.int32(len(self.escape))

    @property
    def size(self) -> Array:
        return self.root + 1

    def restored(self, count: Array) -> Array:
        return self.root - 1 - count

    def draw_head(self, v: Array, stream: Stream) -> tuple[Array, Stream]:
        width = len(self.into)
        slot, stream = _categorical(self.out[: width + 1, v], stream)
        return jnp.where(slot == width, self.root, occupant(slot, v, width)), stream

    def draw_via(self, u: Array, x: Array, stream: Stream) -> tuple[Array, Stream]:
        width, rooted = len(self.into), x == self.root
        slot = jnp.where(rooted, get(self.escape, u), x % width)
        low, high = jnp.minimum(u, x), jnp.where(rooted, u, jnp.maximum(u, x))
        direct = self.logs.out[u, slot]
        if len(self.logs.into):
            later = (high > u) & (high >= width)
            direct = jnp.where(later, self.logs.into[high - width, u % width], direct)

        # The candidates are the nodes that left the window while both were in it, and the arc.
        first = jnp.maximum(low + 1 - width, 0)
        via = first + jnp.arange(width, dtype=jnp.int32)
        enter = lax.dynamic_slice(self.into, (u % width, first), (1, width))[0]
        leave = lax.dynamic_slice(self.out, (slot, first), (1, width))[0]
        logs = jnp.where((via < low) & (via > high - width), enter + leave, -jnp.inf)
        choice, stream = _categorical(jnp.where(via == low, direct, logs), stream)
        return jnp.where(first + choice == low, self.size, first + choice), stream


def _categorical(logs: Array, stream: Stream) -> tuple[Array, Stream]:
    """A place drawn by its weight. Rounding never gives one whose weight is negligible."""
    bits, stream = stream.draw()
    digits = min(32, jnp.finfo(logs.dtype).nmant)
    uniform = ((bits >> 32 - digits).astype(logs.dtype) + 0.5) * 2.0**-digits
    weights = jnp.exp(logs - logs.max())
    ends = jnp.where(weights > 2.0**-32, weights.cumsum(), 0)
    places = jnp.arange(len(logs), dtype=jnp.int32)
    return jnp.where(ends > uniform * ends.max(), places, len(logs) - 1).min(), stream


def occupant(slot: Array, v: Array, width: int) -> Array:
    """The node in a slot, while v is the first in the window."""
    return v + (slot - v) % width


def _widely[Result](use: Callable[[Cells, Pivot], Result], logs: Cells) -> Result:
    return use(logs, _factorise(Wide, logs))


def _factorise(kind: Any, logs: Cells) -> Pivot:
    n, width = len(logs.out), logs.into.shape[1]
    slots, one = jnp.arange(width + 2)[:, None], kind.exp(jnp.zeros_like(logs.out[0, :width]))

    def pivot(window: Numbers, stays: Numbers, v: Array) -> Pivot:
        slot = v % width
        later = (slots >= width) | ((slots != slot) & (occupant(slots, v, width) < n))
        row = window.at(slot).where(later)
        into = window.at(slice(None), slot).where(later[:width]).normalised()
        weight = row.where(slots <= width).sum()
        sink = weight.is_zero
        weight = row.at(RARE).where(sink, weight)
        out = one.at(0).where(slots == width).where(sink, row.times(weight.under(1)).normalised())
        return Pivot(weight, sink, stays.at(slot).times(weight.under(1)), into, row, out)

    # The next pivot is carried round the loop, or XLA would compute it again for every entry.
    def eliminate(carry: Any, step: tuple[Array, Cells]) -> tuple[Any, Pivot]:
        (window, stays, now), (v, arriving) = carry, step
        window = window.plus(now.into.at(slice(None), None).times(now.out))
        stays = stays.plus(now.into.times(now.stay))
        if n > width:
            window = _replace(window, v % width, *map(kind.exp, arriving))
            stays = one.where(slots[:width] == v % width, stays)
        return (window, stays, pivot(window, stays, v + 1)), now

    window, order = kind.exp(logs.out[:width]), jnp.arange(n)
    start = window, one, pivot(window, one, order[0])
    return lax.scan(jax.checkpoint(eliminate, prevent_cse=False), start, (order, _arrivals(logs)))[
        1
    ]


def _has_trees(pivots: Pivot) -> Array:
    return ~pivots.weight.is_zero.any(0) & (pivots.sink.sum(0) <= 1)


def _log_total(logs: Cells, pivots: Pivot) -> Array:
    return jnp.where(_has_trees(pivots), pivots.weight.log().sum(0), -jnp.inf)


def _marginals(logs: Cells, pivots: Pivot) -> tuple[Array, Cells]:
    """Put the nodes back, by the recurrence for g that `Elimination.held` gives.

    A tree of the later nodes holds the arc u -> x with the probability g[u, x] times its weight,
    and some of that weight goes through v. If k arcs do so on average, v has an arc to x as often
    as one of them ends there, plus 1 - k times as often as it would draw that arc for itself.
    """
    kind, n, width = type(pivots.weight), len(logs.out), logs.into.shape[1]
    rare = jnp.arange(width + 2)[:, None] == width + 1

    def restore(g: Numbers, step: tuple[Array, Cells, Pivot]) -> tuple[Numbers, Cells]:
        v, arriving, (_, sink, _, into, row, out) = step
        slot = v % width
        leaving = Cells(
            g.at(slot).times(kind.exp(arriving.out)).value,
            g.at(slice(None), slot).times(kind.exp(arriving.into)).value,
        )
        through = g.times(into.at(slice(None), None).times(out)).value
        entering, onward = through.sum(1), through.sum(0)
        onward = jnp.where(sink, rare, onward + ~rare * out.value * (1 - entering.sum(0)))
        return _replace(g, slot, row.under(onward), into.under(entering)), leaving

    window, steps = kind.exp(logs.out[:width]), (jnp.arange(n), _arrivals(logs), pivots)
    restore = jax.checkpoint(restore, prevent_cse=False)
    g, left = lax.scan(restore, window.under(0), steps, reverse=True)
    held = Cells(g.times(window).value, logs.into)
    if n > width:
        held = Cells(jnp.concatenate([held.out, left.out[: n - width]]), left.into[: n - width])
    return _log_total(logs, pivots), Cells(*(jnp.where(cells < 0, 0, cells) for cells in held))


def _arrivals(logs: Cells) -> Cells:
    """For each node, the arcs of the one that takes its slot."""
    width = logs.into.shape[1]
    arriving = logs.out[width:], logs.into
    return Cells(
        *(jnp.pad(x, ((0, width), (0, 0), (0, 0)), constant_values=-jnp.inf) for x in arriving)
    )


def _replace(window: Numbers, slot: Array, row: Numbers, column: Numbers) -> Numbers:
    def replace(part: Array, row: Array, column: Array) -> Array:
        part = lax.dynamic_update_index_in_dim(part, column, slot, 1)
        return lax.dynamic_update_index_in_dim(part, row, slot, 0)

    return jax.tree.map(replace, window, row, column)
