"""`count_paths` on any graph: what may be asked, and how a run of populations behaves."""

import gc
import itertools
import math
import shutil
from collections import Counter
from pathlib import Path

import jax
import networkx as nx
import numpy as np
import pytest
import scipy.stats
from hypothesis import given, settings
from support import ALARM, GRID_PATHS, agrees, law_agrees, quick, strict_json
from test_path_methods import questions

import jaxmc
from jaxmc.paths import batch, trials
from jaxmc.reference.paths import paths_between

STORED = Path(__file__).with_name("stored")
GRID, ENDS = jaxmc.grid(7), (9, 54)  # too many paths for one population, yet counted exactly
LIMITS = {"growth": {"max_length": 24}, "frontier": {}}
DIAMOND = [(0, 2), (2, 1), (0, 3), (3, 1)]


def clique(n):
    return list(itertools.combinations(range(n), 2))


def across_clique(n):
    return sum(math.perm(n - 2, k) for k in range(n - 1))


def in_series(piece, copies, name):
    """Copies of a graph whose ends are 0 and 1, joined end to end from "s" to "t"."""
    joints = ["s", *(f"{name}{i}" for i in range(1, copies)), "t"]
    return [
        tuple(joints[i + node] if node in (0, 1) else f"{name}{i}.{node}" for node in edge)
        for i in range(copies)
        for edge in piece
    ]


def sampled(model, **options):
    return jaxmc.count_paths(GRID, *ENDS, model=model, **LIMITS[model], **options)


@pytest.fixture(scope="module")
def exact():
    return {model: jaxmc.count_paths(GRID, *ENDS, **limit) for model, limit in LIMITS.items()}


@settings(quick, max_examples=100)
@given(questions())
def test_every_question_agrees_with_enumeration(question):
    graph, source, target, least, most = question
    lengths = {"length": least} if least == most else {"max_length": most}
    kinds = {"all_pairs": source is None, "any_target": source is not None and target is None}
    result = jaxmc.count_paths(graph, source, target, **lengths, **kinds, seed=0)
    paths = [path for path in paths_between(graph, source, target) if least < len(path) <= most + 1]
    if result.proposals:  # it is a grid, by chance
        assert agrees(result, len(paths))
        return
    by_length = dict(zip(result.density.levels, np.exp(result.density.log_count), strict=True))
    assert result.exact == len(paths)
    assert by_length == pytest.approx(Counter(len(path) - 1 for path in paths))
    assert all(tuple(path) in paths or tuple(path[::-1]) in paths for path in result.examples)


TWO_CLIQUES = [edge for name in "ab" for edge in in_series(clique(12)[1:], 1, name)]
TWO_BRANCHES = in_series(clique(6), 5, "k") + in_series(DIAMOND, 28, "d")
LATTICE = nx.DiGraph(nx.grid_2d_graph(60, 60).edges)


@pytest.mark.parametrize(
    ("graph", "ends", "lengths", "count"),
    [
        (nx.Graph(TWO_CLIQUES), "st", {}, 19_728_200),
        (nx.Graph(TWO_BRANCHES), "st", {}, 65**5 + 2**28),
        (nx.complete_graph(8), (0, 1), {"length": 7}, 720),
        (nx.complete_graph(60), (0, 1), {}, across_clique(60)),
        (nx.DiGraph([(0, 1), (0, 2), (1, 2), (1, 3), (2, 3)]), (0, 3), {}, 3),
        (nx.DiGraph([(0, 1), (2, 1)]), (0, 2), {}, 0),
        (nx.DiGraph(clique(200)), (0, 199), {"length": 100}, math.comb(198, 99)),
        (LATTICE, [(0, 0), (59, 59)], {}, math.comb(118, 59)),
        (jaxmc.grid(6), (), {"length": 48}, 111_712),  # OEIS A001184
        (jaxmc.grid(30), (), {"length": 201}, 0),  # the grid is bipartite
        (jaxmc.grid(600), (0, 3 * 601 + 3), {"max_length": 7}, 20),  # 721,200 edges in all
        (nx.path_graph(3), (0, 2), {"max_length": 1}, 0),
        (nx.path_graph(3), (0, 2), {"length": 9}, 0),
        (nx.path_graph(3), (1, 1), {"length": 2}, 0),
        (nx.path_graph(3), (1, 1), {"max_length": 0}, 1),
    ],
)
def test_cheap_counts_are_exact(graph, ends, lengths, count):
    result = jaxmc.count_paths(graph, *ends, **lengths)
    assert (result.exact, result.rel_error, str(result)) == (count, 0, f"exactly {count}")


