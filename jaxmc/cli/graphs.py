"""The GRAPH argument, a file or a named family, and `jaxmc info`, which says how it was read."""

import re
import threading
import time
from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Context, Option

import jaxmc
from jaxmc.cli import options
from jaxmc.cli.output import note, print_json, progress
from jaxmc.errors import InputError

if TYPE_CHECKING:
    from jaxmc.graphs.graph import Graph
    from jaxmc.graphs.readers.meaning import Reading

EXAMPLES = "grid:6, grid:4x8, grid:2x2x2, complete:100, gnp:1000,0.01 or regular:1000,3"
UNDER_WAY = 10.0  # seconds by which a command has checked its input
COUNTED_EDGES = 500_000  # `info` should be prompt, and a determinant need not be


@dataclass(frozen=True)
class GraphInput:
    """The GRAPH argument, and the options that say how to read it."""

    context: Context
    graph: Annotated[
        str, Argument(metavar="GRAPH", help=f"A file, - for standard input, or {EXAMPLES}.")
    ]
    weight: Annotated[
        str | None, Option(metavar="NAME", help="The edge attribute to take as weights.")
    ] = None
    combine: Annotated[
        str | None, Option(metavar="sum|min|max", help="The weight of merged rows.")
    ] = None
    header: Annotated[
        bool | None, Option("--header/--no-header", help="Whether the first row names the columns.")
    ] = None
    columns: Annotated[
        str | None, Option(metavar="A,B", help="The ends' columns, by name or counted from 1.")
    ] = None
    directed: Annotated[
        bool | None, Option("--directed/--undirected", help="Keep or ignore the file's directions.")
    ] = None
    multigraph: Annotated[
        bool, Option("--multigraph", help="Keep repeated rows and self-loops.")
    ] = False
    largest_component: Annotated[
        bool, Option("--largest-component", help="Drop the other components.")
    ] = False
    format: Annotated[
        str | None,
        Option(
            help="If it is not evident: edges, matrix, mtx, graphml, gexf, gml, json, pajek, "
            "metis, dimacs, graph6, sparse6 or adjlist."
        ),
    ] = None

    @property
    def path(self) -> Path:
        return Path(self.graph)

    def load(self) -> "Graph":
        """The graph. A note on standard error will say how it was read."""
        reading = self.read()
        if reading.remarks:
            self.context.with_resource(_held(_summary(reading, self.weight), reading.doubts))
        return reading.graph

    def read(self) -> "Reading":
        from jaxmc.graphs.readers.meaning import Reading, ReadOptions

        family = re.fullmatch(r"([a-z]{2,}):([^/\\]*)", self.graph.lower())
        if family and not self.path.exists():
            if self.directed or self.weight:
                raise InputError(f"{self.graph} has no directions or weights: those need a file")
            reading = Reading(_family(self.graph, family))
        else:
            from jaxmc.graphs.readers.files import read_file

            given = {field.name: getattr(self, field.name) for field in fields(ReadOptions)}
            given["columns"] = self.columns and self.columns.split(",")
            reading = read_file(self.graph, ReadOptions(**given))
        return _largest(reading) if self.largest_component else reading


def _largest(reading: "Reading") -> "Reading":
    from jaxmc.graphs.readers.meaning import counted
    from jaxmc.graphs.structure import largest_component

    whole, part = reading.graph, largest_component(reading.graph)
    if part is whole:
        return reading
    nodes, edges = whole.num_nodes - part.num_nodes, whole.num_edges - part.num_edges
    lost = f"{counted(nodes, 'node')} and {counted(edges, 'edge')}"
    remarks = *reading.remarks, f"dropped {lost} outside the largest component"
    return replace(reading, graph=part, remarks=remarks)


def _summary(reading: "Reading", weight: str | None) -> str:
    """The account of a reading, on one line."""
    from jaxmc.graphs.readers.meaning import counted

    graph = reading.graph
    edges = counted(graph.num_edges, "arc" if graph.directed else "edge")
    parts = [f"{counted(graph.num_nodes, 'node')} and {edges}", *reading.remarks, *reading.doubts]
    if weight is not None:
        parts.append(f"weighted by {weight}")
    elif choices := _choices(reading):
        parts.append(f"unweighted, but --weight could take {choices}")
    return " ".join("; ".join(parts).split())


def _weights(graph: "Graph") -> list[str]:
    """The edge attributes that could be weights as they stand."""
    from jaxmc.graphs.readers.meaning import could_weigh

    return [name for name, column in graph.edge_data.items() if could_weigh(column)]


