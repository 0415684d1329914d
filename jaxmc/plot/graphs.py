"""A tree or a path on its graph."""

from collections.abc import Hashable, Iterable, Sequence
from itertools import pairwise
from typing import Any

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.patheffects import withStroke

from jaxmc.errors import InputError, check_integer
from jaxmc.graphs.attributes import Edges, edge_rows
from jaxmc.graphs.convert import GraphLike, as_graph
from jaxmc.graphs.graph import Graph
from jaxmc.plot.positions import Positions, layout
from jaxmc.plot.style import BLUE, GREY, INK, LITERAL, VERMILION, axes_or_new, short
from jaxmc.trees.batch import Tree, Trees

LABELLED_NODES = 60
DOTTED_NODES = 1000


def tree(
    source: Trees | Tree | GraphLike,
    which: int | Edges = 0,
    *,
    pos: Positions | None = None,
    labels: bool | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw a tree on its graph: `tree(trees)`, `tree(trees[3])` or `tree(graph, edges)`.

    Args:
        source: sampled trees, or a graph.
        which: the tree's place among those trees; or its edges in that graph, as rows of
            `graph.edges` or pairs of labels.
        pos: (n, 2) places for the nodes, or a place for each label. By default, see `layout`.
        labels: whether to write the labels. By default, those of a small graph if they are text.
    """
    if isinstance(source, Trees):
        source = source[check_integer("the tree's place", which, 0, len(source) - 1)]
    if isinstance(source, Tree):
        graph, rows = source.graph, tuple(source.edges)
    elif isinstance(which, Iterable):
        graph = as_graph(source)
        rows = edge_rows(graph, "the tree", which)
    else:
        raise InputError("a graph needs its tree's edges too, as in tree(graph, trees.edges[0])")
    drawing = Drawing(graph, pos, labels, ax)
    drawing.edges(rows, BLUE)
    return drawing.ax


def path(
    graph: GraphLike,
    nodes: Sequence[Hashable],
    *,
    pos: Positions | None = None,
    labels: bool | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw the path through these labels, such as one of `count_paths(...).examples`.

    `pos` and `labels` are those of `tree`.
    """
    graph, nodes = as_graph(graph), list(nodes)
    if not nodes:
        raise InputError("a path needs at least one node")
    ends = [graph.node_number(nodes[0]), graph.node_number(nodes[-1])]
    rows = edge_rows(graph, "the path", pairwise(nodes))
    drawing = Drawing(graph, pos, labels, ax)
    drawing.edges(rows, VERMILION)
    drawing.nodes(ends, VERMILION, scale=2.5)
    return drawing.ax


class Drawing:
    """A graph in grey, on which edges and nodes can be picked out."""

    def __init__(
        self, graph: Graph, pos: Positions | None, labels: bool | None, ax: Axes | None
    ) -> None:
        self.graph, self.places, self.ax = graph, layout(graph, pos), axes_or_new(ax)
        room = min(self.ax.bbox.size) * 72 / self.ax.figure.dpi
        self.width = float(np.clip(room / 10 / np.sqrt(graph.num_nodes), 0.2, 2.5))  # in points
        self._lines(slice(None), GREY, self.width / 3, zorder=1)
        if graph.num_nodes <= DOTTED_NODES:
            self.nodes(slice(None), INK)
        if labels is None:
            labels = graph.num_nodes <= LABELLED_NODES and isinstance(graph.labels[0], str)
        if labels:
            self._write_labels()
        self.ax.update_datalim(self.places)
        self.ax.margins(0.08 if labels else 0.03)
        self.ax.set_aspect("equal", adjustable="datalim")
        self.ax.set_axis_off()

    def edges(self, rows: Any, colour: str) -> Artist:
        """Pick out these rows of `graph.edges`, as arrows if they are arcs."""
        rows = np.asarray(rows, int)
        if not self.graph.directed:
            return self._lines(rows, colour, self.width, zorder=2)
        tail, head = self.places[self.graph.edges[rows].T]
        return self.ax.quiver(
            *tail.T,
            *(head - tail).T,
            color=colour,
            units="inches",
            width=self.width / 72,
            angles="xy",
            scale_units="xy",
            scale=1,
            zorder=2,
        )

    def nodes(self, numbers: Any, colour: str, scale: float = 1) -> Artist:
        size = max(2 * self.width, 2) * scale
        return self.ax.plot(*self.places[numbers].T, "o", color=colour, ms=size, mew=0, zorder=3)[0]

    def _lines(self, rows: Any, colour: str, width: float, zorder: int) -> Artist:
        ends = self.places[self.graph.edges[rows]]
        lines = LineCollection(ends, colors=colour, linewidths=width, capstyle="round")
        lines.set(zorder=zorder, rasterized=len(ends) > 50_000)  # or a PDF would take long to open
        return self.ax.add_collection(lines, autolim=False)

    def _write_labels(self) -> None:
        for label, place in zip(self.graph.labels, self.places, strict=True):
            self.ax.annotate(
                short(label),
                place,
                xytext=(0, 2 * self.width),
                textcoords="offset points",
                ha="center",
                fontsize="small",
                path_effects=[withStroke(linewidth=2, foreground="white")],
                zorder=4,
                **LITERAL,
            )
