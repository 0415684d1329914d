"""The spectral gap, which sets the pace at which a random walk covers a graph."""

from contextlib import suppress

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array, diags_array
from scipy.sparse.linalg import ArpackNoConvergence, eigsh

from jaxmc.errors import InputError
from jaxmc.graphs.attributes import Attribute
from jaxmc.graphs.convert import GraphLike
from jaxmc.trees.law import tree_law
from jaxmc.trees.network import as_network

DENSE = 500  # nodes, up to which every eigenvalue is found


def spectral_gap(
    graph: GraphLike, weight: Attribute | None = None, *, log_weight: Attribute | None = None
) -> float:
    """1 minus the second largest eigenvalue of the random walk, to within about 1e-12.

    A self-loop is one of a node's ways out, by which the walk stays there.
    """
    law = tree_law(graph, weight, log_weight)
    if law.graph.directed or law.graph.num_nodes < 2:
        raise InputError("a spectral gap needs an undirected graph of at least two nodes")
    network = as_network(law).looped
    n, arcs = network.size, network.arcs
    # The walk is reversible, so this symmetric matrix has the same eigenvalues.
    roots = csr_array((network.probability, (arcs.tail, arcs.head)), (n, n)).sqrt()
    laplacian = diags_array(np.ones(n)) - roots * roots.T
    return max(0.0, float(np.sort(_smallest_eigenvalues(laplacian))[1]))


def _smallest_eigenvalues(laplacian: csr_array) -> NDArray[np.float64]:
    if laplacian.shape[0] <= DENSE:
        return np.linalg.eigvalsh(laplacian.toarray())
    start = np.random.default_rng(0).random(laplacian.shape[0])
    options = {"k": 2, "v0": start, "return_eigenvectors": False}
    # Lanczos's method is slow where the gap is small, and such graphs factor cheaply instead.
    with suppress(ArpackNoConvergence):
        shifted = laplacian + diags_array(np.ones_like(start))  # its tolerance is relative
        return eigsh(shifted, which="SA", ncv=40, maxiter=100, tol=1e-9, **options) - 1
    return eigsh(laplacian.tocsc(), sigma=-1e-10, **options)
