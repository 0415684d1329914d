import csv
import itertools
import math
from pathlib import Path

import networkx as nx
import numpy as np
import pytest
from scipy.stats import binom
from support import strict_json

import jaxmc
from jaxmc.cuts import contraction, estimator

CHANCES = np.array([1e-9, 1e-3, 0.1, 0.5, 0.9, 0.999])
# Twelve edges each, so that they share compiled code.
LOPSIDED = nx.MultiGraph(
    [*itertools.combinations(range(4), 2), (3, 4), (3, 4), (4, 5), (5, 6), (6, 4), (6, 6)]
)
LOPSIDED.add_node(7)
CUBE = nx.cubical_graph()


@pytest.fixture(autouse=True)
def short_rounds(monkeypatch):
    monkeypatch.setattr(estimator, "DRAWS", 2**11)


def enumerated(graph, terminals):
    """For each k, the share of the sets of k edges that part the terminals."""
    edges, cuts = list(graph.edges()), np.zeros(13)
    for failed in itertools.product([False, True], repeat=12):
        joined = nx.utils.UnionFind()
        for edge in itertools.compress(edges, np.logical_not(failed)):
            joined.union(*edge)
        cuts[sum(failed)] += len({joined[node] for node in terminals or graph}) > 1
    return cuts / [math.comb(12, k) for k in range(13)]


def agrees_everywhere(curve, shares):
    """Six correlated tests at 4.5 standard errors, which fail by chance under once in 10,000."""
    value, stderr = curve.failure(CHANCES)
    return (
        abs(value - shares @ binom.pmf(np.arange(13)[:, None], 12, CHANCES)) <= 4.5 * stderr
    ).all()


@pytest.mark.parametrize(
    ("graph", "terminals"),
    [(CUBE, None), (CUBE, [0, 6]), (CUBE, [0, 1, 6]), (LOPSIDED, [0, 1]), (LOPSIDED, [5, 0, 2])],
)
def test_small_graphs_agree_with_enumeration(graph, terminals):
    curve, shares = jaxmc.reliability(graph, terminals, seed=0), enumerated(graph, terminals)
    assert curve.min_cut == np.flatnonzero(shares)[0]
    assert np.array_equal(np.isfinite(curve.log_fraction), shares > 0)
    assert agrees_everywhere(curve, shares)
    assert curve.failure(0) == (0, 0)
    assert curve.failure(1)[0] == pytest.approx(1)


def test_edges_barred_too_late_would_be_noticed(monkeypatch):
    weights = contraction.log_weights
    monkeypatch.setattr(
        contraction, "log_weights", lambda barred, numpy: weights(numpy.roll(barred, 1, -1), numpy)
    )
    curve = jaxmc.reliability(CUBE, seed=0, schedule="native")
    assert not agrees_everywhere(curve, enumerated(CUBE, None))


def test_error_bars_cover():
    """Of 100 runs, the deviations' spread is outside these bounds by chance once in 10,000."""
    exact = math.log(enumerated(CUBE, [0, 6])[3])
    curves = [jaxmc.reliability(CUBE, [0, 6], seed=s, rel_error=0.1, threads=1) for s in range(100)]
    z = [(curve.log_fraction[3] - exact) / curve.stderr[3] for curve in curves]
    assert 0.73 < np.sqrt(np.mean(np.square(z))) < 1.3


def test_the_dodecahedron():
    graph = nx.dodecahedral_graph()
    value, stderr = jaxmc.reliability(graph, [0, 15], seed=0).failure(1e-3)
    assert abs(value - 2.0060180892154337e-09) < 4 * stderr < 0.04 * value  # from Graphillion
    curve = jaxmc.reliability(graph, seed=0)
    trees = math.comb(30, 11) * (1 - math.exp(curve.log_fraction[11]))
    assert (
        abs(trees - jaxmc.count_trees(graph))
        < 4 * math.comb(30, 11) * curve.stderr[11]
        < trees / 10
    )


def test_a_narrow_cut_between_dense_parts():
    graph = nx.disjoint_union(nx.complete_graph(12), nx.complete_graph(12))
    graph.add_edges_from((i, 12 + i) for i in range(5))
    log, error = jaxmc.reliability(graph, [11, 23], seed=0, rel_error=0.05).log_failure(1e-100)
    assert abs(log - 5 * math.log(1e-100)) < 4 * error


def test_the_same_on_every_schedule():
    ways = {"threads": 1}, {"threads": 3}, {"schedule": "vmap"}
    first, *others = (jaxmc.reliability(CUBE, seed=1, rel_error=0.1, **way) for way in ways)
    assert all(np.allclose(first.log_groups, other.log_groups, 1e-12) for other in others)


def test_exact_answers():
    assert jaxmc.reliability(LOPSIDED).failure(0.0) == (1, 0)
    assert jaxmc.reliability(nx.empty_graph(1)).failure(1.0) == (0, 0)
    assert jaxmc.reliability(nx.MultiGraph([(0, 1)] * 3)).failure(0.5) == (pytest.approx(1 / 8), 0)


def test_a_run_that_stops_short_gives_no_value(monkeypatch):
    with pytest.raises(jaxmc.NotConverged, match="time ran out") as stop:
        jaxmc.reliability(CUBE, rel_error=1e-4, max_time=1e-9)
    with pytest.raises(jaxmc.InputError, match="not converged"):
        stop.value.result.failure(0.1)
    monkeypatch.setattr(estimator, "PATIENCE", 0)
    plates = nx.grid_2d_graph(24, 24)
    plates.add_edges_from((side, (i, side)) for i in range(24) for side in (0, 23))
    with pytest.raises(jaxmc.NotConverged, match="of 24 edges, are too rare"):
        jaxmc.reliability(plates, [0, 23], seed=0)


def test_bad_input():
    for terminals, cause in ([0, 9], "terminals, unknown node 9"), ([1, 1], "two"), (3, "a list"):
        with pytest.raises(jaxmc.InputError, match=cause):
            jaxmc.reliability(CUBE, terminals)
    with pytest.raises(jaxmc.InputError, match="undirected"):
        jaxmc.reliability(nx.DiGraph([(0, 1)]))
    curve = jaxmc.reliability(CUBE, seed=0)
    for chance in -0.1, [0.5, 2], math.nan, "0.1":
        with pytest.raises(jaxmc.InputError, match=r"probability must be.* from 0 to 1"):
            curve.failure(chance)
    with pytest.raises(jaxmc.InputError, match="log_failure"):
        curve.failure(1e-200)


def test_the_command(cli):
    Path("cube.txt").write_text("".join(f"n{u} n{v}\n" for u, v in CUBE.edges))
    words = "reliability", "cube.txt", "-t", "n0", "-t", "n6", "--seed", 0
    answer = strict_json(cli(*words, "-p", 1e-6, "--json", "-o", "curve.csv").out)
    assert abs(answer["log_failure"][0] - math.log(2e-18)) < 4 * answer["rel_error"][0]
    first = next(csv.DictReader(Path("curve.csv").read_text().splitlines()))
    assert float(first["log_failure"]) == pytest.approx(answer["log_failure"][0])
    assert "e-18 ± " in cli(*words, "-o", "curve.png").out
    assert Path("curve.png").read_bytes().startswith(b"\x89PNG")
    assert cli(*words, "-p", 1.5).status == cli(*words, "-t", "n9").status == 2
