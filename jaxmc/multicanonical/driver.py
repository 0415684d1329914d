"""The options that every estimator takes, and the loop that heeds the clock, signals and files."""

import math
import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any, Protocol, TypedDict

import numpy as np

from jaxmc.chains import hosts
from jaxmc.chains.schedule import Schedule
from jaxmc.chains.seeds import Seed, resolve_seed
from jaxmc.errors import InputError, NotConverged, check_integer, check_positive
from jaxmc.multicanonical.model import check_chains
from jaxmc.multicanonical.results import Density, Estimate
from jaxmc.multicanonical.storage import Checkpoint

Progress = Callable[[str, float | None], None]

SLICE = 0.2  # seconds between looks at the clock
SAVE_EVERY = 3.0  # seconds between checkpoints, at least
SAVING_SHARE = 0.04  # of a run's time, at most, goes on them


class Options(TypedDict, total=False):
    """A result depends on the job, `seed` and `chains`, and on nothing else.

    Attributes:
        seed: an integer or a JAX key. By default a fresh one is drawn, and kept in the result.
        rel_error: stop when one standard error is this fraction of the answer; 0.01 by default.
        samples: the number of weighted states to keep; none by default.
        max_time: give up after this many seconds.
        chains: the number of Markov chains, at least 64.
        checkpoint: a file that the run keeps itself in, and resumes from if it exists.
        schedule: "native", "vmap", "cuda", or "auto" for whichever suits the hardware and the job.
        threads: for the native schedule; by default, one for each core that the process may use.
        progress: called a few times a second with a description and the fraction done, or None.
    """

    seed: Seed
    rel_error: float
    samples: int
    max_time: float | None
    chains: int | None
    checkpoint: str | PathLike[str] | None
    schedule: str
    threads: int | None
    progress: Progress | None


@dataclass(frozen=True)
class Settings:
    """Checked `Options`. The clock starts when they are made.

    Attributes:
        is_automatic: whether the schedule was left to "auto".
        instead: the CPU beside an accelerator, which "auto" lets a job take if that is faster.
    """

    seed: int | None
    rel_error: float
    samples: int
    max_time: float | None
    chains: int | None
    checkpoint: Path | None
    schedule: Schedule
    progress: Progress | None
    began: float
    is_automatic: bool = False
    instead: Schedule | None = None

    @classmethod
    def checked(cls, options: Options) -> "Settings":
        began = time.monotonic()
        for name in options.keys() - Options.__annotations__:
            raise TypeError(
                f"unknown option {name!r}: choose from {', '.join(Options.__annotations__)}"
            )
        seed, chains = options.get("seed"), options.get("chains")
        max_time, checkpoint = options.get("max_time"), options.get("checkpoint")
        rel_error = check_positive("rel_error", options.get("rel_error", 0.01))
        if not 1e-6 <= rel_error < 1:
            raise InputError(
                f"rel_error must be from 1e-6 to below 1 (1% is 0.01), not {rel_error}"
            )
        name, threads = options.get("schedule", "auto"), options.get("threads")
        schedule = Schedule.choose(name, threads)
        beside = Schedule.host(threads) if name == "auto" and not schedule.native else None
        return cls(
            None if seed is None else resolve_seed(seed),
            rel_error,
            check_integer("samples", options.get("samples") or 0, 0),
            None if max_time is None else check_positive("max_time", max_time),
            None if chains is None else check_chains(chains),
            None if checkpoint is None else Path(checkpoint),
            schedule,
            options.get("progress"),
            began,
            name == "auto",
            beside if beside and beside.native else None,
        )

    @property
    def seconds(self) -> float:
        return time.monotonic() - self.began

    @property
    def about(self) -> dict[str, Any]:
        """The fields of a result that say how it was run."""
        schedule = self.schedule.name
        settings = {"rel_error": self.rel_error, "max_time": self.max_time, "schedule": schedule}
        return {"settings": settings, "backend": self.schedule.backend, "seconds": self.seconds}

    def saved(self) -> Checkpoint | None:
        """The checkpoint to resume, if there is one. All hosts must call this together."""
        path = self.checkpoint
        found = Checkpoint.read(path) if path and path.exists() else None
        options = self.seed, self.chains, self.rel_error, self.samples, bool(path)
        hosts.check_same("options and checkpoint", options, found and found.work)
        for name in ("seed", "chains") if found else ():
            if (asked := getattr(self, name)) not in (None, stored := getattr(found, name)):
                raise InputError(
                    f"{path} is the checkpoint of a run with {name} {stored}, not {asked}: leave "
                    f"{name} out to resume it, or choose another name"
                )
        return found

    def another_job(self, saved: Checkpoint, name: str) -> InputError:
        """The refusal of a checkpoint that does not belong to the job of this name."""
        which = "with other functions or parameters" if saved.name == name else saved.name
        return InputError(
            f"{self.checkpoint} is the checkpoint of another job ({which}): choose another name"
        )

    def exactly(self, name: str, count: int, examples: list[Any]) -> Estimate:
        """The result of a job that needs no sampling."""
        return Estimate(
            name=name,
            log_value=math.log(count) if count else -math.inf,
            exact=count,
            rel_error=0.0,
            converged=True,
            examples=examples,
            seeds=(resolve_seed(self.seed),),
            **self.about,
        )


