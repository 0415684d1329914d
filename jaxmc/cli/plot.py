"""`jaxmc plot` and `jaxmc animate`."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

import jaxmc
from jaxmc.cli import options
from jaxmc.cli.graphs import GraphInput, find_node
from jaxmc.cli.output import format_of, note, progress
from jaxmc.cli.trees import Conditions
from jaxmc.errors import InputError, check_choice
from jaxmc.files import replacing

if TYPE_CHECKING:
    from jaxmc.graphs.graph import Graph

Labels = Annotated[
    bool | None, Option("--labels/--no-labels", help="Name the nodes. By default, in a small file.")
]

PATH_ERROR = 0.1  # a count this rough is quick, and its chains have still mixed
SQUARE, WIDE = (6.4, 6.4), (6.4, 4)  # inches


@dataclass(frozen=True)
class Subject:
    """What to pick out on a graph."""

    tree: Annotated[int, Option(min=0, help="Which tree of the file or the seed, from 0.")] = 0
    path: Annotated[bool, Option("--path", help="Sample a simple path, not a tree.")] = False
    source: Annotated[str | None, Option(help="One end. On a grid, a corner by default.")] = None
    target: Annotated[str | None, Option(help="The path's other end.")] = None
    labels: Labels = None
    seed: options.Seed = None


def plot(
    given: GraphInput,
    more: Annotated[
        list[Path] | None, Argument(metavar="SAVED", help="Saved trees or results (.npz).")
    ] = None,
    *,
    output: Annotated[Path, Option("--output", "-o", help="A .png, .pdf or .svg file.")],
    exact: Annotated[
        list[str] | None, Option(metavar="X", help="The exact value of each result, or of all.")
    ] = None,
    subject: Subject,
    conditions: Conditions,
) -> None:
    """Draw a tree, a path or a saved result.

    In place of GRAPH, or after it, give files that other commands saved with -o NAME.npz. A result
    gives its density of states; with --exact, results are set against those values.

    \b
    Examples:
      jaxmc plot grid:30 -o tree.png
      jaxmc plot grid:12 --path -o path.svg
      jaxmc plot roads.graphml trees.npz --tree 5 -o tree.pdf
      jaxmc plot ising.npz -o density.png
      jaxmc plot four.npz five.npz --exact 8512 --exact 1262816 -o check.png
    """
    format = format_of(output, ["png", "pdf", "svg"])
    has_graph = given.path.suffix.lower() != ".npz"
    saved = [given.path, *(more or [])][has_graph:]
    if (exact and has_graph) or (len(saved) > 1 and not exact):
        raise InputError("give one graph or saved file, one of each, or results alone with --exact")
    with replacing(output, given.path) as file, progress("drawing"):
        if exact:
            figure = _against(saved, exact)
        elif saved:
            figure = _saved(saved[0], given.load() if has_graph else None, subject)
        else:
            figure = _sampled(*conditions.load(given), subject)
        figure.savefig(file, format=format, dpi=200)


def _sampled(graph: "Graph", law: dict[str, Any], subject: Subject) -> Any:
    from jaxmc.plot.pages import blank
    from jaxmc.plot.positions import check_drawable

    check_drawable(graph)
    if subject.path or subject.source is not None or subject.target is not None:
        for name in (
            name
            for name, value in law.items()
            if value is not None and value is not False and value != []
        ):
            raise InputError(f"paths are sampled uniformly: leave out --{name.replace('_', '-')}")
        ends = find_node(graph, subject.source), find_node(graph, subject.target)
        estimate = jaxmc.count_paths(graph, *ends, seed=subject.seed, rel_error=PATH_ERROR)
        figure = _path(graph, estimate, subject)
        note(f"one of {estimate} paths, seed {estimate.seed}")
        return figure
    trees = jaxmc.sample_trees(graph, start=subject.tree, seed=subject.seed, **law)
    note(f"tree {subject.tree:,}, seed {trees.seed}")
    return jaxmc.plot.tree(trees, labels=subject.labels, ax=blank(*SQUARE)).figure


def _saved(file: Path, graph: "Graph | None", subject: Subject) -> Any:
    from jaxmc.plot.pages import blank, overview
    from jaxmc.trees.storage import holds_trees, read_trees

    if holds_trees(file):
        trees = read_trees(file, graph, skip=subject.tree, count=1)
        return jaxmc.plot.tree(trees, labels=subject.labels, ax=blank(*SQUARE)).figure
    if graph is not None:
        return _path(graph, jaxmc.load(file), subject)
    if subject.path:
        raise InputError(f"a result does not hold its graph: name that before {file}")
    return overview(jaxmc.load(file))


def _path(graph: "Graph", result: Any, subject: Subject) -> Any:
    from jaxmc.plot.pages import blank

    for nodes in getattr(result, "examples", [])[:1]:
        return jaxmc.plot.path(graph, nodes, labels=subject.labels, ax=blank(*SQUARE)).figure
    raise InputError("there is no path to draw")


def _against(files: list[Path], exact: list[str]) -> Any:
    from jaxmc.plot.pages import blank

    if len(exact) not in (1, len(files)):
        raise InputError(f"give --exact once, or once for each of the {len(files)} results")
    runs: list[Any] = [jaxmc.load(file) for file in files]
    values, names = exact * (len(files) // len(exact)), [file.stem for file in files]
    return jaxmc.plot.estimates(runs, values, labels=names, ax=blank(*WIDE)).figure


def animate(
    given: GraphInput,
    *,
    output: Annotated[Path, Option("--output", "-o", help="The .gif file to write.")],
    walk: Annotated[bool, Option("--walk", help="Show one walk growing its tree.")] = False,
    method: Annotated[
        str | None, Option(help="As in jaxmc trees. A walk is aldous-broder, or wilson.")
    ] = None,
    frames: Annotated[
        int | None, Option("--frames", "-n", help="By default 20, or up to 60 for a walk.")
    ] = None,
    fps: Annotated[float | None, Option(help="Frames a second: 2, or 8 for a walk.")] = None,
    size: Annotated[int, Option(metavar="PIXELS", help="The width and the height.")] = 600,
    labels: Labels = None,
    conditions: Conditions,
    seed: options.Seed = None,
) -> None:
    """Write a GIF of successive trees, or of one growing.

    \b
    Examples:
      jaxmc animate gnp:40,0.12 -o trees.gif
      jaxmc animate grid:15 --walk -o walk.gif
      jaxmc animate grid:15 --walk --method wilson -o loops.gif
    """
    format_of(output, ["gif"])
    from jaxmc.plot.animation import animate_trees, animate_walk, check_film
    from jaxmc.plot.positions import check_drawable

    frames = (60 if walk else 20) if frames is None else frames
    fps = (8 if walk else 2) if fps is None else fps
    method = method or ("aldous-broder" if walk else "auto")
    check_film(frames, size, fps)
    if walk:
        check_choice("walk", method, ["aldous-broder", "wilson"])
    graph, law = conditions.load(given)
    check_drawable(graph)
    with replacing(output, given.path) as file, progress("drawing"):
        trees = jaxmc.sample_trees(graph, 1 if walk else frames, method=method, seed=seed, **law)
        if walk:
            animate_walk(trees, file, frames=frames, fps=fps, size=size, labels=labels)
        else:
            animate_trees(trees, file, fps=fps, size=size, labels=labels)
    note(f"wrote {output}, seed {trees.seed}")
