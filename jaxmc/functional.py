"""Random spanning trees as pure functions, for `jax.jit`, `jax.vmap` and `jax.grad`.

A tree's probability is proportional to the exponential of the sum of its edges' log weights. The
functions share these arguments, of which all but a `Graph` and `single_root` may be traced:

- `graph`: a `jaxmc.Graph`, which gives arborescences towards the root if it is directed. In place
  of `graph, log_weights`, an (n, n) matrix of scores, indexed [child, parent].
- `log_weights`: (m,), one for each row of `graph.edges`, and -inf to forbid it. By default, zeros.
- `root`: a node's number. Several numbers, or a boolean mask, give a forest with a tree for each.
- `nodes`: (n,) a boolean mask. The tree spans just these, and the root must be one of them.
- `single_root`: whether the root may have only one child.

Scores that no tree could use are ignored: on the diagonal, out of a root, or outside the mask. If
another is NaN or +inf, or there is no tree, a sample is `NO_TREE` (-2) throughout and the other
results are NaN, except that `log_partition` is -inf where there is just no tree.
"""

from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from jaxmc.errors import InputError
from jaxmc.graphs.graph import Graph
from jaxmc.trees import traced_forests, window
from jaxmc.trees.traced_law import TracedLaw, traced_law
from jaxmc.trees.traced_sampling import NO_TREE, draw

__all__ = [
    "NO_TREE",
    "edge_probabilities",
    "entropy",
    "log_partition",
    "root_of",
    "sample_tree",
    "subtree_sums",
]


def sample_tree(
    key: Array,
    graph: Graph | ArrayLike,
    log_weights: ArrayLike | None = None,
    root: Any = 0,
    nodes: ArrayLike | None = None,
    *,
    single_root: bool = False,
) -> Array:
    """(n,) each node's parent in a random tree, and -1 at a root or outside the mask.

    A graph is walked by Wilson's algorithm, and eliminated if the walk is too slow, which adds no
    bias. A matrix, or a tree with `single_root`, is always drawn by elimination.
    """
    if not isinstance(key, Array) or key.ndim != (key.dtype == jnp.uint32):
        raise InputError("sample_tree takes one key of jax.random first: use vmap for a batch")
    return draw(traced_law(graph, log_weights, root, nodes, single_root), key)


def log_partition(
    graph: Graph | ArrayLike,
    log_weights: ArrayLike | None = None,
    root: Any = 0,
    nodes: ArrayLike | None = None,
    *,
    single_root: bool = False,
) -> Array:
    """The logarithm of the trees' total weight. Its gradient is `edge_probabilities`."""
    return _log_partition(traced_law(graph, log_weights, root, nodes, single_root))


def edge_probabilities(
    graph: Graph | ArrayLike,
    log_weights: ArrayLike | None = None,
    root: Any = 0,
    nodes: ArrayLike | None = None,
    *,
    single_root: bool = False,
) -> Array:
    """Each edge's probability of being in the tree: (m,) for a graph, and (n, n) for a matrix."""
    return _edge_probabilities(traced_law(graph, log_weights, root, nodes, single_root))


def entropy(
    graph: Graph | ArrayLike,
    log_weights: ArrayLike | None = None,
    root: Any = 0,
    nodes: ArrayLike | None = None,
    *,
    single_root: bool = False,
) -> Array:
    """The entropy of the law on trees, in nats."""
    return _entropy(traced_law(graph, log_weights, root, nodes, single_root))


def root_of(parents: ArrayLike) -> Array:
    """(n,) the root that each node's parents lead to. A node outside the mask is its own.

    Set one parent to -1 first, and this tells the two sides of that cut apart.
    """
    return traced_forests.root_of(_parents(parents))


def subtree_sums(parents: ArrayLike, values: ArrayLike) -> Array:
    """For each node of a tree from `sample_tree`, the sum of `values` over it and its descendants.

    That is what cutting the edge to its parent would split off. `values` is (n,) or (n, ...), and
    may be differentiated. A node outside the mask keeps its own value.
    """
    parents, values = _parents(parents), jnp.asarray(values)
    if values.shape[:1] != parents.shape:
        raise InputError(f"expected a value for each of {len(parents):,} nodes, not {values.shape}")
    narrow = values.dtype.kind in "biu" and values.dtype.itemsize < 4
    return traced_forests.subtree_sums(parents, values.astype(jnp.int32) if narrow else values)


def _parents(parents: ArrayLike) -> Array:
    parents = jnp.asarray(parents)
    if parents.ndim != 1 or parents.dtype.kind != "i":
        raise InputError(
            f"parents must be (n,) integers, not {parents.dtype} {parents.shape}: vmap a batch"
        )
    return parents.astype(jnp.int32)


# Each is compiled as a whole, for callers outside `jit`.


@jax.jit
def _log_partition(law: TracedLaw) -> Array:
    return law.offset + window.log_total(law.cells(law.logs))


@jax.jit
def _edge_probabilities(law: TracedLaw) -> Array:
    scores = jnp.zeros(law.graph.num_edges) if law.graph and law.scores is None else law.scores
    total, held = jax.value_and_grad(lambda x: _log_partition(replace(law, scores=x)))(scores)
    return jnp.where(jnp.isfinite(total), held, jnp.nan)


@jax.jit
def _entropy(law: TracedLaw) -> Array:
    # Each node's best score is left out of both terms, where it would cancel their digits.
    logs = law.logs
    total, held = jax.value_and_grad(lambda x: window.log_total(law.cells(x)))(logs)
    mean = (held * jnp.where(logs > -jnp.inf, logs, 0)).sum()
    return jnp.where(jnp.isfinite(law.offset + total), jnp.maximum(total - mean, 0), jnp.nan)
