"""Spanning trees a second, by jaxmc and its peers on the same graphs.

python -m benchmarks.trees results.json [--graphs mesh32 k100] [--seconds 1]
"""

import argparse
import json
import statistics
import sys
from collections.abc import Callable, Iterable
from functools import partial
from multiprocessing import get_context
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import networkx as nx
import numpy as np

import jaxmc
from benchmarks.tables import figure, table
from benchmarks.tree_samplers import SAMPLERS, Problem, serve

Results = dict[str, dict[str, dict[str, Any]]]  # by graph, then by sampler

# meshK has K nodes a side. A name that ends in "lognormal" has weights.
GRAPHS: dict[str, Callable[[], nx.Graph]] = {
    **{f"mesh{k}": partial(nx.grid_2d_graph, k, k) for k in (10, 32, 100, 316)},
    "gnp1000": partial(nx.gnp_random_graph, 1000, 0.01, seed=0),
    "reg3_10000": partial(nx.random_regular_graph, 3, 10_000, seed=0),
    "k100": partial(nx.complete_graph, 100),
    "barbell50_50": partial(nx.barbell_graph, 50, 50),
    "ba100000": partial(nx.barabasi_albert_graph, 100_000, 3, seed=0),
    "mesh32_lognormal": partial(nx.grid_2d_graph, 32, 32),
}
LANE_GRAPHS = {"mesh10"}
RIVALS = "NetworKit", "Boost"
FAST = "jaxmc", *RIVALS
TURNS = 5


# Each timing's process imports this module, so what would load JAX is imported where it is used.


def problem(name: str) -> Problem:
    from jaxmc.trees.law import tree_law
    from jaxmc.trees.network import as_network

    graph = GRAPHS[name]()
    nodes = sorted(max(nx.connected_components(graph), key=len))
    graph = jaxmc.as_graph(nx.to_scipy_sparse_array(graph, nodes))
    weights = None
    if name.endswith("lognormal"):
        weights = np.random.default_rng(0).lognormal(size=graph.num_edges)
    hub, ours = int(graph.arcs.degree.argmax()), as_network(tree_law(graph, weights)).root
    return Problem(graph.num_nodes, graph.edges, weights, (hub, ours))


def race(problem: Problem, folder: Path, seconds: float) -> dict[str, dict[str, Any]]:
    """Each sampler's figures, from a process of its own. They take turns, to share any noise."""
    from jaxmc.backends.devices import usable_cores

    context, figures, pipes = get_context("spawn"), {}, {}
    for name in SAMPLERS:
        ours, theirs = context.Pipe()
        arguments = theirs, name, problem, folder, seconds
        context.Process(target=serve, args=arguments, daemon=True).start()
        theirs.close()
        figures[name] = ours.recv()
        if "skipped" not in figures[name]:
            pipes[name] = ours

    def ask(name: str, field: str, threads: int) -> None:
        pipes[name].send(threads)
        figures[name][field] = max(figures[name].get(field, 0), pipes[name].recv())

    for _ in range(TURNS):
        for name in filter(pipes.get, FAST):
            ask(name, "per_core", 1)
            ask(name, "all_cores", usable_cores())
    for name in pipes:
        if name not in FAST:
            ask(name, "per_core", 1)
        ask(name, "peak_megabytes", 0)
    return figures


def run(graphs: Iterable[str] = GRAPHS, seconds: float = 0.4) -> tuple[str, Results]:
    """The tables as markdown, and their data. A rate is the best of a few runs of `seconds`."""
    from benchmarks.tree_lanes import lanes

    results: Results = {}
    with TemporaryDirectory() as folder:
        for graph in graphs:
            print(f"timing {graph}", file=sys.stderr)
            results[graph] = race(problem(graph), Path(folder), seconds)
    for graph in results.keys() & LANE_GRAPHS:
        results[graph]["jaxmc"]["vmap"] = lanes(jaxmc.as_graph(problem(graph).edges))
    return markdown(results), results


def lead(row: dict[str, dict[str, Any]]) -> float | None:
    """jaxmc's rate per core over that of the faster rival."""
    rates = [row[name]["per_core"] for name in RIVALS if "per_core" in row[name]]
    return row["jaxmc"]["per_core"] / max(rates) if rates else None


def markdown(results: Results) -> str:
    def section(title: str, field: str, names: Iterable[str], **more: dict[str, str]) -> str:
        rows = (
            [
                graph,
                *(_cell(row[name], field) for name in names),
                *(x.get(graph, "") for x in more.values()),
            ]
            for graph, row in results.items()
        )
        return f"{title}\n\n{table(['Graph', *names, *more], rows)}"

    leads = {graph: ratio for graph, row in results.items() if (ratio := lead(row))}
    ratios = {graph: f"{ratio:.1f}x" for graph, ratio in leads.items()}
    parts = [section("Trees per CPU second, on one core:", "per_core", SAMPLERS, Lead=ratios)]
    if leads:
        parts.append(
            f"The lead over the faster of {' and '.join(RIVALS)} has a geometric mean of "
            f"{statistics.geometric_mean(leads.values()):.1f}x, and is at least "
            f"{min(leads.values()):.1f}x."
        )
    versions = {
        name: figures["version"]
        for row in results.values()
        for name, figures in row.items()
        if "version" in figures
    }
    parts += [
        section("Trees a second, on all cores:", "all_cores", FAST),
        section("CPU seconds to the first tree, with any compiling:", "first_tree_seconds", FAST),
        section("Peak memory of the process, in MB:", "peak_megabytes", FAST),
        *(
            "The vmap schedule, on {trees:,} trees of {0}, keeps {lanes:,} lanes {occupancy:.0%} "
            "busy.".format(graph, **use)
            for graph, row in results.items()
            if (use := row["jaxmc"].get("vmap"))
        ),
        "Versions: " + ", ".join(f"{name} {text}" for name, text in versions.items()) + ".",
    ]
    return "\n\n".join(parts) + "\n"


def _cell(figures: dict[str, Any], field: str) -> str:
    if "skipped" in figures:
        return f"skipped: {figures['skipped']}"
    return figure(figures[field])


def main() -> None:
    parser = argparse.ArgumentParser(description="Time jaxmc's spanning trees against its peers.")
    parser.add_argument("output", type=Path, help="a JSON file for the results")
    parser.add_argument("--graphs", nargs="+", choices=GRAPHS, default=GRAPHS)
    parser.add_argument("--seconds", type=float, default=0.4, help="the length of each run")
    arguments = parser.parse_args()
    tables, results = run(arguments.graphs, arguments.seconds)
    arguments.output.write_text(json.dumps(results, indent=1) + "\n")
    print(tables, end="")


if __name__ == "__main__":
    main()
