"""The time to a given error, as whole commands with nothing cached, beside the peers."""

import json
import math
import os
import subprocess
import sys
import time
from collections.abc import Callable, Iterable
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from statistics import mean, median
from typing import Any

import numpy as np

from benchmarks import estimate_peers, exact
from benchmarks.memory import megabytes
from benchmarks.rates import ising_rate
from benchmarks.tables import figure, table

Figures = dict[str, Any]

BITS = Path(__file__).with_name("bits.py")


def jobs() -> dict[str, tuple[float, Any]]:
    """Each command's relative error and the log of its exact answer."""
    paths = {side: exact.log_of(count) for side, count in exact.GRID_PATHS.items()}
    loose = {"magic:5": 0.02, "magic:6": 0.05}
    return {
        **{f"paths grid:{side}": (0.01, paths[side]) for side in (6, 10, 12, 16, 26)},
        "paths grid:32": (0.05, paths[32]),
        **{f"paths grid:{side} --model edges": (0.01, paths[side]) for side in (3, 4, 5, 6)},
        "paths grid:1x1x1x1x1": (0.01, exact.log_of(exact.HYPERCUBE_PATHS)),
        **{f"count {k}": (loose.get(k, 0.01), exact.log_of(n)) for k, n in exact.SOLUTIONS.items()},
        "dos ising:16": (0.01, exact.ising_log_counts(16)),
        "dos ising:32": (0.02, exact.ising_log_counts(32)),
        "tail bits.py:model --at-least 177": (0.02, exact.bits_tail(200, 177)),
    }


def command(job: str, *options: object) -> Figures:
    """Its JSON object, with the whole process's time and memory."""
    words = [word.replace(BITS.name, str(BITS)) for word in job.split()]
    arguments = [sys.executable, "-m", "jaxmc", *words, *map(str, options), "--json"]
    cold = os.environ | {"JAX_ENABLE_COMPILATION_CACHE": "false"}
    began = time.perf_counter()
    with subprocess.Popen(
        arguments, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, env=cold
    ) as process:
        fields = json.load(process.stdout)
        usage = os.wait4(process.pid, 0)[2]
    return fields | {"whole": time.perf_counter() - began, "megabytes": megabytes(usage)}


def deviations(run: Figures, truth: Any) -> tuple[np.ndarray, np.ndarray]:
    """The errors of a run's logarithms, and their standard errors."""
    if "log_value" in run:
        return np.array([run["log_value"] - truth]), np.array([run["rel_error"]])
    full = np.isfinite(truth)
    logs, errors = (np.array(run.get(name, truth), float)[full] for name in ("log_count", "stderr"))
    return logs - truth[full], errors


def rms(runs: Iterable[Figures], truth: Any) -> float:
    return math.sqrt(mean(np.mean(deviations(run, truth)[0] ** 2) for run in runs))


def measure(job: str, error: float, truth: Any, seeds: int) -> Figures:
    print(f"timing {job}", file=sys.stderr)
    runs = [command(job, "--rel-error", error, "--seed", seed) for seed in range(seeds)]
    return {
        "error": error,
        "seconds": median(run["whole"] for run in runs),
        "slowest": max(run["whole"] for run in runs),
        "rms": rms(runs, truth),
        "worst": max(np.max(abs(np.divide(*deviations(run, truth)))) for run in runs),
        "proposals": median(run["proposals"] for run in runs),
        "megabytes": max(run["megabytes"] for run in runs),
    }


def isolated(
    function: Callable[..., Figures], *arguments: Iterable[Any], at_once: int = 1
) -> list[Figures] | str:
    """A peer's runs, or why it was skipped."""
    with ProcessPoolExecutor(at_once, get_context("spawn"), max_tasks_per_child=1) as pool:
        try:
            return list(pool.map(function, *arguments))
        except ImportError as error:
            return f"skipped: {error.name} is not installed"


