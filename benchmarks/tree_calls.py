"""Trees one at a time and inside JAX: single calls, matrices of scores, and redistricting.

python -m benchmarks.tree_calls [--dual counties.json --population POP100 --districts 5]
"""

import argparse
import itertools
import runpy
import statistics
import subprocess
import sys
import time
import warnings
from collections.abc import Callable
from functools import partial
from importlib.util import find_spec
from pathlib import Path

import jax
import jax.numpy as jnp
import networkx as nx
import numpy as np
from scipy.spatial import Delaunay

import jaxmc
from benchmarks.tables import figure, table
from jaxmc import functional

TOLERANCE = 0.05  # of a district's population
SECONDS = 3  # for each redistricting chain


def cpu_seconds(call: Callable[[], object], repeats: int) -> float:
    """The median of some calls, after one that compiles."""
    times = []
    for _ in range(repeats + 1):
        began = time.process_time()
        jax.block_until_ready(call())
        times.append(time.process_time() - began)
    return statistics.median(times[1:])


def triangulation(n: int) -> nx.Graph:
    """A planar graph like that of precincts, with populations."""
    rng, graph = np.random.default_rng(0), nx.empty_graph(n)
    for corners in Delaunay(rng.random((n, 2))).simplices.tolist():
        nx.add_cycle(graph, corners)
    nx.set_node_attributes(graph, dict(enumerate(rng.integers(500, 1500, n).tolist())), "people")
    return graph


def single_calls() -> str:
    def one(graph: object) -> str:
        return figure(1e6 * cpu_seconds(lambda: jaxmc.sample_trees(graph).parents, 1000))

    def command() -> float:
        began = time.perf_counter()
        line = [sys.executable, "-m", "jaxmc", "trees", "grid:10"]
        subprocess.run(line, check=True, capture_output=True)
        return time.perf_counter() - began

    graphs = {
        "10 x 12 mesh": jaxmc.grid(9, 11),
        "Triangulation": jaxmc.as_graph(triangulation(120)),
    }
    rows = (
        [name, one(graph), one(graph.edges), one(nx.Graph(graph.edges.tolist()))]
        for name, graph in graphs.items()
    )
    heads = ["120 nodes", "The same `Graph` again", "A new edge array", "A new networkx graph"]
    return (
        f"CPU microseconds for one tree and its `parents`:\n\n{table(heads, rows)}\n\n"
        f"`jaxmc trees grid:10` takes {statistics.median(command() for _ in range(3)):.2f} s."
    )


def by_lu(scores: jax.Array) -> jax.Array:
    """The log partition function as it is usually written, by the matrix-tree theorem."""
    scores = jnp.fill_diagonal(scores, -jnp.inf, inplace=False)[1:]
    best = jax.lax.stop_gradient(scores.max(1))
    weights = jnp.exp(scores - best[:, None])
    return best.sum() + jnp.linalg.slogdet(jnp.diag(weights.sum(1)) - weights[:, 1:])[1]


def matrices(count: int = 128, n: int = 30) -> str:
    """Each library has a log partition function, marginals and a sampler, for one matrix."""
    libraries = {
        "jaxmc": (functional.log_partition, functional.edge_probabilities, functional.sample_tree),
        "`jnp.linalg.slogdet`": (by_lu, jax.grad(by_lu), None),
    }
    if find_spec("synjax"):
        import synjax

        def law(scores: jax.Array):
            options = {"directed": True, "projective": False, "single_root_edge": False}
            return synjax.SpanningTreeCRF(scores.T, **options)

        libraries["SynJax"] = (
            lambda scores: law(scores).log_partition(),
            lambda scores: law(scores).marginals(),
            lambda key, scores: law(scores).sample(key),
        )
    normal = jax.random.normal(jax.random.key(0), (count, n, n))
    keys, rows = jax.random.split(jax.random.key(1), count), []
    graph = jaxmc.Graph(range(n), list(np.ndindex(n, n)), directed=True)
    for name, functions in libraries.items():
        total, marginals, sample = (f and jax.jit(jax.vmap(f)) for f in functions)
        for spread in 1, 30:
            scores = spread * normal
            calls = partial(total, scores), partial(marginals, scores)
            times = [figure(1e3 * cpu_seconds(call, 50)) for call in calls]
            times.append(
                figure(1e3 * cpu_seconds(partial(sample, keys, scores), 9)) if sample else ""
            )
            exact = [jaxmc.log_count_trees(graph, log_weight=np.ravel(x), root=0) for x in scores]
            error = np.abs(np.float64(total(scores)) / exact - 1).max()
            rows.append([name, str(spread), *times, f"{error:.0e}"])
    heads = ["", "Scores' s.d.", "log Z", "Marginals", "Samples", "Worst relative error of log Z"]
    skipped = "" if "SynJax" in libraries else "\n\nSynJax was skipped: it is not installed."
    title = (
        f"CPU milliseconds for {count} matrices of {n} x {n}, in float32 under `jit` and `vmap`:"
    )
    return f"{title}\n\n{table(heads, rows)}{skipped}"


