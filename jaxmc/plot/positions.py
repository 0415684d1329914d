"""Where to draw each node."""

import re
from collections.abc import Hashable, Iterator, Mapping
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from jaxmc.errors import InputError
from jaxmc.graphs.convert import GraphLike, as_graph
from jaxmc.graphs.graph import Graph
from jaxmc.graphs.layout import stress_layout
from jaxmc.graphs.rectangles import as_rectangle

Positions = Mapping[Hashable, ArrayLike] | ArrayLike  # by label, as in networkx, or (n, 2)

MAX_SIZE = 1_000_000  # nodes, and edges
# The attributes of GIS exports, OSMnx, Pajek, GerryChain and the US census.
DEGREES = r"(intpt)?(lon|lng|long|longitude)\d*", r"(intpt)?(lat|latitude)\d*"
PLANE = r"(c_)?x", r"(c_)?y"


def layout(graph: GraphLike, pos: Positions | None = None) -> NDArray[np.float64]:
    """(n, 2) each node's place: `pos`, the nodes' coordinates, a grid's rows, or one computed.

    The computed layout draws distances in the graph as lengths, and is the same every time.
    """
    graph = as_graph(graph)
    check_drawable(graph)
    if pos is not None:
        listed = [pos.get(label) for label in graph.labels] if isinstance(pos, Mapping) else pos
        if (given := _as_places(listed, graph.num_nodes)) is None:
            raise InputError(f"pos must hold x and y for each of the {graph.num_nodes:,} nodes")
        return given
    for candidate in _coordinates(graph):
        places = _as_places(candidate, graph.num_nodes)
        if places is not None and np.ptp(places, axis=0).any():  # some programs write only zeros
            return places
    plain = Graph(graph.labels, graph.edges) if graph.directed else graph
    if (rectangle := as_rectangle(plain)) is not None:
        # Node 0 is at the top left, and numbers run along the rows as in `grid`.
        if rectangle[0, 1] > rectangle[1, 0]:
            rectangle = rectangle.T
        row, column = np.divmod(np.argsort(rectangle.ravel()), rectangle.shape[1])
        return np.column_stack([column, -row]).astype(float)
    points = stress_layout(plain)
    return np.column_stack([points.real, points.imag])


def check_drawable(graph: Graph) -> None:
    if max(graph.num_nodes, graph.num_edges) > MAX_SIZE:
        raise InputError(f"{graph} is past a picture's limit of {MAX_SIZE:,} nodes or edges")


def _as_places(values: Any, n: int) -> NDArray[np.float64] | None:
    with suppress(TypeError, ValueError):
        places = np.array(values, float)
        if places.shape == (n, 2) and np.isfinite(places).all():
            return places
    return None


def _coordinates(graph: Graph) -> Iterator[Any]:
    """Whatever might be the nodes' coordinates, the likeliest first."""

    def column(pattern: str) -> Any:
        names = (name for name in graph.node_data if re.fullmatch(pattern, str(name).lower()))
        return next((graph.node_data[name].tolist() for name in names), [None] * graph.num_nodes)

    degrees = _as_places(list(zip(*map(column, DEGREES), strict=True)), graph.num_nodes)
    if degrees is not None:
        yield degrees * [np.cos(np.radians(degrees[:, 1].mean())), 1]
    yield list(zip(*map(column, PLANE), strict=True))
    yield column("pos|position")
    yield graph.labels  # networkx's lattices
