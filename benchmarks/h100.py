"""Compile a kernel for an H100 on a machine that has none, and count what it would launch.

Nothing runs, so this gives counts and never a speed. It needs the packages that
`.ci/h100-packages` installs, and `JAX_PLATFORMS=cpu`.
"""

import re
import sys
import tempfile
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import cache, partial
from pathlib import Path
from typing import Any
from unittest.mock import patch

import jax
from jax.experimental import topologies

from jaxmc.backends.cuda import emulator, nvrtc
from jaxmc.backends.cuda.target import H100
from jaxmc.chains import cuda_runner, ensemble, schedule
from jaxmc.chains.fusing import COMPILER_OPTIONS
from jaxmc.cuts import contraction, estimator
from jaxmc.multicanonical import walkers
from jaxmc.multicanonical.observables import device_sums
from jaxmc.multicanonical.runs import precision

# What XLA would otherwise ask the driver, for the SXM5 card with 80 GB.
DESCRIPTION = """
platform_name: "CUDA"
device_description_str: "NVIDIA H100 80GB HBM3"
dnn_version_info { major: 9 minor: 10 patch: 0 }
gpu_device_info {
  cuda_compute_capability { major: 9 feature_extension: ACCELERATED_FEATURES }
  clock_rate_ghz: 1.98
  core_count: 132
  fpus_per_core: 128
  threads_per_warp: 32
  threads_per_block_limit: 1024
  threads_per_core_limit: 2048
  registers_per_block_limit: 65536
  registers_per_core_limit: 65536
  block_dim_limit_x: 2147483647
  block_dim_limit_y: 65535
  block_dim_limit_z: 65535
  shared_memory_per_block: 49152
  shared_memory_per_block_optin: 232448
  shared_memory_per_core: 233472
  l2_cache_size: 52428800
  device_memory_size: 84942979072
  memory_bandwidth: 3352320000000
  driver_version: "13.0.0"
  runtime_version: "13.0.0"
  compile_time_toolkit_version: "13.0.0"
}
"""
# The modules that call `jax.jit` for a job's calls as it runs, and those calls that are jitted
# on import.
JITTING_MODULES = {each.__name__ for each in (cuda_runner, precision, schedule, walkers)}
JITTED = [
    (contraction, "launch_contractions"),
    (device_sums, "_add_groups"),
    (ensemble, "_select_chains"),
    (estimator, "_sum_weights_on_device"),
]
THUNK = re.compile(r"^( *)\d+: k(\w+) +(?:\[.*?\] *)?(\S*)", re.MULTILINE)


@dataclass
class Launches:
    """What a call, or one turn of a loop with its condition, sends to the card."""

    names: list[str] = field(default_factory=list)  # of kernels and copies, outside inner loops
    loops: list["Launches"] = field(default_factory=list)
    waits: bool = False  # whether the host must read this loop's condition, or an inner loop's

    def __len__(self) -> int:
        return len(self.names)

    def __str__(self) -> str:
        lines = [f"{len(self)} launches{', waits' * self.waits}: {' '.join(self.names)}"]
        lines += ["  " + line for loop in self.loops for line in str(loop).splitlines()]
        return "\n".join(lines)


