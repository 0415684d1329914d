"""Log weights, roots and forests, the cheap first tree, and what is done with a batch."""

import csv
import math
import runpy
import subprocess
import sys
from collections import Counter
from pathlib import Path
from types import SimpleNamespace

import jax
import networkx as nx
import numpy as np
import pytest
import scipy.stats
from support import ALARM, as_tuples, fits, is_spanning_tree

import jaxmc
from jaxmc.reference.trees import all_trees, wilson
from jaxmc.trees import traced_law
from jaxmc.trees.replay import Replay

SQUARE = [(0, 1), (1, 2), (2, 3), (3, 0)]
TRIANGLE = [(0, 1), (1, 2), (0, 2)]
KITE = jaxmc.as_graph([*SQUARE, (0, 2), (3, 4), (4, 5), (5, 6), (4, 6)])  # with a bridge
KITE_WEIGHTS = np.array([1, 2, 0.5, 3, 1.5, 1, 2.5, 7, 1])
STORED = Path(__file__).parent / "stored"


def test_log_weights_past_the_range_of_floats():
    assert jaxmc.log_count_trees([(0, 1)], log_weight=[800]) == 800
    logs = np.log([1, 2, 3]) - 5000
    assert jaxmc.log_count_trees(TRIANGLE, log_weight=logs) == pytest.approx(math.log(11) - 10_000)
    shares = jaxmc.edge_probabilities(TRIANGLE, log_weight=logs).values
    assert shares == pytest.approx([5 / 11, 8 / 11, 9 / 11])
    gap = jaxmc.spectral_gap(TRIANGLE, [1, 2, 3])
    assert jaxmc.spectral_gap(TRIANGLE, log_weight=logs) == pytest.approx(gap)
    assert jaxmc.log_count_trees([(0, 1), (1, 2)], [1.0, 0.0]) == -np.inf
    assert jaxmc.log_count_trees([(0, 1), (1, 2)], log_weight=[0, -np.inf]) == -np.inf


def test_an_underflow_in_one_trap_within_another_is_not_passed_over(monkeypatch):
    # Node 0 is all but trapped with 1, and those with 2. The way out of 0 underflows, but matters.
    arcs = [(0, 1), (1, 0), (0, 2), (1, 2), (2, 0), (2, 3), (0, 3), (0, 3), (4, 3)]
    logs = [0, 0, -460, -460, 0, -460, -760, -760 + math.log(3), 5]
    graph, options = jaxmc.Graph(range(5), arcs, directed=True), {"log_weight": logs, "root": 3}
    assert jaxmc.log_count_trees(graph, **options) == pytest.approx(math.log(4) - 755, abs=1e-9)
    trees = jaxmc.sample_trees(graph, 4000, seed=1, **options)
    assert fits(as_tuples(trees), {(1, 4, 6, 8): 1, (1, 4, 7, 8): 3})
    assert not fits(as_tuples(trees), {(1, 4, 6, 8): 1, (1, 4, 7, 8): 2.3})
    later = jaxmc.sample_trees(graph, 70, seed=1, start=100, **options)
    assert np.array_equal(later.edges, trees.edges[100:170])
    monkeypatch.setattr(traced_law, "MAX_CELLS", 0)
    with pytest.raises(jaxmc.InputError, match="narrow the range"):
        jaxmc.edge_probabilities(graph, method="exact", **options)


@pytest.mark.parametrize("method", ["auto", "aldous-broder", "determinant"])
def test_a_tree_for_each_root(method):
    trees = jaxmc.sample_trees(SQUARE, 8000, root=[0, 2], forest=True, method=method, seed=1)
    assert fits(as_tuples(trees), dict.fromkeys([(0, 2), (0, 3), (1, 2), (1, 3)], 1))
    assert (trees.roots, jaxmc.count_trees(SQUARE, root=[0, 2])) == ([0, 2], 4)
    assert np.array_equal(trees.root_of, np.where(trees.parents < 0, range(4), trees.parents))
    assert trees.log_probability == pytest.approx(math.log(1 / 4))


def test_roots_that_are_tuples_or_in_a_directed_graph():
    graph = nx.grid_2d_graph(2, 2)
    assert jaxmc.sample_trees(graph, root=(1, 1)).roots == [(1, 1)]
    assert jaxmc.sample_trees(graph, root=[(1, 1), (0, 0)]).roots == [(1, 1), (0, 0)]
    arcs = nx.DiGraph([(0, 1), (1, 2), (1, 3), (2, 1), (0, 3)])
    assert jaxmc.count_trees(arcs, root=[2, 3]) == 4
    assert jaxmc.sample_trees([(0, 1), (1, 2), (3, 4)], root=[2, 0], forest=True).roots[:2] == [
        2,
        0,
    ]


