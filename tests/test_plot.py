"""Pictures of graphs: what is drawn where, and the files that the commands write."""

import subprocess
import sys
from pathlib import Path

import networkx as nx
import numpy as np
import pytest
from matplotlib.colors import to_rgb
from matplotlib.figure import Figure
from PIL import Image, ImageSequence
from scipy.spatial.distance import pdist, squareform

import jaxmc
from jaxmc.plot.style import BLUE, VERMILION

ODD_LABELS = "source,target\n$\\frac{$,$a$\n$a$,b_1\nb_1,$\\frac{$\n"


@pytest.fixture
def ax():
    return Figure().add_subplot()


def picked_out(ax, places):
    """The pairs of node numbers that the topmost lines join."""
    number = {tuple(place): node for node, place in enumerate(places)}
    lines = ax.collections[-1].get_segments()
    return sorted(sorted(number[tuple(end)] for end in line) for line in lines)


def pixels(image, colour):
    """Where an image has this colour."""
    return (np.asarray(image.convert("RGB")) == np.rint(np.multiply(to_rgb(colour), 255))).all(2)


def test_a_tree_is_drawn_from_a_batch_from_rows_or_from_labels(ax):
    graph = jaxmc.gnp(12, 0.4)
    trees, places = jaxmc.sample_trees(graph, 3, seed=0), jaxmc.plot.layout(graph)
    ends = graph.edges[trees.edges[2]].tolist()
    for arguments in (trees, 2), (graph, trees.edges[2]), (graph, ends):
        ax.clear()
        assert jaxmc.plot.tree(*arguments, ax=ax) is ax
        assert picked_out(ax, places) == sorted(map(sorted, ends))
        assert len(ax.collections[0].get_segments()) == graph.num_edges


def test_arcs_are_arrows(ax):
    pos = {"a": (0, 0), "b": (2, 1)}
    jaxmc.plot.tree(nx.DiGraph([("b", "a")]), [0], pos=pos, ax=ax)
    arrows = ax.collections[-1]
    assert np.ravel([arrows.X, arrows.Y, arrows.U, arrows.V]).tolist() == [2, 1, -2, -1]


def test_a_path(ax):
    graph = jaxmc.grid(2)
    jaxmc.plot.path(graph, [0, 3, 4, 5, 8], ax=ax)
    assert picked_out(ax, jaxmc.plot.layout(graph)) == [[0, 3], [3, 4], [4, 5], [5, 8]]


def test_labels_stay_text(read, ax):
    graph = read(ODD_LABELS)
    jaxmc.plot.tree(graph, [0, 1], ax=ax).figure.draw_without_rendering()
    assert tuple(text.get_text() for text in ax.texts) == graph.labels


@pytest.mark.parametrize(
    ("draw", "cause"),
    [
        (lambda g: jaxmc.plot.tree(g), "needs its tree's edges"),
        (lambda g: jaxmc.plot.tree(g, [99]), "at most 11"),
        (lambda g: jaxmc.plot.tree(g, [0], pos={0: (0, 0)}), "each of the 9 nodes"),
        (lambda g: jaxmc.plot.path(g, [0, 4]), "no edge leads from 0 to 4"),
        (lambda g: jaxmc.plot.path(g, []), "at least one node"),
        (lambda g: jaxmc.plot.layout(np.zeros((10**6 + 1, 2), np.int8)), "limit"),
    ],
)
def test_bad_arguments(draw, cause):
    with pytest.raises(jaxmc.InputError, match=cause):
        draw(jaxmc.grid(2))


@pytest.mark.parametrize("sides", [(2, 4), (4, 2), (3, 3)])
def test_a_grid_is_laid_out_row_by_row(sides):
    rows, columns = (side + 1 for side in sides)
    expected = [[column, -row] for row in range(rows) for column in range(columns)]
    assert jaxmc.plot.layout(jaxmc.grid(*sides)).tolist() == expected


@pytest.mark.parametrize(
    ("attributes", "expected"),
    [
        ([{"X": 1, "Y": 2}, {"X": 3, "Y": 4}], [[1, 2], [3, 4]]),
        ([{"pos": (1, 2)}, {"pos": (3, 4)}], [[1, 2], [3, 4]]),
        ([{"lon": 8, "lat": 59}, {"lon": 10, "lat": 61}], [[4, 59], [5, 61]]),
        ([{"x": 0, "y": 0}, {"x": 0, "y": 0}], [[0, 0], [1, 0]]),
        ([{"x": 5, "y": 5}, {}], [[0, 0], [1, 0]]),
    ],
)
def test_coordinates_are_used_if_every_node_has_its_own(attributes, expected):
    graph = nx.path_graph(2)
    graph.add_nodes_from(enumerate(attributes))
    assert np.allclose(jaxmc.plot.layout(graph), expected)


@pytest.mark.parametrize(
    "edges",
    [
        list(nx.cycle_graph(30).edges),
        list(nx.path_graph(4).edges),
        list(nx.balanced_tree(2, 3).edges),
        jaxmc.grid(23).edges[1:].tolist(),  # not a rectangle, and too large for all to be pivots
    ],
)
def test_a_computed_layout_draws_distances_as_lengths(edges):
    lengths, graph = pdist(jaxmc.plot.layout(edges)), nx.Graph(edges)
    distances = squareform(nx.floyd_warshall_numpy(graph, sorted(graph)))
    assert np.corrcoef(lengths, distances)[0, 1] > 0.9
    assert lengths.min() > 0.1


