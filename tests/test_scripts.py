import csv
import runpy
import sys
from pathlib import Path

import pytest

import jaxmc


@pytest.fixture
def script(monkeypatch, capsys, tmp_path):
    monkeypatch.chdir(tmp_path)

    def run(line):
        name, *_ = words = line.split()
        monkeypatch.setattr(sys, "argv", words)
        try:
            runpy.run_path(
                str(Path(__file__).parent.parent / "scripts" / name), run_name="__main__"
            )
        except SystemExit as stop:
            return stop.code, capsys.readouterr().out
        return 0, capsys.readouterr().out

    return run


def test_a_sweep_skips_what_is_done(script):
    assert script("sweep.py paths --sizes 3 --seeds 0 1 -o table.csv")[0] == 0
    status, out = script("sweep.py paths --sizes 3 4 --seeds 0 1 -o table.csv")
    assert (status, [line[:7] for line in out.splitlines()]) == (0, ["paths 4"] * 2)
    rows = list(csv.DictReader(Path("table.csv").read_text().splitlines()))
    assert [row["size"] + row["seed"] for row in rows] == ["30", "31", "40", "41"]
    assert float(rows[3]["log_value"]) == jaxmc.count_paths(jaxmc.grid(4), seed=1).log_value
    assert [path.name for path in Path().iterdir()] == ["table.csv"]


def test_a_sweep_leaves_another_file_alone(script):
    Path("mine.csv").write_text("a,b\n1,2\n")
    assert script("sweep.py paths --sizes 3 -o mine.csv")[0] == 2
    assert Path("mine.csv").read_text() == "a,b\n1,2\n"


def test_the_original_table(script):
    _, out = script("original_table.py --runs 4 --sizes 3")
    mean = float(out.splitlines()[2].split("|")[2])
    assert mean == pytest.approx(184, rel=4 * 0.03 / 2)
    assert Path("original_table.png").read_bytes().startswith(b"\x89PNG")


def test_a_quick_part_of_the_calibration(script, monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parent.parent / "scripts")
    status, out = script("calibration.py hard --seeds 1 --only shocks_to_rooms planted_word")
    assert (status, "| All |  | 2 | 2 of 2 |" in out) == (False, True)
