"""`jaxmc count`, `tail`, `dos`, `reweight` and `merge`, and printing or saving a result."""

from collections.abc import Callable
from dataclasses import asdict
from decimal import Decimal
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, BinaryIO

from typer import Argument, Option

import jaxmc
from jaxmc.cli.models import ModelInput
from jaxmc.cli.options import Estimating, Json, Reporting
from jaxmc.cli.output import destination, format_of, note, print_json, progress
from jaxmc.errors import InputError, NotConverged
from jaxmc.files import csv_field

if TYPE_CHECKING:
    from jaxmc.multicanonical.results import Density, Estimate

    Result = Estimate | Density

Columns = dict[str, list[Any]]
Samples = Annotated[int, Option(metavar="N", help="Keep N weighted states in the saved .npz.")]
TEMPERATURE = Option(
    "--temperature", "-T", metavar="T|LOW:HIGH[:N]", help="One, or N in a range. May be repeated."
)

IN_A_RANGE, MOST_IN_A_RANGE = 21, 10_000  # temperatures


def count(
    given: ModelInput,
    *,
    level: Annotated[float, Option(help="The value of the statistic to count at.")] = 0,
    samples: Samples = 0,
    settings: Estimating,
    reporting: Reporting,
) -> None:
    """Count a model's solutions: its states at level 0.

    \b
    Examples:
      jaxmc count queens:27
      jaxmc count magic:5 --rel-error 0.02 --checkpoint magic5.npz
    """
    model = given.model()
    at = None if model.size_level is not None and not level else _plain(level)
    report_run(partial(jaxmc.count, model, at, samples=samples), settings, reporting, given.path)


def tail(
    given: ModelInput,
    *,
    at_least: Annotated[float | None, Option(help="The chance of this value or more.")] = None,
    at_most: Annotated[float | None, Option(help="The chance of this value or less.")] = None,
    samples: Samples = 0,
    settings: Estimating,
    reporting: Reporting,
) -> None:
    """Estimate a tail probability of a model's statistic.

    \b
    Examples:
      jaxmc tail ising:8 --at-most -100
      jaxmc tail bits.py:model --at-least 177 --rel-error 0.02
    """
    least, most = (bound and _plain(bound) for bound in (at_least, at_most))
    bounds: Any = {"at_least": least, "at_most": most}
    estimator = partial(jaxmc.tail_probability, given.model(), samples=samples, **bounds)
    report_run(estimator, settings, reporting, given.path)


def dos(
    given: ModelInput,
    *,
    temperature: Annotated[list[str] | None, TEMPERATURE] = None,
    samples: Samples = 0,
    settings: Estimating,
    reporting: Reporting,
) -> None:
    """Estimate the density of states: every level of a model's statistic.

    With --temperature, thermal averages are printed in place of the levels.

    \b
    Examples:
      jaxmc dos ising:16 -o ising16.npz
      jaxmc dos ising:8 --temperature 1.5:3.5
      jaxmc dos faces:6 -o paths_by_length.csv
      jaxmc dos ising:bonds.csv --couplings J
      jaxmc dos potts:12 --q 10 --rel-error 0.05
    """
    temperatures = _temperatures(temperature or [])
    estimator = partial(jaxmc.density_of_states, given.model(), samples=samples)
    report_run(estimator, settings, reporting, given.path, temperatures=temperatures)