@dataclass(frozen=True)
class Call:
    """A jitted function with the shapes of its arguments, flattened."""

    function: Callable
    structure: Any
    leaves: tuple
    is_64_bit: bool

    @classmethod
    def from_arguments(cls, function: Callable, *arguments) -> "Call":
        leaves, structure = jax.tree.flatten(arguments)
        shapes = (
            jax.ShapeDtypeStruct(each.shape, jax.dtypes.canonicalize_dtype(each.dtype))
            if hasattr(each, "dtype")
            else each
            for each in leaves
        )
        return cls(function, structure, tuple(shapes), bool(jax.enable_x64.value))

    def compile_for_h100(self) -> Launches:
        """Return its launches. Both arms of a branch are counted."""
        leaves = [
            each.update(sharding=_card()) if isinstance(each, jax.ShapeDtypeStruct) else each
            for each in self.leaves
        ]
        jax.clear_caches()  # which may hold a trace with an emulated launch
        with (
            jax.enable_x64(self.is_64_bit),
            patch.object(emulator, "make_call", lambda _, *rest: nvrtc.make_call(H100, *rest)),
        ):
            lowered = self.function.lower(*jax.tree.unflatten(self.structure, leaves))
        jax.clear_caches()
        has_loops = nvrtc.CUSTOM_CALL not in lowered.as_text()
        with tempfile.TemporaryDirectory() as directory:
            lowered.compile(
                (COMPILER_OPTIONS["gpu"] if has_loops else {}) | {"xla_dump_to": directory}
            )
            # There is a second, "after_thunk_passes", if those passes change the sequence.
            dump = max(Path(directory).glob("*thunk_sequence*.txt"))
            return _parse(dump.read_text())


def launches(kernel, *arguments) -> Launches:
    """The launches of `kernel(False, *arguments)`, compiled as `Schedule.jit` would."""
    function = jax.jit(partial(kernel, False), donate_argnums=0)
    return Call.from_arguments(
        function, *jax.eval_shape(lambda *x: x, *arguments)
    ).compile_for_h100()


@dataclass
class Recording:
    """How often jobs made each call, and how often the host waited for a device's results."""

    calls: Counter[Call] = field(default_factory=Counter)
    round_trip_count: int = 0

    def count_launches(self) -> int:
        """Return the kernels and copies of all calls on an H100. None may have a loop."""
        total = 0
        for call, count in self.calls.items():
            found = call.compile_for_h100()
            assert not found.loops, str(found)
            total += count * len(found)
        return total


@contextmanager
def record_calls() -> Iterator[Recording]:
    """Record the jobs that run meanwhile. Their models must not have compiled anything yet."""
    recording, jit, collect = Recording(), jax.jit, schedule.Schedule.collect

    class Recorded:
        def __init__(self, function):
            self.function = function

        def __getattr__(self, name):
            return getattr(self.function, name)

        def __call__(self, *arguments, **named):
            results = self.function(*arguments, **named)
            if not any(isinstance(each, jax.core.Tracer) for each in jax.tree.leaves(results)):
                recording.calls[Call.from_arguments(self.function, *arguments)] += 1
            return results

    def record_jit(*arguments, **options):
        if sys._getframe(1).f_globals["__name__"] not in JITTING_MODULES:
            return jit(*arguments, **options)
        return Recorded(jit(*arguments, **options | {"compiler_options": None}))  # not the CPU's

    def record_collect(self, arrays):
        recording.round_trip_count += 1
        return collect(self, arrays)

    schedule._remembered.cache_clear()
    cuda_runner._compile_calls.cache_clear()
    with ExitStack() as stack:
        stack.enter_context(patch.object(jax, "jit", record_jit))
        stack.enter_context(patch.object(schedule.Schedule, "collect", record_collect))
        for module, name in JITTED:
            stack.enter_context(patch.object(module, name, Recorded(getattr(module, name))))
        yield recording


@cache
def _card():
    topology = topologies.get_topology_desc(
        "h100", "cuda", target_config=DESCRIPTION, topology="1x1x1"
    )
    return jax.sharding.make_single_device_sharding(topology.devices[0])


def _parse(dump: str) -> Launches:
    """Read XLA's list of thunks, in which indentation shows what holds what."""
    call = Launches()
    around = [(-1, call, False)]  # indentation, where launches count, whether in a CUDA graph
    for indent, kind, name in THUNK.findall(dump):
        while around[-1][0] >= len(indent):
            around.pop()
        _, here, in_graph = around[-1]
        if kind == "While":
            here.loops.append(here := Launches())
        elif kind not in {"CommandBuffer", "Conditional", "Sequential"}:
            here.names.append(name or kind)
        around.append((len(indent), here, in_graph or kind == "CommandBuffer"))
        if kind in {"While", "Conditional"} and not in_graph:
            for _, outer, _ in around:
                outer.waits = True
    return call
