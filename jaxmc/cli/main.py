"""The `jaxmc` command: its subcommands, its cache, and the exit status of each way to end."""

import _thread
import atexit
import gc
import os
import platform
import re
import signal
import sys
import threading
import time
import warnings
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any, NoReturn

import typer

from jaxmc import __version__
from jaxmc.cli import cluster, options
from jaxmc.cli.estimates import count, dos, merge, reweight, tail
from jaxmc.cli.graphs import info
from jaxmc.cli.options import flattened
from jaxmc.cli.output import note, print_json
from jaxmc.cli.paths import paths
from jaxmc.cli.plot import animate, plot
from jaxmc.cli.reliability import reliability
from jaxmc.cli.trees import centrality, trees
from jaxmc.errors import HostLost, InputError, NotConverged
from jaxmc.files import get_cache_directory

CACHE_ERROR = r"Error (?:reading|writing) persistent compilation cache entry for '([^']+)'"
INTERRUPT_DELAY = 0.01  # seconds

app = typer.Typer(add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)


def compare(
    seed: options.Seed = None,
    schedule: options.Schedule = "auto",
    threads: options.Threads = None,
    as_json: options.Json = False,
) -> None:
    """Check every available schedule, or the one named, against exact values.

    The exit status is 1 if any comparison fails.

    \b
    Example:
      jaxmc compare --schedule vmap
    """
    from jaxmc.chains.schedule import Schedule
    from jaxmc.chains.seeds import resolve_seed
    from jaxmc.compare import ALARM, comparisons, find_schedules

    began, seed = time.monotonic(), resolve_seed(seed)
    names, skipped = find_schedules(schedule)
    format_line = "{:31}{:17}{:20}{:>8}  {:6}{:>8}".format
    rows = []
    for name in names:
        backend = Schedule.choose(name, threads).backend
        if not as_json:
            print(format_line(f"{name} on {backend}", "against", "test", "p", "", "speed"))
        for row in comparisons(seed, schedule=name, threads=threads):
            rows.append(asdict(row) | {"passed": row.passed, "schedule": name})
            if not as_json:
                ratio = "" if row.speed_ratio is None else f"{row.speed_ratio:,.0f}x"
                verdict = "ok" if row.passed else "FAILED"
                cells = row.subject, row.against, row.test, f"{row.p_value:.2g}", verdict, ratio
                print(format_line(*cells).rstrip(), flush=True)
    for reason in skipped.values():
        note(f"not checked: {reason}")
    passed, seconds = all(row["passed"] for row in rows), time.monotonic() - began
    if as_json:
        print_json(passed=passed, comparisons=rows, seed=seed, seconds=seconds, backend=backend)
    else:
        print(f"{'passed' if passed else 'FAILED'}: each test at p = {ALARM:g}, seed {seed}")
    raise typer.Exit(0 if passed else 1)


for command in (
    trees,
    centrality,
    paths,
    reliability,
    count,
    tail,
    dos,
    reweight,
    merge,
    compare,
    info,
    plot,
    animate,
):
    app.command()(flattened(command))


@app.callback(invoke_without_command=True)
def about(
    context: typer.Context,
    version: Annotated[bool, typer.Option("--version", help="Print the version.")] = False,
) -> None:
    """Uniform spanning trees and multicanonical counting, on many Markov chains at once."""
    if version or context.invoked_subcommand is None:
        print(f"jaxmc {__version__}" if version else context.get_help())
        raise typer.Exit


def main() -> NoReturn:
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that files are tidied away
    sys.unraisablehook = _repeat_interrupt
    # Importing JAX makes a million objects that are never garbage. Searching them again and again,
    # and once more at the end, would take a sixth of a short command.
    gc.set_threshold(20_000)
    atexit.register(gc.freeze)
    try:
        with _cache():
            status = _run(sys.argv[1:])
    except typer.TyperException as error:
        _fail(2, f"{error.format_message().rstrip('.')}; see --help")
    except InputError as error:
        _fail(2, str(error))
    except NotConverged as error:
        note(str(error))  # all processes of a job come to this together
        sys.exit(3)
    except HostLost as error:
        _fail(1, str(error))
    except KeyboardInterrupt:
        _fail(130, "interrupted")
    except OSError as error:
        if error.filename:
            _fail(2, f"{error.filename}: {error.strerror}")
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)  # or Python would try again as it exits
        if isinstance(error, BrokenPipeError):  # as in `jaxmc trees ... | head`
            sys.exit(141)
        _fail(2, f"cannot write standard output: {error.strerror}")
    sys.exit(status)


def _repeat_interrupt(unraisable: "sys.UnraisableHookArgs") -> None:
    """Python discards an exception in a callback, such as the one that JAX gives the collector.

    Ctrl-C often lands in one during compilation, so it is raised again once the callback is over.
    """
    if unraisable.exc_type is KeyboardInterrupt:
        threading.Timer(INTERRUPT_DELAY, _thread.interrupt_main).start()
    else:
        sys.__unraisablehook__(unraisable)


def _run(arguments: list[str]) -> int:
    """Run a command to the last byte of its output. Calling `app` would hide a closed pipe."""
    command = typer.main.get_command(app)
    try:
        with command.make_context("jaxmc", arguments) as context:
            command.invoke(context)
    except typer.Exit as stop:
        return stop.exit_code
    finally:
        print(end="", flush=True)
    return 0


def _fail(status: int, message: str) -> NoReturn:
    print("jaxmc:", " ".join(message.splitlines()), file=sys.stderr)
    cluster.leave(status)
    sys.exit(status)


@contextmanager
def _cache() -> Iterator[None]:
    """Point JAX, before it is imported, at a cache in the user's home. Its variables outrank this.

    JAX never overwrites an entry, so one that a full disk cut short would cause a warning on every
    later run. That warning is taken as the sign to delete the entry, which JAX then writes anew.
    """
    if directory := get_cache_directory(_processor()):
        os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", str(directory))
        os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0")
    show = warnings.showwarning

    def mend(message: Warning | str, *details: Any, **named: Any) -> None:
        if failed := re.match(CACHE_ERROR, str(message)):
            with suppress(KeyError, OSError):
                for entry in Path(os.environ["JAX_COMPILATION_CACHE_DIR"]).iterdir():
                    if entry.name.startswith(f"{failed[1]}-"):
                        entry.unlink()
        else:
            show(message, *details, **named)

    with warnings.catch_warnings():
        warnings.filterwarnings("always", CACHE_ERROR)
        warnings.showwarning = mend
        yield


def _processor() -> str:
    """A cluster's nodes share a home, but may not be able to run each other's machine code."""
    features = platform.node()
    with suppress(OSError), Path("/proc/cpuinfo").open() as lines:
        features = next((x for x in lines if x.startswith(("flags", "Features"))), features)
    return f"{platform.machine()}-{zlib.crc32(features.encode()):08x}"
