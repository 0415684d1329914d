"""Counting all paths between two nodes with a multicanonical model, and reading its states."""

import functools

import numpy as np
from numpy.typing import NDArray

from jaxmc.errors import InputError
from jaxmc.graphs.graph import Graph
from jaxmc.graphs.structure import components
from jaxmc.models.faces import faces
from jaxmc.multicanonical.driver import Settings
from jaxmc.multicanonical.estimators import count_states
from jaxmc.multicanonical.model import Model
from jaxmc.multicanonical.results import Estimate
from jaxmc.multicanonical.storage import Checkpoint
from jaxmc.paths.between import Core
from jaxmc.paths.cycles import cycles
from jaxmc.paths.edges import edges
from jaxmc.paths.problem import MAX_EDGES
from jaxmc.paths.routes import routes

MAX_CORE_EDGES = 2_000

# How the name of each model's job begins, which is how a checkpoint tells its model.
MODELS = {
    "faces": "the count of paths across grid",
    "edges": "the count of paths among the subsets",
    "cycles": "the count of paths among the sums",
    "routes": "the count of paths among the routes",
}
RETIRED = "cycles", "routes"


def model_of(saved: Checkpoint) -> str | None:
    return next((model for model, name in MODELS.items() if saved.name.startswith(name)), None)


def across_grid(graph: Graph, layout: NDArray[np.intp], settings: Settings) -> Estimate:
    """Count with `faces`, given the nodes in rows and columns from the source's corner."""
    model = faces(layout.shape[0] - 1, layout.shape[1] - 1)
    labels = [graph.labels[node] for node in layout.ravel()]
    return count_states(model, None, settings, lambda nodes: [labels[node] for node in nodes])


def among_edges(
    model: str, graph: Graph, source: int, target: int, name: str, settings: Settings
) -> Estimate:
    """Count with a model whose examples are sets of edges."""
    _check_edges(graph, MAX_EDGES, "in the graph")
    if len(set(components(graph)[[source, target]])) == 2:
        return settings.exactly(name, 0, [])
    core = Core.of(graph, source, target, series=model != "edges")
    if core.graph.num_nodes <= 2:  # each edge is a path, and so is the lack of one
        m = core.graph.num_edges
        return settings.exactly(name, max(m, 1), [core.path(np.arange(m) == 0)])
    _check_edges(core.graph, MAX_CORE_EDGES, "between the two ends")
    return count_states(
        _built(model, core.graph.edges.tobytes(), core.ends), 0, settings, core.path
    )


@functools.lru_cache(maxsize=4)  # so that runs on the same graph share compiled code
def _built(model: str, rows: bytes, ends: tuple[int, int]) -> Model:
    nodes = np.frombuffer(rows, np.int32)
    graph = Graph(tuple(range(nodes.max() + 1)), nodes)
    return {"edges": edges, "cycles": cycles, "routes": routes}[model](graph, *ends)


def _check_edges(graph: Graph, limit: int, where: str) -> None:
    if graph.num_edges > limit:
        raise InputError(
            f"there are {graph.num_edges:,} edges {where}, past the limit of {limit:,} for "
            "this model"
        )