def test_self_avoiding_walks():
    walks = jaxmc.count_paths(jaxmc.grid(142), 71 * 143 + 71, any_target=True, length=71, seed=0)
    assert agrees(walks, 4190893020903935054619120005916)  # OEIS A001411
    assert {len(set(walk)) for walk in walks.examples} == {72}


def test_a_branch_that_the_guides_despise_is_counted():
    """Half of the paths cross a grid. Walks favour a clique beside it, by a factor past 1e40."""
    room = nx.relabel_nodes(nx.grid_2d_graph(7, 7), {(0, 0): 0, (6, 6): 1})
    graph = nx.Graph(in_series(room.edges, 2, "g") + in_series(clique(21), 1, "k"))
    count = GRID_PATHS[6, 6] ** 2 + across_clique(21)
    result = jaxmc.count_paths(graph, "s", "t", seed=0, rel_error=0.05)
    assert agrees(result, count)
    assert not agrees(result, across_clique(21))


@pytest.mark.parametrize("model", LIMITS)
def test_sampled_counts_agree_in_all_and_by_length(model, exact):
    result, truth = sampled(model, seed=0), exact[model].density
    assert result.exact is None
    assert agrees(result, exact[model].exact)
    assert result.density.levels.tolist() == truth.levels.tolist()
    assert law_agrees(result.density.log_count, result.density.stderr, np.exp(truth.log_count))
    edges = nx.Graph(GRID.edges.tolist())
    assert len(result.examples) == 10
    assert all(nx.is_simple_path(edges, p) and (p[0], p[-1]) == ENDS for p in result.examples)


def test_errors_are_the_size_of_the_deviations(exact):
    runs = [sampled("growth", seed=seed, rel_error=0.05) for seed in range(20)]
    z = np.array([(run.log_value - exact["growth"].log_value) / run.rel_error for run in runs])
    low, high = scipy.stats.chi2(len(z)).interval(1 - ALARM)
    assert low < (z**2).sum() < high
    assert not low < ((3 * z) ** 2).sum() < high
    merged = jaxmc.merge(runs)
    assert merged.rel_error < runs[0].rel_error / 3
    assert agrees(merged, exact["growth"].exact)


def test_a_run_that_is_stopped_at_every_slice_ends_the_same(tmp_path, monkeypatch):
    options = {"seed": 2, "rel_error": 0.005, "threads": 1}
    usual, path, stops = sampled("growth", **options), tmp_path / "run.npz", 0
    monkeypatch.setattr("jaxmc.multicanonical.driver.SAVE_EVERY", -1)
    monkeypatch.setattr("jaxmc.multicanonical.driver.SAVING_SHARE", -1)
    monkeypatch.setattr(batch, "SLICE", 2**21)

    def stop(*_, calls=itertools.count()):  # noqa: B008
        if next(calls) % 2:
            raise InterruptedError

    while True:
        try:  # the checkpoint decides the method, though `auto` would count exactly
            model = "auto" if stops else "growth"
            again = jaxmc.count_paths(
                GRID, *ENDS, max_length=24, model=model, checkpoint=path, progress=stop, **options
            )
            break
        except InterruptedError:
            stops += 1
    assert stops > 3
    assert (again.log_value, again.rel_error) == (usual.log_value, usual.rel_error)
    assert jaxmc.load(path).examples == usual.examples
    with pytest.raises(jaxmc.InputError, match="another job"):
        jaxmc.count_paths(GRID, *ENDS, max_length=22, checkpoint=path)
    with pytest.raises(jaxmc.InputError, match="another job"):
        jaxmc.merge([usual, jaxmc.count_paths(GRID, *ENDS, max_length=22, model="growth")])


def test_an_exact_count_is_kept_in_its_checkpoint(tmp_path):
    for _ in range(2):
        jaxmc.count_paths(nx.complete_graph(30), 0, 1, checkpoint=tmp_path / "run.npz")
    assert jaxmc.merge([tmp_path / "run.npz"] * 2).exact == across_clique(30)


