"""What a command writes: results, notes and progress, and output files."""

import json
import math
import sys
import threading
import time
from collections.abc import Callable, Collection, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO
from zipfile import BadZipFile, ZipFile

from jaxmc import __version__
from jaxmc.cli import cluster
from jaxmc.errors import InputError
from jaxmc.files import replacing

QUIET = 1.5  # seconds before the bar appears
LOG_EVERY = 15.0  # seconds before the first line in a log; the gaps then grow


def note(text: str) -> None:
    """A line on standard error. If standard output has failed, that is the only thing to say."""
    with suppress(OSError):
        print(end="", flush=True)
        if not cluster.rank:
            print("jaxmc:", text, file=sys.stderr)


def print_json(*, seed: int | None, seconds: float, backend: str, **fields: Any) -> None:
    """Print one object. JSON has no infinity or NaN, so those are null."""
    fields |= {"seed": seed, "seconds": round(seconds, 3), "backend": backend}
    print(json.dumps(_finite(fields) | {"version": __version__}))


def _finite(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: _finite(field) for name, field in value.items()}
    if isinstance(value, list):
        return [_finite(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


def format_of(path: Path, formats: Collection[str]) -> str:
    """The one of `formats` that the name of an output ends in."""
    format = path.suffix.lower().removeprefix(".")
    if format not in formats:
        choices = " or ".join(f".{choice}" for choice in formats)
        raise InputError(f"cannot tell the format of {path}: end its name in {choices}")
    return format


def destination(
    path: Path | None, *inputs: Path, default: BinaryIO | None = None
) -> AbstractContextManager[BinaryIO | None]:
    """The file for this process to write, if any. It is opened now, so a bad path fails early."""
    if cluster.rank:
        return nullcontext()
    if path and _is_checkpoint(path):
        raise InputError(f"{path} is the checkpoint of a run: choose another name for the output")
    return replacing(path, *inputs) if path else nullcontext(default)


def _is_checkpoint(path: Path) -> bool:
    with suppress(OSError, BadZipFile):
        if path.is_file():
            with ZipFile(path) as archive:
                return any(name.startswith("checkpoint.") for name in archive.namelist())
    return False


@dataclass
class _Status:
    text: str
    fraction: float | None = None

    def update(self, text: str, fraction: float | None) -> None:
        self.text, self.fraction = text, fraction


@contextmanager
def progress(text: str) -> Iterator[Callable[[str, float | None], None]]:
    """Yields `update(text, fraction done)`. A thread shows it, so a long step looks alive."""
    status, finished = _Status(text), threading.Event()
    show = threading.Thread(target=_bar if sys.stderr.isatty() else _log, args=(status, finished))
    show.start()
    try:
        yield status.update
    finally:
        finished.set()
        show.join()


def _bar(status: _Status, finished: threading.Event) -> None:
    if finished.wait(QUIET):
        return
    from rich.console import Console
    from rich.progress import Progress, TimeElapsedColumn

    columns = *Progress.get_default_columns()[:3], TimeElapsedColumn()
    with Progress(
        *columns, console=Console(stderr=True), transient=True, redirect_stdout=False
    ) as bar:
        task = bar.add_task(status.text, total=None)
        while not finished.wait(0.1):
            total = None if status.fraction is None else 1
            bar.update(task, description=status.text, total=total, completed=status.fraction)


def _log(status: _Status, finished: threading.Event) -> None:
    began = time.monotonic()
    while not finished.wait(min(max(LOG_EVERY, (time.monotonic() - began) / 4), 600)):
        done = "" if status.fraction is None else f" ({status.fraction:.0%} done)"
        note(f"{time.monotonic() - began:.0f} s: {status.text}{done}")
