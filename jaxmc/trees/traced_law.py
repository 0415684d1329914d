"""The arguments of `jaxmc.functional`: checked, and laid out for the walk and for the window."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike
from numpy.typing import NDArray
from scipy.sparse import csgraph

from jaxmc.errors import InputError, check_integer
from jaxmc.graphs.graph import Graph
from jaxmc.trees.window import RARE, SURE, Cells

MAX_CELLS = 2**27  # nodes times the window's width
MAX_WORK = 2**39  # nodes times its square, which takes some minutes
IMPOSSIBLE = -1e29  # a score this far below a node's best is taken for -inf


class Slots(NamedTuple):
    """Where a graph's nodes and arcs lie in the window."""

    order: NDArray[np.intp]  # the nodes, in the order of elimination
    place: NDArray[np.intp]  # its inverse
    width: int
    cell: NDArray[np.intp]  # for each arc, its place among the `Cells`, flattened and joined

    @classmethod
    def of(cls, graph: Graph) -> "Slots":
        if graph not in _SLOTS:
            n, arcs = graph.num_nodes, graph.arcs
            order = csgraph.reverse_cuthill_mckee(arcs.matrix + arcs.matrix.T, symmetric_mode=True)
            place = np.argsort(order)
            tail, head = place[arcs.tail], place[arcs.head]
            width = int(abs(tail - head).max(initial=0)) + 1
            out = tail * (width + 2) + head % width
            into = n * (width + 2) + (head - width) * width + tail % width
            cell = np.where((head > tail) & (head >= width), into, out)
            _SLOTS[graph] = cls(order, place, width, cell)
        return _SLOTS[graph]


_SLOTS: WeakKeyDictionary[Graph, Slots] = WeakKeyDictionary()


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class TracedLaw:
    """A law on trees, of a static graph or of a matrix.

    Attributes:
        graph: None for a matrix.
        scores: (m,) log weights, (n, n) scores, or None if all trees are equally likely.
        root: node numbers, or a mask.
        nodes: (n,) a mask.
    """

    graph: Graph | None = field(metadata={"static": True})
    single_root: bool = field(metadata={"static": True})
    scores: Array | None
    root: Array
    nodes: Array

    @property
    def roots(self) -> Array:
        """(n,) a mask."""
        if self.root.dtype == bool:
            return self.root
        return (self.root.reshape(-1, 1) == jnp.arange(self.size)).any(0)

    @property
    def rooted(self) -> Array:
        """Whether there is a root, and every root is one of the nodes."""
        exists = self.root.dtype == bool or ((self.root >= 0) & (self.root < self.size)).all()
        return exists & self.roots.any() & ~(self.roots & ~self.nodes).any()

    @property
    def size(self) -> int:
        return len(self.nodes)

    @property
    def children(self) -> Array:
        """(n,) the nodes that have a parent."""
        return self.nodes & ~self.roots

    @property
    def used(self) -> Array:
        """Which arcs a tree could hold. A matrix's arcs are its entries."""
        if self.graph is None:
            return self.children[:, None] & self.nodes & ~jnp.eye(self.size, dtype=bool)
        return self.children[self.graph.arcs.tail] & self.nodes[self.graph.arcs.head]

    @property
    def arc_scores(self) -> Array:
        """The scores by arc, and -inf where no tree could hold it."""
        if self.scores is None:
            return jnp.where(self.used, 0.0, -jnp.inf)
        scores = self.scores[self.graph.arcs.edge] if self.graph else self.scores
        return jnp.where(self.used, scores, -jnp.inf)

    @property
    def best(self) -> Array:
        """(n,) the best score out of each node, or 0 if it has none."""
        scores = lax.stop_gradient(self.arc_scores)
        scores = jnp.where(jnp.isnan(scores), jnp.inf, scores)  # which a maximum may pass over
        if self.graph is None:
            best = scores.max(1)
        else:
            best = jax.ops.segment_max(scores, self.graph.arcs.tail, self.size)
        return jnp.where(best == -jnp.inf, 0, best)

    @property
    def logs(self) -> Array:
        """Each arc's score less the best out of its tail. None is NaN."""
        best = self.best[self.graph.arcs.tail] if self.graph else self.best[:, None]
        logs = self.arc_scores - best
        return jnp.where(logs > IMPOSSIBLE, logs, -jnp.inf)

    @property
    def offset(self) -> Array:
        """What `logs` leave out of every tree's score: NaN if one is NaN or +inf."""
        offset = jnp.where(self.rooted, self.best.sum(), -jnp.inf)
        return jnp.where((self.best == jnp.inf).any(), jnp.nan, offset)

    @property
    def width(self) -> int:
        """That of the window."""
        return Slots.of(self.graph).width if self.graph else self.size

    @property
    def within_reach(self) -> bool:
        """Whether elimination is."""
        return self.size * self.width <= MAX_CELLS and self.size * self.width**2 <= MAX_WORK

    def cells(self, logs: Array) -> Cells:
        """The logarithms of the arcs' weights, as the window takes them.

        A node that needs no parent has one arc, which escapes. Under `single_root`, so does each
        arc to the root, and it is rare.
        """
        if not self.within_reach:
            raise InputError(
                f"a graph of {self.size:,} nodes that is this well connected is too large for "
                "elimination in JAX: jaxmc.log_count_trees and edge_probabilities reach further"
            )
        n, graph = self.size, self.graph
        sure = jnp.where(self.children, -jnp.inf, 0).astype(logs.dtype)
        if graph is None:
            rare = jnp.full_like(sure, -jnp.inf)
            if self.single_root:
                rare, logs = logs[:, self.roots.argmax()], jnp.where(self.roots, -jnp.inf, logs)
            return Cells(jnp.column_stack([logs, sure, rare]), jnp.zeros((0, n), logs.dtype))
        order, place, width, cell = Slots.of(graph)
        split, cells = n * (width + 2), jnp.asarray(cell)
        if self.single_root:
            rare_cell = (place[graph.arcs.tail] + 1) * (width + 2) + RARE
            cells = jnp.where(self.roots[graph.arcs.head], rare_cell, cells)
        flat = _log_sums(logs, cells, split + (n - width) * width)
        out = flat[:split].reshape(n, width + 2).at[:, SURE].set(sure[order])
        return Cells(out, flat[split:].reshape(n - width, width))


