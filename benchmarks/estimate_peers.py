"""The other tools' runs on jaxmc's counting jobs, each in a process of its own."""

import itertools
import math
import time
from importlib.metadata import version
from typing import Any

import numpy as np

from benchmarks.memory import peak_megabytes

WALKERS = 256  # with 1,024, flatwalk was far less accurate for the same work


def _usage(began: float, package: str, **figures: Any) -> dict[str, Any]:
    about = {"seconds": time.perf_counter() - began, "megabytes": peak_megabytes()}
    return figures | about | {"version": version(package)}


def flatwalk_ising(side: int, trials: int, seed: int) -> dict[str, Any]:
    """Its batched Wang-Landau driver. A walker's row holds its spins and then its energy."""
    from flatwalk import Bin1D, WLConfig, WLDriver

    began, n, rng = time.perf_counter(), side * side, np.random.default_rng(seed)
    sites, walker = np.arange(n).reshape(side, side), np.arange(WALKERS)
    around = np.stack([np.roll(sites, by, axis).ravel() for by in (1, -1) for axis in (0, 1)])

    def energy(rows: np.ndarray) -> np.ndarray:
        return rows[:, n]

    def flip(rows: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        site, new = rng.integers(n, size=WALKERS), rows.copy()
        spin = rows[walker, site]
        new[:, n] += 2 * spin * rows[walker, around[:, site]].sum(0, np.int16)
        new[walker, site] = -spin
        return new, np.zeros(WALKERS)

    spins = rng.choice([-1, 1], (WALKERS, n))
    rows = np.column_stack([spins, -(spins[:, None] * spins[:, around[:2]]).sum((1, 2))])
    driver = WLDriver(WLConfig(Bin1D(-2 * n - 2, 2 * n + 2, n + 1), ln_f_final=1e-12))
    result = driver.run_batched(
        rows.astype(np.int16), energy, energy, flip, WALKERS, max_trials=trials, rng=rng
    )
    logs = np.where(result.visited, result.g, -np.inf)
    log_count = logs - np.logaddexp.reduce(logs) + n * math.log(2)
    return _usage(began, "flatwalk", log_count=log_count.tolist(), proposals=result.t_total)


def graphillion_paths(side: int) -> dict[str, Any]:
    from graphillion import GraphSet

    import jaxmc

    grid, began = jaxmc.grid(side), time.perf_counter()
    GraphSet.set_universe([(u + 1, v + 1) for u, v in grid.edges.tolist()], traversal="as-is")
    count = GraphSet.paths(1, grid.num_nodes).len()
    return _usage(began, "graphillion", log_value=math.log(count))


def reference_ising(side: int, steps: int) -> dict[str, Any]:
    """The CPU reference's rate. Its state is the spins, as an integer, and their energy."""
    from jaxmc.reference.wang_landau import wang_landau

    proposals, n = itertools.count(), side * side

    def flip(state: tuple[int, int], rng: np.random.Generator) -> tuple[int, int]:
        next(proposals)
        (spins, energy), site = state, int(rng.integers(n))
        beside = (site - site % side + (site + step) % side for step in (1, -1))
        others = (site + side) % n, (site - side) % n, *beside
        unlike = sum((spins >> site ^ spins >> other) & 1 for other in others)
        return spins ^ 1 << site, energy + 8 - 4 * unlike

    began, rng = time.perf_counter(), np.random.default_rng(0)
    wang_landau((0, -2 * n), flip, lambda state: state[1], rng, steps, final_log_f=1)
    return _usage(began, "jaxmc", proposals=next(proposals))
