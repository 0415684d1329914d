"""Time the main jobs on every schedule, and rewrite their tables on the benchmark page.

    python -m benchmarks.accelerator

It needs a checkout with only the dependencies, and takes a few minutes. `jaxmc compare` checks the
results of the schedules.
"""

import platform
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

import jax
import numpy as np

import jaxmc
from benchmarks.bits import model as bits
from benchmarks.tables import figure, table, write_section
from jaxmc import models
from jaxmc.backends.devices import usable_cores
from jaxmc.chains.placement import place_walks
from jaxmc.chains.schedule import Schedule
from jaxmc.compare import find_schedules

TIME_LIMITS = {"native": 6, "vmap": 6, "cuda": 20}  # seconds for one estimate
WARM_UP_LIMIT = 30  # the same while all jobs compile together
TREE_SECONDS = 1
MANY_TREES = 10**12

type Estimator = Callable[..., Any]


def list_estimators() -> dict[str, Estimator]:
    count, dos, tail = jaxmc.count, jaxmc.density_of_states, jaxmc.tail_probability
    normals = models.gaussian(lambda x: x.sum() / 10, 100)
    paths = jaxmc.count_paths
    return {
        "`paths grid:10`": partial(count, models.faces(10), None),
        "`paths grid:26`": partial(count, models.faces(26), None),
        "`paths grid:46`": partial(count, models.faces(46), None),
        "`paths grid:6 --model edges`": partial(
            paths, jaxmc.grid(6), model="edges", rel_error=0.02
        ),
        "`paths grid:14 --model frontier`": partial(paths, jaxmc.grid(14), model="frontier"),
        "`dos ising:16`": partial(dos, models.ising(16)),
        "`dos ising:64`": partial(dos, models.ising(64)),
        "`dos potts:20 --q 10`": partial(dos, models.potts(20, q=10), rel_error=0.02),
        "`count queens:27`": partial(count, models.queens(27)),
        "`count sudoku:9`": partial(count, models.sudoku(9)),
        "`tail bits.py:model --at-least 177`": partial(tail, bits, at_least=177),
        "A sum of 100 normals, beyond 6 s.d.": partial(tail, normals, at_least=6, rel_error=0.02),
        "`reliability grid:10`": partial(jaxmc.reliability, jaxmc.grid(10), rel_error=0.003),
    }


def list_tree_requests() -> dict[str, tuple[jaxmc.Graph, dict[str, Any]]]:
    mesh = jaxmc.grid(31)
    weights = np.random.default_rng(0).lognormal(size=mesh.num_edges)
    return {
        "mesh10": (jaxmc.grid(9), {}),
        "mesh32": (mesh, {}),
        "mesh100": (jaxmc.grid(99), {}),
        "k100": (jaxmc.complete(100), {}),
        "mesh32_lognormal": (mesh, {"weight": weights}),
        "mesh32, Aldous-Broder": (mesh, {"method": "aldous-broder"}),
    }


def time_estimate(
    estimator: Estimator, schedule: str, limit: float, **options: Any
) -> float | None:
    """Return the seconds of a run, or None if it passes the limit."""
    start = time.perf_counter()
    try:
        estimator(seed=0, schedule=schedule, max_time=limit, **options)
    except jaxmc.NotConverged:
        return None
    return time.perf_counter() - start


def format_time(estimator: Estimator, schedule: str) -> str:
    if schedule == "cuda" and estimator.keywords.get("model") == "frontier":
        return "runs on vmap"
    seconds = time_estimate(estimator, schedule, TIME_LIMITS[schedule])
    return f"over {TIME_LIMITS[schedule]}" if seconds is None else figure(seconds)


def compile_estimate(estimator: Estimator, schedule: str) -> None:
    """Run through every phase. Under `cuda` the chains, and so the code, depend on the error."""
    options = {} if schedule == "cuda" else {"rel_error": 0.3}
    time_estimate(estimator, schedule, WARM_UP_LIMIT, **options)


def find_automatic_schedule(estimator: Estimator) -> str:
    """Return the schedule on which `auto` starts the job."""
    try:
        result = estimator(seed=0, max_time=0.01)
    except jaxmc.NotConverged as failure:
        result = failure.result
    if isinstance(result, jaxmc.Reliability):
        return "native" if result.backend == "cpu" else Schedule.choose().name
    return result.settings["schedule"]


def measure_tree_rate(graph: jaxmc.Graph, seconds: float, **options: Any) -> float:
    """Return trees a second on the host, after a first batch that compiles."""
    batches = jaxmc.iter_trees(graph, MANY_TREES, seed=0, **options)
    next(batches)
    start, count = time.perf_counter(), 0
    while time.perf_counter() < start + seconds:
        count += len(next(batches))
    return count / (time.perf_counter() - start)


def tabulate_estimates(schedules: list[str]) -> str:
    estimators = list_estimators()
    jobs = [(each, schedule) for each in estimators.values() for schedule in schedules]
    with ThreadPoolExecutor(usable_cores()) as executor:
        list(executor.map(lambda job: compile_estimate(*job), jobs))
    rows = []
    for name, estimator in estimators.items():
        cells = [format_time(estimator, schedule) for schedule in schedules]
        error = f"{100 * estimator.keywords.get('rel_error', 0.01):g}%"
        rows.append([name, error, *cells, find_automatic_schedule(estimator)])
        print(*rows[-1], flush=True)
    return table(["Seconds", "Error", *schedules, "`auto` takes"], rows)


def tabulate_trees(schedules: list[str]) -> str:
    rows = []
    for name, (graph, options) in list_tree_requests().items():
        rates = [measure_tree_rate(graph, TREE_SECONDS, schedule=x, **options) for x in schedules]
        automatic = place_walks("auto", None, graph.num_nodes, MANY_TREES).name
        rows.append([name, *map(figure, rates), automatic])
        print(*rows[-1], flush=True)
    return table(["Trees a second", *schedules, "`auto` takes"], rows)


def main() -> None:
    start = time.perf_counter()
    schedules, _ = find_schedules("auto")
    tables = [tabulate_estimates(schedules), tabulate_trees(schedules)]
    devices = jax.local_devices()
    summary = (
        f"Measured on {len(devices)} x {devices[0].device_kind} beside {usable_cores()} CPU cores, "
        f"with Python {platform.python_version()} and JAX {jax.__version__}, in one run of "
        f"{time.perf_counter() - start:.0f} s."
    )
    write_section("accelerator", "\n\n".join([summary, *tables]) + "\n")


if __name__ == "__main__":
    main()
