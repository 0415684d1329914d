"""Each edge's probability of being in the tree, also called spanning edge centrality.

In an undirected graph it is the edge's weight times its effective resistance.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from jaxmc.chains.seeds import Seed
from jaxmc.errors import InputError, check_choice, check_positive
from jaxmc.graphs.attributes import Attribute, Edges
from jaxmc.graphs.convert import GraphLike
from jaxmc.graphs.graph import Graph
from jaxmc.trees.elimination import MAX_WORK, OutOfReach, eliminate
from jaxmc.trees.law import Roots, tree_law
from jaxmc.trees.network import Network, as_network
from jaxmc.trees.sampling import Request
from jaxmc.trees.tracing import refuse_tracers

SMALLEST_ERROR = 1e-6
NODE_WORK = 2e-8  # to sample one node of one tree, in the nominal seconds of `elimination`
CHEAP = 10.0  # an exact answer is always worth this many


@dataclass(frozen=True, eq=False)
class EdgeProbabilities:
    """The probability that a random spanning tree holds each row of `graph.edges`.

    Attributes:
        values: (m,)
        stderr: (m,) one standard error, which is 0 only where the value is exact.
        method: "exact" or "sampled".
        count: the number of trees drawn.
    """

    graph: Graph
    values: NDArray[np.float64]
    stderr: NDArray[np.float64]
    method: str
    count: int = 0
    seed: int | None = None
    backend: str = "cpu"


def edge_probabilities(
    graph: GraphLike,
    weight: Attribute | None = None,
    *,
    log_weight: Attribute | None = None,
    method: str = "auto",
    error: float = 0.005,
    root: Roots = None,
    forest: bool = False,
    include: Edges = (),
    exclude: Edges = (),
    seed: Seed = None,
    schedule: str = "auto",
    threads: int | None = None,
    progress: Callable[[str, float], None] | None = None,
) -> EdgeProbabilities:
    """Each edge's probability of being in a tree from `sample_trees`, whose arguments these are.

    Args:
        method: "exact", "sampled", or "auto" for exact unless sampling is much cheaper.
        error: the largest standard error that any sampled probability may have.
        progress: called with a description and the fraction done.
    """
    check_choice("method", method, ["auto", "exact", "sampled"])
    if not SMALLEST_ERROR <= check_positive("error", error) <= 0.5:
        raise InputError(f"error must be from {SMALLEST_ERROR:g} to 0.5, not {error}")
    refuse_tracers("edge_probabilities", "edge_probabilities", graph, weight, log_weight, root)
    network = as_network(tree_law(graph, weight, log_weight, root, forest, include, exclude))
    # The count is fixed beforehand, since stopping when the errors look small would bias them.
    count = math.ceil(0.25 / error**2)
    if method != "sampled":
        worth = MAX_WORK if method == "exact" else max(CHEAP, NODE_WORK * count * network.size)
        try:
            return _exact(network.pruned, min(worth, MAX_WORK))
        except OutOfReach as cause:
            if method == "exact":
                raise InputError(f"{cause}; the method sampled does without them") from None
    return _sampled(network, count, seed, schedule, threads, progress)


def _exact(network: Network, most_work: float) -> EdgeProbabilities:
    graph, held = network.graph, eliminate(network, most_work).held()
    values = np.bincount(network.arcs.edge, held, graph.num_edges).clip(0.0, 1.0)
    values[_certain(network)] = 1
    return EdgeProbabilities(graph, values, np.zeros_like(values), "exact")


def _sampled(
    network: Network,
    count: int,
    seed: Seed,
    schedule: str,
    threads: int | None,
    progress: Callable[[str, float], None] | None,
) -> EdgeProbabilities:
    graph, times = network.graph, np.zeros(network.graph.num_edges, np.int64)
    for batch in Request(network.law, count, seed, schedule=schedule, threads=threads).batches():
        times += batch.edge_counts()
        if progress:
            drawn = batch.start + len(batch)
            progress(f"{drawn:,} trees", drawn / count)
    # Two more trees each way (Agresti and Coull 1998) keep an edge never drawn from looking exact.
    hedged = (times + 2) / (count + 4)
    doubtful = np.zeros(graph.num_edges, bool)
    doubtful[network.pruned.arcs.edge] = True
    doubtful[_certain(network.pruned)] = False
    stderr = np.sqrt(hedged * (1 - hedged) / count) * doubtful
    about = count, batch.seed, batch.backend
    return EdgeProbabilities(graph, times / count, stderr, "sampled", *about)


def _certain(pruned: Network) -> NDArray[np.int32]:
    """The contracted edges, bridges among them, and any other that is a node's only way out."""
    arcs = pruned.arcs
    return np.r_[pruned.fixed, arcs.edge[arcs.degree[arcs.tail] == 1]]
