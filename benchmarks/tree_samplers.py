"""jaxmc and its peers, each behind the same call, and the timing of one of them on one graph."""

import ctypes
import math
import subprocess
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from importlib.metadata import version
from multiprocessing.connection import Connection
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from benchmarks.memory import peak_megabytes

MOST_CELLS = 2**24  # nodes times trees in one call, for a sampler that keeps its trees
NETWORKX_EDGES = 500  # beyond this, one of its trees takes minutes
REFERENCE_NODES = 10_000


class Problem(NamedTuple):
    nodes: int
    edges: NDArray[np.int32]
    weights: NDArray[np.float64] | None
    roots: tuple[int, ...]  # a hub and a central node, for a peer that must be given one


class Sampler(NamedTuple):
    draw: Callable[[int, int], object]  # (trees, threads)
    version: str


class Skipped(Exception):
    """The sampler cannot run here, or on this graph."""


def jaxmc(problem: Problem, folder: Path) -> Sampler:
    import jaxmc

    graph = jaxmc.as_graph(problem.edges)

    def draw(count: int, threads: int) -> None:
        most = threads * MOST_CELLS // problem.nodes
        for start in range(0, count, most):
            options = {"weight": problem.weights, "start": start, "threads": threads}
            _ = jaxmc.sample_trees(graph, min(most, count - start), seed=0, **options).parents

    return Sampler(draw, f"{jaxmc.__version__} on jax {version('jax')}")


def networkit(problem: Problem, folder: Path) -> Sampler:
    """It has no call that returns trees, but tallies a known number of them for centrality."""
    import networkit as nk

    _unweighted(problem)
    graph = nk.Graph(problem.nodes)
    for u, v in problem.edges.tolist():
        graph.addEdge(u, v)
    graph.indexEdges()
    trees_at_error_1 = math.log(2 * problem.nodes * len(problem.edges)) / 2

    def draw(count: int, threads: int) -> None:
        nk.setNumberOfThreads(threads)
        nk.centrality.ApproxSpanningEdge(graph, math.sqrt(trees_at_error_1 / (count - 0.01))).run()

    return Sampler(draw, nk.__version__)


def boost(problem: Problem, folder: Path) -> Sampler:
    library, source = folder / "boost_trees.so", Path(__file__).with_name("boost_trees.cpp")
    if not library.exists():
        build = ["c++", "-O3", "-march=native", "-DNDEBUG", "-shared", "-fPIC", "-o", library]
        try:
            subprocess.run([*build, source], check=True, capture_output=True)
        except (OSError, subprocess.CalledProcessError):
            raise Skipped("needs a C++ compiler and libboost-graph-dev") from None
    driver = ctypes.CDLL(str(library))
    driver.make_graph.restype = ctypes.c_void_p
    weighted, m = problem.weights is not None, len(problem.edges)
    weights = problem.weights if weighted else np.ones(m)
    graph = driver.make_graph(problem.nodes, m, problem.edges.ctypes, weights.ctypes)

    def from_root(root: int, count: int, seed: int) -> None:
        driver.draw_trees(ctypes.c_void_p(graph), weighted, root, count, seed)

    def trees_in_a_while(root: int) -> int:
        count, end = 0, time.process_time() + 0.5
        while time.process_time() < end:
            from_root(root, 1, seed=count)
            count += 1
        return count

    root = max(reversed(problem.roots), key=trees_in_a_while)

    def draw(count: int, threads: int) -> None:
        shares = [(count + i) // threads for i in range(threads)]
        with ThreadPoolExecutor(threads) as pool:
            list(pool.map(from_root, [root] * threads, shares, range(threads)))

    return Sampler(draw, f"{driver.version() // 100_000}.{driver.version() // 100 % 1000}")


def networkx(problem: Problem, folder: Path) -> Sampler:
    import networkx as nx

    _unweighted(problem)
    if len(problem.edges) > NETWORKX_EDGES:
        raise Skipped("too slow")
    graph = nx.Graph(problem.edges.tolist())

    def draw(count: int, threads: int) -> None:
        for seed in range(count):
            nx.random_spanning_tree(graph, seed=seed)

    return Sampler(draw, nx.__version__)


def reference(problem: Problem, folder: Path) -> Sampler:
    import jaxmc
    from jaxmc.reference.trees import wilson

    _unweighted(problem)
    if problem.nodes > REFERENCE_NODES:
        raise Skipped("too slow")
    graph, rng = jaxmc.as_graph(problem.edges), np.random.default_rng(0)

    def draw(count: int, threads: int) -> None:
        for _ in range(count):
            wilson(graph, rng, problem.roots[-1])

    return Sampler(draw, jaxmc.__version__)


SAMPLERS = {
    "jaxmc": jaxmc,
    "NetworKit": networkit,
    "Boost": boost,
    "networkx": networkx,
    "reference": reference,
}


def serve(pipe: Connection, name: str, problem: Problem, folder: Path, seconds: float) -> None:
    """Be one sampler's process: send its first figures, then its rate on each number of threads."""
    try:
        sampler = SAMPLERS[name](problem, folder)
    except ModuleNotFoundError as error:
        return pipe.send({"skipped": f"{error.name} is not installed"})
    except Skipped as error:
        return pipe.send({"skipped": str(error)})

    def timed(count: int, threads: int = 1) -> tuple[float, float]:
        return _timed(lambda: sampler.draw(count * threads, threads))

    count, (first, _) = 1, timed(1)
    # A call that seems long enough is repeated, in case it was compiling.
    while timed(count)[0] < seconds / 4 or (cpu := timed(count)[0]) < seconds / 4:
        count *= 4
    count = math.ceil(count * seconds / cpu)
    pipe.send({"version": sampler.version, "first_tree_seconds": first})
    while threads := pipe.recv():
        if threads == 1:
            pipe.send(count / timed(count)[0])
        else:
            pipe.send(count * threads / timed(count, threads)[1])
    return pipe.send(peak_megabytes())


def _timed(call: Callable[[], object]) -> tuple[float, float]:
    """CPU seconds, and seconds by the clock."""
    cpu, wall = time.process_time(), time.perf_counter()
    call()
    return time.process_time() - cpu, time.perf_counter() - wall


def _unweighted(problem: Problem) -> None:
    if problem.weights is not None:
        raise Skipped("no weights")