def traced_law(
    graph: Any, log_weights: ArrayLike | None, root: Any, nodes: Any, single_root: bool
) -> TracedLaw:
    """Check a function's arguments, as far as can be done before their values are known."""
    if isinstance(graph, Graph):
        n, scores = graph.num_nodes, None if log_weights is None else _floats(log_weights)
        if scores is not None and scores.shape != (graph.num_edges,):
            raise InputError(
                f"log_weights must have the shape ({graph.num_edges},), one for each edge, not "
                f"{scores.shape}: use vmap for a batch"
            )
    else:
        shape = np.shape(graph) if isinstance(graph, list | Array | np.ndarray) else ()
        if len(shape) != 2 or shape[0] != shape[1] or not shape[0]:
            given = f"an array of shape {shape}" if shape else type(graph).__name__
            raise InputError(
                f"expected a jaxmc.Graph or a square matrix of scores, not {given}: convert a "
                "graph once with jaxmc.as_graph, and use vmap for a batch"
            )
        if log_weights is not None:
            raise InputError("a matrix holds its own scores: give root= and nodes= by name")
        n, graph, scores = shape[0], None, _floats(graph)
    nodes = jnp.ones(n, bool) if nodes is None else jnp.asarray(nodes)
    if nodes.dtype != bool or nodes.shape != (n,):
        raise InputError(
            f"nodes must be a boolean mask of shape ({n},), not {nodes.dtype} {nodes.shape}"
        )
    return TracedLaw(graph, bool(single_root), scores, _root(root, n, single_root), nodes)


def _floats(scores: Any) -> Array:
    if isinstance(scores, str):
        raise InputError(f"log_weights must be an array, such as graph.edge_data[{scores!r}]")
    array = jnp.asarray(scores)
    if jnp.iscomplexobj(array):
        raise InputError("scores must be real")
    return array.astype(jnp.promote_types(array.dtype, jnp.float32))


def _root(root: Any, n: int, single_root: bool) -> Array:
    if not isinstance(root, Array | np.ndarray):
        for number in root if isinstance(root, list | tuple) else [root]:
            if not isinstance(number, Array):
                check_integer("root, a node's number and not its label,", number, 0, n - 1)
    root = jnp.asarray(root)
    integers = jnp.issubdtype(root.dtype, jnp.integer) and root.ndim < 2 and root.size > 0
    if not integers and (root.dtype != bool or root.shape != (n,)):
        raise InputError(f"root must be a node's number, several, or a mask of shape ({n},)")
    if single_root and root.size > 1:
        raise InputError("single_root needs one root, given by its number")
    return root


def _log_sums(logs: Array, cells: Array, count: int) -> Array:
    """The logarithm of the total weight in each cell, which parallel arcs share."""
    top = jax.ops.segment_max(lax.stop_gradient(logs), cells, count)
    filled = top > -jnp.inf
    top = jnp.where(filled, top, 0)
    total = jax.ops.segment_sum(jnp.exp(logs - top[cells]), cells, count)
    return jnp.where(filled, top + jnp.log(jnp.where(filled, total, 1)), -jnp.inf)
