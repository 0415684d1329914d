"""The compiled methods that draw a network's numbered trees, and how each avoids hanging."""

import math
from functools import cached_property, lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csgraph

from jaxmc.backends.devices import usable_cores
from jaxmc.chains import hosts
from jaxmc.chains.cuda_runner import CudaRunner
from jaxmc.chains.indexing import round_up
from jaxmc.chains.placement import place_walks
from jaxmc.chains.runner import ENDLESS, Runner
from jaxmc.chains.schedule import Schedule
from jaxmc.errors import InputError, check_memory
from jaxmc.graphs.rooted import sum_to_root
from jaxmc.trees.aldous_broder import AldousBroder
from jaxmc.trees.batch import all_of
from jaxmc.trees.codes import ArcCode
from jaxmc.trees.determinant import Determinant
from jaxmc.trees.elimination import Elimination, OutOfReach, eliminated
from jaxmc.trees.first_tree import SMALL
from jaxmc.trees.network import Network
from jaxmc.trees.packing import PackedCode
from jaxmc.trees.random_walk import RandomWalk
from jaxmc.trees.wilson import Wilson

FEW = 64  # trees
MAX_BATCH_NODES = 2**30  # in all trees of a default batch from a GPU: 4 GB of `parents`
TRIALS = 3
TRIAL_STEPS = 10**8
TRIAL_STEPS_PER_NODE = 10**4
THIN = 300  # steps a node, from which narrow cuts make a walk the dearer way


def patience(n: int) -> int:
    """The steps of a walk on n nodes that cost about as much as a tree by determinants."""
    return n * min(100 + 20 * math.isqrt(n), 4000)


def trial_steps(n: int) -> int:
    """The steps after which a walk on n nodes is taken to be trapped."""
    return TRIAL_STEPS + TRIAL_STEPS_PER_NODE * n