class Run(Protocol):
    """Work that can be done a slice at a time. Its result must not depend on the slices."""

    def finished(self) -> bool:
        """Whether it has a trustworthy estimate at the error that was asked for."""

    def hopeless(self) -> str | None:
        """Why there is no point in going on, if there is none."""

    def advance(self, most: int) -> int:
        """Do at most this many units of work, and say how many."""

    def status(self) -> tuple[str, float | None]:
        """What it is doing, as in "sampling, at 3% error", and the fraction that is done."""

    def whereabouts(self) -> tuple[str, float | None]:
        """How far it has got, in words, and how many more units it needs, if that can be told."""

    def checkpoint(self) -> Checkpoint: ...

    def result(self, converged: bool) -> Estimate | Density: ...


def drive(run: Run, settings: Settings) -> Estimate | Density:
    """Advance a run until it is finished, or raise `NotConverged`."""
    pace, next_save, saving, reason = _Pace(), -math.inf, 0.0, None

    def save(checkpoint: Checkpoint) -> None:
        assert settings.checkpoint is not None
        hosts.on_first(partial(checkpoint.save, settings.checkpoint))

    with _signals_held(settings.checkpoint is not None) as signals:
        while not (converged := run.finished()):
            # The clock and signals differ between hosts, so all act on what any has seen.
            late, now = settings.seconds > (settings.max_time or math.inf), time.monotonic()
            seen = hosts.gather(np.array([bool(signals), late, now > next_save, -pace.units]))
            interrupted, late, due, fewest = seen.max(0).tolist()
            if interrupted or late:
                reason = (
                    f"{'interrupted' if interrupted else 'time ran out'} while {run.status()[0]}"
                )
            if reason := reason or run.hopeless():
                break
            if due and settings.checkpoint:
                save(run.checkpoint())
                saving += (cost := time.monotonic() - now)
                # The share has to cover the next save, and also the one that ends the run.
                affordable = settings.began + (saving + 2 * cost) / SAVING_SHARE
                next_save = max(now + SAVE_EVERY, affordable)
            pace.timed(run.advance, -fewest)
            if settings.progress:
                settings.progress(*run.status())
        checkpoint = settings.checkpoint and run.checkpoint()  # before examples move the chains on
        result = run.result(converged)
        if checkpoint:
            save(replace(checkpoint, result=result if converged else None))
    if not converged:
        where, left = run.whereabouts()
        if left and pace.rate and (interrupted or late):
            where += f"; it needs roughly {_duration(left / pace.rate)} more"
        raise NotConverged(f"not converged: {reason} ({where})", result)
    return result


class _Pace:
    """The units of work in a slice, which is short enough for the clock and Ctrl-C to be heard."""

    def __init__(self) -> None:
        self.units, self.rate = 1, 0.0

    def timed(self, advance: Callable[[int], int], units: int) -> None:
        began = time.monotonic()
        done = advance(units)
        seconds = max(time.monotonic() - began, 1e-5)
        self.rate = done / seconds or self.rate
        if done == units or seconds > SLICE:
            self.units = max(1, math.ceil(done * SLICE / seconds))


def _duration(seconds: float) -> str:
    for unit, length in ("days", 86_400), ("hours", 3600), ("minutes", 60):
        if seconds >= 2 * length:
            return f"{float(f'{seconds / length:.2g}'):,.0f} {unit}"
    return f"{max(seconds, 1):.0f} s"


@contextmanager
def _signals_held(wanted: bool) -> Iterator[list[int]]:
    """Hold Ctrl-C and SIGTERM, listing those that arrive, and deliver the first at the end.

    A second one is delivered at once.
    """
    caught: list[int] = []
    handlers = {}
    if wanted and threading.current_thread() is threading.main_thread():
        handlers = {number: signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)}
    handlers = {n: old for n, old in handlers.items() if old not in (None, signal.SIG_IGN)}

    def restore() -> None:
        for number, old in handlers.items():
            signal.signal(number, old)

    def hold(number: int, _: Any) -> None:
        caught.append(number)
        restore()

    for number in handlers:
        signal.signal(number, hold)
    try:
        yield caught
    finally:
        restore()
        if caught:
            signal.raise_signal(caught[0])
