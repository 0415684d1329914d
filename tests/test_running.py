"""What goes wrong around a command: full disks, closed pipes, forks and files in the way."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from support import command, run

TRIANGLE = "a,b\nb,c\nc,a\n"


def test_standard_input_is_not_overwritten(tmp_path):
    (path := tmp_path / "g.csv").write_text(TRIANGLE)
    with path.open() as file:
        result = run("trees", "-", "-o", path, stdin=file)
    assert (result.returncode, path.read_text()) == (2, TRIANGLE)
    assert "is the input" in result.stderr


@pytest.mark.parametrize("job", [("count", "queens:4"), ("trees", "grid:2")])
@pytest.mark.parametrize("released", [True, False])
def test_another_run_s_checkpoint_is_not_overwritten(cli, job, released):
    if released:
        shutil.copy(Path(__file__).with_name("stored") / "format1-checkpoint.npz", "run.npz")
    else:
        assert cli("count", "queens:5", "--rel-error", 0.1, "--checkpoint", "run.npz").status == 0
    before = Path("run.npz").read_bytes()
    result = cli(*job, "-o", "run.npz")
    assert (result.status, Path("run.npz").read_bytes()) == (2, before)
    assert "run.npz is the checkpoint" in result.err


@pytest.mark.parametrize("name", ["out.csv", "out.npz"])
def test_a_replaced_file_keeps_its_mode(cli, name):
    (path := Path(name)).touch(0o600)
    for count in 1, 2:  # over an empty file, and over an earlier output
        size = path.stat().st_size
        assert cli("trees", "grid:2", "-n", count, "-o", path).status == 0
        assert (path.stat().st_mode & 0o777, path.stat().st_size > size) == (0o600, True)


# Output that fails as it is written, and output that waits in a buffer until the end.
PRINTING = pytest.mark.parametrize("arguments", ["trees - -n 5000", "info -", "--help"])


def printing_to(file, arguments):
    result = subprocess.run(
        command(*arguments.split()), input=TRIANGLE, stdout=file, stderr=subprocess.PIPE, text=True
    )
    return result.returncode, result.stderr


@PRINTING
@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs /dev/full")
def test_standard_output_on_a_full_disk(arguments):
    with Path("/dev/full").open("w") as full:
        status, said = printing_to(full, arguments)
    assert (status, said) == (2, "jaxmc: cannot write standard output: No space left on device\n")


@PRINTING
def test_a_closed_pipe(arguments):
    reading, writing = os.pipe()
    os.close(reading)
    with os.fdopen(writing) as pipe:
        assert printing_to(pipe, arguments) == (141, "")


def test_a_cache_entry_that_was_cut_short_is_replaced(tmp_path):
    names = [name for name in os.environ if "COMPILATION_CACHE" not in name]
    environment = {name: os.environ[name] for name in names} | {"XDG_CACHE_HOME": str(tmp_path)}
    arguments = "trees", "grid:3", "-n", 1000, "--seed", 0
    first = run(*arguments, env=environment)
    entries = list(tmp_path.rglob("*-cache"))
    assert entries
    for entry in entries:
        os.truncate(entry, 20)
    second = run(*arguments, env=environment)
    assert (second.stdout, second.stderr.count("\n")) == (first.stdout, first.stderr.count("\n"))
    assert all(entry.stat().st_size > 20 for entry in entries)


FORKING = """
import multiprocessing, jaxmc

JOBS = [
    lambda: jaxmc.sample_trees(jaxmc.grid(3), 1000),
    lambda: jaxmc.sample_trees(jaxmc.grid(3), 2),
    lambda: jaxmc.count(jaxmc.models.queens(5)),
    lambda: jaxmc.density_of_states(jaxmc.models.ising(4)),
    lambda: jaxmc.count_paths(jaxmc.grid(5)),
]

def work(job):
    try:
        JOBS[job]()
    except RuntimeError as error:
        return str(error)

def in_a_fork(jobs):
    with multiprocessing.get_context("fork").Pool(1) as pool:
        print(*pool.map_async(work, jobs).get(120), sep="\\n")

in_a_fork([0])
work(0)
in_a_fork(range(len(JOBS)))
"""


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux forks by default")
def test_a_fork_after_sampling_names_spawn():
    result = subprocess.run([sys.executable, "-c", FORKING], capture_output=True, text=True)
    before, *after = result.stdout.splitlines()
    assert (before, ["spawn" in said for said in after]) == ("None", [True] * 5)


ONE_CORE = """
import time
import jaxmc
from user_models import bits

for rel_error in 0.5, 0.02:  # the first run compiles, which XLA does on any cores
    began = time.process_time(), time.monotonic()
    jaxmc.tail_probability(bits(60), at_least=55, seed=0, rel_error=rel_error, threads=1)
print((time.process_time() - began[0]) / (time.monotonic() - began[1]))
"""


def test_one_thread_uses_one_core():
    """A busy machine can only lower the ratio, and a second thread would take it to 1.6."""
    cores = subprocess.check_output([sys.executable, "-c", ONE_CORE], cwd=Path(__file__).parent)
    assert float(cores) < 1.2