def reweight(
    file: Annotated[Path, Argument(metavar="RESULT", help="A result saved with -o NAME.npz.")],
    *,
    temperature: Annotated[list[str], TEMPERATURE],
    output: Annotated[
        Path | None, Option("--output", "-o", help="A .csv table, or a .png, .pdf or .svg plot.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Print or plot thermal averages, with the statistic as the energy.

    \b
    Examples:
      jaxmc reweight ising16.npz --temperature 2.269
      jaxmc reweight ising16.npz --temperature 1.5:3.5:41 -o thermal.png
    """
    format = output and format_of(output, ["csv", "png", "pdf", "svg"])
    result = jaxmc.load(file)
    if (density := result.density if isinstance(result, jaxmc.Estimate) else result) is None:
        raise InputError(f"{file} has no density of states to reweight")
    thermal = density.reweight(_temperatures(temperature))
    columns = _lists(thermal.to_dict())
    with destination(output, file) as written:
        if as_json:
            print_json(**columns, seed=result.seed, seconds=result.seconds, backend=result.backend)
        else:
            _print_averages(columns)
        if written and format == "csv":
            _write_csv(written, columns)
        elif written:
            from jaxmc.plot.pages import thermal_page

            thermal_page(thermal, result.name).savefig(written, format=format, dpi=200)


def merge(
    files: Annotated[list[Path], Argument(metavar="RESULT...", help="Files saved with -o.")],
    *,
    reporting: Reporting,
) -> None:
    """Pool independent runs of one job.

    \b
    Example:
      jaxmc merge run1.npz run2.npz run3.npz -o pooled.npz
    """
    report(partial(jaxmc.merge, files), reporting, files)


def _plain(number: float) -> float:
    return int(number) if float(number).is_integer() else number


def _temperatures(given: list[str]) -> list[float]:
    found: list[float] = []
    for text in given:
        try:
            match text.split(":"):
                case [one]:
                    found.append(float(one))
                case [low, high, *rest] if len(rest) < 2:
                    steps = (int(rest[0]) if rest else IN_A_RANGE) - 1
                    if not 0 < steps < MOST_IN_A_RANGE:
                        raise ValueError
                    ends = float(low), float(high)
                    found += [
                        (ends[0] * (steps - i) + ends[1] * i) / steps for i in range(steps + 1)
                    ]
                case _:
                    raise ValueError
        except ValueError:
            raise InputError(
                f"a temperature must be a number, LOW:HIGH, or LOW:HIGH:N with N from 2 to "
                f"{MOST_IN_A_RANGE:,}, not {text!r}"
            ) from None
    if not all(each == each != 0 for each in found):
        raise InputError("a temperature must be a number other than 0")
    return found


def report_run(
    estimator: Callable[..., "Result"],
    settings: Estimating,
    reporting: Reporting,
    source: Path,
    **view: Any,
) -> None:
    """Run an estimator on what was read from `source`. `view` is as for `report`."""

    def run() -> "Result":
        with progress("starting") as update:
            return estimator(**settings.options, progress=update)

    report(run, reporting, [source, *filter(None, [settings.checkpoint])], **view)


def report(
    make: Callable[[], "Result"],
    reporting: Reporting,
    inputs: list[Path],
    by_level: bool = False,
    temperatures: list[float] | None = None,
) -> None:
    """Print the result and save it. Only JSON shows one that has not converged.

    `by_level` adds an estimate's levels, and `temperatures` put thermal averages in their place.
    """
    format, refusal = reporting.output and format_of(reporting.output, ["npz", "csv"]), None
    with destination(reporting.output, *inputs) as file:
        try:
            result = make()
        except NotConverged as error:
            if reporting.as_json:
                _print_json(error.result, by_level, None)
            raise
        density, thermal = _density(result, by_level), None
        try:
            if density and temperatures:
                thermal = _lists(density.reweight(temperatures).to_dict())
        except InputError as error:  # which must not lose the run
            refusal = error
        # Printed first, so that a full disk does not lose the answer of a long run.
        if reporting.as_json:
            _print_json(result, by_level, thermal)
        else:
            _print_text(result, density, thermal)
        if file and format == "npz":
            result.write(file)
        elif file:
            _write_csv(file, thermal or _table(result, density))
    if refusal:
        raise refusal


def _density(result: "Result", by_level: bool) -> "Density | None":
    """The levels to show, if any."""
    if isinstance(result, jaxmc.Estimate):
        return result.density if by_level else None
    return result


def _lists(columns: dict[str, Any]) -> Columns:
    return {name: column.tolist() for name, column in columns.items()}


def _print_text(result: "Result", density: "Density | None", thermal: Columns | None) -> None:
    if isinstance(result, jaxmc.Estimate):
        print(result)
        for name, value in result.observables.items():
            print(f"{name}: {value} ± {result.observables_stderr[name]}")
    if thermal:
        _print_averages(thermal)
    elif density:
        print(density)
    if result.proposals:
        work = f"{result.proposals:.1e} proposals in {result.seconds:.1f} s"
        note(f"{work}, {result.chains:,} chains, seed {', '.join(map(str, result.seeds))}")


def _print_averages(columns: Columns) -> None:
    shown = {"temperature": [f"{each:g}" for each in columns["temperature"]]}
    for name in columns:
        if name != "variance" and f"{name}_stderr" in columns:
            pairs = zip(columns[name], columns[f"{name}_stderr"], strict=True)
            shown[name.replace("_", " ")] = [f"{value:.6g} ± {error:.2g}" for value, error in pairs]
    widths = [max(map(len, [name, *cells])) for name, cells in shown.items()]
    for row in [shown, *zip(*shown.values(), strict=True)]:
        print("   ".join(cell.rjust(width) for cell, width in zip(row, widths, strict=True)))


def _print_json(result: "Result", by_level: bool, thermal: Columns | None) -> None:
    fields: dict[str, Any] = {}
    if isinstance(result, jaxmc.Estimate):
        exact = None if result.exact is None else str(Decimal(result.exact))
        fields |= {"log_value": result.log_value, "exact": exact}
    if density := _density(result, by_level):
        for name in "levels", "log_count", "log_probability", "stderr":
            fields[name] = None if (column := getattr(density, name)) is None else column.tolist()
    if result.observables:
        fields |= {
            name: _lists(getattr(result, name)) for name in ("observables", "observables_stderr")
        }
    print_json(
        **fields | ({"thermal": thermal} if thermal else {}),
        rel_error=result.rel_error,
        converged=result.converged,
        proposals=result.proposals,
        chains=result.chains,
        diagnostics=result.diagnostics and asdict(result.diagnostics),
        seed=result.seed,
        seconds=result.seconds,
        backend=result.backend,
    )


def _table(result: "Result", density: "Density | None") -> Columns:
    """A row for each level that occurs, or one for an estimate."""
    if density is None:
        return {name: [value] for name, value in result.to_dict().items()}
    occurs = density.visits > 0
    return _lists({name: x[occurs] for name, x in density.to_dict().items() if name != "visits"})


def _write_csv(file: BinaryIO, columns: Columns) -> None:
    for row in [map(csv_field, columns), *zip(*columns.values(), strict=True)]:
        file.write(",".join(map(str, row)).encode() + b"\n")
