"""`reliability`: sampling orders of the edges until the minimum cuts are counted well enough.

A run stops on the error of every coefficient, the minimum cut's included, whose size is found
exactly. That guards the whole curve against missed cuts. A family of cuts whose chance of failing
is B(p) has B(p) / p^c rising in p, where c is that size. So if it matters at some p, it is at least
about as easy to meet on the way there as the minimum cuts are.
"""

import math
import threading
from collections.abc import Hashable, Iterable
from dataclasses import replace
from functools import partial
from typing import Any, Unpack

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csgraph, csr_array

from jaxmc.chains.schedule import Schedule
from jaxmc.chains.seeds import resolve_seed
from jaxmc.chains.streams import streams
from jaxmc.cuts import contraction
from jaxmc.cuts.contraction import Wiring
from jaxmc.cuts.curve import Floats, Reliability
from jaxmc.errors import InputError, NotConverged
from jaxmc.graphs.convert import GraphLike, as_graph
from jaxmc.graphs.graph import Graph
from jaxmc.multicanonical.driver import Options, Settings

MAX_SIZE = 50_000  # nodes, and edges
GROUPS = 128  # whose spread gives the errors
DRAWS = 2**16  # of edges, for each group in a round: a few milliseconds
LOOSEST = 0.1  # a larger error rests on under 100 effective samples, and may itself be far off
# A run gives up if so many draws leave so large an error: 1% would take a thousand times as long.
PATIENCE, HOPELESS = 2**29, 0.3
SAMPLES_PER_CORE = 64  # in a round, from which a GPU with a thread for each is the faster


def reliability(
    graph: GraphLike, terminals: Iterable[Hashable] | None = None, **options: Unpack[Options]
) -> Reliability:
    """Estimate the chance that a network falls apart, for every chance that an edge fails.

    Edges fail independently and all with the same probability, which the result's `failure` takes.

    Args:
        graph: anything undirected that `as_graph` takes. Parallel edges fail separately.
        terminals: the labels of the nodes that must stay joined. By default, all nodes must.
        options: `seed`, `rel_error` (the worst at any probability), `max_time`, `schedule`,
            `threads` and `progress`; see `jaxmc.Options`.

    Raises:
        NotConverged: if time runs out, or the minimum cuts are too rare among the others to count.
    """
    settings, graph = Settings.checked(options), as_graph(graph)
    if settings.chains or settings.checkpoint or settings.samples:
        raise InputError("reliability takes no chains, checkpoint or samples")
    if graph.directed:
        raise InputError("reliability needs an undirected graph: make it so (--undirected)")
    if max(graph.num_nodes, graph.num_edges) > MAX_SIZE:
        raise InputError(f"{graph} is past reliability's limit of {MAX_SIZE:,} nodes or edges")
    nodes, m = _terminals(graph, terminals), graph.num_edges
    settings = _choose_schedule(settings, m)
    cut = _min_cut(graph, nodes)
    curve = Reliability(
        min_cut=cut,
        log_groups=np.where(np.arange(m + 1) >= cut, 0, -np.inf)[None],
        samples=0,
        converged=True,
        seed=resolve_seed(settings.seed),
        backend=settings.schedule.backend,
        seconds=settings.seconds,
    )
    if not 0 < cut < m:
        return curve
    tail, head = np.ascontiguousarray(graph.edges.T)
    return _sample(Wiring(tail, head, np.isin(range(graph.num_nodes), nodes)), curve, settings)


def _count_group_samples(edge_count: int) -> int:
    return math.ceil(DRAWS / max(edge_count, 1))


def _choose_schedule(settings: Settings, edge_count: int) -> Settings:
    """Let `auto` take the CPU if a round has too few samples to occupy an accelerator."""
    host = settings.instead
    if host and GROUPS * _count_group_samples(edge_count) < SAMPLES_PER_CORE * host.threads:
        return replace(settings, schedule=host)
    return settings


def _terminals(graph: Graph, terminals: Iterable[Hashable] | None) -> NDArray[np.intp]:
    if terminals is None:
        return np.arange(graph.num_nodes)
    if isinstance(terminals, str) or not np.iterable(terminals):
        raise InputError(f"terminals must be a list of the labels of nodes, not {terminals!r:.40}")
    try:
        nodes = np.unique([graph.node_number(label) for label in terminals])
    except InputError as error:
        raise InputError(f"among the terminals, {error}") from None
    if len(nodes) < 2:
        raise InputError("give at least two different terminals, or none for all nodes")
    return nodes


