"""Gaussian elimination of the Laplacian without subtraction (Grassmann, Taksar and Heyman 1985).

To eliminate a node v is to replace each pair of arcs u -> v -> x by one arc u -> x. Its pivot is
taken as the sum of the arcs that still leave it, never as a difference, so a weight of 1e-200
beside a weight of 1 keeps all its digits. By the matrix-tree theorem, the product of the pivots is
the total weight of the trees.

Nodes go in rounds of many that have few arcs and none between them, for as long as that pays.
What remains then is eliminated as a band matrix.
"""

from dataclasses import dataclass
from functools import lru_cache
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import coo_array, csr_array, diags_array

from jaxmc.errors import InputError
from jaxmc.trees.band import PANEL, Band, Ordering
from jaxmc.trees.network import Network

if TYPE_CHECKING:
    from jaxmc.trees.deep_traps import DeepElimination

MAX_BAND = 2**28  # entries
MAX_ARCS = 2**25  # at any one time
# An underflow changes the trees' total weight by at most itself times a walk's steps to the root.
LONGEST_STAY = 1e290

# Work is counted in nominal seconds, not by the clock, so that it is the same on any machine.
MAX_WORK = 120.0
ARC_WORK = 1e-7  # for each arc in each round
PIVOT_WORK = 2e-5  # for each node in the band
ENTRY_WORK = 1e-8  # for each entry that it stores
PRODUCT_WORK = 1e-10  # for each multiplication there


class OutOfReach(InputError):
    """Elimination would take too much time or memory."""


class _OutOfRange(ArithmeticError):
    """An underflow could have changed the result."""


class Round(NamedTuple):
    """Nodes eliminated together. Row v of each (n, n) matrix is empty unless v is one of them."""

    nodes: NDArray[np.intp]
    into: csr_array  # [v, u] the weight of the arc u -> v
    out: csr_array  # [v, x] the probability of the arc v -> x


@dataclass(frozen=True, eq=False)
class Elimination:
    """A network's factors, with each node's arcs scaled to sum to 1 at the outset."""

    network: Network
    pivots: NDArray[np.float64]  # (n,) and 1 at the root
    rounds: list[Round]
    band: Band

    @property
    def log_count(self) -> float:
        """The logarithm of the trees' total weight."""
        network, arcs = self.network, self.network.arcs
        # Any arc gives its tail's scale, as weight over probability. The likeliest gives it best.
        best = network.likeliest
        scale = network.law.log_weight(np.r_[network.fixed, arcs.edge[best]])
        return float(scale - np.log(network.probability[best]).sum() + np.log(self.pivots).sum())

    def whole(self) -> Round:
        """Every node but the root, in the order of elimination."""
        band = self.band
        last = Round(band.ordering.nodes, *band.triangles(self.network.size, self.network.root))
        nodes, into, out = zip(*self.rounds, last, strict=True)
        return Round(np.concatenate(nodes), sum(into), sum(out))

    def held(self) -> NDArray[np.float64]:
        """For each arc, the probability that a tree holds it.

        That is its entry in `network.probability` times g, the derivative of the log count by that
        entry. Undoing v's elimination,

            g[u, v] = sum over x of g[u, x] out[v, x]
            g[v, x] = (1 + sum over u of into[v, u] (g[u, x] - g[u, v])) / pivot[v]

        What is subtracted here is an expected number of arcs, so probabilities come out right to
        about 1e-15 under any weights. Differences within an inverse can lose every digit.
        """
        network, n = self.network, self.network.size
        with np.errstate(over="ignore", invalid="ignore"):
            g = self.band.gradient(n, network.root)
            for _, into, out in reversed(self.rounds):
                # Every way through a node, as entries i of `into` and o of `out`.
                (v, u), (w, x) = into.tocoo().coords, out.tocoo().coords
                ways = np.diff(out.indptr)[v]
                i = np.arange(len(v)).repeat(ways)
                o = np.arange(len(i)) + (out.indptr[v] + ways - ways.cumsum())[i]
                through = _entries(g, u[i], x[o])
                g_into = np.bincount(i, through * out.data[o], len(v))
                free = 1 - np.bincount(v, into.data * g_into, n)
                g_out = (free[w] + np.bincount(o, through * into.data[i], len(w))) / self.pivots[w]
                g = g + csr_array((np.r_[g_into, g_out], (np.r_[u, w], np.r_[v, x])), (n, n))
        # No g exceeds a walk's steps to the root, so none has overflowed.
        return _entries(g, network.arcs.tail, network.arcs.head) * network.probability