@pytest.mark.parametrize(
    ("model", "graph", "target"),
    [("cycles", nx.petersen_graph(), 7), ("routes", nx.complete_multipartite_graph(4, 4, 4), 5)],
)
def test_a_retired_model_resumes_its_checkpoint(model, graph, target, tmp_path):
    """0.1.0 chose these models, and was stopped near an error of 0.1%, after over 3e7 proposals."""
    for name in "auto", model:
        path = shutil.copy(STORED / f"format1-{model}.npz", tmp_path)
        result = jaxmc.count_paths(graph, 0, target, model=name, checkpoint=path, rel_error=0.05)
        assert result.rel_error < 0.002
        assert agrees(result, jaxmc.count_paths(graph, 0, target).exact)


def test_heavy_tails_are_refused(monkeypatch):
    """Growth cannot fill a grid. Its counts are then far too low, though they seem precise."""
    monkeypatch.setattr(trials, "LAST_SIZE", trials.FIRST_SIZE)
    with pytest.raises(jaxmc.NotConverged, match="heavy-tailed"):
        jaxmc.count_paths(jaxmc.grid(10), model="growth", seed=0, rel_error=0.5)


def test_paths_that_are_never_found_are_not_called_zero(monkeypatch):
    monkeypatch.setattr(trials, "LAST_SEARCH", trials.FIRST_SIZE)
    with pytest.raises(jaxmc.NotConverged, match="no such path was found"):
        jaxmc.count_paths(nx.complete_bipartite_graph(4, 8), 0, 1, length=10, model="frontier")


def test_graphs_leave_nothing_behind_and_share_compiled_code():
    def count(seed):
        graph = nx.random_regular_graph(3, 60 + 2 * seed, seed)
        jaxmc.count_paths(graph, 0, 1, max_length=12, model="growth", rel_error=0.5, seed=0)
        gc.collect()
        client = jax.extend.backend.get_backend()
        return len(client.live_executables()), len(jax.live_arrays())

    first = count(0)
    assert [count(seed) for seed in range(1, 4)] == [first] * 3


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"max_length": -1}, "max_length must be at least 0"),
        ({"length": -2}, "length must be at least 0"),
        ({"length": 2.5}, "length must be an integer"),
        ({"length": 5, "max_length": 4}, "more than max_length"),
        ({"all_pairs": True, "source": 0}, "no source and no target"),
        ({"any_target": True}, "need a source"),
        ({"any_target": True, "source": 0, "target": 1}, "and no target"),
        ({"max_length": 4, "model": "edges"}, "paths of all lengths"),
        ({"all_pairs": True, "model": "faces"}, "paths of all lengths"),
        ({"model": "cycles"}, "only resumes"),
        ({"max_length": 4, "samples": 10}, "keep samples"),
        ({"graph": jaxmc.grid(60), "model": "frontier"}, "past the limit of 4,096"),
        ({"graph": jaxmc.grid(600), "all_pairs": True}, "within reach"),
    ],
)
def test_bad_questions_are_refused(arguments, cause):
    with pytest.raises(jaxmc.InputError, match=cause):
        jaxmc.count_paths(**{"graph": jaxmc.grid(2)} | arguments)


@pytest.mark.parametrize(
    ("lines", "options", "count"),
    [
        ("l 2\nt 1 2", "", 3),
        ("l 2\nt 1 2", "--length 3", 2),
        ("l 2\nt 1 2", "--any-target", 9),
        ("l 1\nt 1 2", "--all-pairs", 6),
        ("l 2", "", 18),
        ("l 2", "--source 3 --target 4 --max-length 3", 5),
    ],
)
def test_a_competition_file_gives_the_ends_and_the_limit(cli, lines, options, count):
    edges = "".join(f"e {u + 1} {v + 1}\n" for u, v in clique(4))
    Path("k4.col").write_text(f"p edge 4 6\n{edges}{lines}\n")
    assert cli("paths", "k4.col", *options.split()).out == f"exactly {count}\n"


def test_a_file_that_names_a_missing_end_is_refused(cli):
    Path("bad.col").write_text("p edge 2 1\ne 1 2\nl 2\nt 1 7\n")
    result = cli("paths", "bad.col")
    assert (result.status, result.out) == (2, "")
    assert "7" in result.err.splitlines()[-1]


def test_the_command_gives_the_count_for_each_length(cli):
    result = cli("paths", "complete:5", "--source", 0, "--target", 1, "--by-length", "--json")
    fields = strict_json(result.out)
    assert (fields["exact"], fields["levels"]) == ("16", [1, 2, 3, 4])
    assert np.exp(fields["log_count"]) == pytest.approx([1, 3, 6, 6])
