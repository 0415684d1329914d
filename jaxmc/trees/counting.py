"""Counting trees, by Kirchhoff's matrix-tree theorem and Tutte's for arborescences."""

import math
from typing import Any

import numpy as np
from scipy.sparse import csgraph, csr_array, diags_array

from jaxmc.errors import InputError
from jaxmc.graphs.attributes import Attribute, Edges
from jaxmc.graphs.convert import GraphLike
from jaxmc.trees.elimination import eliminated
from jaxmc.trees.law import Disconnected, Roots, tree_law
from jaxmc.trees.network import Network, as_network
from jaxmc.trees.tracing import refuse_tracers

MAX_BLOCK = 2_500  # nodes


def count_trees(
    graph: GraphLike,
    *,
    root: Roots = None,
    forest: bool = False,
    include: Edges = (),
    exclude: Edges = (),
) -> int:
    """The exact number of spanning trees, which is 0 if some node has no way to the root.

    The arguments are those of `sample_trees`.
    """
    refuse_tracers("count_trees", "log_partition", graph, root)
    try:
        network = as_network(tree_law(graph, None, None, root, forest, include, exclude)).pruned
    except Disconnected:
        return 0
    # No arc leads back into a block, so the determinant is the product of the blocks' own.
    matrix = laplacian(network)
    block = csgraph.connected_components(matrix.astype(bool), connection="strong")[1]
    sizes = np.bincount(block)
    if sizes.max() > MAX_BLOCK:
        raise InputError(
            f"an exact count is limited to blocks of {MAX_BLOCK:,} nodes, and this graph has one "
            f"of {sizes.max():,}: use log_count_trees"
        )
    order, ends = np.argsort(block), sizes.cumsum()
    matrix = matrix[order][:, order]
    count = math.prod(matrix.diagonal()[ends[sizes == 1] - 1].tolist())
    for end, size in zip(ends[sizes > 1], sizes[sizes > 1], strict=True):
        count *= int(exact(matrix[end - size : end, end - size : end].toarray()).det())
    return count


def log_count_trees(
    graph: GraphLike,
    weight: Attribute | None = None,
    *,
    log_weight: Attribute | None = None,
    root: Roots = None,
    forest: bool = False,
    include: Edges = (),
    exclude: Edges = (),
) -> float:
    """The natural logarithm of the number of spanning trees, or of their total weight.

    It is -inf if there is no tree. The arguments are those of `sample_trees`.
    """
    refuse_tracers("log_count_trees", "log_partition", graph, weight, log_weight, root)
    law = tree_law(graph, weight, log_weight, root, forest, include, exclude)
    try:
        return eliminated(as_network(law)).log_count
    except Disconnected:
        return -math.inf


def laplacian(network: Network) -> csr_array:
    """The integer Laplacian, with the identity's row for a root that has no arcs out."""
    arcs = network.arcs
    degree = diags_array(np.maximum(arcs.degree, 1), dtype=np.int64, format="csr")
    return degree - arcs.matrix.astype(np.int64)


def exact(matrix: Any) -> Any:
    """An array as a matrix of unbounded integers."""
    from flint import fmpz_mat  # here, so that sampling runs where it is not installed

    return fmpz_mat(matrix.tolist())
