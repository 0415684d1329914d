"""GIFs of trees."""

import os
from collections.abc import Iterator
from typing import BinaryIO

import numpy as np
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.colors import to_rgb
from matplotlib.figure import Figure
from numpy.typing import NDArray
from PIL import Image

from jaxmc.errors import InputError, check_integer, check_positive
from jaxmc.graphs.graph import Graph
from jaxmc.plot.graphs import Drawing
from jaxmc.plot.positions import Positions
from jaxmc.plot.style import BLUE, GREY, INK, VERMILION
from jaxmc.trees.batch import Trees
from jaxmc.trees.replay import Replay

File = str | os.PathLike[str] | BinaryIO

MAX_PIXELS = 2**28  # in all frames together, which are held until the last is drawn
PALE = "#f1c9aa"  # a third of vermilion, which is in the palette
PAUSE = 2000  # milliseconds on the finished tree


def animate_trees(
    trees: Trees,
    file: File,
    *,
    fps: float = 2,
    size: int = 600,
    pos: Positions | None = None,
    labels: bool | None = None,
) -> None:
    """Write a GIF with a frame for each tree, `size` pixels square.

    `pos` and `labels` are those of `tree`.
    """
    check_film(len(trees), size, fps)
    stage = _Stage(trees.graph, size, pos, labels)

    def frames() -> Iterator[Image.Image]:
        for tree in trees:
            lines = stage.edges(tree.edges, BLUE)
            yield stage.photograph(f"tree {tree.number:,}")
            lines.remove()

    _save(frames(), file, [1000 / fps] * len(trees))


def animate_walk(
    trees: Trees,
    file: File,
    *,
    index: int = 0,
    frames: int = 60,
    fps: float = 8,
    size: int = 600,
    pos: Positions | None = None,
    labels: bool | None = None,
) -> None:
    """Write a GIF of the walk that drew one of these trees, by "aldous-broder" or "wilson".

    The walker is orange, the tree and the nodes that have been visited are blue, and the root is
    black. Aldous-Broder's newest edges are orange. So is Wilson's loop-erased path, and the loops
    that were erased are pale. Later frames are further apart in time.
    """
    check_film(check_integer("the number of frames", frames, 2), size, fps)
    replay, n = Replay(trees, index), trees.graph.num_nodes
    times = np.unique(np.ceil(replay.steps * np.linspace(0, 1, frames) ** 2).astype(int))
    stage, roots = _Stage(trees.graph, size, pos, labels), trees[index].parents < 0

    def own(rows: NDArray[np.int32]) -> NDArray[np.int32]:
        return rows[rows < trees.graph.num_edges]  # a forest's walk also has a cemetery

    def film() -> Iterator[Image.Image]:
        before = replay.at(0).tree
        for time in times:
            now = replay.at(time)
            fresh = trees.method == "aldous-broder" and time < times[-1]
            orange = np.setdiff1d(now.tree, before) if fresh else now.branch
            visited = now.visited[now.visited < n]
            drawn = [
                stage.edges(own(now.erased), PALE),
                stage.edges(own(now.tree), BLUE),
                stage.edges(own(orange), VERMILION),
                stage.nodes(visited, BLUE, scale=1.5),
                stage.nodes(visited[roots[visited]], INK, scale=2.2),
                stage.nodes(now.walker[now.walker < n], VERMILION, scale=3),
            ]
            yield stage.photograph(f"step {time:,}: {len(visited):,} of {n:,} nodes visited")
            for artist in drawn:
                artist.remove()
            before = now.tree

    _save(film(), file, [1000 / fps] * (len(times) - 1) + [PAUSE])


def check_film(frames: int, size: int, fps: float) -> None:
    """Refuse an animation that is too large, or at a speed that a GIF cannot hold."""
    check_integer("the number of frames", frames, 1)
    most = MAX_PIXELS // check_integer("size", size, 100, 4000) ** 2
    if frames > most:
        raise InputError(f"{frames:,} frames are past the limit of {most:,} at {size} pixels")
    if not 0.01 <= check_positive("fps", fps) <= 50:
        raise InputError(f"fps must be from 0.01 to 50, not {fps}")


class _Stage(Drawing):
    """A drawing on a figure of its own, with a caption."""

    def __init__(self, graph: Graph, size: int, pos: Positions | None, labels: bool | None) -> None:
        figure = Figure((4, 4), dpi=size / 4, facecolor="white")
        self.canvas = FigureCanvasAgg(figure)
        self.caption = figure.text(0.5, 0.02, "", ha="center", color=INK)
        super().__init__(graph, pos, labels, figure.add_axes((0.01, 0.06, 0.98, 0.93)))
        # One small palette, of tints for smooth lines, keeps the file small and free of flicker.
        inks = np.array([to_rgb(colour) for colour in (BLUE, VERMILION, GREY, INK)])
        tints = 1 - np.linspace(0, 1, 4)[:, None, None] * (1 - inks)
        self.palette = Image.new("P", (1, 1))
        self.palette.putpalette(np.rint(255 * tints).astype(np.uint8).tobytes())

    def photograph(self, caption: str) -> Image.Image:
        self.caption.set_text(caption)
        self.canvas.draw()
        image = Image.fromarray(np.asarray(self.canvas.buffer_rgba())).convert("RGB")
        return image.quantize(palette=self.palette, dither=Image.Dither.NONE)


def _save(frames: Iterator[Image.Image], file: File, milliseconds: list[float]) -> None:
    # Pillow wants a lone frame's duration as a number.
    duration = milliseconds if len(milliseconds) > 1 else milliseconds[0]
    next(frames).save(file, "GIF", save_all=True, append_images=frames, duration=duration, loop=0)