@pytest.mark.parametrize("method", ["auto", "aldous-broder", "determinant"])
def test_killed_walks_give_rooted_forests(method):
    forests = jaxmc.sample_forests(TRIANGLE, 16_000, killing=1, method=method, seed=2)
    # Each of the 16 rooted forests is as likely: 9 have one root, 6 two and 1 three.
    assert len(Counter(map(bytes, forests.parents))) == 16
    roots = (forests.parents < 0).sum(1).tolist()
    assert fits(roots, {1: 9, 2: 6, 3: 1})
    assert not fits(roots, {1: 9, 2: 6.6, 3: 1})
    assert forests.log_probability == pytest.approx(math.log(1 / 16))
    assert forests.edge_counts().sum() == 3 * len(forests) - sum(roots)


def test_each_nodes_root_follows_the_resolvent():
    rates = np.array([0.3, 0, 0, 1, 0, 0.1, 2])
    matrix = nx.to_numpy_array(
        nx.Graph(
            (*e, {"weight": w}) for e, w in zip(KITE.edges.tolist(), KITE_WEIGHTS, strict=True)
        ),
        range(7),
    )
    law = np.linalg.solve(np.diag(matrix.sum(1) + rates) - matrix, np.diag(rates))
    options = {"killing": rates, "log_weight": np.log(KITE_WEIGHTS), "seed": 3}
    forests = jaxmc.sample_forests(KITE, 30_000, **options)
    for node in 1, 4:
        expected = {root: law[node, root] for root in np.flatnonzero(rates).tolist()}
        assert fits(forests.root_of[:, node].tolist(), expected)
        assert not fits(forests.root_of[:, node].tolist(), expected | {0: 1.2 * expected[0]})
    one = forests[5]
    assert one.to_networkx().number_of_edges() == 7 - len(one.roots) == len(one.edges)
    held = forests.edges[5] >= 0
    assert np.array_equal(KITE.across(one.edges, np.flatnonzero(held)), one.parents[held])


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: jaxmc.sample_trees(TRIANGLE, weight=[1] * 3, log_weight=[0] * 3), "not both"),
        (lambda: jaxmc.sample_trees(TRIANGLE, log_weight=[0, np.nan, 0]), "edge 1-2 has log"),
        (lambda: jaxmc.sample_trees(TRIANGLE, root=[0, 5]), "unknown node 5"),
        (lambda: jaxmc.sample_trees(TRIANGLE, root=[]), "at least one"),
        (lambda: jaxmc.sample_trees(TRIANGLE, root=[0, 1], include=[0]), "joins two roots"),
        (lambda: jaxmc.sample_trees([(0, 1), (2, 3)], root=[0, 1]), "node 2 to any root"),
        (lambda: jaxmc.sample_forests(TRIANGLE, killing=-1), "node 0 has the killing rate -1"),
        (lambda: jaxmc.sample_forests(TRIANGLE, killing=0), "node 0 cannot reach"),
        (lambda: jaxmc.sample_trees(TRIANGLE).subtree_sums([1, np.nan, 2]), "node 1 .* nan"),
    ],
)
def test_refusals_name_the_cause(call, cause):
    with pytest.raises(jaxmc.InputError, match=cause):
        call()


def test_a_walk_spends_time_on_self_loops():
    loops = [(v, v) for v in range(10)]
    assert jaxmc.spectral_gap(SQUARE + loops[:4], [1] * 4 + [2] * 4) == pytest.approx(0.5)
    graph = [*jaxmc.complete(10).edges.tolist(), *loops]
    trees = jaxmc.sample_trees(graph, 20_000, method="aldous-broder", seed=4)
    assert (
        scipy.stats.ttest_1samp(trees.steps, 10 * sum(1 / k for k in range(1, 10))).pvalue > ALARM
    )
    assert scipy.stats.ttest_1samp(trees.steps, 27.5).pvalue < ALARM
    assert is_spanning_tree(trees.graph, trees.edges[0])


def test_a_multigraph_says_which_edge_was_drawn():
    graph = nx.MultiGraph([("a", "b", "bus", {}), ("a", "b", "rail", {})])
    keys = {
        tree.to_networkx().edges["a", "b"]["key"] for tree in jaxmc.sample_trees(graph, 40, seed=5)
    }
    assert keys == {"bus", "rail"}


def test_a_long_ladder_is_not_walked():
    trees = jaxmc.sample_trees(jaxmc.grid(1, 5000), seed=6)
    assert trees.method == "determinant"
    assert is_spanning_tree(trees.graph, trees.edges[0])


