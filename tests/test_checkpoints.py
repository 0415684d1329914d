import errno
import math
import os
import signal
import subprocess
import sys
import time
from dataclasses import replace
from pathlib import Path

import jax.numpy as jnp
import numpy as np
import pytest
from support import agrees, command, law_agrees, strict_json
from user_models import binomial, bits, gaussian

import jaxmc
from jaxmc.multicanonical import driver
from jaxmc.multicanonical.storage import Checkpoint, archive

JOB = {"at_least": 18, "rel_error": 0.03}


def outcome(result):
    examples = np.array(result.examples).tolist()
    return result.log_value, result.rel_error, result.proposals, result.diagnostics, examples


def phase_in(path):
    return Checkpoint.read(path).run["state"]["phase"]["kind"]


@pytest.fixture(scope="module")
def unbroken():
    estimate = jaxmc.tail_probability(bits(20), **JOB, seed=5, chains=200)
    assert agrees(estimate, 211 / 1048576)
    return estimate


@pytest.fixture
def finished(tmp_path):
    jaxmc.tail_probability(bits(20), **JOB, seed=5, chains=200, checkpoint=tmp_path / "run.npz")
    return tmp_path / "run.npz"


# Saves at every slice, and is killed as soon as it has saved in the given phase.
DOOMED = """
import os, sys
import jaxmc
from jaxmc.multicanonical import driver
from jaxmc.multicanonical.storage import Checkpoint
from user_models import bits

driver.SAVE_EVERY, driver.SAVING_SHARE, driver.SLICE = 0, 1e9, 1e-4
save, wanted = Checkpoint.save, sys.argv[2]

def save_then_die(self, *arguments):
    state = self.run["state"]
    phase = state["phase"] or {"kind": ""}
    moment = f"{phase['kind']}{len(phase.get('eras', ()))}"
    due = state["unfinished"]
    if moment == "equilibration0":  # as the scouts leave
        due = phase["trip"] and not state["watch"]
    if self.work > 100 and moment == wanted and due:
        save(self, *arguments)
        os.kill(os.getpid(), 9)

Checkpoint.save = save_then_die
jaxmc.tail_probability(bits(20), at_least=18, seed=5, chains=200, checkpoint=sys.argv[1])
"""


@pytest.mark.parametrize(
    ("moment", "way"),
    [("learning0", {}), ("equilibration0", {"schedule": "vmap"}), ("production2", {"threads": 3})],
)
def test_a_killed_run_resumes_to_the_same_result(unbroken, tmp_path, moment, way):
    path = tmp_path / "run.npz"
    killed = subprocess.run([sys.executable, "-c", DOOMED, path, moment], cwd=Path(__file__).parent)
    assert (killed.returncode, phase_in(path)) == (-signal.SIGKILL, moment[:-1])
    resumed = jaxmc.tail_probability(bits(20), **JOB, checkpoint=path, **way)
    assert (resumed.seed, resumed.chains) == (5, 200)
    assert outcome(resumed) == outcome(unbroken)


def test_runs_cut_short_by_the_clock_add_up(tmp_path):
    options = {"seed": 1, "rel_error": 0.003}
    expected, stops = jaxmc.count_paths(jaxmc.grid(4), **options), 0
    while True:
        try:
            limit = 0.01 * 1.5**stops
            result = jaxmc.count_paths(
                jaxmc.grid(4), **options, max_time=limit, checkpoint=tmp_path / "x"
            )
            break
        except jaxmc.NotConverged:
            stops += 1
    assert stops
    assert result.examples == expected.examples
    assert (result.log_value, result.proposals) == (expected.log_value, expected.proposals)


