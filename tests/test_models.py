"""The contract that every built-in model keeps, against enumeration in plain Python."""

import itertools
import math
from collections import Counter
from collections.abc import Callable
from typing import NamedTuple

import networkx as nx
import numpy as np
import pytest
from support import agrees, law_agrees

import jaxmc
from jaxmc import models
from jaxmc.paths.cycles import cycles
from jaxmc.paths.routes import routes
from jaxmc.reference.paths import all_paths, energy

KITE = jaxmc.as_graph([(0, 1), (0, 2), (1, 2), (1, 3), (2, 3), (2, 4), (3, 4), (3, 4), (1, 4)])
WHEEL = jaxmc.as_graph(nx.wheel_graph(7))


def subsets(size):
    return itertools.product([False, True], repeat=size)


def ising_energy(spins):
    return -sum((spins * np.roll(spins, 1, axis)).sum((-2, -1)) for axis in (-2, -1))


def attacks(columns):
    return sum(
        abs(a - b) == j - i for (i, a), (j, b) in itertools.combinations(enumerate(columns), 2)
    )


def clashes(squares, box=(1, 1)):
    cells = itertools.combinations(np.ndindex(squares.shape[-2:]), 2)
    return sum(
        squares[..., r, c] == squares[..., s, d]
        for (r, c), (s, d) in cells
        if c == d or (r // box[0], c // box[1]) == (s // box[0], d // box[1])
    )


def misses(squares):
    n = squares.shape[-1]
    diagonals = np.stack([np.trace(x, 0, -2, -1) for x in (squares, squares[..., ::-1])], -1)
    sums = np.concatenate([squares.sum(-1), squares.sum(-2), diagonals], -1)
    return abs(sums - n * (n * n + 1) // 2).sum(-1)


def rows_permuted(n):
    rows = np.array(list(itertools.permutations(range(1, n + 1))), np.int8)
    return rows[np.indices([len(rows)] * n).reshape(n, -1).T]


def cycle_rank(flags):
    chosen = nx.Graph(WHEEL.edges[np.array(flags)].tolist())
    odd = {node for node, degree in chosen.degree if degree % 2}
    return len(nx.cycle_basis(chosen)) if odd == {1, 4} else None


def gaps_of_every_route():
    """KITE has two edges between one pair of nodes, so every pair has two lanes."""
    width = Counter(map(frozenset, KITE.edges.tolist()))
    for middle in (order for k in range(4) for order in itertools.permutations([1, 2, 3], k)):
        pairs = list(map(frozenset, itertools.pairwise([0, *middle, 4])))
        for lanes in itertools.product(range(2), repeat=len(pairs)):
            yield sum(lane >= width[pair] for lane, pair in zip(lanes, pairs, strict=True))


def length(nodes):
    grid = nx.Graph(jaxmc.grid(3, 4).edges.tolist())
    return (
        len(nodes) - 1
        if nx.is_simple_path(grid, nodes) and (nodes[0], nodes[-1]) == (0, 19)
        else None
    )


class Row(NamedTuple):
    model: Callable
    statistic: Callable  # of an example
    everything: Callable  # the statistic of every state
    symmetries: int = 1


ROWS = {
    "ising": Row(
        lambda: models.ising(4),
        ising_energy,
        lambda: ising_energy(2 * np.array(list(subsets(16))).reshape(-1, 4, 4) - 1),
    ),
    "odd ising": Row(
        lambda: models.ising(3),
        ising_energy,
        lambda: ising_energy(2 * np.array(list(subsets(9))).reshape(-1, 3, 3) - 1),
    ),
    "queens": Row(
        lambda: models.queens(6), attacks, lambda: map(attacks, itertools.permutations(range(6)))
    ),
    "latin": Row(lambda: models.latin(4), clashes, lambda: clashes(rows_permuted(4))),
    "sudoku": Row(
        lambda: models.sudoku(4),
        lambda square: clashes(square, (2, 2)),
        lambda: clashes(rows_permuted(4), (2, 2)),
    ),
    "magic": Row(
        lambda: models.magic(3),
        misses,
        lambda: misses(np.array(list(itertools.permutations(range(1, 10)))).reshape(-1, 3, 3)),
        symmetries=8,
    ),
    "faces": Row(
        lambda: models.faces(3, 4), length, lambda: map(len, all_paths(jaxmc.grid(3, 4), 0, 19))
    ),
    "edges": Row(
        lambda: models.edges(KITE, 0, 4),
        lambda flags: energy(KITE, 0, 4, flags),
        lambda: (energy(KITE, 0, 4, flags) for flags in subsets(9)),
    ),
    "cycles": Row(lambda: cycles(WHEEL, 1, 4), cycle_rank, lambda: map(cycle_rank, subsets(12))),
    "routes": Row(
        lambda: routes(KITE, 0, 4),
        lambda flags: energy(KITE, 0, 4, flags),  # which is 0 on paths, like the number of gaps
        gaps_of_every_route,
    ),
}


@pytest.mark.parametrize("name", ROWS)
def test_contract(name):
    row = ROWS[name]
    model, exact = row.model(), Counter(row.everything())
    exact.pop(None, None)
    dos = jaxmc.density_of_states(model, seed=0, rel_error=0.02)
    counts = np.array([exact[level] for level in dos.levels]) / row.symmetries
    assert counts.sum() * row.symmetries == exact.total()
    assert dos.rel_error == np.nanmax(dos.stderr) <= 0.02
    assert law_agrees(dos.log_count, dos.stderr, counts)
    assert law_agrees(dos.log_probability, dos.stderr, counts / counts.sum())
    assert not law_agrees(dos.log_count, dos.stderr, 1.1 * counts)

    level = min(set(exact) - {model.size_level})
    estimate = jaxmc.count(model, level, seed=0, rel_error=0.02)
    assert agrees(estimate, exact[level] / row.symmetries)
    assert len(estimate.examples) == 10
    assert {row.statistic(example) for example in estimate.examples} == {level}


@pytest.mark.parametrize(
    ("model", "size", "exact"),  # OEIS A000170, A002860, A291187 and A006052
    [
        ("queens", 12, 14_200),
        ("latin", 6, 812_851_200),
        ("sudoku", 6, 28_200_960),
        ("magic", 4, 880),
    ],
)
def test_published_counts(model, size, exact):
    assert agrees(jaxmc.count(getattr(models, model)(size), seed=0, rel_error=0.02), exact)


def test_ising_has_an_empty_level_that_blocks_nothing():
    dos = jaxmc.density_of_states(models.ising(4), seed=1)
    assert dos.levels[:9].tolist() == list(range(-32, 1, 4))
    counts = [2, 0, 32, 64, 424, 1728, 6688, 13568, 20524]
    assert law_agrees(dos.log_count[:9], dos.stderr[:9], counts)
    assert np.isnan(dos.stderr[1])


def test_reweighting_gives_thermal_averages():
    energies = ROWS["ising"].everything()
    temperature = np.array([0.5, 1.5, 2.27, 10, -3])
    boltzmann = np.exp(-energies / temperature[:, None])
    z = boltzmann.sum(1)
    mean = boltzmann @ energies / z
    exact = mean, boltzmann @ energies**2 / z - mean**2, -temperature * np.log(z)
    dos = jaxmc.density_of_states(models.ising(4), seed=2)
    thermal = dos.reweight(temperature)
    for name, values in zip(["mean", "variance", "free_energy"], exact, strict=True):
        found, error = getattr(thermal, name), getattr(thermal, f"{name}_stderr")
        assert (abs(found - values) <= 4.5 * error).all()
        assert (abs(found - 1.1 * values) > 4.5 * error).all()
    assert dos.reweight(2.27).mean == thermal.mean[2]
    with pytest.raises(jaxmc.InputError, match="other than 0"):
        dos.reweight(0)


def test_a_count_is_not_reweighted_to_where_it_never_went():
    density = jaxmc.count(models.ising(8), -128, seed=0, rel_error=0.05).density
    assert density.reweight(0.1).mean == pytest.approx(-128)
    with pytest.raises(jaxmc.InputError, match="hardly visited"):
        density.reweight(-1)


def test_a_puzzle_without_solutions_ends_by_itself():
    with pytest.raises(jaxmc.NotConverged, match="never reached") as failure:
        jaxmc.count(models.queens(3), seed=0)
    assert math.isnan(failure.value.result.log_value)


@pytest.mark.parametrize("model", [models.queens, models.magic, models.latin])
def test_size_one_has_one_solution(model):
    assert jaxmc.count(model(1), seed=0).log_value == 0


@pytest.mark.parametrize(
    ("model", "size", "cause"),
    [
        ("ising", 1, "at least 2"),
        ("queens", 10**6, "at most"),
        ("sudoku", 7, "boxes"),
        ("magic", 2.0, "integer"),
    ],
)
def test_bad_sizes_are_refused(model, size, cause):
    with pytest.raises(jaxmc.InputError, match=cause):
        getattr(models, model)(size)
