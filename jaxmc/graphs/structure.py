"""What the samplers need to know of a graph's shape."""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csgraph

from jaxmc.graphs.graph import Graph


def components(graph: Graph) -> NDArray[np.int32]:
    """(n,) the number of each node's connected component."""
    return csgraph.connected_components(graph.arcs.matrix, directed=False)[1]


def largest_component(graph: Graph) -> Graph:
    """The graph without its other components. Directions are ignored in finding them."""
    component = components(graph)
    nodes = component == np.bincount(component).argmax()
    if nodes.all():
        return graph
    rows = nodes[graph.edges[:, 0]]
    return replace(
        graph,
        labels=tuple(graph.labels[node] for node in np.flatnonzero(nodes)),
        edges=(nodes.cumsum() - 1)[graph.edges[rows]],
        node_data={name: column[nodes] for name, column in graph.node_data.items()},
        edge_data={name: column[rows] for name, column in graph.edge_data.items()},
    )