class Sampler:
    """Draws any of the trees `numbers`, sharing them among the processes of a job."""

    def __init__(
        self,
        network: Network,
        method: str,
        seed: int,
        numbers: range,
        schedule: str,
        batch_size: int | None,
        threads: int | None,
    ) -> None:
        law, n = network.law, network.graph.num_nodes
        hosts.check_same("graph", law.graph.edges, law.values, network.roots, network.arcs.edge)
        hosts.check_same("options", seed, method, numbers, batch_size, law.logarithmic)
        self.method = prepared(network, method)
        size, most = self.method.size, max(1, min(batch_size or len(numbers), len(numbers)))
        self.threads = threads or usable_cores()
        max_trees = round_up(MAX_BATCH_NODES // n + 1) // 2 or 1
        chosen = place_walks(schedule, threads, size, min(most, max_trees))
        self.runner: Runner | CudaRunner
        self.code: ArcCode | PackedCode
        if chosen.target:
            self.code = code = self.method.packed_code
            self.runner = runner = CudaRunner(
                chosen, self.threads, seed, size, min(most, max_trees), code.encoder
            )
            job_size = runner.job_size
            job_count = max(min(runner.schedule.threads, max_trees // job_size), 1)
        else:
            self.code = self.method.code
            self.runner = Runner(chosen, seed, size, most)
            # A job holds more trees than their edges would fit in, if most of those are bridges.
            job_size = min(self.runner.job_size, 1 + self.runner.cells // n)
            job_count = chosen.threads
        self.batch_size = batch_size or int(hosts.gather(job_size * job_count).sum())

    def draw(
        self, numbers: range, first: tuple[NDArray[Any], int] | None
    ) -> tuple[NDArray[Any], NDArray[np.int64], str, str]:
        """The trees' rows and steps, and what drew them where. Tree 0 may be given as `first`."""
        code, count, n = self.code, len(numbers), self.method.network.graph.num_nodes
        check_memory(
            count * (code.width * code.dtype.itemsize + 4 * n + 16),  # with `parents` and `steps`
            f"{count:,} trees of {n:,} nodes need",
            "take them in smaller batches with iter_trees",
        )
        share = hosts.share(count)
        ours = numbers[share.start : share.stop]
        rows, steps = np.empty((len(ours), code.width), code.dtype), np.zeros(len(ours), int)
        given = int(first is not None and 0 in ours)
        steps[given:], method = self.method.run(self, ours.start + given, rows[given:])
        if first and given:
            rows[:1] = code.encode_rows(self.method.code.from_unpruned(first[0])[None])
            steps[0] = first[1]
            method = all_of([method if len(ours) > 1 else "", "wilson"])
        method = all_of(hosts.texts(method if len(ours) else "")) or method
        ran = Schedule.host() if method == "determinant" else self.runner.schedule
        return hosts.join(rows, count), hosts.join(steps, count), method, ran.backend


class Method:
    """One method's tables for one network. They are made when first needed."""

    def __init__(self, network: Network, name: str) -> None:
        covers = name == "aldous-broder"
        if covers and network.graph.directed:
            raise InputError(
                "the Aldous-Broder walk is biased on a directed graph: use the method auto"
            )
        self.network, self.name = network, name
        self.code = (
            ArcCode(network.looped, None, False) if covers else ArcCode(network, network.pruning)
        )
        self.size = self.code.walked.size
        self._rule = AldousBroder if covers else Wilson
        self._walks: dict[Any, Any] = {}
        self._patience = patience(self.size) if name == "auto" else ENDLESS
        # Without weights or directions no walk is trapped: a cover takes O(nm) steps.
        may_be_trapped = network.weighted or network.graph.directed
        self._untried = name == "auto" and may_be_trapped
        if name in ("wilson", "aldous-broder") and may_be_trapped and self._is_trapped():
            raise InputError(
                f"the {name} walk did not finish in {trial_steps(self.size):,} steps, as the "
                "weights or directions trap it: use the method auto or determinant"
            )
        if name == "auto" and self.size > SMALL and _is_thin(self.code.walked):
            self.name = "determinant" if self._can_fall_back() else name

    def run(
        self, sampler: Sampler, first: int, rows: NDArray[Any]
    ) -> tuple[NDArray[np.int64], str]:
        """Fill `rows` with the trees numbered from `first`. Returns the steps, and what drew them.

        How long Wilson's algorithm takes is independent of the tree that it gives, so `auto` may
        give up on a slow walk and draw that tree by determinants without any bias.
        """
        runner = sampler.runner
        if self._untried and len(rows) > FEW:  # if this is to be refused, then before they all run
            self._untried = False
            self.run(sampler, first, rows[:1])
        if self.name == "determinant":
            steps, slow = np.zeros(len(rows), np.int64), np.arange(len(rows))
        else:
            steps = runner.run(self.walk(runner.schedule), first, rows, self._patience)
            slow = np.flatnonzero(steps > self._patience)
            if not len(slow):
                return steps, self.name.replace("auto", "wilson")
            if not self._can_fall_back():
                self._patience = ENDLESS
                return self.run(sampler, first, rows)
        drawn = np.empty((len(slow), self.size), self.code.dtype)
        numbers = slow.astype(np.uint64) + first
        self._determinant.run(runner.seed, numbers, drawn, sampler.threads)
        rows[slow], steps[slow] = sampler.code.encode_rows(drawn), 0
        return steps, "determinant" if len(slow) == len(rows) else "wilson+determinant"

    def walk(self, schedule: Schedule) -> Any:
        """The walk's rule, with its tables on the schedule's device."""
        if schedule.devices not in self._walks:
            network = self.code.walked
            tables = RandomWalk.on(network), np.int32(network.size), np.int32(network.root)
            self._walks[schedule.devices] = self._rule(*schedule.put(tables))
        return self._walks[schedule.devices]

    @cached_property
    def packed_code(self) -> PackedCode:
        return PackedCode(self.code)

    @cached_property
    def _determinant(self) -> Any:
        factors = eliminated(self.network)
        return Determinant(factors) if isinstance(factors, Elimination) else factors

    def _can_fall_back(self) -> bool:
        """Whether determinants are within reach. If not, the walk must be able to finish."""
        try:
            eliminated(self.network)
        except OutOfReach as error:
            if self._is_trapped():
                raise InputError(
                    f"Wilson's walk did not finish in {trial_steps(self.size):,} steps, and {error}"
                ) from None
            return False
        return True

    def _is_trapped(self) -> bool:
        """Whether a trial walk fails to finish.

        The user's own walks are never cut short, since the cover time does depend on the tree.
        """
        runner = Runner(Schedule.host(), 0, self.size, 1)
        walk, row = self.walk(runner.schedule), np.empty((1, self.size), np.int32)
        limit = trial_steps(self.size)
        return any(runner.run(walk, trial, row, limit)[0] > limit for trial in range(TRIALS))


@lru_cache(maxsize=1)  # for callers who draw a few trees at a time from one graph
def prepared(network: Network, name: str) -> Method:
    return Method(network, name)


def _is_thin(network: Network) -> bool:
    """Whether the graph's shape alone makes Wilson's algorithm slow, as a long ladder's does.

    It takes the sum over nodes of degree times effective resistance to the root. By the inequality
    of Nash-Williams, that resistance is at least that of the cuts between the levels of a
    breadth-first search, in series.
    """
    arcs, n = network.arcs, network.size
    above = csgraph.breadth_first_order(arcs.matrix.T, network.root)[1]
    depth = sum_to_root(above, (above >= 0).astype(np.intp))
    cuts = np.bincount(depth[arcs.tail][depth[arcs.head] < depth[arcs.tail]])
    resistance = np.r_[0, np.cumsum(1 / cuts[1:])]
    return not network.graph.directed and arcs.degree @ resistance[depth] > THIN * n
