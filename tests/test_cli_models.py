import math
from pathlib import Path

import numpy as np
import pytest
from support import strict_json

import jaxmc

SCRIPT = """
from user_models import bits
model = bits(20)
def make():
    return bits(4)
if __name__ == "__main__":
    raise SystemExit("run as a script")
"""


def test_count(cli):
    fields = strict_json(cli("count", "Queens:6", "--seed", 0, "--json").out)
    assert fields["log_value"] == jaxmc.count(jaxmc.models.queens(6), seed=0).log_value
    assert fields["diagnostics"]["round_trips"] >= 256
    assert {"rel_error", "converged", "proposals", "seed", "seconds", "backend", "version"} < set(
        fields
    )


def test_a_users_file(cli):
    Path("mine.py").write_text(SCRIPT)
    result = cli(
        "tail", "mine.py:model", "--at-least", 18, "--seed", 0, "--rel-error", 0.03, "--json"
    )
    fields = strict_json(result.out)
    assert abs(fields["log_value"] - math.log(211 / 2**20)) <= 4 * fields["rel_error"]
    assert cli("count", "mine.py:make", "--level", 2, "--seed", 0).out.endswith("%\n")


def test_dos_is_null_at_an_empty_level(cli):
    fields = strict_json(cli("dos", "ising:4", "--seed", 0, "--json", "-o", "dos.csv").out)
    assert (fields["levels"][:2], fields["converged"]) == ([-32, -28], True)
    assert [fields[name][1] for name in ("log_count", "log_probability", "stderr")] == [None] * 3
    table = np.genfromtxt("dos.csv", delimiter=",", names=True)
    assert table["log_count"].tolist() == [x for x in fields["log_count"] if x is not None]
    assert cli("dos", "ising:4", "--seed", 0).out.count("\n") == 16


def test_an_unconverged_dos_has_no_numbers_and_no_file(cli):
    result = cli("dos", "ising:4", "--max-time", 1e-4, "--json", "-o", "dos.npz")
    fields = strict_json(result.out)
    assert (result.status, fields["converged"], set(fields["log_count"])) == (3, False, {None})
    assert not list(Path().iterdir())


def test_merge(cli):
    for seed in 1, 2:
        cli("count", "queens:6", "--seed", seed, "-o", f"{seed}.npz")
    merged = strict_json(cli("merge", "1.npz", "2.npz", "-o", "both.npz", "--json").out)
    assert merged["log_value"] == jaxmc.load("both.npz").log_value
    assert merged["rel_error"] < 0.009
    again = cli("merge", "both.npz", "2.npz")
    assert (again.status, "both have seed 2" in again.err) == (2, True)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("count kings:8", "queens:27"),
        ("count queens", "queens:27"),
        ("count queens:3x3", "queens:27"),
        ("count queens:0", "at least 1"),
        ("count missing.py:model", "no file missing.py"),
        ("count mine.py:modle", "it has model"),
        ("count broken.py:model", "broken.py, line 2: ZeroDivisionError"),
        ("tail queens:6", "at_least"),
        ("count queens:6 -o nowhere/x.npz", "cannot write"),
        ("count queens:6 -o x.pdf", ".npz or .csv"),
        ("count queens:6 -o x.npz --checkpoint x.npz", "is the input or checkpoint"),
        ("count queens:6 --checkpoint mine.py", "mine.py is not a whole"),
        ("merge missing.npz", "cannot read missing.npz"),
    ],
)
def test_bad_input_gets_one_line(cli, arguments, cause):
    Path("mine.py").write_text(SCRIPT)
    Path("broken.py").write_text("x = 0\n1 / x\n")
    result = cli(*arguments.split())
    assert (result.status, result.out, result.err.count("\n")) == (2, "", 1)
    assert cause in result.err
    assert Path("mine.py").read_text() == SCRIPT


def test_thermal_averages_are_printed_saved_and_plotted(cli):
    assert "heat capacity" in cli("dos", "ising:4", "--seed", 0, "-T", "2:3:3", "-o", "dos.npz").out
    expected = jaxmc.load("dos.npz").reweight([2, 2.5, 3, 9])
    arguments = "reweight", "dos.npz", "-T", "2:3:3", "--temperature", 9
    assert strict_json(cli(*arguments, "--json").out)["m"] == expected.observables["m"].tolist()
    assert [cli(*arguments, "-o", name).status for name in ("t.csv", "t.png")] == [0, 0]
    table = np.genfromtxt("t.csv", delimiter=",", names=True)
    assert table["heat_capacity"].tolist() == (expected.variance / expected.temperature**2).tolist()
    assert Path("t.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize("text", ["warm", "0", "1:2:1", "1:2:3:4", "nan"])
def test_a_bad_temperature_is_refused_before_the_run(cli, text):
    result = cli("dos", "ising:64", "-T", text)
    assert (result.status, "temperature must be" in result.err) == (2, True)


def test_a_refused_temperature_loses_no_run(cli):
    Path("mine.py").write_text("from user_models import gaussian\nmodel = gaussian()")
    result = cli("dos", "mine.py:model", "--seed", 0, "--rel-error", 0.1, "-T", 0.01, "-o", "x.npz")
    assert (result.status, "it supports temperatures from" in result.err) == (2, True)
    assert jaxmc.load("x.npz").converged
