"""Which schedule `auto` takes, and with how many chains. A mock stands in for the GPU."""

import os
import subprocess
import sys
from dataclasses import dataclass, replace

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxmc
from jaxmc import models
from jaxmc.backends.cuda import self_test
from jaxmc.backends.cuda.target import H100
from jaxmc.chains import hosts
from jaxmc.chains import schedule as schedule_module
from jaxmc.chains.ensemble import usual_count
from jaxmc.chains.placement import place_walks
from jaxmc.chains.runner import Runner
from jaxmc.chains.schedule import Schedule
from jaxmc.multicanonical.driver import Settings
from jaxmc.multicanonical.job import Job
from jaxmc.multicanonical.kernels.packed import Packed
from jaxmc.multicanonical.metropolis import Metropolis
from jaxmc.multicanonical.runs.placement import place_job


@dataclass(frozen=True)
class MockGpu:
    platform = "gpu"
    core_count = 132

    def memory_stats(self):
        return {"bytes_limit": 2**36}


VMAP = Schedule(native=False, threads=1, devices=(MockGpu(),))
CUDA = replace(VMAP, target=H100)


def place_model(model, accelerator, rel_error, chains=None):
    """Return the schedule's name and the chain count, beside a CPU of 16 cores."""
    settings = Settings.checked({"rel_error": rel_error, "schedule": "native"})
    settings = replace(settings, schedule=accelerator, instead=Schedule.host(16), is_automatic=True)
    kernel = Packed.if_faster(model) or Metropolis(model)
    schedule, count = place_job(model, Job("", model.binning), kernel, settings, chains)
    return schedule.name, count


@pytest.mark.parametrize("accelerator", [VMAP, CUDA], ids=["vmap", "cuda"])
def test_a_job_of_few_light_steps_stays_on_the_cpu(accelerator):
    queens, name = models.queens(8), accelerator.name
    assert place_model(queens, accelerator, 0.1)[0] == "native"
    assert place_model(queens, accelerator, 1e-4)[0] == name
    assert place_model(queens, accelerator, 0.1, chains=2**20) == (name, 2**20)
    assert place_model(models.faces(100), accelerator, 0.01)[0] == name


def test_cuda_chains_grow_with_the_job_until_they_fill_the_card():
    counts = [place_model(models.faces(26), CUDA, error)[1] for error in (0.02, 0.01, 1e-3, 1e-4)]
    assert counts[0] < counts[1] <= counts[2] == counts[3] < 2**15
    assert place_model(models.faces(100), CUDA, 1e-3)[1] == 32 * H100.multiprocessor_count


