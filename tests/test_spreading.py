"""Several CPU devices, and several processes on loopback, stand in for accelerators and hosts."""

import json
import os
import socket
import subprocess
import sys
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path

import numpy as np
import pytest
import spread_job
from support import command, strict_json
from user_models import bits

import jaxmc
from jaxmc.chains.schedule import Schedule
from jaxmc.cli import cluster

JOB = [sys.executable, spread_job.__file__]
ON_CPU = {"JAX_PLATFORMS": "cpu", "JAXMC_EMULATE_CUDA": "1"}


@pytest.fixture(scope="module")
def alone():
    found = spread_job.results("native")
    assert found["large"] == 256 * (2**25 - 1) > 2**32
    return json.loads(json.dumps(found))


@pytest.fixture
def unfinished(tmp_path):
    """A checkpoint from one device, left in production."""

    def stop(doing, _):
        if doing.startswith("sampling"):
            raise InterruptedError

    with pytest.MonkeyPatch.context() as patch, pytest.raises(InterruptedError):  # noqa: PT012
        patch.setattr("jaxmc.multicanonical.driver.SAVE_EVERY", 0)
        options = {"seed": 5, "chains": 200, "checkpoint": tmp_path / "run.npz", "progress": stop}
        jaxmc.tail_probability(bits(20), at_least=18, **options)
    return tmp_path / "run.npz"


def by_hand(rank):
    return {"JAX_NUM_PROCESSES": "2", "JAX_PROCESS_ID": str(rank)}


def open_mpi_5(rank):
    place = {"SIZE": 2, "RANK": rank, "LOCAL_RANK": rank}
    return {f"OMPI_COMM_WORLD_{name}": str(value) for name, value in place.items()}


@contextmanager
def two_hosts(*commands, launcher=by_hand, **options):
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = f"127.0.0.1:{free.getsockname()[1]}"
    job = {name: value for name, value in os.environ.items() if "proxy" not in name.lower()}
    job |= ON_CPU | {"JAX_COORDINATOR_ADDRESS": address, "JAX_COORDINATOR_BIND_ADDRESS": address}
    options |= {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with ExitStack() as stack:
        processes = []
        for rank, words in enumerate((commands * 2)[:2]):
            environment = job | launcher(rank)
            processes.append(
                stack.enter_context(subprocess.Popen(words, env=environment, **options))
            )
            stack.callback(processes[-1].kill)
        yield processes


def finish(processes):
    return [(*process.communicate(timeout=120), process.returncode) for process in processes]


@pytest.mark.parametrize(("schedule", "devices"), [("vmap", 4), ("cuda", 2)])
def test_devices_give_identical_results_and_resume_each_other(
    request, alone, unfinished, schedule, devices
):
    if schedule == "cuda":
        request.getfixturevalue("host_compiler")
    environment = os.environ | ON_CPU | {"JAX_NUM_CPU_DEVICES": str(devices)}
    found = json.loads(subprocess.check_output([*JOB, schedule, unfinished], env=environment))
    assert (found["results"], found["about"]["devices"]) == (alone, devices)


def test_hosts_give_identical_results_and_share_a_fresh_seed(alone, unfinished):
    with two_hosts([*JOB, "auto", unfinished]) as processes:
        first, second = (json.loads(out or err) for out, err, _ in finish(processes))
    assert first == second
    assert (first["results"], first["about"]["hosts"]) == (alone, 2)


@pytest.mark.usefixtures("host_compiler")
@pytest.mark.parametrize("arguments", [("trees", "grid:3", "-n", 99), ("count", "queens:6")])
def test_hosts_share_a_job_on_the_cuda_schedule(cli, arguments):
    arguments = *arguments, "--seed", 1, *(["--chains", 256, "--json"] * (arguments[0] == "count"))
    with two_hosts(command(*arguments, "--schedule", "cuda", "--distributed")) as processes:
        (actual, error, status), _ = finish(processes)
    assert status == 0, error
    expected = cli(*arguments, "--schedule", "native").out
    if "--json" in arguments:
        actual, expected = (strict_json(each)["log_value"] for each in (actual, expected))
    assert actual == expected


def test_one_host_writes_the_trees_under_open_mpi(cli):
    arguments = "trees", "grid:3", "-n", 99, "--seed", 1
    with two_hosts(command(*arguments, "--distributed"), launcher=open_mpi_5) as processes:
        (out, _, status), (nothing, _, other) = finish(processes)
    assert (out, nothing, status, other) == (cli(*arguments).out, "", 0, 0)


@pytest.mark.parametrize("victim", [0, 1])
def test_when_one_host_dies_the_other_exits_and_the_job_resumes(cli, victim):
    arguments = "paths", "grid:5", "--checkpoint", "run.npz", "--json"
    with two_hosts(command(*arguments, "--rel-error", 1e-5, "--distributed")) as processes:
        while not Path("run.npz").exists() and processes[0].poll() is None:
            time.sleep(0.05)
        processes[victim].kill()
        assert all(status != 0 and not out for out, _, status in finish(processes))
    resumed = strict_json(cli(*arguments).out)
    options = {name: resumed[name] for name in ("seed", "chains")}
    assert resumed["log_value"] == jaxmc.count_paths(jaxmc.grid(5), **options).log_value


def test_hosts_that_were_asked_different_things_refuse():
    commands = (command("trees", "grid:3", "--seed", seed, "--distributed") for seed in (1, 2))
    with two_hosts(*commands) as processes:
        ends = finish(processes)
    assert all(status != 0 for _, _, status in ends)
    assert any("must all be given the same" in err for _, err, _ in ends)


def test_distributed_without_a_job_is_refused(cli, monkeypatch):
    monkeypatch.setenv("JAX_NUM_PROCESSES", "2")
    result = cli("paths", "grid:3", "--distributed")
    assert (result.status, "srun or mpirun" in result.err) == (2, True)


@pytest.mark.parametrize(("visible", "taken"), [("0,1,2,3", 1), ("3", 0)])
def test_a_process_takes_the_gpu_of_its_rank_or_the_only_one_that_it_sees(visible, taken):
    variables = open_mpi_5(1) | {"CUDA_VISIBLE_DEVICES": visible}
    assert cluster._place(variables)["local_device_ids"] == taken


def test_everything_runs_where_jax_has_no_cpu_back_end(monkeypatch):
    """As under JAX_PLATFORMS=cuda. Here the CPU stands in for the one back end that is left."""
    graph = jaxmc.grid(3)

    def trees():
        options = {"weight": 1.5 ** np.arange(graph.num_edges), "seed": 1}
        methods = "wilson", "determinant"
        return [jaxmc.sample_trees(graph, 9, method=m, **options).edges.tolist() for m in methods]

    usual = trees()
    monkeypatch.setattr("jaxmc.chains.schedule.backends", lambda: {"cuda": None})
    assert not Schedule.choose("native").native
    assert trees() == usual
