import csv
import math
import os
import select
import signal
import subprocess
import sys
from pathlib import Path

import networkx as nx
import numpy as np
import pytest
from support import command, run, strict_json

import jaxmc

RING = "01 1\n1 b\nb c\nc 01\n"
ALWAYS = {"seed", "seconds", "backend", "version"}


def test_trees_as_csv_carry_the_labels(cli):
    Path("ring.txt").write_text(RING)
    result = cli("trees", "ring.txt", "-n", 5, "--start", 10, "-o", "out.csv", "--json")
    fields = strict_json(result.out)
    assert (result.status, fields["count"], fields["method"]) == (0, 5, "wilson")
    assert set(fields) >= ALWAYS
    rows = list(csv.DictReader(Path("out.csv").read_text().splitlines()))
    assert len(rows) == 15
    for number in range(10, 15):
        tree = nx.Graph((r["source"], r["target"]) for r in rows if r["tree"] == str(number))
        assert nx.is_tree(tree)
        assert set(tree) == {"01", "1", "b", "c"}
    again = cli("trees", "ring.txt", "-n", 5, "--start", 10, "--seed", fields["seed"])
    assert again.out == Path("out.csv").read_text()


def test_trees_as_npz_are_those_of_the_library(cli):
    assert cli("trees", "grid:2x3", "-n", 20_000, "--seed", 3, "-o", "out.npz").status == 0
    trees = jaxmc.sample_trees(jaxmc.grid(2, 3), 20_000, seed=3)
    with np.load("out.npz") as saved:
        assert np.array_equal(saved["edges"], trees.edges)
        assert np.array_equal(saved["graph_edges"], trees.graph.edges)
        assert saved["labels"].tolist() == list(range(12))


def test_labels_cannot_run_as_formulas(cli):
    Path("odd.txt").write_text("=1+1 -5\n-5 @x\n")
    rows = list(csv.reader(cli("trees", "odd.txt").out.splitlines()))
    assert {label for row in rows[1:] for label in row[1:]} == {"'=1+1", "-5", "'@x"}


def test_paths(cli):
    fields = strict_json(cli("paths", "grid:3", "--seed", 0, "--json").out)
    estimate = jaxmc.count_paths(jaxmc.grid(3), seed=0)
    assert set(fields) >= ALWAYS | {"log_value", "rel_error", "converged", "proposals"}
    assert (fields["log_value"], fields["converged"]) == (estimate.log_value, True)
    assert cli("paths", "grid:3", "--seed", 0, "--source", 0, "--target", 15).out == f"{estimate}\n"


@pytest.mark.parametrize(
    ("value", "error", "text"),
    [
        (math.log(5.758e8), 0.01, "5.76e8 ± 1.0%"),
        (1000 * math.log(10) - 1e-5, 0.2, "1.0e1000 ± 20%"),
    ],
)
def test_estimates_print_as_many_digits_as_they_have(value, error, text):
    about = {
        "name": "",
        "converged": True,
        "proposals": 1,
        "seeds": (0,),
        "backend": "",
        "seconds": 0,
    }
    assert str(jaxmc.Estimate(log_value=value, rel_error=error, **about)) == text


def test_an_unconverged_run_prints_no_number(cli):
    result = cli("paths", "grid:10", "--max-time", 0.001)
    assert (result.status, result.out) == (3, "")
    assert "not converged" in result.err
    result = cli("paths", "grid:10", "--max-time", 0.001, "--json")
    fields = strict_json(result.out)
    assert (result.status, fields["converged"], fields["log_value"]) == (3, False, None)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("trees split.txt", "2 components, of 3 and 2 nodes"),
        ("trees broken.txt", "line 2"),
        ("trees missing.txt", "missing.txt"),
        ("trees grid:big", "grid:6"),
        ("trees grid:99999999", "limit"),
        ("trees grid:2 -n 0", "--count"),
        ("trees grid:2 --colour", "--colour"),
        ("trees grid:2 -o out.xlsx", ".csv or .npz"),
        ("trees grid:2 -o nowhere/out.csv", "cannot write"),
        ("trees ring.csv -o ring.csv", "is the input"),
        ("paths ring.csv --source 01 --target z", "unknown node 'z'"),
        ("paths ring.csv --source 01 --target B", "did you mean 'b'"),
    ],
)
def test_bad_input_gets_one_line(cli, arguments, cause):
    Path("split.txt").write_text("0 1\n1 2\n0 2\n3 4\n")
    Path("broken.txt").write_text("0 1\n2\n1 2\n")
    Path("ring.csv").write_text(RING)
    result = cli(*arguments.split())
    assert (result.status, result.out, result.err.count("\n")) == (2, "", 1)
    assert cause in result.err
    assert Path("ring.csv").read_text() == RING


def test_a_log_gets_plain_lines(cli, monkeypatch):
    monkeypatch.setattr("jaxmc.cli.output.LOG_EVERY", 0.1)
    result = cli("paths", "grid:10", "--rel-error", 1e-5, "--max-time", 1)
    assert " s: " in result.err
    assert "\x1b" not in result.err


@pytest.mark.parametrize(
    "arguments",
    [
        "paths grid:30",
        "trees grid:1x500000 -n 2 --method aldous-broder -o old.csv",  # hours for each tree
    ],
)
def test_a_terminal_gets_a_bar_and_ctrl_c_loses_nothing(arguments, tmp_path):
    pty = pytest.importorskip("pty")
    (tmp_path / "old.csv").write_text("precious")
    screen, terminal = pty.openpty()
    environment = os.environ | {"TERM": "xterm"}
    with subprocess.Popen(
        command(*arguments.split()), stderr=terminal, cwd=tmp_path, env=environment
    ) as process:
        try:
            shown = b""
            while b"0:00:02" not in shown:
                assert select.select([screen], [], [], 120)[0]
                shown += os.read(screen, 4096)
            process.send_signal(signal.SIGINT)
            assert process.wait(60) == 130
        finally:
            process.kill()
            os.close(screen)
            os.close(terminal)
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [
        ("old.csv", "precious")
    ]


def test_output_does_not_depend_on_the_hash_seed(tmp_path):
    (tmp_path / "ring.txt").write_text(RING)
    arguments = "trees", tmp_path / "ring.txt", "-n", 9, "--seed", 1
    first, second = (run(*arguments, env=os.environ | {"PYTHONHASHSEED": x}) for x in "12")
    assert first.stdout == second.stdout
    assert first.stdout.count("\n") == 28


def test_help_and_the_reference_do_without_jax():
    modules = "jaxmc.cli.main, jaxmc.reference.paths, jaxmc.reference.wang_landau"
    subprocess.run(
        [sys.executable, "-c", f"import sys, {modules}; assert 'jax' not in sys.modules"],
        check=True,
    )


def test_ctrl_c_in_a_garbage_collector_callback_still_stops_the_command(tmp_path):
    (tmp_path / "slow.py").write_text(
        "import gc, signal, time\n"
        "def interrupt_once(*_):\n"
        "    gc.callbacks.remove(interrupt_once)\n"
        "    raise KeyboardInterrupt\n"
        "signal.signal(signal.SIGINT, signal.default_int_handler)\n"
        "gc.callbacks.append(interrupt_once)\n"
        "gc.collect()\n"
        "for _ in range(1000):\n"
        "    time.sleep(0.01)\n"
    )
    result = subprocess.run(command("count", "slow.py:model"), cwd=tmp_path, capture_output=True)
    assert (result.returncode, result.stderr) == (130, b"jaxmc: interrupted\n")
