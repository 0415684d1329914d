"""Running again the walk that drew a tree, to see how the tree grew."""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import NDArray

from jaxmc.chains.runner import Runner
from jaxmc.chains.schedule import Schedule
from jaxmc.chains.streams import Stream
from jaxmc.chains.walks import Read, Step
from jaxmc.errors import InputError, check_integer
from jaxmc.trees.batch import Trees
from jaxmc.trees.methods import prepared
from jaxmc.trees.network import as_network

NEVER = 2**31 - 1  # a time


def forward_tree(trees: Trees, index: int, time: int) -> NDArray[np.int32]:
    """The edges that one Aldous-Broder walk of a batch had kept after `time` steps.

    They are rows of `graph.edges`, in the order found. From the cover time, `trees.steps[index]`,
    they are the whole tree.
    """
    if trees.method != "aldous-broder":
        raise InputError('only trees drawn with method="aldous-broder" have a forward tree')
    replay, time = Replay(trees, index), min(check_integer("time", time, 0), NEVER)
    entered = replay.run(NEVER, dated=True)[:-1]
    nodes = np.argsort(entered)[1 : np.count_nonzero(entered <= time)]
    return np.r_[replay.network.fixed, replay.network.arcs.edge[replay.whole[nodes] - 1]]


class Moment(NamedTuple):
    """A walk after some of its steps, in the graph's own nodes and rows of edges."""

    walker: NDArray[np.intp]  # one node, or none once the tree is whole
    visited: NDArray[np.intp]
    tree: NDArray[np.int32]  # the edges that are kept for good
    branch: NDArray[np.int32]  # Wilson's loop-erased path, from its start to the walker
    erased: NDArray[np.int32]  # the last exit from each node whose loop was erased


class Stopped(NamedTuple):
    """A walk that stops at a time, and leaves its node, counted from 1, in one more cell.

    If it is `dated`, it notes when it first writes each cell, and not by which arc.
    """

    rule: Any
    time: Array
    dated: Array

    @property
    def size(self) -> Array:
        return self.rule.size + 1

    def begin(self, stream: Stream) -> Any:
        return self.rule.begin(stream), jnp.int32(0)

    def step(self, state: Any, read: Read) -> Step:
        before, time = state
        step = self.rule.step(before, read)
        value = jnp.where(self.dated & (step.value != read(step.cell)), time + 1, step.value)
        over = step.counts & (time == self.time)
        return Step(
            (step.state, time + step.counts),
            cell=jnp.where(over, self.rule.size, step.cell),
            value=jnp.where(over, before.node + 1, value),
            counts=step.counts,
            last=step.last | over,
        )


class Replay:
    """The walk that drew one tree of a batch."""

    def __init__(self, trees: Trees, index: int) -> None:
        tree = trees[check_integer("the tree's index", index, 0, len(trees) - 1)]
        law, self.number = trees._code.law, tree.number
        refusal = 'only trees drawn with method="wilson" or "aldous-broder" have a walk to show'
        if law is None or trees.seed is None or trees.method not in ("wilson", "aldous-broder"):
            raise InputError(refusal)
        self.steps = check_integer("the walk's steps", tree.steps, 0, NEVER - 1)
        method = prepared(as_network(law), trees.method)
        self.code, self.network = method.code, method.code.walked
        self._runner = Runner(Schedule.host(), trees.seed, method.size + 1, 1)
        self._rule = method.walk(self._runner.schedule)
        self.whole = self.run(NEVER)[:-1]
        if not np.array_equal(
            self.code.edges(self.whole[None]), trees._code.edges(tree.batch._rows)
        ):
            raise InputError(refusal)  # `auto` drew it without the compiled walk

    def run(self, time: int, dated: bool = False) -> NDArray[np.int32]:
        """The cells of `Stopped`."""
        row, walk = np.empty((1, self.network.size + 1), np.int32), self._rule
        stop = self._runner.schedule.put((np.int32(time), np.bool(dated)))
        self._runner.run(Stopped(walk, *stop), self.number, row)
        return row[0]

    def at(self, time: int) -> Moment:
        network, arcs, row = self.network, self.network.arcs, self.run(time)
        cells, walker = row[:-1], row[-1] - 1
        noted, branch = cells < 0, []
        # Wilson's branch starts at the first node that is not in the tree.
        node = np.argmax((cells <= 0) & (np.arange(len(cells)) != network.root))
        while self.code.upward and walker >= 0 and node != walker:
            branch.append(-cells[node] - 1)
            noted[node], node = False, arcs.head[branch[-1]]
        reached = cells != 0
        reached[[network.root, walker if walker >= 0 else network.root]] = True
        return Moment(
            self._own_node(walker),
            np.flatnonzero(reached[network.group]),
            np.r_[network.fixed, arcs.edge[cells[cells > 0] - 1]],
            arcs.edge[branch],
            arcs.edge[-cells[noted] - 1],
        )

    def _own_node(self, node: int) -> NDArray[np.intp]:
        """Of the graph's nodes that this one stands for, one that has an arc out of it."""
        network = self.network
        ends = network.graph.edges[network.arcs.edge[network.arcs.tail == node][:1]].ravel()
        return ends[network.group[ends] == node][:1].astype(np.intp)
