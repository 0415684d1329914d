"""Options that several commands share."""

import functools
import inspect
from collections.abc import Callable
from dataclasses import dataclass, fields, is_dataclass
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from jaxmc.cli import cluster

Seed = Annotated[int | None, Option(help="Repeats a run exactly. By default a fresh one is drawn.")]
Schedule = Annotated[
    str, Option(help="auto, native (CPU), cuda (NVIDIA GPU) or vmap (any device).")
]
Threads = Annotated[int | None, Option(help="CPU threads. By default, all usable cores.")]
Json = Annotated[bool, Option("--json", help="Print the result as one JSON object.")]
Distributed = Annotated[
    bool,
    Option(
        "--distributed", callback=cluster.join, help="Share the job that srun or mpirun started."
    ),
]


@dataclass(frozen=True)
class Estimating:
    """The options of every estimator, under their names in Python."""

    rel_error: Annotated[float, Option(help="Stop at this relative standard error.")] = 0.01
    max_time: Annotated[float | None, Option(metavar="SECONDS", help="Give up after this.")] = None
    seed: Seed = None
    chains: Annotated[int | None, Option(help="The number of Markov chains, at least 64.")] = None
    checkpoint: Annotated[
        Path | None, Option(metavar="PATH", help="Keep the run in this file, and resume from it.")
    ] = None
    schedule: Schedule = "auto"
    threads: Threads = None
    distributed: Distributed = False

    @property
    def options(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "distributed"}


@dataclass(frozen=True)
class Reporting:
    """Where a result goes."""

    output: Annotated[
        Path | None, Option("--output", "-o", help="Save the result: .npz in full, or .csv.")
    ] = None
    as_json: Json = False


def flattened(command: Callable[..., None]) -> Callable[..., None]:
    """Let a command take a dataclass of options as one parameter. Typer is shown its fields."""
    parameters = inspect.signature(command).parameters.values()
    groups: dict[str, Any] = {
        p.name: p.annotation for p in parameters if is_dataclass(p.annotation)
    }
    shown = [
        member.replace(kind=inspect.Parameter.KEYWORD_ONLY)
        for p in parameters
        for member in (
            inspect.signature(p.annotation).parameters.values() if p.name in groups else [p]
        )
    ]

    @functools.wraps(command)
    def wrapper(**given: Any) -> None:
        made = {
            name: group(**{field.name: given.pop(field.name) for field in fields(group)})
            for name, group in groups.items()
        }
        command(**made, **given)

    wrapper.__signature__ = inspect.Signature(shown)  # type: ignore[attr-defined]
    wrapper.__annotations__ = {p.name: p.annotation for p in shown}
    return wrapper
