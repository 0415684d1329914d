"""Draw an ensemble of districting plans by ReCom (DeFord, Duchin and Solomon 2021).

A step picks an edge between two districts, merges them, and draws uniform spanning trees of the
merged region until one can be cut into two districts of about the ideal population. All chains run
at once, under `jit`. The graph is a file of any format that jaxmc reads, such as a dual graph saved
by GerryChain, or `grid:N`.

    python scripts/recom.py counties.json --population POP100 --districts 5 -o plans.npz --map a.png

The file has `plans` (chains, plans, nodes) of district numbers, their `cut_edges`, and the nodes'
`labels`. All chains start from one plan, which is not among those.
"""

import argparse
import itertools
import math
import re
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

import jaxmc
from jaxmc import functional
from jaxmc.chains.seeds import resolve_seed
from jaxmc.errors import check_integer, check_memory
from jaxmc.files import replacing
from jaxmc.graphs.attributes import node_values

TREES_PER_PAIR = 100  # after which a step tries another pair of districts
TREES_PER_STEP = 10**5  # after which the tolerance is taken to be too tight
TURNS = 32  # trees for each chain in one call
FRESH_STARTS = 100  # at a first plan
MOST_PEOPLE = 2**30  # so that sums are exact in 32 bits
PICTURES = ".png", ".pdf", ".svg"


class Region(NamedTuple):
    """A dual graph with whole populations, and the least and most that a district may hold."""

    graph: jaxmc.Graph
    people: np.ndarray
    districts: int
    least: int
    most: int

    @classmethod
    def of(cls, graph: jaxmc.Graph, population, districts: int, tolerance: float) -> "Region":
        people = node_values(graph, population)
        if not (np.isfinite(people).all() and people.min() >= 0 and people.any()):
            raise jaxmc.InputError("populations must be finite, not negative, and not all 0")
        if (people % 1).any() or people.sum() > MOST_PEOPLE:
            people = np.rint(people * (MOST_PEOPLE / people.sum()))
        if graph.directed or not 0 <= tolerance < 1:
            raise jaxmc.InputError("the graph must be undirected, and the tolerance from 0 to 1")
        jaxmc.sample_trees(graph)  # which says why, if it is not connected
        ideal = people.sum() / check_integer("districts", districts, 2, graph.num_nodes)
        least, most = math.ceil(ideal * (1 - tolerance)), math.floor(ideal * (1 + tolerance))
        if people.max() > most:
            label = graph.labels[people.argmax()]
            raise jaxmc.InputError(f"node {label!r} alone has more people than a district may")
        return cls(graph, people.astype(np.int32), districts, least, most)

    def split(self, key: Array, nodes: Array, root: Array, others: Array) -> tuple[Array, Array]:
        """Try to cut a district off a tree of these nodes, leaving enough people for `others`.

        Returns whether that tree has such a cut, and the nodes below one chosen uniformly.
        """
        tree_key, cut_key = jax.random.split(key)
        parents = functional.sample_tree(tree_key, self.graph, root=root, nodes=nodes)
        below = functional.subtree_sums(parents, self.people)
        rest = below[root] - below
        fits = (parents >= 0) & (self.least <= below) & (below <= self.most)
        fits &= (others * self.least <= rest) & (rest <= others * self.most)
        cut = choose(cut_key, fits)
        return fits.any(), functional.root_of(parents.at[cut].set(-1)) == cut


class Chain(NamedTuple):
    plan: Array  # each node's district
    edge: Array  # which joins the two districts of this step
    failures: Array  # trees of this step that had no cut


def choose(key: Array, allowed: Array) -> Array:
    """One of the places where `allowed` is true, uniformly."""
    count = allowed.cumsum()
    return (count <= jax.random.randint(key, (), 0, count[-1])).sum()


def attempt(region: Region, chain: Chain, key: Array) -> Chain:
    """Draw one tree, and finish the step if it has a cut. So under `vmap` no chain waits."""
    edge_key, split_key = jax.random.split(key)
    plan, ends = chain.plan, jnp.asarray(region.graph.edges)
    fresh = choose(edge_key, plan[ends[:, 0]] != plan[ends[:, 1]])
    edge = jnp.where(chain.failures % TREES_PER_PAIR == 0, fresh, chain.edge)
    root, (one, other) = ends[edge, 0], plan[ends[edge]]
    merged = (plan == one) | (plan == other)
    found, below = region.split(split_key, merged, root, 1)
    plan = jnp.where(found & merged, jnp.where(below, other, one), plan)
    return Chain(plan, edge, jnp.where(found, 0, chain.failures + 1))


def run_chains(region: Region, key: Array, start: np.ndarray, chains: int) -> Iterator[Any]:
    """Yield without end the plans (chains, nodes) after each tree, and which chains made a step."""

    @jax.jit
    def stretch(state: Chain, key: Array) -> tuple[Chain, Chain]:
        def turn(state: Chain, keys: Array) -> tuple[Chain, Chain]:
            state = jax.vmap(partial(attempt, region))(state, keys)
            return state, state

        return lax.scan(turn, state, jax.random.split(key, (TURNS, chains)))

    state = Chain(jnp.tile(start, (chains, 1)), *jnp.zeros((2, chains), int))
    for number in itertools.count():
        state, turns = stretch(state, jax.random.fold_in(key, number))
        if np.max(state.failures) > TREES_PER_STEP:
            raise jaxmc.InputError("almost no tree has a balanced cut: allow a larger --tolerance")
        yield from zip(np.asarray(turns.plan), np.asarray(turns.failures) == 0, strict=True)


