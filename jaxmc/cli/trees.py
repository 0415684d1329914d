"""`jaxmc trees` and `jaxmc centrality`."""

import csv
import sys
import time
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path
from typing import Annotated, Any

from typer import Option

import jaxmc
from jaxmc.cli import options
from jaxmc.cli.graphs import GraphInput, find_node
from jaxmc.cli.output import destination, format_of, note, print_json, progress
from jaxmc.errors import InputError


@dataclass(frozen=True)
class Conditions:
    """The options that say which trees are meant."""

    log_weight: Annotated[
        str | None, Option(metavar="NAME", help="The edge attribute to take as log weights.")
    ] = None
    root: Annotated[
        list[str] | None,
        Option(metavar="NODE", help="Where trees lead; a directed graph needs it. Repeatable."),
    ] = None
    forest: Annotated[bool, Option("--forest", help="Take a tree of each component.")] = False
    include: Annotated[
        list[str] | None, Option(metavar="A,B", help="An edge that is in every tree. Repeatable.")
    ] = None
    exclude: Annotated[
        list[str] | None, Option(metavar="A,B", help="An edge that is in no tree. Repeatable.")
    ] = None

    def load(self, given: GraphInput) -> tuple["jaxmc.Graph", dict[str, Any]]:
        """The graph, and these options as the library's arguments."""
        if self.log_weight and given.weight:
            raise InputError("give --weight or --log-weight, not both")
        if self.log_weight and given.combine == "sum":
            raise InputError(
                "--combine sum would multiply the weights: use --multigraph, min or max"
            )
        graph = replace(given, weight=given.weight or self.log_weight).load()
        roots = [find_node(graph, text) for text in self.root or ()]
        return graph, {
            "weight": given.weight,
            "log_weight": self.log_weight,
            "root": roots[0] if len(roots) == 1 else roots or None,
            "forest": self.forest,
            "include": [_edge(graph, text) for text in self.include or ()],
            "exclude": [_edge(graph, text) for text in self.exclude or ()],
        }


def _edge(graph: "jaxmc.Graph", text: str) -> Any:
    match next(csv.reader([" ".join(text.splitlines())]), []):
        case [source, target]:
            return find_node(graph, source), find_node(graph, target)
        case [number] if number.isdecimal():
            return int(number)
    raise InputError(f"{text!r} is not an edge: give two nodes as A,B or the edge's number")


def _number_or_name(text: str) -> float | str:
    try:
        return float(text)
    except ValueError:
        return text


def trees(
    given: GraphInput,
    conditions: Conditions,
    count: Annotated[int, Option("--count", "-n", min=1, help="The number of trees.")] = 1,
    output: Annotated[
        Path | None,
        Option("--output", "-o", help="A .csv or .npz file. By default CSV is printed."),
    ] = None,
    killing: Annotated[
        str | None,
        Option(metavar="RATE", help="Draw rooted forests: a killing rate, or a node attribute."),
    ] = None,
    method: Annotated[str, Option(help="auto, wilson, aldous-broder or determinant.")] = "auto",
    start: Annotated[int, Option(help="The number of the first tree.")] = 0,
    seed: options.Seed = None,
    schedule: options.Schedule = "auto",
    threads: options.Threads = None,
    distributed: options.Distributed = False,
    as_json: options.Json = False,
) -> None:
    """Draw spanning trees, uniformly or by the product of their weights.

    \b
    Examples:
      jaxmc trees grid:20 -n 1000 -o trees.npz
      jaxmc trees complete:5 --method aldous-broder --seed 1
      jaxmc trees roads.csv --weight lanes --forest --exclude Leeds,York
      jaxmc trees web.txt --directed --root home
      jaxmc trees grid:20 --killing 0.05 -o forest.csv
    """
    from jaxmc.trees.batch import all_of
    from jaxmc.trees.law import forest_law, tree_law
    from jaxmc.trees.sampling import Request
    from jaxmc.trees.storage import WRITERS

    began = time.monotonic()
    write = WRITERS[format_of(output, WRITERS) if output else "csv"]
    graph, arguments = conditions.load(given)
    law = tree_law(graph, **arguments)
    if killing is not None:
        if law.roots or law.include or law.exclude:
            raise InputError("--killing cannot be combined with --root, --include or --exclude")
        law = forest_law(law, _number_or_name(killing))
    batches = Request(law, count, seed, method, start, schedule, threads=threads).batches()
    methods: set[str] = set()

    def watched(update: Callable[[str, float], None]) -> Iterator["jaxmc.Trees"]:
        for batch in chain([first], batches):
            yield batch
            methods.add(batch.method)
            drawn = batch.start + len(batch) - start
            update(f"{drawn:,} trees", drawn / count)

    printed = None if as_json else sys.stdout.buffer
    with destination(output, given.path, default=printed) as file, progress("sampling") as update:
        first = next(batches)  # before any output, since it can still be refused
        if file:
            write(file, count, watched(update))
        else:
            deque(watched(update), maxlen=0)

    used, seconds = all_of(methods), time.monotonic() - began
    if as_json:
        print_json(
            count=count, method=used, seed=first.seed, seconds=seconds, backend=first.backend
        )
    else:
        kind = ("forest" if law.living else "tree") + "s" * (count > 1)
        note(f"{count:,} {kind} in {seconds:.1f} s, seed {first.seed}")


def centrality(
    given: GraphInput,
    conditions: Conditions,
    output: Annotated[
        Path | None, Option("--output", "-o", help="A .csv file. By default CSV is printed.")
    ] = None,
    method: Annotated[str, Option(help="auto, exact or sampled.")] = "auto",
    error: Annotated[float, Option(help="The largest standard error, if sampled.")] = 0.005,
    seed: options.Seed = None,
    schedule: options.Schedule = "auto",
    threads: options.Threads = None,
    distributed: options.Distributed = False,
    as_json: options.Json = False,
) -> None:
    """Give each edge's probability of being in a random spanning tree.

    \b
    Examples:
      jaxmc centrality grid:20 -o edges.csv
      jaxmc centrality roads.csv --weight lanes --forest
    """
    from jaxmc.trees.storage import write_probabilities

    began = time.monotonic()
    if output:
        format_of(output, ["csv"])
    graph, arguments = conditions.load(given)
    printed = None if as_json else sys.stdout.buffer
    with destination(output, given.path, default=printed) as file, progress("computing") as update:
        result = jaxmc.edge_probabilities(
            graph,
            method=method,
            error=error,
            seed=seed,
            schedule=schedule,
            threads=threads,
            progress=update,
            **arguments,
        )
        if file:
            write_probabilities(file, result)

    seconds = time.monotonic() - began
    if as_json:
        table = {"values": result.values.tolist(), "stderr": result.stderr.tolist()}
        print_json(
            edges=graph.num_edges,
            method=result.method,
            count=result.count,
            **({} if output else table),
            seed=result.seed,
            seconds=seconds,
            backend=result.backend,
        )
    else:
        how = f"from {result.count:,} trees, seed {result.seed}" if result.count else "exact"
        note(f"{graph.num_edges:,} edges in {seconds:.1f} s, {how}")
