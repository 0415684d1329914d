"""The launches and the round trips to the host that whole jobs make under `cuda` on an H100.

    .ci/h100-packages
    JAX_PLATFORMS=cpu python -m benchmarks.launches

Each job is emulated with an eighth of the card's chains, to an error at which each chain does the
same work. Its calls are then compiled for the card. This rewrites the table on the benchmark page.
"""

import math
import os
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple
from unittest.mock import patch

import jaxmc
from benchmarks import h100
from benchmarks.tables import table, write_section
from jaxmc import models
from jaxmc.backends.cuda.target import EMULATION_VARIABLE, H100
from jaxmc.chains.schedule import Schedule
from jaxmc.multicanonical.job import Job
from jaxmc.multicanonical.kernels.packed import Packed
from jaxmc.multicanonical.metropolis import Metropolis
from jaxmc.multicanonical.runs.placement import choose_chain_count

REL_ERROR = 0.01
CHAIN_DIVISOR = 8


@dataclass(frozen=True)
class MockH100:
    platform = "gpu"

    def memory_stats(self) -> dict[str, int]:
        return {"bytes_limit": 60 * 2**30}


class Traffic(NamedTuple):
    chain_count: int
    launch_count: int
    round_trip_count: int


def record_emulated(job: Callable[..., object]) -> h100.Recording:
    # Calls are cut to a fifth of a second, in which a card does what emulation does in a minute.
    with (
        patch.dict(os.environ, {EMULATION_VARIABLE: "1"}),
        patch("jaxmc.multicanonical.driver.SLICE", 60),
        h100.record_calls() as recording,
    ):
        job(seed=0, schedule="cuda")
    return recording


def measure_estimate(estimator: Callable[..., object], model: jaxmc.Model) -> Traffic:
    model = replace(model)  # with nothing compiled
    card = Schedule(native=False, threads=1, devices=(MockH100(),), target=H100)
    kernel = Packed.if_faster(model) or Metropolis(model)
    chain_count = choose_chain_count(model, Job("", model.binning), kernel, card, REL_ERROR)
    options = {
        "chains": chain_count // CHAIN_DIVISOR,
        "rel_error": REL_ERROR * math.sqrt(CHAIN_DIVISOR),
    }
    recording = record_emulated(partial(estimator, model, **options))
    return Traffic(chain_count, recording.count_launches(), recording.round_trip_count)


def measure_trees(graph: jaxmc.Graph, count: int, **options: object) -> Traffic:
    recording = record_emulated(partial(jaxmc.sample_trees, graph, count, **options))
    return Traffic(count, recording.count_launches(), recording.round_trip_count)


JOBS = {
    "`paths grid:26`": lambda: measure_estimate(partial(jaxmc.count, level=None), models.faces(26)),
    "`dos ising:16`": lambda: measure_estimate(jaxmc.density_of_states, models.ising(16)),
    "`count queens:12`": lambda: measure_estimate(jaxmc.count, models.queens(12)),
    "A batch of trees of mesh32": lambda: measure_trees(jaxmc.grid(31), 4096),
}


def main() -> None:
    rows = [[name, *(f"{each:,}" for each in measure())] for name, measure in JOBS.items()]
    write_section("launches", table(["Job", "Chains", "Launches", "Round trips"], rows) + "\n")


if __name__ == "__main__":
    main()
