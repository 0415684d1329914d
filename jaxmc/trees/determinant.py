"""Drawing numbered trees by `restoration.py`, from the sparse factors of `elimination.py`.

Weights are only ever multiplied and added. They need 64 bits, so this runs on the CPU if it can.
"""

import threading
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from numpy.typing import NDArray
from scipy.sparse import csr_array, hstack

from jaxmc.chains.indexing import get, put, round_up
from jaxmc.chains.schedule import Schedule
from jaxmc.chains.streams import Stream, streams
from jaxmc.errors import check_memory
from jaxmc.trees.elimination import Elimination
from jaxmc.trees.restoration import Restoration, draw_tree

FIRST_CHAIN = 2**128  # past any walk's, so that a tree is independent of a walk that gave up on it
BYTES = 70  # for each entry of the band, while the tables are made
CELLS = 2**16  # nodes times trees in one call of the kernel


class SparseRows(NamedTuple):
    """A sparse matrix, with each row's columns in order."""

    first: Array
    column: Array
    value: Array

    @classmethod
    def of(cls, matrix: csr_array, rows: int, entries: int) -> "SparseRows":
        matrix.sort_indices()
        first, column = (part.astype(np.int32) for part in (matrix.indptr, matrix.indices))
        return cls(_pad(first, rows + 1), _pad(column, entries), _pad(matrix.data, entries))


class Choice(NamedTuple):
    """One of the items offered so far, drawn in proportion to their weights."""

    item: Array
    total: Array
    stream: Stream

    def offer(self, item: Array, weight: Array) -> "Choice":
        high, stream = self.stream.draw()
        low, stream = stream.draw()
        uniform, total = high * 2.0**-32 + (low >> 11) * 2.0**-53, self.total + weight
        return Choice(jnp.where(uniform * total < weight, item, self.item), total, stream)


class SparseFactors(NamedTuple):
    """`Factors` in which the ways from u to x have the weights `enter[u, via] * leave[x, via]`.

    `via` is an eliminated node, or `size` plus the number of an arc.
    """

    enter: SparseRows
    leave: SparseRows
    out: SparseRows
    order: Array
    size: Array
    root: Array

    def restored(self, count: Array) -> Array:
        return get(self.order, count)

    def draw_head(self, v: Array, stream: Stream) -> tuple[Array, Stream]:
        out = self.out

        def offer(i: Array, choice: Choice) -> Choice:
            return choice.offer(get(out.column, i), get(out.value, i))

        nothing = Choice(v, jnp.float64(0), stream)
        choice = lax.fori_loop(get(out.first, v), get(out.first, v + 1), offer, nothing)
        return choice.item, choice.stream

    def draw_via(self, u: Array, x: Array, stream: Stream) -> tuple[Array, Stream]:
        enter, leave = self.enter, self.leave
        ends = get(enter.first, u + 1), get(leave.first, x + 1)

        def merge(carry: tuple[Array, Array, Choice]) -> tuple[Array, Array, Choice]:
            i, j, choice = carry
            ours, theirs = get(enter.column, i), get(leave.column, j)
            weight = jnp.where(ours == theirs, get(enter.value, i) * get(leave.value, j), 0)
            return i + (ours <= theirs), j + (theirs <= ours), choice.offer(ours, weight)

        start = get(enter.first, u), get(leave.first, x), Choice(self.size, jnp.float64(0), stream)
        *_, choice = lax.while_loop(lambda c: (c[0] < ends[0]) & (c[1] < ends[1]), merge, start)
        return choice.item, choice.stream


def draw(native: bool, rows: Array, factors: SparseFactors, seeds: Stream, count: Array) -> Array:
    """The first `count` rows, with each node's arc numbered from 1 and 0 at the root."""

    def one(i: Array, carry: tuple[Array, Restoration]) -> tuple[Array, Restoration]:
        rows, tree = carry
        tree = draw_tree(factors, tree, Stream(*(get(word, i) for word in seeds)), factors.size - 1)
        return put(rows, i, jnp.maximum(tree.via - factors.size + 1, 0)), tree

    return lax.fori_loop(jnp.int32(0), count, one, (rows, Restoration.empty(rows.shape[1])))[0]


class Determinant:
    """Draws any of a network's numbered trees."""

    def __init__(self, elimination: Elimination) -> None:
        network, band = elimination.network, elimination.band.ordering
        need = BYTES * len(band.nodes) * band.stride
        check_memory(need, "drawing trees of this graph by determinants needs", "use a walk")
        n, arcs, (order, into, out) = network.size, network.arcs, elimination.whole()
        number, shape = np.arange(len(arcs.tail)), (n, len(arcs.tail))
        enter = hstack([into.T, csr_array((network.probability, (arcs.tail, number)), shape)])
        leave = hstack([out.T, csr_array((np.ones(len(number)), (arcs.head, number)), shape)])
        self.width = max(256, round_up(n + 1))
        entries = max(2**16, round_up(max(enter.nnz, leave.nnz)))
        tables = [
            SparseRows.of(csr_array(matrix), self.width, entries) for matrix in (enter, leave, out)
        ]
        rest = _pad(order[::-1].astype(np.int32), self.width), np.int32(n), np.int32(network.root)
        with jax.enable_x64(True):
            self.factors = SparseFactors(*Schedule.host().put((*tables, *rest)))

    def run(self, seed: int, numbers: NDArray[np.uint64], rows: NDArray[Any], threads: int) -> None:
        """Fill `rows` with the trees that have these numbers, which ascend."""
        schedule, slots = Schedule.host(threads), max(1, CELLS // self.width)

        def work(part: NDArray[np.intp], cancelled: threading.Event) -> None:
            if cancelled.is_set():
                return
            seeds = numbered_streams(seed, numbers[part], slots)
            with jax.enable_x64(True):
                blank = schedule.put(np.zeros((slots, self.width), np.int32))
                drawn = schedule.compile(draw)(blank, self.factors, seeds, np.int32(len(part)))
            rows[part] = np.asarray(drawn)[: len(part), : rows.shape[1]]

        if len(numbers):
            cuts = np.flatnonzero(np.diff(numbers // slots)) + 1
            schedule.map(work, np.split(np.arange(len(numbers)), cuts))


def numbered_streams(seed: int, numbers: NDArray[np.uint64], slots: int) -> Stream:
    """The streams of trees whose numbers ascend by less than `slots`, padded to that many."""
    first = int(numbers[0])
    offsets = _pad(numbers - first, slots)
    return Stream(*(word[offsets] for word in streams(seed, FIRST_CHAIN + first, slots)))


def _pad(table: NDArray[Any], length: int) -> Any:
    return np.pad(table, (0, length - len(table)))