def race(trials: int, seeds: int) -> Figures:
    """flatwalk for a fixed number of trials, and then jaxmc until its rms error is no larger."""
    print("timing flatwalk", file=sys.stderr)
    truth = exact.ising_log_counts(16)
    theirs = isolated(estimate_peers.flatwalk_ising, [16] * 2, [trials] * 2, range(2), at_once=2)
    if isinstance(theirs, str):
        return {"skipped": theirs}
    goal = rms(theirs, truth)
    for error in 0.08 / 1.5 ** np.arange(12):
        ours = [
            command("dos ising:16", "--rel-error", error, "--seed", s, "--threads", 1)
            for s in range(seeds)
        ]
        if rms(ours, truth) <= goal:
            break
    return {
        "version": theirs[0]["version"],
        "rate": mean(run["proposals"] / run["seconds"] for run in theirs),
        "flatwalk": {"rms": goal, "seconds": mean(run["seconds"] for run in theirs)},
        "jaxmc": {"rms": rms(ours, truth), "seconds": median(run["whole"] for run in ours)},
    }


def run(seeds: int = 3, trials: int = 10**9, only: str = "") -> tuple[str, Figures]:
    """The tables as markdown, and their data."""
    ours = {job: measure(job, *aim, seeds) for job, aim in jobs().items() if only in job}
    sides = [side for side in (6, 10, 12) if f"paths grid:{side}" in ours]
    exactly = isolated(estimate_peers.graphillion_paths, sides)
    (plain,) = isolated(estimate_peers.reference_ising, [16], [10**6])
    results = {
        "jobs": ours,
        "graphillion": exactly
        if isinstance(exactly, str)
        else dict(zip(sides, exactly, strict=True)),
        "race": race(trials, 2 * seeds),
        "rates": {
            "jaxmc, all cores": ising_rate(),
            "jaxmc, one core": ising_rate(threads=1),
            "the CPU reference": plain["proposals"] / plain["seconds"],
        },
    }
    return markdown(results, seeds), results


def markdown(results: Figures, seeds: int) -> str:
    race, exactly, jobs = results["race"], results["graphillion"], results["jobs"]
    heads = "Command", "Asked", "Seconds", "Slowest", "Rms error", "Worst, in s.e."
    rows = [
        [
            f"`{job}`",
            f"{row['error']:.0%}",
            *(figure(row[name]) for name in ("seconds", "slowest")),
            f"{row['rms']:.1%}",
            f"{row['worst']:.1f}",
            f"{row['proposals']:.1e}",
            figure(row["megabytes"]),
        ]
        for job, row in jobs.items()
    ]
    rates = results["rates"] | ({"flatwalk, one core": race["rate"]} if "rate" in race else {})
    parts = [
        f"Whole commands, over {seeds} seeds. Seconds and proposals are medians.",
        table([*heads, "Proposals", "Peak MB"], rows),
        "Proposals on the 16 x 16 Ising model, once compiled:",
        table(
            ["", "A second", "ns each"],
            [[k, f"{v:.2e}", figure(1e9 / v)] for k, v in rates.items()],
        ),
    ]
    if "skipped" in race:
        parts.append(f"flatwalk was {race['skipped']}.")
    else:
        ours, theirs = race["jaxmc"], race["flatwalk"]
        parts.append(
            f"On one core, flatwalk {race['version']} took {figure(theirs['seconds'])} s to an rms "
            f"error in ln g of {theirs['rms']:.3f} on that model. jaxmc's whole command, on one "
            f"thread, took {figure(ours['seconds'])} s to {ours['rms']:.3f}: "
            f"{theirs['seconds'] / ours['seconds']:.0f} times sooner."
        )
    if isinstance(exactly, str):
        parts.append(f"Graphillion was {exactly}.")
    elif exactly:
        rows = [
            [
                f"grid:{side}",
                *(
                    figure(x[k])
                    for x in (row, jobs[f"paths grid:{side}"])
                    for k in ("seconds", "megabytes")
                ),
            ]
            for side, row in exactly.items()
        ]
        parts += [
            f"Graphillion {next(iter(exactly.values()))['version']} counts paths exactly:",
            table(["Paths", "Graphillion, s", "MB", "jaxmc to 1%, s", "MB"], rows),
        ]
    return "\n\n".join(parts) + "\n"