def _choices(reading: "Reading") -> str:
    disputed = (f"{name} (with --combine)" for name in reading.disputed)
    return ", ".join([*_weights(reading.graph), *disputed])


@contextmanager
def _held(text: str, doubts: tuple[str, ...]) -> Iterator[None]:
    """Note `text` once the command has ended or is well under way: a refusal is one line alone."""
    timer = threading.Timer(UNDER_WAY, note, [text])
    timer.start()
    refused = False
    try:
        yield
    except InputError as error:
        refused = True  # a doubt about the file may well be the cause
        raise InputError("; note: ".join([str(error), *doubts])) from None
    except OSError:
        refused = True
        raise
    finally:
        if not (refused or timer.finished.is_set()):
            note(text)
        timer.cancel()


def _family(text: str, family: re.Match[str]) -> "Graph":
    try:
        match family[1], re.split("[x,]", family[2]):
            case "grid", sides:
                return jaxmc.grid(*map(int, sides))
            case "complete", [n]:
                return jaxmc.complete(int(n))
            case "gnp", [n, p, *seed] if len(seed) < 2:
                return jaxmc.gnp(int(n), float(p), seed=sum(map(int, seed)))
            case "regular", [n, degree, *seed] if len(seed) < 2:
                return jaxmc.regular(int(n), int(degree), seed=sum(map(int, seed)))
    except InputError:
        raise
    except ValueError:
        pass
    raise InputError(f"{text!r} is neither a file nor a family such as {EXAMPLES}")


def find_node(graph: "Graph", text: str | None) -> Hashable | None:
    """The label that prints as `text`, which is a number in a named family."""
    if text is None:
        return None
    return next((label for label in graph.labels if str(label) == text), text)


def info(given: GraphInput, as_json: options.Json = False) -> None:
    """Say how a graph was read, and what could be weights.

    \b
    Examples:
      jaxmc info roads.csv
      jaxmc info flights.net --undirected --weight weight --combine sum
    """
    from jaxmc.graphs.structure import components, largest_component

    began = time.monotonic()
    with progress("reading") as update:
        reading = given.read()
        graph, largest = reading.graph, largest_component(reading.graph)
        parts = int(components(graph).max()) + 1
        update("counting trees", None)
        log_trees, comment = _log_trees(largest, given.weight)
    if as_json:
        print_json(
            nodes=graph.num_nodes,
            edges=graph.num_edges,
            components=parts,
            largest_component_nodes=largest.num_nodes,
            log_trees=log_trees,
            directed=graph.directed,
            weights=_weights(graph),
            notes=[*reading.remarks, *reading.doubts, *([comment] if log_trees is None else [])],
            seed=None,
            seconds=time.monotonic() - began,
            backend="cpu",
        )
        return
    size = f", the largest of {largest.num_nodes:,} nodes" if parts > 1 else ""
    rows = {
        "nodes": f"{graph.num_nodes:,}",
        "arcs" if graph.directed else "edges": f"{graph.num_edges:,}",
        "components": f"{parts:,}{size}",
        "log trees": comment if log_trees is None else f"{log_trees:.10g} ({comment})",
        "labels": _first([repr(label) for label in graph.labels[:6]], 5),
        "file": "; ".join(reading.remarks),
        "to check": "; ".join(reading.doubts),
        "could be weights": _choices(reading),
        "edge attributes": _first(list(graph.edge_data), 20),
        "node attributes": _first(list(graph.node_data), 20),
    }
    for name, text in rows.items():
        if text:
            print(f"{name:18}{text}")


def _log_trees(graph: "Graph", weight: str | None) -> tuple[float | None, str]:
    """The log count and what it counts, or None and the reason."""
    from jaxmc.trees.elimination import OutOfReach

    if graph.directed:
        return None, "trees not counted, as their number depends on the root"
    if graph.num_edges > COUNTED_EDGES:
        return None, f"trees not counted above {COUNTED_EDGES:,} edges; see jaxmc.log_count_trees"
    try:
        log_count = jaxmc.log_count_trees(graph, weight=weight)
    except OutOfReach as error:
        return None, f"trees not counted: {error}"
    how = "" if weight is None else f", weighted by {weight}"
    return log_count, f"natural log, largest component{how}"


def _first(names: list[str], most: int) -> str:
    return ", ".join(names[:most]) + (", ..." if len(names) > most else "")