def eliminate(network: Network, most_work: float = MAX_WORK) -> "Elimination | DeepElimination":
    """Factor a network that has no arc out of its root, or raise `OutOfReach`."""
    try:
        return _in_floats(network, most_work)
    except _OutOfRange:
        from jaxmc.trees.deep_traps import DeepElimination  # which loads JAX

    if not (deep := DeepElimination(network)).within_reach:
        raise OutOfReach(
            f"some walk is trapped for over {LONGEST_STAY:g} steps, which on a graph this large is "
            "past the range of determinants: narrow the range of any weights, or try another root"
        )
    return deep


def _in_floats(network: Network, most_work: float) -> Elimination:
    n, arcs = network.size, network.arcs
    matrix = csr_array((network.probability, (arcs.tail, arcs.head)), (n, n))
    pivots, stays, left = np.ones(n), np.ones(n), np.arange(n) != network.root
    rounds: list[Round] = []
    rng = np.random.default_rng(0)
    while True:
        entries = matrix.tocoo(copy=False)
        chosen = _independent(entries, left, rng)
        nodes = np.flatnonzero(chosen)
        work = ARC_WORK * (matrix.nnz + n) + 100 * PIVOT_WORK
        if work > PIVOT_WORK * len(nodes) or not len(nodes):
            ordering = Ordering.of(matrix, np.flatnonzero(left))
            size = len(ordering.nodes)
            band_work = size * (PIVOT_WORK + ENTRY_WORK * ordering.stride)
            band_work += PRODUCT_WORK * PANEL * np.sum(ordering.widths**2.0)
            by_rounds = work * size / max(len(nodes), 1)  # at the present rate, which only falls
            if band_work <= min(by_rounds, most_work) and size * ordering.stride <= MAX_BAND:
                break
            if by_rounds > most_work or matrix.nnz > MAX_ARCS:
                raise OutOfReach(
                    f"this graph of {n:,} nodes is too large and well connected for determinants"
                )
        most_work -= work
        into = _where(entries, chosen[entries.col]).T.tocsr()
        out = _where(entries, chosen[entries.row]).tocsr()
        pivots[nodes] = out.sum(1)[nodes]
        with np.errstate(divide="ignore", over="ignore"):
            stays[nodes] = _checked(stays[nodes] / pivots[nodes])
        stays += stays @ into
        out.data /= pivots.repeat(np.diff(out.indptr))
        rounds.append(Round(nodes, into, out))
        left &= ~chosen
        matrix.data[chosen[entries.row]] = 0
        matrix = matrix @ (diags_array(1.0 - chosen, format="csr") + out)
        matrix.data[matrix.indices == np.arange(n).repeat(np.diff(matrix.indptr))] = 0
        matrix.eliminate_zeros()
    with np.errstate(divide="ignore", over="ignore", invalid="ignore"):
        band = Band.eliminate(matrix, ordering, network.root, stays)
    _checked(band.stays)
    pivots[ordering.nodes] = band.pivots
    return Elimination(network, pivots, rounds, band)


@lru_cache(maxsize=1)
def eliminated(network: Network) -> "Elimination | DeepElimination":
    """The factors of the pruned network, kept for the next question about it."""
    return eliminate(network.pruned)


def _independent(
    entries: coo_array, left: NDArray[np.bool], rng: np.random.Generator
) -> NDArray[np.bool]:
    """The nodes that would add fewer arcs than any neighbour would, ties broken at random."""
    row, col, n = entries.row, entries.col, len(left)
    cost = np.bincount(row, minlength=n) * np.bincount(col, minlength=n) + rng.random(n)
    cost[~left] = np.inf
    chosen = left.copy()
    chosen[np.where(cost[row] > cost[col], row, col)] = False
    return chosen


def _where(entries: coo_array, kept: NDArray[np.bool]) -> coo_array:
    at = np.flatnonzero(kept)
    return coo_array((entries.data[at], (entries.row[at], entries.col[at])), entries.shape)


def _entries(matrix: csr_array, row: NDArray[Any], column: NDArray[Any]) -> NDArray[np.float64]:
    return matrix[row, column] if len(row) else np.zeros(0)  # SciPy's empty result is sparse


def _checked(stays: NDArray[np.float64]) -> NDArray[np.float64]:
    """For some nodes, how long a walk takes on average to reach one that is not yet eliminated."""
    if not np.all(stays <= LONGEST_STAY):
        raise _OutOfRange
    return stays
