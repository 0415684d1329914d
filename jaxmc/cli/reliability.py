"""`jaxmc reliability`."""

import math
from decimal import Decimal
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, BinaryIO

from typer import Option

import jaxmc
from jaxmc.cli import options
from jaxmc.cli.graphs import GraphInput, find_node
from jaxmc.cli.output import destination, format_of, note, print_json, progress
from jaxmc.errors import InputError

if TYPE_CHECKING:
    from jaxmc.cuts.curve import Reliability

SHOWN = [0.5, 0.2, 0.1, 0.01, 1e-3, 1e-4, 1e-6]


def reliability(
    given: GraphInput,
    *,
    terminal: Annotated[
        list[str] | None,
        Option("--terminal", "-t", metavar="NODE", help="One that must stay joined; repeat it."),
    ] = None,
    probability: Annotated[
        list[float] | None,
        Option("--probability", "-p", help="The chance that an edge fails; repeat it."),
    ] = None,
    rel_error: Annotated[float, Option(help="Stop at this error at every probability.")] = 0.01,
    max_time: Annotated[float | None, Option(metavar="SECONDS", help="Give up after this.")] = None,
    seed: options.Seed = None,
    schedule: options.Schedule = "auto",
    threads: options.Threads = None,
    output: Annotated[
        Path | None, Option("--output", "-o", help="The whole curve: .csv, .png, .pdf or .svg.")
    ] = None,
    as_json: options.Json = False,
) -> None:
    """Estimate the chance that a network falls apart as its edges fail.

    With no --terminal, all nodes must stay joined.

    \b
    Examples:
      jaxmc reliability grid:19 -p 1e-4 --rel-error 0.02
      jaxmc reliability roads.csv -t Leeds -t York -o failure.png
    """
    from jaxmc.cuts.curve import check_probability

    chances = check_probability(probability or SHOWN)
    format = output and format_of(output, ["csv", "png", "pdf", "svg"])
    if given.weight:
        raise InputError("every edge has the same chance of failing: leave out --weight")
    graph = given.load()
    with destination(output, given.path) as file:
        with progress("finding the minimum cut") as update:
            curve = jaxmc.reliability(
                graph,
                terminal and [find_node(graph, text) for text in terminal],
                rel_error=rel_error,
                max_time=max_time,
                seed=seed,
                schedule=schedule,
                threads=threads,
                progress=update,
            )
        logs, errors = curve.log_failure(chances)
        if as_json:
            print_json(
                probability=chances.tolist(),
                log_failure=logs.tolist(),
                rel_error=errors.tolist(),
                min_cut=curve.min_cut,
                samples=curve.samples,
                seed=curve.seed,
                seconds=curve.seconds,
                backend=curve.backend,
            )
        else:
            print(f"{'edge fails':>12}  network fails")
            for p, log, error in zip(chances, logs, errors, strict=True):
                value = f"{Decimal(log).exp():.3e}" if log > -math.inf else 0
                print(f"{p:12g}  {value}" + f" ± {100 * error:.2g}%" * bool(error))
            work = f"{curve.samples:,} samples in {curve.seconds:.1f} s, seed {curve.seed}"
            note(f"minimum cut {curve.min_cut}, {work}" if curve.samples else "exact")
        if file and format:
            _write(curve, file, format)


def _write(curve: "Reliability", file: BinaryIO, format: str) -> None:
    if format == "csv":
        file.write(b"probability,failure,log_failure,rel_error\n")
        chances = curve.probabilities
        for p, log, error in zip(chances, *curve.log_failure(chances), strict=True):
            file.write(f"{p},{math.exp(log)},{log},{error}\n".encode())
    else:
        from jaxmc.plot.pages import blank

        figure: Any = jaxmc.plot.failure(curve, ax=blank(6.4, 4)).figure
        figure.savefig(file, format=format, dpi=200)