@pytest.mark.parametrize("weight", [None, KITE_WEIGHTS], ids=["uniform", "weighted"])
def test_the_first_tree_of_each_seed_follows_the_law(weight):
    firsts = [jaxmc.sample_trees(KITE, seed=seed, weight=weight) for seed in range(8000)]
    trees = [as_tuples(batch)[0] for batch in firsts]
    law = {t: 1 if weight is None else weight[list(t)].prod() for t in all_trees(KITE)}
    assert fits(trees, law)
    assert not fits(trees, {tree: w * (1.25 if 0 in tree else 1) for tree, w in law.items()})
    for alone in firsts[:20]:
        among = jaxmc.sample_trees(KITE, 3, seed=alone.seed, weight=weight)[:1]
        for name in "edges", "parents", "steps":
            assert np.array_equal(getattr(alone, name), getattr(among, name))


def test_one_small_tree_does_not_load_jax():
    code = """if True:
        import atexit, sys
        from jaxmc.cli.main import main
        atexit.register(lambda: print({"jax", "networkx"} & set(sys.modules)))
        main()"""
    result = subprocess.run([sys.executable, "-c", code, "trees", "grid:10"], capture_output=True)
    assert result.stdout.splitlines()[121:] == [b"set()"]


def test_a_batch_is_a_sequence():
    trees = jaxmc.sample_trees(KITE, 6, seed=7, start=10)
    assert [tree.number for tree in trees] == [*range(10, 16)]
    assert np.array_equal(trees[-2].parents, trees.parents[4])
    assert np.array_equal(trees[3].edges, trees.edges[3])
    assert trees[np.int64(3)].log_probability == pytest.approx(math.log(1 / 24))
    for which in slice(1, None, 2), [5, 0, 5], trees.steps > trees.steps.min(), slice(0):
        assert np.array_equal(trees[which].parents, trees.parents[which])
        assert np.array_equal(trees[which].numbers, trees.numbers[which])
    with pytest.raises(IndexError, match="no tree 6"):
        trees[6]


NAMED = nx.MultiGraph([((0, 1), "a"), ("a", 7), (7, (0, 1)), (7, "a"), (7, "=z")])
SAVED = {
    "weighted": lambda: jaxmc.sample_trees(KITE, 9, weight=KITE_WEIGHTS, seed=2**100, start=3),
    "labelled": lambda: jaxmc.sample_trees(NAMED, 9, root=[7, "a"], exclude=[0])[::-2],
    "conditioned": lambda: jaxmc.sample_trees(KITE, 9, log_weight=KITE_WEIGHTS, include=[4]),
    "directed": lambda: jaxmc.sample_trees(nx.complete_graph(4, nx.DiGraph), 9, root=2),
    "killed": lambda: jaxmc.sample_forests(NAMED, 9, killing=0.5),
    "empty": lambda: jaxmc.sample_trees(KITE, 0),
}


@pytest.mark.parametrize("kind", SAVED)
def test_a_saved_batch_reads_back_whole(kind, tmp_path):
    trees = SAVED[kind]()
    trees.save(tmp_path / "once.npz")
    jaxmc.read_trees(tmp_path / "once.npz").save(tmp_path / "twice.npz")
    back = jaxmc.read_trees(tmp_path / "twice.npz")
    assert (repr(back), back.roots, back.graph.labels) == (
        repr(trees),
        trees.roots,
        trees.graph.labels,
    )
    for name in "edges", "parents", "root_of", "steps", "numbers", "log_probability":
        assert getattr(back, name) == pytest.approx(getattr(trees, name))
    assert np.array_equal(back.edge_counts(), trees.edge_counts())
    trees.save(tmp_path / "trees.csv")
    rows = list(csv.DictReader((tmp_path / "trees.csv").read_text().splitlines()))
    assert [int(row["tree"]) for row in rows] == trees.numbers.repeat(trees.edges.shape[1]).tolist()
    assert sum(row["target"] == "" for row in rows) == (trees.edges < 0).sum()


def test_a_file_of_format_1_opens():
    path = STORED / "format1-trees.npz"  # jaxmc trees grid:2 -n 5 --seed 1, by version 0.1.0
    trees = jaxmc.read_trees(path)
    assert np.array_equal(trees.edges, np.load(path)["edges"])
    assert trees.subtree_sums(np.ones(9)).max(1).tolist() == [9] * 5
    part = jaxmc.read_trees(path, jaxmc.grid(2), skip=3, count=1)
    assert (part.start, part.edges.tolist()) == (3, trees.edges[3:4].tolist())
    with pytest.raises(jaxmc.InputError, match="format 1"):
        _ = trees.log_probability


def test_other_files_are_refused(tmp_path):
    (tmp_path / "cut.npz").write_bytes((STORED / "format1-trees.npz").read_bytes()[:-30])
    (tmp_path / "trees.csv").write_text("tree,source,target\n")
    for path, cause in [
        (tmp_path / "cut.npz", "damaged"),
        (tmp_path / "trees.csv", r"only a \.npz"),
        (STORED / "format1-estimate.npz", "holds no trees"),
    ]:
        with pytest.raises(jaxmc.InputError, match=cause):
            jaxmc.read_trees(path)


