"""Repairing the edges of a graph in random order, short of joining its terminals.

Start with no edge working. Again and again, repair one of the edges that would leave the terminals
apart, chosen uniformly; this is Karger's contraction, and it ends at a minimal cut. If b(i) edges
were barred after i repairs, then as in Rosenbluth's method

    w(j) = product over i < j of (1 - b(i) / (m - i))

is an unbiased estimate of the chance that j edges, chosen freely, leave the terminals apart. So one
pass of union-find over a shuffled list estimates that chance for every j.
"""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from numpy.typing import NDArray

from jaxmc.backends.cuda.launch import map_chains
from jaxmc.backends.cuda.target import Target
from jaxmc.chains.indexing import get, put
from jaxmc.chains.streams import Stream, high_product

TERMINAL = 2**20  # counts as so many nodes, so that a component's root is a terminal if any is


class Wiring(NamedTuple):
    """A graph as the kernel takes it."""

    tail: NDArray[np.int32]
    head: NDArray[np.int32]
    terminal: NDArray[np.bool]


class _Tables(NamedTuple):
    waiting: Array  # the edges not yet drawn are at its end
    parent: Array  # at a root, minus the size of its component; the last entry is a spare
    linked: Array  # the number of repairs after which each node got its parent
    barred: Array  # by the number of repairs, how many edges it barred


class _Draw(NamedTuple):
    """What drawing an edge does. XLA would copy the tables if one step read and then wrote them."""

    place: Array  # in `waiting`, which `filler` moves to
    filler: Array
    root: Array  # the spare entry, like `child`, unless two components merge
    child: Array
    size: Array
    refused: Array
    since: Array  # the number of repairs after which a refused edge was barred
    repairs: Array
    apart: Array  # the number of components that hold a terminal
    paired: Array  # the number of repairs after which that last fell


def _find(tables: _Tables, node: Array) -> tuple[Array, Array, Array]:
    """The root of a node, its entry in `parent`, and the repair that put the node under it."""

    def climb(carry: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        node, above, _ = carry
        return above, get(tables.parent, above), get(tables.linked, node)

    start = node, get(tables.parent, node), jnp.int32(0)
    return lax.while_loop(lambda carry: carry[1] >= 0, climb, start)


def _draw(wiring: Wiring, tables: _Tables, drawn: Array, bits: Array, last: _Draw) -> _Draw:
    place = drawn + high_product(bits, jnp.uint32(len(wiring.tail) - drawn)).astype(jnp.int32)
    edge = get(tables.waiting, place)
    a, size_a, since_a = _find(tables, get(wiring.tail, edge))
    b, size_b, since_b = _find(tables, get(wiring.head, edge))
    joins_terminals = (a != b) & (jnp.maximum(size_a, size_b) <= -TERMINAL)
    refused = joins_terminals & (last.apart == 2)
    merges, spare = (a != b) & ~refused, len(wiring.terminal)
    return _Draw(
        place=place,
        filler=get(tables.waiting, drawn),
        root=jnp.where(merges, jnp.where(size_a < size_b, a, b), spare),
        child=jnp.where(merges, jnp.where(size_a < size_b, b, a), spare),
        size=size_a + size_b + jnp.int32(TERMINAL) * joins_terminals,
        refused=refused,
        since=jnp.maximum(last.paired, jnp.maximum(since_a, since_b)),
        repairs=last.repairs + ~refused,
        apart=last.apart - (joins_terminals & merges),
        paired=jnp.where(joins_terminals & merges, last.repairs + 1, last.paired),
    )


def _record(tables: _Tables, draw: _Draw) -> _Tables:
    return _Tables(
        put(tables.waiting, draw.place, draw.filler),
        put(put(tables.parent, draw.root, draw.size), draw.child, draw.root),
        put(tables.linked, draw.child, draw.repairs),
        put(tables.barred, draw.since, get(tables.barred, draw.since) + draw.refused),
    )


def _barred(wiring: Wiring, stream: Stream) -> Array:
    def step(drawn: Array, carry: tuple[_Tables, _Draw, Stream]) -> tuple[_Tables, _Draw, Stream]:
        tables, last, stream = carry
        tables, (bits, stream) = _record(tables, last), stream.draw()
        return tables, _draw(wiring, tables, drawn, bits, last), stream

    m, zero, spare = len(wiring.tail), jnp.int32(0), jnp.int32(len(wiring.terminal))
    parent = -1 - TERMINAL * jnp.append(wiring.terminal, False).astype(jnp.int32)
    tables = _Tables(jnp.arange(m, dtype=jnp.int32), parent, 0 * parent, jnp.zeros(m, jnp.int32))
    apart = wiring.terminal.sum(dtype=jnp.int32)
    idle = _Draw(zero, zero, spare, spare, zero, jnp.bool(False), zero, zero, apart, zero)
    tables, last, _ = lax.fori_loop(zero, jnp.int32(m), step, (tables, idle, stream))
    return _record(tables, last).barred


def barred(fused: bool, streams: Stream, wiring: Wiring) -> tuple[Stream, Array]:
    """For each stream, (m,) the number of edges that each number of repairs newly barred."""
    one = partial(_barred, wiring)
    return streams, lax.map(one, streams) if fused else jax.vmap(one)(streams)


@jax.jit(static_argnums=0)
def launch_contractions(target: Target, streams: Stream, wiring: Wiring) -> Array:
    """`barred`, with a CUDA thread for each stream."""

    def contract_graph(state: Any, totals: Any, stream: Stream, wiring: Wiring) -> Any:
        return state, totals, _barred(wiring, stream)

    return map_chains(contract_graph, inputs=streams, shared=wiring, target=target)[2]


def log_weights(newly_barred: Any, numpy: Any = np) -> Any:
    """ln w(j) for j from 1 to m, along the last axis. `numpy` is NumPy or `jax.numpy`."""
    m = newly_barred.shape[-1]
    logs, left = np.r_[-np.inf, np.log(np.arange(1, m + 1))], np.arange(m, 0, -1, dtype=np.int32)
    free = left - newly_barred.cumsum(-1, dtype=np.int32)
    return (numpy.take(logs, free, mode="clip") - logs[left]).cumsum(-1)
