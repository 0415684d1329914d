"""Recognising a rectangular grid, however its nodes are numbered."""

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csgraph

from jaxmc.graphs.families import grid
from jaxmc.graphs.graph import Graph, pair_keys


def as_rectangle(graph: Graph) -> NDArray[np.intp] | None:
    """The node numbers laid out in rows and columns, if the graph is a rectangular grid."""
    corners = np.flatnonzero(graph.arcs.degree == 2)
    if len(corners) != 4:
        return None
    distance = csgraph.dijkstra(graph.arcs.matrix, indices=corners, unweighted=True)
    if not np.isfinite(distance).all():
        return None
    # On a grid, distances from the two ends of one side give each node's row and column.
    distance = distance.astype(np.intp)
    _, beside, below, _ = np.argsort(distance[0, corners], kind="stable")
    width, height = distance[0, corners[[beside, below]]]
    if (width + 1) * (height + 1) != graph.num_nodes:
        return None
    row = (distance[0] + distance[beside] - width) // 2
    layout = np.lexsort((distance[0], row))
    ours, theirs = (
        np.sort(pair_keys(edges)) for edges in (graph.edges, layout[grid(height, width).edges])
    )
    return layout.reshape(height + 1, width + 1) if np.array_equal(ours, theirs) else None