def ensemble(turns: Iterator[Any], count: int, every: int) -> np.ndarray:
    """(chains, count, nodes) each chain's plans after `every` steps, twice as many, and so on."""
    kept, steps = None, 0
    for plans, stepped in turns:
        if kept is None:
            kept = np.empty((len(plans), count, plans.shape[1]), plans.dtype)
        steps = steps + stepped
        due = stepped & (steps % every == 0) & (steps <= count * every)
        kept[due, steps[due] // every - 1] = plans[due]
        if steps.min() >= count * every:
            break
    return kept


def first_plan(region: Region, key: Array) -> np.ndarray:
    """Cut off one district after another, and start again if what is left has no cut."""

    @jax.jit
    def splits(key: Array, nodes: Array, others: int) -> tuple[Array, Array]:
        def split(key: Array) -> tuple[Array, Array]:
            root_key, split_key = jax.random.split(key)
            return region.split(split_key, nodes, choose(root_key, nodes), others)

        return jax.vmap(split)(jax.random.split(key, TREES_PER_PAIR))

    for start in jax.random.split(key, FRESH_STARTS):
        plan = np.zeros(region.graph.num_nodes, np.min_scalar_type(region.districts))
        for district in range(region.districts - 1, 0, -1):
            found, below = jax.device_get(
                splits(jax.random.fold_in(start, district), plan == 0, district)
            )
            if not found.any():
                break
            plan[below[found.argmax()]] = district
        else:
            return plan
    raise jaxmc.InputError("found no plan to start from: allow a larger --tolerance")


def draw_map(graph: jaxmc.Graph, plan: np.ndarray, file, format: str) -> None:
    from matplotlib import colormaps

    from jaxmc.plot.graphs import Drawing
    from jaxmc.plot.pages import blank

    drawing, (u, v) = Drawing(graph, None, False, blank(6.4, 6.4)), plan[graph.edges.T]
    colours = colormaps["tab10" if plan.max() < 10 else "turbo"].resampled(max(10, plan.max() + 1))
    for district in range(plan.max() + 1):
        drawing.edges(np.flatnonzero((u == district) & (v == district)), colours(district))
        drawing.nodes(plan == district, colours(district), scale=2)
    drawing.ax.figure.savefig(file, format=format, dpi=200)


def run(given: argparse.Namespace) -> None:
    side = re.fullmatch(r"grid:(\d+)", given.graph)
    graph = jaxmc.grid(int(side[1])) if side else jaxmc.read_graph(given.graph)
    population = given.population or np.ones(graph.num_nodes, int)
    region = Region.of(graph, population, given.districts, given.tolerance)
    shape = [
        check_integer(name, vars(given)[name], 1, 10**5) for name in ("chains", "plans", "every")
    ]
    check_memory(2 * shape[0] * shape[1] * graph.num_nodes, "these plans need", "keep fewer")
    if given.output.suffix != ".npz" or (given.map and given.map.suffix not in PICTURES):
        raise jaxmc.InputError(f"-o must end in .npz, and --map in one of {', '.join(PICTURES)}")
    seed, began = check_integer("seed", resolve_seed(given.seed), 0), time.monotonic()
    start_key, chain_key = jax.random.split(
        jax.random.wrap_key_data(np.uint32(divmod(seed, 2**32)))
    )
    with ExitStack() as files:
        file = files.enter_context(replacing(given.output, Path(given.graph)))
        picture = given.map and files.enter_context(replacing(given.map, Path(given.graph)))
        turns = run_chains(region, chain_key, first_plan(region, start_key), given.chains)
        plans = ensemble(turns, given.plans, given.every)
        cut = np.array(
            [(each[:, graph.edges[:, 0]] != each[:, graph.edges[:, 1]]).sum(1) for each in plans]
        )
        labels = np.array(list(map(str, graph.labels)))
        np.savez_compressed(file, plans=plans, cut_edges=cut, labels=labels)
        if picture:
            draw_map(graph, plans[0, -1].astype(int), picture, given.map.suffix[1:])
    print(
        f"{math.prod(shape):,} steps in {time.monotonic() - began:.1f} s, seed {seed}; "
        f"the chains' last plans cut {cut[:, -1].mean():.1f} edges on average"
    )


def main() -> int:
    parser = argparse.ArgumentParser(description="Draw an ensemble of districting plans by ReCom.")
    parser.add_argument("graph", help="a dual graph's file, or grid:N")
    parser.add_argument("--population", metavar="NAME", help="a node attribute; by default, 1 each")
    parser.add_argument("--districts", type=int, required=True)
    parser.add_argument(
        "--tolerance", type=float, default=0.05, help="a share of the ideal population"
    )
    parser.add_argument("--chains", type=int, default=32)
    parser.add_argument("--plans", type=int, default=10, help="to keep from each chain")
    parser.add_argument("--every", type=int, default=200, help="steps between those")
    parser.add_argument("--seed", type=int, help="by default, a fresh one")
    parser.add_argument("-o", "--output", type=Path, required=True, help="a .npz file")
    parser.add_argument("--map", type=Path, help="a picture of the first chain's last plan")
    try:
        run(parser.parse_args())
    except jaxmc.InputError as error:
        print(f"recom.py: {error}", file=sys.stderr)
        return 2
    return 0


if __name__ == "__main__":
    sys.exit(main())
