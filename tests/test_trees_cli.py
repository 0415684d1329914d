import csv
import runpy
import sys
from pathlib import Path

import numpy as np
import pytest
from support import strict_json

import jaxmc

ROADS = "source,target,lanes\na,b,1\nb,c,2\na,c,3\nc,=d,1\n"


def table(text):
    return list(csv.DictReader(text.splitlines()))


def edges_by_tree(text):
    trees = {}
    for row in table(text):
        trees.setdefault(row["tree"], set()).add(row["source"] + row["target"])
    return list(trees.values())


def test_centrality_is_exact_and_weighted(cli):
    Path("roads.csv").write_text(ROADS)
    result = cli("centrality", "roads.csv", "--weight", "lanes", "-o", "out.csv", "--json")
    assert strict_json(result.out)["method"] == "exact"
    rows = table(Path("out.csv").read_text())
    assert [float(row["probability"]) for row in rows] == pytest.approx([5 / 11, 8 / 11, 9 / 11, 1])
    assert rows[3] == {"source": "c", "target": "'=d", "probability": "1", "stderr": "0"}


def test_sampled_centrality_is_that_of_the_library(cli):
    options = "--method", "sampled", "--error", 0.05, "--seed", 1, "--json"
    fields = strict_json(cli("centrality", "grid:2", *options).out)
    expected = jaxmc.edge_probabilities(jaxmc.grid(2), method="sampled", error=0.05, seed=1)
    assert (fields["values"], fields["count"]) == (expected.values.tolist(), expected.count)


def test_weights_and_conditions_reach_the_sampler(cli):
    Path("roads.csv").write_text(ROADS + "b,=d,1e-30\n")
    options = "-n", 50, "--weight", "lanes", "--include", "b,a", "--exclude", 1
    assert edges_by_tree(cli("trees", "roads.csv", *options).out) == [{"ab", "ac", "c'=d"}] * 50


def test_arborescences(cli):
    Path("arcs.txt").write_text("a b\nb c\nc a\n")
    result = cli("trees", "arcs.txt", "--directed", "--root", "b", "-n", 9)
    assert edges_by_tree(result.out) == [{"ab", "ca"}] * 9


def test_a_forest_as_npz(cli):
    Path("split.txt").write_text("0 1\n1 2\n0 2\n3 4\n")
    assert cli("trees", "split.txt", "--forest", "-n", 7, "-o", "out.npz").status == 0
    with np.load("out.npz") as saved:
        assert saved["edges"].shape == (7, 3)


def test_parallel_edges_are_told_apart(cli):
    Path("twice.txt").write_text("a b\nb a\n")
    rows = table(cli("trees", "twice.txt", "--multigraph", "-n", 50, "--seed", 1).out)
    assert {row["edge"] for row in rows} == {"0", "1"}


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("trees roads.csv --directed", "give a root"),
        ("trees roads.csv --include a", "A,B"),
        ("trees roads.csv --exclude a,z", "unknown node 'z'"),
        ("centrality roads.csv --error 0", "error"),
        ("centrality roads.csv -o out.npz", ".csv"),
    ],
)
def test_bad_options_get_one_line(cli, arguments, cause):
    Path("roads.csv").write_text(ROADS)
    result = cli(*arguments.split())
    assert (result.status, result.out, result.err.count("\n")) == (2, "", 1)
    assert cause in result.err


def test_the_cover_time_script(capsys, monkeypatch):
    monkeypatch.setattr(sys, "argv", ["cover_times.py", "--largest", "800", "--walks", "100"])
    runpy.run_path(str(Path(__file__).parents[1] / "scripts/cover_times.py"), run_name="__main__")
    ratios = [
        float(line.split(" +- ")[0].split()[-1])
        for line in capsys.readouterr().out.splitlines()[1:]
    ]
    assert len(ratios) == 16
    assert all(1 < ratio < 3 for ratio in ratios[:12])
    assert all(0.05 < ratio < 0.3 for ratio in ratios[12:])