def test_vmap_gets_fewer_chains_for_long_trips_or_large_states():
    two_devices = replace(VMAP, devices=VMAP.devices * 2)
    cases = (100, 10**3), (100, 2**22), (100, 10**9), (2**24, 10**3)
    counts = [usual_count(two_devices, 256, *case) // 2 for case in cases]
    assert counts == [2**17, 2**14, 2**12, 2**8]


def test_a_model_that_does_not_compile_runs_on_vmap_with_a_warning():
    model = models.gaussian(lambda x: jnp.linalg.eigvalsh(x.reshape(2, 2))[0], 4)
    with pytest.warns(UserWarning, match="vmap schedule.*the operation eigh"):
        assert place_model(model, CUDA, 1e-4)[0] == "vmap"
    assert place_model(model, CUDA, 0.3)[0] == "native"  # with no warning, which would be an error


def test_hosts_with_different_schedules_take_one_chain_count(monkeypatch):
    monkeypatch.setattr(hosts, "count", lambda: 2)
    monkeypatch.setattr(hosts, "gather", lambda value: np.array([value, 4096]))
    assert {place_model(models.queens(8), each, 0.01)[1] for each in (VMAP, CUDA)} == {4096}


@pytest.mark.parametrize("accelerator", [VMAP, CUDA], ids=["vmap", "cuda"])
def test_a_few_trees_stay_on_the_cpu(monkeypatch, accelerator):
    monkeypatch.setattr(Schedule, "choose", lambda *_: accelerator)
    assert place_walks("auto", 2, size=1024, count=100).native
    assert place_walks("auto", 16, size=10**7, count=10**6).native
    assert place_walks(accelerator.name, 2, size=1024, count=100) is accelerator
    assert place_walks("auto", 2, size=1024, count=10**6) is accelerator


def test_many_trees_fill_the_lanes_of_vmap():
    assert Runner(VMAP, 0, size=1024, most=10**6).width == 2**17


@pytest.fixture
def mock_gpu(monkeypatch):
    monkeypatch.setattr(jax, "local_devices", lambda backend=None: [MockGpu()])
    monkeypatch.setattr(schedule_module, "find_device_target", lambda device: H100)


@pytest.mark.usefixtures("mock_gpu")
def test_auto_takes_cuda_only_if_the_self_test_passes(monkeypatch):
    monkeypatch.setattr(schedule_module, "find_self_test_failure", lambda *_: None)
    assert Schedule.choose("auto").name == "cuda"
    monkeypatch.setattr(schedule_module, "find_self_test_failure", lambda *_: "a wrong sum")
    with pytest.warns(UserWarning, match="vmap schedule, not cuda: a wrong sum"):
        assert Schedule.choose("auto").name == "vmap"


@pytest.mark.usefixtures("cuda")
def test_the_self_test_finds_a_wrong_kernel_and_keeps_only_a_pass(monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    schedule = Schedule.choose("cuda")
    arguments = schedule.target, schedule.devices[0]
    find_failure, map_chains = self_test.find_self_test_failure.__wrapped__, self_test.map_chains

    def lose_an_update(*arguments, **options):
        state, totals, outputs = map_chains(*arguments, **options)
        return state, totals.at[0].add(-1), outputs

    with monkeypatch.context() as patch:
        patch.setattr(self_test, "map_chains", lose_an_update)
        assert "its result is not vmap's" in find_failure(*arguments)
    assert find_failure(*arguments) is None
    monkeypatch.setattr(self_test, "map_chains", None)
    assert find_failure(*arguments) is None

    (entry,) = tmp_path.rglob("*.passed")
    entry.write_bytes(entry.read_bytes()[:-1])
    assert "the self-test failed" in find_failure(*arguments)


def test_cuda_without_a_gpu_or_a_compiler_is_rejected_with_the_cause(monkeypatch):
    monkeypatch.delenv("JAXMC_EMULATE_CUDA", raising=False)
    with jax.default_device(jax.devices("cpu")[0]):
        with pytest.raises(jaxmc.InputError, match="not an NVIDIA GPU"):
            jaxmc.sample_trees(jaxmc.grid(2), 2, schedule="cuda")
        monkeypatch.setenv("JAXMC_EMULATE_CUDA", "1")
        monkeypatch.setenv("CXX", "no-such-compiler")
        with pytest.raises(jaxmc.InputError, match=r"needs a C\+\+ compiler"):
            jaxmc.count(models.queens(4), schedule="cuda")


@pytest.mark.parametrize(("setting", "expected"), [(None, "false None"), ("true", "true true")])
def test_back_ends_start_without_preallocation_unless_the_user_asks(setting, expected):
    """The script prints the variable as JAX reads it, and as jaxmc leaves it."""
    script = """if True:
        import os, jax, jaxmc
        from jax._src import xla_bridge
        name, discover = "XLA_PYTHON_CLIENT_PREALLOCATE", xla_bridge.discover_pjrt_plugins
        def print_and_discover():
            print(os.environ.get(name), end=" ")
            discover()
        xla_bridge.discover_pjrt_plugins = print_and_discover
        jaxmc.sample_trees(jaxmc.grid(2), 2, method="determinant")
        print(os.environ.get(name))
    """
    environment = {name: value for name, value in os.environ.items() if "XLA_" not in name}
    environment |= {"JAX_PLATFORMS": "cpu"}
    if setting:
        environment["XLA_PYTHON_CLIENT_PREALLOCATE"] = setting
    output = subprocess.check_output([sys.executable, "-c", script], env=environment, text=True)
    assert output.strip() == expected