def test_the_command_line_takes_log_weights_roots_and_killing(cli):
    Path("a.csv").write_text("source,target,score\na,b,-900\nb,c,-800\nc,d,-900\nd,a,-800\n")
    result = cli("trees", "a.csv", "--log-weight", "score", "--root", "a", "--root", "c")
    assert sorted(result.out.split()[1:]) == ["0,b,c", "0,d,a"]
    assert (
        cli("trees", "grid:2", "--killing", 0.5, "-n", 30, "--seed", 8, "-o", "f.npz").status == 0
    )
    forests = jaxmc.sample_forests(jaxmc.grid(2), 30, killing=0.5, seed=8)
    assert np.array_equal(jaxmc.read_trees("f.npz").parents, forests.parents)


def test_a_replay_shows_loops_being_erased():
    graph = jaxmc.grid(3)
    trees = jaxmc.sample_trees(graph, 3, method="wilson", seed=9)
    replay = Replay(trees, 2)
    moments = [replay.at(time) for time in range(replay.steps + 1)]
    for now in moments[:-1]:
        branch = nx.Graph(graph.edges[now.branch].tolist())
        assert not len(branch) or (nx.is_tree(branch) and branch.degree[now.walker[0]] == 1)
        assert set(now.tree) <= set(trees.edges[2])
        assert now.walker[0] in now.visited
    assert any(len(now.erased) for now in moments)
    assert sorted(moments[-1].tree) == sorted(trees.edges[2])
    with pytest.raises(jaxmc.InputError, match='method="wilson"'):
        Replay(jaxmc.sample_trees(graph, seed=9), 0)


@pytest.fixture(scope="module")
def recom():
    return SimpleNamespace(**runpy.run_path(str(Path(__file__).parents[1] / "scripts/recom.py")))


def plain_step(graph, plan, rng, draw):
    """One step of ReCom with districts of equal size, as the paper describes it."""
    u, v = rng.choice(graph.edges[plan[graph.edges[:, 0]] != plan[graph.edges[:, 1]]])
    merged = np.flatnonzero(np.isin(plan, plan[[u, v]]))
    inner = np.searchsorted(merged, graph.edges[np.isin(graph.edges, merged).all(1)])
    while True:
        tree = nx.Graph(draw(inner, rng).tolist())
        for a, b in tree.edges:  # at most one cut is balanced
            side = list(nx.node_connected_component(nx.restricted_view(tree, [], [(a, b)]), a))
            if 2 * len(side) == len(merged):
                after = plan.copy()
                after[merged], after[merged[side]] = plan[u], plan[v]
                return after


def test_redistricting_has_the_law_of_a_plain_chain(recom):
    graph, start = jaxmc.grid(2, 3), np.uint8([0, 0, 1, 1, 0, 0, 1, 1, 2, 2, 2, 2])

    def plans(rows):
        return Counter(bytes(plan[:, None] == plan) for plan in rows)

    def plain(draw):
        rng = np.random.default_rng(11)
        return plans(
            plain_step(graph, plain_step(graph, start, rng, draw), rng, draw) for _ in range(1500)
        )

    def uniform(edges, rng):
        return edges[list(wilson(jaxmc.as_graph(edges), rng)[0])]

    def breadth_first(edges, rng):
        return np.array(
            [*nx.bfs_edges(nx.Graph(rng.permutation(edges).tolist()), rng.choice(edges.ravel()))]
        )

    def p_value(theirs):
        common = [plan for plan in ours if ours[plan] >= 100]
        table = [[x[plan] for plan in common] for x in (ours, theirs)]
        return scipy.stats.chi2_contingency(table).pvalue

    region = recom.Region.of(graph, np.ones(12), 3, 0)
    turns = recom.run_chains(region, jax.random.key(11), start, 4000)
    ours = plans(recom.ensemble(turns, 1, every=2)[:, 0])
    assert p_value(plain(uniform)) > ALARM > p_value(plain(breadth_first))


def test_the_redistricting_script(recom, cli, monkeypatch):
    line = "recom.py grid:5 --districts 4 --chains 3 --plans 2 --every 5 -o a.npz --map a.png"
    monkeypatch.setattr(sys, "argv", [*line.split(), "--seed", "12"])
    assert recom.main() == 0
    graph, plans = nx.Graph(jaxmc.grid(5).edges.tolist()), np.load("a.npz")["plans"]
    assert plans.shape == (3, 2, 36)
    for plan in plans.reshape(-1, 36):
        assert np.bincount(plan).tolist() == [9] * 4
        assert all(nx.is_connected(graph.subgraph(np.flatnonzero(plan == d))) for d in range(4))
    assert Path("a.png").read_bytes().startswith(b"\x89PNG")
