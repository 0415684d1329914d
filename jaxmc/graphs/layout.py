"""Places in the plane, as complex numbers, whose distances follow those in a graph."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csgraph, csr_array

from jaxmc.graphs.graph import Graph
from jaxmc.graphs.structure import components

Points = NDArray[np.complex128]


def stress_layout(graph: Graph) -> Points:
    """The components laid out one by one, then set in rows from the largest down."""
    component = components(graph)
    order, ends = np.argsort(component, kind="stable"), np.bincount(component).cumsum()
    matrix = graph.arcs.matrix[order][:, order]
    parts = [slice(*span) for span in zip(np.r_[0, ends[:-1]], ends, strict=True)]
    points = np.empty(graph.num_nodes, complex)
    sizes = []
    for part in parts:
        n = part.stop - part.start
        own = _by_stress(matrix[part, part]) if n > 3 else np.array([0, 1, 0.5 + 0.87j])[:n]
        points[part] = own - complex(own.real.min(), own.imag.max())
        sizes.append((np.ptp(own.real) + 1, np.ptp(own.imag) + 1))
    row_length, x, y, next_y = np.sqrt(np.prod(sizes, axis=1).sum()), 0.0, 0.0, 0.0
    for i in np.argsort([-height for _, height in sizes], kind="stable"):
        if x >= row_length:
            x, y = 0, next_y
        points[parts[i]] += complex(x, -y)
        x, next_y = x + sizes[i][0], max(next_y, y + sizes[i][1])
    return points[np.argsort(order)]


def _by_stress(matrix: csr_array) -> Points:
    """Sparse stress majorisation (Ortmann, Klimenta and Brandes 2016) of a connected graph.

    Each node tries to keep its distance in the graph from its neighbours and from a few pivots.
    Up to 512 nodes, all are pivots.
    """
    n, rng = matrix.shape[0], np.random.default_rng(0)
    pivots = rng.permutation(n)[: max(24, 2**18 // n)]
    distance = csgraph.dijkstra(matrix, indices=pivots, unweighted=True)
    tail, head = matrix.nonzero()

    points = _projected(distance)
    points *= distance.sum() / np.abs(points - points[pivots, None]).sum()
    points += rng.normal(0, 0.1, 2 * n).view(complex)  # nodes with the same neighbours must part
    # A pivot stands for the nodes around it, and counts for less the further off it is.
    near = np.bincount(distance.argmin(0), minlength=len(pivots))[:, None]
    weight = (distance > 1) * np.minimum(near, distance / 2).clip(1) / np.maximum(distance, 1) ** 2
    total = weight.sum(0) + np.bincount(tail)
    for _ in range(min(5 * n, 200, 2**25 // (distance.size + len(tail)))):
        move = (weight * _shortfall(points - points[pivots, None], distance)).sum(0)
        np.add.at(move, tail, _shortfall(points[tail] - points[head], 1))
        points += 0.9 * move / total
    return points


def _projected(distance: NDArray[np.float64]) -> Points:
    """Pivot MDS (Brandes and Pich 2006): the two main axes of the distances from the pivots."""
    centred = distance**2
    centred -= centred.mean(0)
    centred -= centred.mean(1, keepdims=True)
    variance, axes = np.linalg.eigh(centred @ centred.T)
    y, x = (axes[:, -2:] / np.maximum(variance[-2:], 1) ** 0.25).T @ centred
    return x + 1j * y


def _shortfall(offset: Points, length: Any) -> Points:
    """The moves that would bring these offsets to these lengths."""
    return offset * (length / np.maximum(np.abs(offset), 1e-9) - 1)