def test_a_finished_run_returns_at_once_and_a_smaller_error_extends_it(unbroken, finished):
    calls = []
    again = jaxmc.tail_probability(
        bits(20), **JOB, checkpoint=finished, progress=lambda *x: calls.append(x)
    )
    assert (outcome(again), calls) == (outcome(unbroken), [])
    assert outcome(jaxmc.load(finished)) == outcome(unbroken)
    longer = jaxmc.tail_probability(bits(20), at_least=18, checkpoint=finished)
    assert outcome(longer) == outcome(
        jaxmc.tail_probability(bits(20), at_least=18, seed=5, chains=200)
    )


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"at_least": 17}, "another job"),
        ({"model": bits(21, range(21))}, "another job"),
        ({"model": replace(bits(20), statistic=lambda x: (~x).sum())}, "another job"),
        ({"model": replace(bits(20), statistic=lambda x: x.sum() - x.all())}, "another job"),
        ({"seed": 6}, "seed 5, not 6"),
        ({"chains": 256}, "chains 200, not 256"),
    ],
)
def test_a_checkpoint_of_another_run_is_refused_and_kept(finished, change, cause):
    before = finished.read_bytes()
    with pytest.raises(jaxmc.InputError, match=rf"run\.npz .*{cause}"):
        jaxmc.tail_probability(**{"model": bits(20), **JOB, "checkpoint": finished} | change)
    assert finished.read_bytes() == before


def test_a_slightly_different_law_is_another_job(tmp_path):
    options = {"at_least": 3, "rel_error": 0.1, "seed": 0, "checkpoint": tmp_path / "run"}
    jaxmc.tail_probability(gaussian(), **options)
    with pytest.raises(jaxmc.InputError, match="another job"):
        jaxmc.tail_probability(replace(gaussian(), log_prob=lambda x: -x * x / 2.002), **options)


