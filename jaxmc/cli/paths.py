"""`jaxmc paths`."""

from functools import partial
from typing import Annotated

from typer import Option

import jaxmc
from jaxmc.cli import options
from jaxmc.cli.estimates import report_run
from jaxmc.cli.graphs import GraphInput, find_node


def paths(
    given: GraphInput,
    *,
    source: Annotated[str | None, Option(help="One end. On a grid, a corner by default.")] = None,
    target: Annotated[str | None, Option(help="The other end.")] = None,
    any_target: Annotated[
        bool, Option("--any-target", help="Count the paths from the source to all other nodes.")
    ] = False,
    all_pairs: Annotated[
        bool, Option("--all-pairs", help="Count the paths between all pairs of nodes.")
    ] = False,
    max_length: Annotated[int | None, Option(help="The most edges in a path.")] = None,
    length: Annotated[int | None, Option(help="Count only the paths of this many edges.")] = None,
    by_length: Annotated[
        bool, Option("--by-length", help="Print the count for each length too.")
    ] = False,
    model: Annotated[
        str, Option(help="auto, growth, frontier, faces (grids), edges, cycles or routes.")
    ] = "auto",
    settings: options.Estimating,
    reporting: options.Reporting,
) -> None:
    """Count simple (self-avoiding) paths.

    A .col file's `t` and `l` lines give the ends and the greatest length, unless options do. With
    an `l` line and no ends, all pairs are counted.

    \b
    Examples:
      jaxmc paths grid:10
      jaxmc paths complete:8 --source 0 --target 1 --length 7
      jaxmc paths grid:8 --all-pairs --max-length 6 --by-length
    """
    graph = given.load()
    ends = [find_node(graph, source), find_node(graph, target)]
    terminals, limit = (graph.graph_data.get(name) for name in ("terminals", "max_length"))
    if terminals and not all_pairs:
        named = terminals[0], None if any_target else terminals[1]
        ends = [named[i] if end is None else end for i, end in enumerate(ends)]
    elif limit is not None and ends == [None, None] and not any_target:
        all_pairs = True
    estimator = partial(
        jaxmc.count_paths,
        graph,
        *ends,
        max_length=limit if length is None and max_length is None else max_length,
        length=length,
        all_pairs=all_pairs,
        any_target=any_target,
        model=model,
    )
    report_run(estimator, settings, reporting, given.path, by_level=by_length)