def redistricting(cases: dict[str, tuple[jaxmc.Graph, str, int]]) -> str:
    recom = runpy.run_path(str(Path(__file__).parent.parent / "scripts" / "recom.py"))
    rows = []
    for name, (graph, population, districts) in cases.items():
        region = recom["Region"].of(graph, population, districts, TOLERANCE)
        start = recom["first_plan"](region, jax.random.key(0))
        turns = recom["run_chains"](region, jax.random.key(1), start, 32)
        ours = _rate((stepped.sum() for _, stepped in turns), whole=recom["TURNS"])
        row = [name, f"{graph.num_nodes:,}", str(districts), figure(ours)]
        if find_spec("gerrychain"):
            theirs = [
                _rate(chain) for chain in _gerrychains(region, start, recom["TREES_PER_PAIR"])
            ]
            row += [*map(figure, theirs), f"{ours / max(theirs):.0f}x"]
        rows.append(row + ["skipped: not installed"] * (7 - len(row)))
    heads = ["Graph", "Nodes", "Districts", "jaxmc", "GerryChain", "with uniform trees", "Lead"]
    return f"ReCom steps per CPU second, within {TOLERANCE:.0%}:\n\n{table(heads, rows)}"


def _rate(steps, whole: int = 1) -> float:
    """Steps per CPU second, counted over whole calls of so many turns, but not the first."""
    list(itertools.islice(steps, whole))
    total, began = 0, time.process_time()
    while time.process_time() < began + SECONDS:
        total += sum(itertools.islice(steps, whole))
    return total / (time.process_time() - began)


def _gerrychains(region, start: np.ndarray, attempts: int):
    """The same chain, with GerryChain's default of random minimum trees and with uniform ones."""
    from gerrychain import Graph, MarkovChain, Partition, proposals, tree

    warnings.simplefilter("ignore", tree.BipartitionWarning)
    graph = nx.empty_graph(len(start))
    graph.add_edges_from(region.graph.edges.tolist())
    nx.set_node_attributes(graph, dict(enumerate(region.people.tolist())), "people")
    plan = Partition(Graph.from_networkx(graph), dict(enumerate(start.tolist())))
    for draw in tree.random_spanning_tree, tree.uniform_spanning_tree:
        options = {"allow_pair_reselection": True, "max_attempts": attempts}
        proposal = partial(
            proposals.recom,
            pop_col="people",
            pop_target=region.people.sum() / region.districts,
            epsilon=TOLERANCE,
            bipartition_tree_fn=partial(tree.bipartition_tree, spanning_tree_fn=draw, **options),
            pair_selection="cut_edges",
        )
        yield (1 for _ in MarkovChain(proposal, initial_partition=plan, total_steps=10**9, rng=0))


def run(more: dict[str, tuple[jaxmc.Graph, str, int]] | None = None) -> str:
    """The tables as markdown."""
    cases = {"Triangulation": (jaxmc.as_graph(triangulation(2000)), "people", 8)}
    return "\n\n".join([single_calls(), matrices(), redistricting((more or {}) | cases)]) + "\n"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--dual", type=Path, help="one more graph to divide into districts")
    parser.add_argument("--population", help="its node attribute")
    parser.add_argument("--districts", type=int, default=5)
    given = parser.parse_args()
    more = given.dual and {
        given.dual.stem: (jaxmc.read_graph(given.dual), given.population, given.districts)
    }
    print(run(more), end="")


if __name__ == "__main__":
    main()