def _min_cut(graph: Graph, terminals: NDArray[np.intp]) -> int:
    """The fewest edges that part some two terminals, by flows from the first to each other."""
    arcs, n = graph.arcs, graph.num_nodes
    capacity = csr_array((np.ones(len(arcs.head), np.int32), (arcs.tail, arcs.head)), (n, n))
    order = csgraph.breadth_first_order(capacity, terminals[0], return_predecessors=False)
    if not np.isin(terminals, order).all():
        return 0
    if len(terminals) == 1:
        return graph.num_edges + 1
    least, passed = int(arcs.degree[terminals].min()), np.arange(n) == terminals[0]
    for node in order[np.isin(order, terminals)][1:]:
        # A smaller cut would have all the terminals passed on one side, and this one on the other.
        if max(1, passed[arcs.head[arcs.first[node] : arcs.first[node + 1]]].sum()) < least:
            least = min(least, int(csgraph.maximum_flow(capacity, terminals[0], node).flow_value))
        passed[node] = True
    return least


def _sample(wiring: Wiring, curve: Reliability, settings: Settings) -> Reliability:
    m = len(wiring.tail)
    size, goal = _count_group_samples(m), min(settings.rel_error, LOOSEST)
    log_sums, samples, judged = np.full((GROUPS, m), -np.inf), 0, 0
    while True:
        log_sums = np.logaddexp(
            log_sums, _round(wiring, curve.seed, samples, size, settings.schedule)
        )
        samples += GROUPS * size
        late = settings.max_time is not None and settings.seconds > settings.max_time
        if samples < 1.1 * judged and not late:  # judging a large graph takes as long as a round
            continue
        # By the number of failed edges, not of working ones. With none working, all is apart.
        log_groups = np.pad(log_sums[:, ::-1] - math.log(samples / GROUPS), [(0, 0), (0, 1)])
        curve = replace(curve, log_groups=log_groups, samples=samples, seconds=settings.seconds)
        error, judged = curve.rel_error, samples
        if error <= goal:
            return curve
        state = f"the error is {error:.1%}" if error < math.inf else "no minimum cut is met yet"
        if late or (error > HOPELESS and samples * m > PATIENCE):
            rare = f"the minimum cuts, of {curve.min_cut} edges, are too rare among larger ones"
            cause = f"time ran out, and {state}" if late else rare
            raise NotConverged(f"not converged: {cause}", replace(curve, converged=False))
        if settings.progress:
            settings.progress(state, (goal / error) ** 2)


def _round(wiring: Wiring, seed: int, first: int, size: int, schedule: Schedule) -> Floats:
    """(GROUPS, m) the log of the sum of the weights of each group's `size` samples."""
    schedule = replace(schedule, devices=schedule.devices[:1])
    if schedule.target:
        seeds = schedule.put(streams(seed, first, GROUPS * size))
        barred = contraction.launch_contractions(schedule.target, seeds, wiring)
        with jax.enable_x64():
            return schedule.collect(_sum_weights_on_device(barred, GROUPS))[0]
    kernel, together = schedule.compile(contraction.barred), 1 if schedule.native else GROUPS

    def work(group: int, _: threading.Event) -> Floats:
        seeds = schedule.put(streams(seed, first + group * size, together * size))
        return _sum_weights(np, np.asarray(kernel(seeds, wiring)[1]), together)

    return np.concatenate(schedule.map(work, range(0, GROUPS, together)))


def _sum_weights(numpy: Any, barred: Any, group_count: int) -> Any:
    """Return the log of the sum of the weights in each group. `numpy` is NumPy or `jax.numpy`."""
    logs = contraction.log_weights(barred, numpy).reshape(group_count, -1, barred.shape[1])
    top = numpy.nan_to_num(logs.max(1), neginf=0)
    with np.errstate(divide="ignore"):
        return top + numpy.log(numpy.exp(logs - top[:, None]).sum(1))


_sum_weights_on_device = jax.jit(partial(_sum_weights, jnp), static_argnums=1)
