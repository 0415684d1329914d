"""Arguments that say something of a graph's edges or nodes: weights, values and chosen edges."""

from collections.abc import Callable, Iterable, Mapping
from numbers import Integral, Real
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from jaxmc.errors import InputError, check_integer
from jaxmc.graphs.graph import Graph

Attribute = str | ArrayLike  # a name, or a number for each edge or node
Edges = Iterable[Any]  # rows of `graph.edges`, or pairs of labels


def edge_weights(graph: Graph, weight: Attribute) -> NDArray[np.float64]:
    """(m,) finite weights, none below zero."""
    given = edge_values(graph, weight)
    weights = given.astype(np.float64)
    for row in np.flatnonzero(~np.isfinite(weights) | (weights < 0))[:1]:
        raise InputError(
            f"edge {graph.edge_name(row)} has weight {given[row]}: weights must be finite and "
            "not negative"
        )
    return weights


def edge_values(graph: Graph, values: Attribute) -> NDArray[Any]:
    """(m,) integers or floats."""
    return _numbers(values, graph.edge_data, "edge", graph.num_edges, graph.edge_name)


def node_values(graph: Graph, values: Attribute) -> NDArray[Any]:
    """(n,) integers or floats."""
    labels = graph.labels
    return _numbers(values, graph.node_data, "node", len(labels), lambda v: repr(labels[v]))


def _numbers(
    given: Attribute,
    data: Mapping[str, NDArray[Any]],
    kind: str,
    count: int,
    name: Callable[[Any], str],
) -> NDArray[Any]:
    what = repr(given) if isinstance(given, str) else "value"
    if isinstance(given, str):
        if count and given not in data:
            known = f"choose from {', '.join(map(repr, data))}" if data else "the graph has none"
            raise InputError(f"no {kind} has the attribute {what}: {known}")
        given = data.get(given, ())
    if np.ma.is_masked(given):
        given = np.ma.asarray(given).tolist()  # with None where it is masked
    values = np.asarray(given, None if hasattr(given, "dtype") else object)
    if values.shape != (count,):
        raise InputError(
            f"expected an attribute's name or {count:,} numbers, one for each {kind}, not "
            f"{type(given).__name__} of shape {values.shape}"
        )
    if values.dtype.kind not in "biuf":
        for i, value in enumerate(values.tolist()):
            if not isinstance(value, Real | np.bool):
                has = f"no {what}" if value is None else f"the {what} {value!r}, not a number"
                raise InputError(f"{kind} {name(i)} has {has}")
            if isinstance(value, int) and value.bit_length() > 1023:
                raise InputError(f"{kind} {name(i)} has a {what} too large for a float")
        values = np.array(values.tolist())
    return values.astype(np.int64 if values.dtype.kind in "bi" else np.float64, copy=False)


def edge_rows(graph: Graph, name: str, edges: Edges) -> tuple[int, ...]:
    """The distinct rows meant by `edges`, in order. A pair means every edge that joins it."""
    if isinstance(edges, str) or not np.iterable(edges):
        raise InputError(f"{name} must list rows of graph.edges or pairs of labels, not {edges!r}")
    rows: set[int] = set()
    for edge in edges.tolist() if hasattr(edges, "tolist") else edges:
        if isinstance(edge, Integral):
            rows.add(check_integer(f"an edge number in {name}", edge, 0, graph.num_edges - 1))
            continue
        if isinstance(edge, str) or not np.iterable(edge) or len(edge := tuple(edge)) != 2:
            raise InputError(f"{edge!r} in {name} is neither an edge number nor a pair of labels")
        joining = graph.arcs.joining(*map(graph.node_number, edge))
        if not len(joining):
            raise InputError(f"no edge leads from {edge[0]!r} to {edge[1]!r}, as named in {name}")
        rows.update(joining.tolist())
    return tuple(sorted(rows))
