"""Every kernel compiled for an H100: no loop waits for the host, and none launches too much.

`.ci/run` runs this apart from the other tests, since it needs what `.ci/h100-packages` installs.
"""

import re
from dataclasses import replace
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.experimental import topologies
from test_cuda_schedule import BUILT_IN_MODELS, make_common_cause_model, sample_briefly
from test_kernels import GRAPH, KERNELS

import jaxmc
from benchmarks import h100, launches
from jaxmc.backends.cuda import nvrtc, self_test
from jaxmc.backends.cuda.compiler.kernel import KERNEL_NAME
from jaxmc.backends.cuda.launch import map_chains
from jaxmc.backends.cuda.target import H100
from jaxmc.chains.schedule import Schedule
from jaxmc.chains.walks import CHUNK, UNROLLED
from jaxmc.multicanonical.metropolis import LOCAL_STRIDE

MOST_A_STEP = 3
MAX_LAUNCHES_PER_CALL = 12
WALKS = "wilson", "weighted wilson", "aldous-broder"
ONE_SITE = "faces", "ising", "potts", "sudoku", "queens", "magic"


@pytest.mark.parametrize("name", KERNELS)
def test_vmap_launches(name):
    _, (kernel, arguments), _ = KERNELS[name]()
    call = h100.launches(kernel, *arguments)
    assert call.loops
    assert not call.waits, str(call)
    if name in WALKS:
        (chunk,) = call.loops
        (turn,) = chunk.loops
        assert len(chunk) / CHUNK + len(turn) / UNROLLED <= MOST_A_STEP, str(call)
    elif name in ONE_SITE:
        (sample,) = call.loops[0].loops
        assert not sample.loops, str(call)
        assert len(sample) <= MOST_A_STEP * LOCAL_STRIDE, str(call)
    elif name.startswith("packed"):
        (sample,) = call.loops[0].loops
        (turn,) = sample.loops
        assert len(sample) <= 20, str(call)
        assert len(turn) <= 5, str(call)


OPTIONS = {"schedule": "vmap", "seed": 0, "rel_error": 0.2}
JOBS = {
    "growth": partial(jaxmc.count_paths, GRAPH, model="growth"),
    "frontier": partial(jaxmc.count_paths, GRAPH, model="frontier"),
    "reliability": partial(jaxmc.reliability, GRAPH),
    "exploration": lambda **options: jaxmc.tail_probability(
        jaxmc.models.gaussian(jnp.sum, 40), at_least=20, **options
    ),
    "auxiliary bias": lambda **options: jaxmc.tail_probability(
        make_common_cause_model(), at_least=8, **options
    ),
}


@pytest.mark.parametrize("name", ["growth", "frontier", "reliability", "exploration"])
def test_no_vmap_call_of_a_whole_job_waits_for_the_host(name):
    with h100.record_calls() as recording:
        JOBS[name](**OPTIONS)
    assert recording.calls
    for call in recording.calls:
        assert not (found := call.compile_for_h100()).waits, str(found)


def count_generated_kernels(recording):
    """Return the most that any call launches. A call with one must have no loop around it."""
    counts = []
    for call in recording.calls:
        found = call.compile_for_h100()
        counts.append(sum(KERNEL_NAME in name for name in found.names))
        assert not counts[-1] or (not found.loops and len(found) <= MAX_LAUNCHES_PER_CALL), str(
            found
        )
    return max(counts)


@pytest.mark.parametrize("name", BUILT_IN_MODELS)
def test_a_cuda_call_of_a_built_in_model_is_one_kernel(name):
    model = replace(BUILT_IN_MODELS[name]())
    recording = launches.record_emulated(lambda seed, schedule: sample_briefly(model, schedule, 2))
    assert count_generated_kernels(recording) == 1


@pytest.mark.parametrize("name", ["reliability", "exploration", "auxiliary bias"])
def test_every_cuda_call_of_a_whole_job_is_one_kernel(name):
    recording = launches.record_emulated(partial(JOBS[name], rel_error=0.2))
    assert count_generated_kernels(recording) == 1


@pytest.mark.parametrize("thread_count", self_test.STATE_SIZES)
def test_the_self_test_compiles(thread_count):
    words = np.zeros((self_test.CHAIN_COUNT, self_test.STATE_SIZES[thread_count]), np.uint32)
    function = jax.jit(partial(self_test._compare_schedules, H100, thread_count))
    found = h100.Call.from_arguments(function, words).compile_for_h100()
    assert sum(KERNEL_NAME in name for name in found.names) == 1


def test_a_launch_on_two_cards_compiles_without_collectives():
    cards = topologies.get_topology_desc(
        "h100", "cuda", target_config=h100.DESCRIPTION, topology="1x1x2"
    ).devices
    schedule = Schedule(native=False, threads=1, devices=tuple(cards), target=H100)

    def double_rows(_, rows):
        return map_chains(lambda row, *_: (2 * row, (), ()), rows, target=H100)[0]

    sharding = jax.NamedSharding(jax.sharding.Mesh(np.array(cards), "devices"), jax.P("devices"))
    rows = jax.ShapeDtypeStruct((2, 64, 100), np.int32, sharding=sharding)
    text = schedule.jit(double_rows).lower(rows).compile().as_text()
    assert nvrtc.CUSTOM_CALL in text
    assert not re.search("all-(gather|reduce|to-all)|collective-", text)


def test_paths_across_26_cells_make_few_launches_and_round_trips():
    traffic = launches.JOBS["`paths grid:26`"]()
    assert traffic.launch_count <= 5000
    assert traffic.round_trip_count <= 500


@pytest.mark.parametrize("options", [{}, {"method": "aldous-broder"}, {"weight": range(1, 41)}])
def test_a_batch_of_trees_makes_few_launches(options):
    assert 0 < launches.measure_trees(GRAPH, 64, **options).launch_count <= 10


def test_a_wait_for_the_host_is_seen(monkeypatch):
    monkeypatch.setitem(h100.COMPILER_OPTIONS, "gpu", {"xla_gpu_enable_command_buffer": "FUSION"})
    _, (kernel, arguments), _ = KERNELS["own model"]()
    assert h100.launches(kernel, *arguments).waits