@pytest.mark.parametrize(
    "damage",
    [
        lambda x: x[: len(x) // 2],
        lambda x: b"",
        lambda x: x[:500] + b"damage" + x[506:],
        lambda x: b"notes",
    ],
)
def test_a_damaged_checkpoint_is_refused_and_kept(finished, damage):
    finished.write_bytes(damaged := damage(finished.read_bytes()))
    with pytest.raises(jaxmc.InputError, match=r"run\.npz is not a whole"):
        jaxmc.tail_probability(bits(20), **JOB, checkpoint=finished)
    assert finished.read_bytes() == damaged


def test_a_full_disk_leaves_the_last_checkpoint(finished, monkeypatch):
    def fail(file, record):
        file.write(b"half")
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    before = finished.read_bytes()
    monkeypatch.setattr(archive, "write", fail)
    with pytest.raises(jaxmc.InputError, match="No space left"):
        jaxmc.tail_probability(bits(20), at_least=18, checkpoint=finished)
    assert [path.read_bytes() for path in finished.parent.iterdir()] == [before]


def test_an_unwritable_checkpoint_fails_before_the_run(tmp_path):
    with pytest.raises(jaxmc.InputError, match="cannot write"):
        jaxmc.tail_probability(
            bits(20), **JOB, checkpoint=tmp_path / "no" / "x", progress=pytest.fail
        )


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_saves_the_run_and_is_then_delivered(tmp_path, monkeypatch, number):
    monkeypatch.setattr(driver, "SAVE_EVERY", 1e9)

    def interrupt(doing, _):
        if doing.startswith("sampling"):
            signal.raise_signal(number)

    usual = signal.signal(number, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            jaxmc.tail_probability(
                bits(20), **JOB, seed=0, checkpoint=tmp_path / "x", progress=interrupt
            )
        assert signal.getsignal(number) is signal.default_int_handler
    finally:
        signal.signal(number, usual)
    assert phase_in(tmp_path / "x") == "production"
    with pytest.raises(jaxmc.InputError, match="unfinished run"):
        jaxmc.load(tmp_path / "x")


def test_the_same_command_resumes_after_sigterm(tmp_path, cli):
    arguments = "paths", "grid:6", "--checkpoint", tmp_path / "run.npz", "--json"
    with subprocess.Popen(
        command(*arguments, "--rel-error", 1e-5), stderr=subprocess.DEVNULL
    ) as process:
        while process.poll() is None and not (tmp_path / "run.npz").exists():
            time.sleep(0.05)
        process.terminate()
    assert process.returncode == 130
    resumed = strict_json(cli(*arguments).out)
    assert resumed["seed"] == Checkpoint.read(tmp_path / "run.npz").seed
    assert resumed["converged"]


def test_results_load_as_they_were_saved(tmp_path, unbroken):
    unbroken.save(tmp_path / "x.npz")
    loaded = jaxmc.load(tmp_path / "x.npz")
    assert outcome(loaded) == outcome(unbroken)
    about = "seed", "settings", "backend", "version", "name", "chains"
    assert [getattr(loaded, name) for name in about] == [getattr(unbroken, name) for name in about]
    assert loaded.density.reweight(-5).mean == unbroken.density.reweight(-5).mean
    with np.load(tmp_path / "x.npz", allow_pickle=False) as plain:
        assert np.array_equal(plain["result.density.log_count"], unbroken.density.log_count)
    with pytest.raises(jaxmc.InputError, match="holds a result, not a checkpoint"):
        jaxmc.tail_probability(bits(20), **JOB, checkpoint=tmp_path / "x.npz")


def test_unusual_states_are_kept(tmp_path):
    def propose(key, state):
        return (bits(4).propose(key, state[0])[0], *state[1:]), 0.0

    model = replace(
        bits(4),
        init=lambda key: (jnp.zeros(4, bool), 1j, jnp.full(2, 1.5, jnp.bfloat16)),
        propose=propose,
        statistic=lambda state: state[0].sum(),
        describe=lambda state: (jnp.asarray(state[0]), *state[1:]),
    )
    for error in 0.1, 0.01:
        jaxmc.count(model, 4, seed=0, rel_error=error, checkpoint=tmp_path / "x")
    example = jaxmc.load(tmp_path / "x").examples[0]
    assert [part.tolist() for part in example] == [[True] * 4, 1j, [1.5, 1.5]]


def test_a_later_format_is_refused(tmp_path, unbroken, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(archive, "FORMAT", 99)
        unbroken.save(tmp_path / "x.npz")
    with pytest.raises(jaxmc.InputError, match="later version"):
        jaxmc.load(tmp_path / "x.npz")


def test_four_merged_runs_have_half_the_error():
    runs = [jaxmc.tail_probability(bits(20), **JOB, seed=seed) for seed in range(4)]
    merged = jaxmc.merge(runs)
    assert agrees(merged, 211 / 1048576)
    assert merged.rel_error / np.mean([run.rel_error for run in runs]) == pytest.approx(
        0.5, rel=0.3
    )
    assert (merged.seeds, merged.proposals) == ((0, 1, 2, 3), sum(run.proposals for run in runs))
    in_stages = jaxmc.merge([jaxmc.merge(runs[:2]), jaxmc.merge(runs[2:])])
    assert in_stages.log_value == pytest.approx(merged.log_value, abs=1e-9)


def test_merged_densities_agree():
    merged = jaxmc.merge(jaxmc.density_of_states(bits(20), seed=s, rel_error=0.1) for s in range(9))
    assert merged.rel_error < 0.04
    assert law_agrees(merged.log_probability, merged.stderr, binomial(20))


def test_merge_refuses_what_does_not_pool(unbroken):
    other = jaxmc.tail_probability(bits(20), at_least=17, seed=1, rel_error=0.1)
    for runs, cause in [
        ([unbroken, other], "another job"),
        ([unbroken, unbroken], "both have seed 5"),
        ([unbroken, replace(unbroken, converged=False)], "not converged"),
        ([], "no results"),
    ]:
        with pytest.raises(jaxmc.InputError, match=cause):
            jaxmc.merge(runs)


def test_merge_notices_a_run_that_is_off(unbroken):
    run = jaxmc.tail_probability(bits(20), **JOB, seed=6)
    right = run.density.jackknife
    biased = replace(right, log_unit=right.log_unit + math.log(1.5) * (right.binning.values >= 18))
    with pytest.raises(jaxmc.NotConverged, match="from the pool"):
        jaxmc.merge([unbroken, replace(run, density=replace(run.density, jackknife=biased))])