def test_components_do_not_overlap():
    parts = [nx.star_graph(9), nx.complete_graph(6), *map(nx.path_graph, [1, 2, 3, 1, 7])]
    places = jaxmc.plot.layout(nx.disjoint_union_all(parts))
    part = np.repeat(range(len(parts)), list(map(len, parts)))
    assert pdist(places)[pdist(part[:, None]) > 0].min() > 0.99
    assert pdist(places).min() > 0.1


def frames_of(path):
    with Image.open(path) as film:
        return [frame.convert("RGB") for frame in ImageSequence.Iterator(film)]


def test_each_frame_shows_its_own_tree(cli):
    assert cli("animate", "grid:1", "-n", 8, "--size", 200, "--seed", 1, "-o", "a.gif").status == 0
    trees = jaxmc.sample_trees(jaxmc.grid(1), 8, seed=1)
    missing = [({0, 1, 2, 3} - set(rows)).pop() for rows in trees.edges.tolist()]
    for frame, row in zip(frames_of("a.gif"), missing, strict=True):
        blue = pixels(frame, BLUE)
        top, left, right, bottom = blue[:50, 100], blue[90, :50], blue[90, 150:], blue[150:, 100]
        assert [side.any() for side in (top, left, right, bottom)] == [i != row for i in range(4)]


def test_a_walk_grows_its_tree(cli):
    arguments = "grid:3", "--walk", "-n", 8, "--size", 200, "--seed", 1, "-o", "a.gif"
    assert cli("animate", *arguments).status == 0
    frames = frames_of("a.gif")
    blue = [pixels(frame, BLUE).sum() for frame in frames]
    assert blue[0] == 0
    assert blue[1] < blue[4] < blue[-1]
    orange = [pixels(frame, VERMILION).sum() for frame in frames]
    assert min(orange[:-1]) > orange[-1] == 0  # the walker, until the tree is whole


@pytest.mark.parametrize("graph", ["complete:1", "complete:2"])
@pytest.mark.parametrize("options", [["--walk"], ["--walk", "--method", "wilson"], ["-n", 1]])
def test_the_smallest_films(cli, graph, options):
    assert cli("animate", graph, *options, "--size", 100, "-o", "a.gif").status == 0
    assert frames_of("a.gif")[0].size == (100, 100)


def test_a_saved_tree_is_drawn_as_the_same_tree_sampled(cli):
    Path("odd.csv").write_text(ODD_LABELS + "b_1,c\nc,$a$\n")
    cli("trees", "odd.csv", "-n", 4, "--seed", 5, "-o", "trees.npz")
    for i, inputs in enumerate([["odd.csv"], ["trees.npz"], ["odd.csv", "trees.npz"]]):
        assert cli("plot", *inputs, "--tree", 3, "--seed", 5, "-o", f"{i}.png").status == 0
    assert len({Path(f"{i}.png").read_bytes() for i in range(3)}) == 1
    with Image.open("0.png") as image:
        assert pixels(image, BLUE).any()


@pytest.mark.parametrize(("name", "start"), [("a.PDF", b"%PDF"), ("a.svg", b"<?xml")])
def test_the_name_gives_the_format(cli, name, start):
    assert cli("plot", "grid:1", "-o", name).status == 0
    assert Path(name).read_bytes().startswith(start)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("plot grid:1 -o old.xyz", ".png or .pdf or .svg"),
        ("plot split.txt -o old.png", "2 components"),
        ("plot split.txt --path --source 0 --target 3 -o old.png", "no path"),
        ("plot trees.npz --tree 2 -o old.png", "trees.npz: it holds only 2 trees"),
        ("plot grid:2 trees.npz -o old.png", "another graph"),
        ("plot missing.npz -o old.png", "missing.npz"),
        ("plot broken.npz -o old.png", "broken.npz is damaged"),
        ("plot grid:1 --exact 4 -o old.png", "--exact"),
        ("animate grid:1 -o old.png", ".gif"),
        ("animate grid:1 -n 100000 -o a.gif", "limit of 745"),
        ("animate grid:1 --fps 0 -o a.gif", "fps"),
    ],
)
def test_bad_input_gets_one_line_and_loses_nothing(cli, arguments, cause):
    cli("trees", "grid:1", "-n", 2, "-o", "trees.npz")
    for name in "split.txt", "broken.npz", "old.png":
        Path(name).write_text("0 1\n1 2\n3 4\n")
    result = cli(*arguments.split())
    assert (result.status, result.err.count("\n")) == (2, 1)
    assert cause in result.err
    assert (len(list(Path().iterdir())), Path("old.png").read_text()) == (4, "0 1\n1 2\n3 4\n")


def test_only_pictures_import_matplotlib_and_they_leave_its_settings_alone():
    code = """if True:
        import sys, jaxmc, jaxmc.cli.main
        assert "matplotlib" not in sys.modules
        import matplotlib
        settings = lambda: list(dict.items(matplotlib.rcParams))
        before = settings()
        jaxmc.plot
        assert "matplotlib.pyplot" not in sys.modules and before == settings()
        matplotlib.use("agg")
        assert jaxmc.plot.path(jaxmc.grid(1), [0, 1]).figure.number == 1
    """
    subprocess.run([sys.executable, "-c", code], check=True)
