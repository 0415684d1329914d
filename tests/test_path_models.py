import functools
import itertools

import jax
import jax.numpy as jnp
import networkx as nx
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import GRID_PATHS, quick, walkers_of

import jaxmc
from jaxmc import models
from jaxmc.multicanonical.walkers import Leg
from jaxmc.paths.between import Core
from jaxmc.paths.cycle_space import short_cycles
from jaxmc.paths.edges import Subset
from jaxmc.paths.labels import Adjacency
from jaxmc.reference.paths import all_paths, energy

GRID = jaxmc.grid(6)


def flags(graph, *walks):
    pairs = {frozenset(pair) for walk in walks for pair in itertools.pairwise(walk)}
    return np.array([frozenset(edge) in pairs for edge in graph.edges.tolist()])


def check_energies(graph, source, target, states):
    model = models.edges(graph, source, target)

    @jax.jit
    @jax.vmap
    def energies(edges):
        """From scratch, and then as a chain would carry it after a flip of each edge."""
        present = jnp.append(edges, False)
        state, sites = (
            Subset(present, Adjacency.of(graph).components(present)),
            jnp.arange(len(edges)),
        )
        deltas = jax.lax.map(lambda site: model.propose.propose(state, site, None).delta, sites)
        return model.statistic(state), model.statistic(state) + deltas

    levels, flipped = energies(np.array(states))
    for state, level, after in zip(states, levels, flipped, strict=True):
        assert level == energy(graph, source, target, state)
        neighbours = state ^ np.eye(len(state), dtype=bool)
        assert after.tolist() == [energy(graph, source, target, other) for other in neighbours]
    return levels.tolist()


def test_energy_of_the_longest_snake_and_of_a_separate_loop():
    snake = [7 * row + (6 - i if row % 2 else i) for row in range(7) for i in range(7)]
    border = [*range(7), *range(13, 49, 7)]
    states = [flags(GRID, snake), flags(GRID, border), flags(GRID, border, [14, 15, 22, 21, 14])]
    assert check_energies(GRID, 0, 48, [*states, flags(GRID)]) == [0, 0, 1, 2]


def test_labels_travel_the_whole_of_a_long_cycle():
    ring = jaxmc.as_graph(nx.cycle_graph(150))
    assert check_energies(ring, 0, 1, [np.ones(150, bool)]) == [2]


@pytest.mark.parametrize(
    "graph",
    [
        GRID,
        jaxmc.as_graph(nx.wheel_graph(30)),
        jaxmc.as_graph([(0, 1)] * 14 + [(1, 2)] * 3),
        jaxmc.as_graph([(0, 1), (0, 1), (1, 2), (2, 3), (3, 1)]),
    ],
)
def test_energy_of_random_states(graph):
    rng = np.random.default_rng(0)
    states = rng.random((19, graph.num_edges)) < np.linspace(0.05, 0.95, 19)[:, None]
    check_energies(graph, 0, graph.num_nodes - 1, states)


@pytest.mark.parametrize("schedule", ["native", "vmap"])
def test_running_chains_carry_the_reference_energy(schedule):
    model = models.edges(GRID, 0, 48)
    walkers, weights = walkers_of(model, schedule, 64)
    walkers.start(0)
    levels, every = set(), np.arange(len(model.binning))
    for cooling in 0.0, 1.0, 2.0, 4.0:
        walkers.sample(Leg(weights.using(-cooling * every), 300))
        chains = walkers.gather().chains
        carried = chains.value.tolist()
        assert carried == [energy(GRID, 0, 48, bits[:-1]) for bits in chains.state.present]
        levels.update(carried)
    assert min(levels) < 3 < 30 < max(levels)


def test_the_ground_states_are_the_paths():
    graph = jaxmc.grid(2)
    states = itertools.product([False, True], repeat=12)
    ground = {
        frozenset(np.flatnonzero(state)) for state in states if not energy(graph, 0, 8, state)
    }
    assert ground == set(map(frozenset, all_paths(graph, 0, 8)))
    assert len(ground) == GRID_PATHS[2, 2]


@pytest.mark.parametrize("shape", [(1, 2), (3, 3), (4, 4), (2, 8)])
def test_flips_of_faces_reach_every_path_and_nothing_else(shape):
    model = models.faces(*shape)

    @jax.jit
    @functools.partial(jax.vmap, in_axes=(0, None))
    @functools.partial(jax.vmap, in_axes=(None, 0))
    def flip(state, site):
        move = model.propose.propose(state, site, None)
        after = model.propose.commit(state, site, move.change, move.allowed)
        return after, ~move.allowed | (
            model.statistic(after) == model.statistic(state) + move.delta
        )

    start = np.array(model.init(jax.random.key(0)))
    assert model.statistic(start) == sum(shape)
    found, frontier = {start.tobytes()}, [start.tobytes()]
    while frontier:
        batch = np.array([np.frombuffer(state, np.int8) for state in frontier[:256]])
        after, consistent = flip(
            np.resize(batch, (256, len(start))), np.arange(model.propose.sites)
        )
        assert consistent.all()
        new = {state.tobytes() for state in np.array(after).reshape(-1, len(start))} - found
        found, frontier = found | new, frontier[256:] + list(new)
    assert len(found) == GRID_PATHS[shape]


@quick
@given(
    st.lists(st.tuples(st.integers(0, 8), st.integers(0, 8)), max_size=9),
    st.integers(1, 6),
    st.booleans(),
)
def test_the_core_has_the_same_paths_and_its_cycles_span(extra, target, series):
    graph = jaxmc.as_graph([(i, i + 1) for i in range(6)] + extra)
    core = Core.of(graph, 0, target, series=series)
    m = core.graph.num_edges
    found = [core.path(np.isin(np.arange(m), path)) for path in all_paths(core.graph, *core.ends)]
    walks = nx.all_simple_paths(nx.MultiGraph(graph.edges.tolist()), 0, target)
    assert sorted(found) == sorted(walks)

    sums = {frozenset()}
    for cycle in short_cycles(core.graph):
        assert set(np.bincount(core.graph.edges[cycle].ravel())) <= {0, 2}
        sums |= {edges ^ set(cycle) for edges in sums}
    assert len(sums) == 2 ** (m - core.graph.num_nodes + 1)
