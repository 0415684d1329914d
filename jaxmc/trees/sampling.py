"""`sample_trees`, `iter_trees` and `sample_forests`."""

from collections.abc import Iterator
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from jaxmc.backends import SCHEDULES
from jaxmc.chains.seeds import Seed, distributed, resolve_seed
from jaxmc.errors import check_choice, check_integer
from jaxmc.graphs.attributes import Attribute, Edges
from jaxmc.graphs.convert import GraphLike
from jaxmc.trees.batch import Forests, Trees
from jaxmc.trees.codes import ArcCode
from jaxmc.trees.first_tree import first_tree
from jaxmc.trees.law import Law, Roots, forest_law, tree_law
from jaxmc.trees.network import as_network
from jaxmc.trees.tracing import refuse_tracers, refuse_tracing

if TYPE_CHECKING:
    from jaxmc.trees.methods import Sampler

METHODS = ["auto", "wilson", "aldous-broder", "determinant"]


def sample_trees(
    graph: GraphLike,
    count: int = 1,
    *,
    seed: Seed = None,
    method: str = "auto",
    weight: Attribute | None = None,
    log_weight: Attribute | None = None,
    root: Roots = None,
    forest: bool = False,
    include: Edges = (),
    exclude: Edges = (),
    start: int = 0,
    schedule: str = "auto",
    batch_size: int | None = None,
    threads: int | None = None,
) -> Trees:
    """Draw independent spanning trees, uniformly or by the product of their edges' weights.

    Tree number i does not depend on `count`, `start`, `schedule`, `batch_size` or `threads`.

    Args:
        graph: anything that `as_graph` takes. A directed one gives arborescences.
        count: the number of trees.
        seed: an integer or a JAX key. By default a fresh one is drawn, and kept in the result.
        method: "wilson", "aldous-broder", "determinant", or "auto" for Wilson's algorithm with
            determinants for any tree whose walk is too slow. All are exact.
        weight: the name of an edge attribute, or a number for each edge. By default, none.
        log_weight: in place of `weight`, its natural logarithm, with -inf for a weight of 0.
        root: the label of the node that `parents` lead to, and where Aldous-Broder's walk begins.
            A directed graph needs one. Otherwise the default is one that makes sampling fast.
            A list of labels gives forests with one tree for each.
        forest: draw a tree of each component, where a disconnected graph would be refused.
        include, exclude: edges that every tree must hold, or that none may. Each is a row number
            of `graph.edges` or a pair of labels.
        start: the number of the first tree.
        schedule: "native", "vmap", "cuda", or "auto", which takes an accelerator if there is one
            and enough trees to fill it.
        batch_size: the most trees to work on at a time.
        threads: for the native schedule; by default, one for each core that the process may use.
    """
    refuse_tracers("sample_trees", "sample_tree", graph, count, seed, weight, log_weight, root)
    law = tree_law(graph, weight, log_weight, root, forest, include, exclude)
    return Request(law, count, seed, method, start, schedule, batch_size, threads).whole()


def iter_trees(
    graph: GraphLike,
    count: int,
    *,
    seed: Seed = None,
    method: str = "auto",
    weight: Attribute | None = None,
    log_weight: Attribute | None = None,
    root: Roots = None,
    forest: bool = False,
    include: Edges = (),
    exclude: Edges = (),
    start: int = 0,
    schedule: str = "auto",
    batch_size: int | None = None,
    threads: int | None = None,
) -> Iterator[Trees]:
    """The trees of `sample_trees` in batches of `batch_size`, so that memory stays constant."""
    refuse_tracers("iter_trees", "sample_tree", graph, count, seed, weight, log_weight, root)
    law = tree_law(graph, weight, log_weight, root, forest, include, exclude)
    return Request(law, count, seed, method, start, schedule, batch_size, threads).batches()


def sample_forests(
    graph: GraphLike,
    count: int = 1,
    *,
    killing: Attribute,
    seed: Seed = None,
    method: str = "auto",
    weight: Attribute | None = None,
    log_weight: Attribute | None = None,
    start: int = 0,
    schedule: str = "auto",
    batch_size: int | None = None,
    threads: int | None = None,
) -> Forests:
    """Draw rooted forests, by the product of their edges' weights and their roots' killing rates.

    They are what Wilson's algorithm gives if a walk may be killed, leaving a root where it died.
    Node v has the root r with the probability [(Q + L)^-1 Q][v, r], for the Laplacian L and the
    diagonal matrix Q of the rates. The other arguments are those of `sample_trees`.

    Args:
        killing: one rate for all nodes, the name of a node attribute, or a rate for each node.
    """
    refuse_tracers("sample_forests", "sample_tree", graph, count, seed, weight, log_weight, killing)
    law = forest_law(tree_law(graph, weight, log_weight), killing)
    forests = Request(law, count, seed, method, start, schedule, batch_size, threads).whole()
    assert isinstance(forests, Forests)
    return forests


class Request:
    """A checked request for trees. JAX is not loaded until a walk has to be compiled."""

    def __init__(
        self,
        law: Law,
        count: int,
        seed: Seed = None,
        method: str = "auto",
        start: int = 0,
        schedule: str = "auto",
        batch_size: int | None = None,
        threads: int | None = None,
    ) -> None:
        refuse_tracing()
        self.network = as_network(law)
        count = check_integer("count", count, 0)
        start = check_integer("start", start, 0, 2**63 - 1 - count)
        self.numbers = range(start, start + count)
        self.method = check_choice("method", method, METHODS)
        self.schedule = check_choice("schedule", schedule, SCHEDULES)
        self.batch_size = (
            batch_size if batch_size is None else check_integer("batch_size", batch_size, 1)
        )
        self.threads = threads if threads is None else check_integer("threads", threads, 1, 4096)
        self.seed = resolve_seed(seed)
        self._kind = Forests if law.living else Trees
        wanted = method == "auto" and 0 in self.numbers
        self._first = first_tree(self.network, self.seed) if wanted else None

    def whole(self) -> Trees:
        """All the trees, as one batch."""
        if self._first and len(self.numbers) == 1 and not distributed():
            (row, steps), code = self._first, ArcCode(self.network, None)
            about = "wilson", self.seed, "cpu"
            return self._kind(np.zeros(1, np.int64), np.array([steps]), *about, row[None], code)
        return self._draw(self.numbers)

    def batches(self) -> Iterator[Trees]:
        if len(self.numbers) == 1:
            return iter([self.whole()])
        size, numbers = self._sampler.batch_size, self.numbers
        return (self._draw(numbers[i : i + size]) for i in range(0, len(numbers), size))

    @cached_property
    def _sampler(self) -> "Sampler":
        from jaxmc.trees.methods import Sampler

        where = self.schedule, self.batch_size, self.threads
        return Sampler(self.network, self.method, self.seed, self.numbers, *where)

    def _draw(self, numbers: range) -> Trees:
        rows, steps, method, backend = self._sampler.draw(numbers, self._first)
        numbered = np.arange(numbers.start, numbers.stop, dtype=np.int64)
        code = self._sampler.code
        return self._kind(numbered, steps, method, self.seed, backend, rows, code)
