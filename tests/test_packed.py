"""The packed kernel, and the rules that are written for it."""

import itertools
import math
import operator
from dataclasses import replace

import jax
import jax.numpy as jnp
import networkx as nx
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import agrees, fits, pairs, quick

import jaxmc
from jaxmc import models
from jaxmc.chains.schedule import Schedule
from jaxmc.chains.sliced import Sliced
from jaxmc.local import BitFlips, Model, Move
from jaxmc.multicanonical.binning import Binning
from jaxmc.multicanonical.job import Job
from jaxmc.multicanonical.kernels.packed import Packed
from jaxmc.multicanonical.kernels.packed.ladder import Ladder
from jaxmc.multicanonical.kernels.packed.sweeps import _random_words
from jaxmc.multicanonical.metropolis import Metropolis
from jaxmc.multicanonical.walkers import Leg, Walkers
from jaxmc.multicanonical.wang_landau import Weights

SUMS = st.tuples(st.lists(st.integers(-6, 6), min_size=4, max_size=4), st.integers(-5, 5))
CASES = np.array(list(itertools.product([0, 1], repeat=4)), np.int8).T


@quick
@given(SUMS, SUMS)
def test_sliced_integers_behave_as_integers(first, second):
    def both(weights, constant):
        ours = sum(weight * Sliced.bit(bit) for weight, bit in zip(weights, CASES, strict=True))
        return constant + ours, constant + np.array(weights) @ CASES

    (a, x), (b, y) = both(*first), both(*second)
    for name in "add", "sub", "mul", "eq", "ne", "lt", "le", "gt", "ge":
        operation = getattr(operator, name)
        for ours, right in (
            (operation(a, b), operation(x, y)),
            (operation(second[1], a), operation(second[1], x)),
        ):
            digits = sum((digit & 1).astype(int) << i for i, digit in enumerate(ours.digits))
            assert np.all(ours.low + ours.unit * digits == right)
    assert np.array_equal(((~(a > 0) | (b > 0)) ^ 1).value(), (x > 0) & (y <= 0))


def gas(sites, **fields):
    """Hard particles on a ring."""

    def rule(particle, around):
        return Move(1 - 2 * particle, allowed=sum(around) == 0)

    around = (np.arange(sites)[:, None] + [-1, 1]) % sites
    fields = {"levels": range(sites // 2 + 1), "log_size": 0.0, "size_level": 0} | fields
    start, flips = np.zeros(sites, np.int8), BitFlips(around, rule)
    return Model(lambda key: start, flips, jnp.sum, unimodal=True, coordinates=None, **fields)


def on_rough_weights(model, chains, threads=1):
    """Packed walkers, and weights that no temperature fits, with an ln g that is wrong."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("jaxmc.multicanonical.kernels.packed.kernel.FEWEST_SITES", 0)
        kernel = Packed.if_faster(model)
    binning, rng = Binning.declared(kernel.values, None), np.random.default_rng(0)
    job, n = Job("", binning), kernel.positions - kernel.positions.mean()
    walkers = Walkers(model, job, Schedule.choose("native", threads), kernel, chains)
    walkers.start(1)
    weights = replace(Weights.uniform(job, binning), log_g=-(n**2) / 3, seen=np.isfinite(n))
    return walkers, weights.using(n**2 / 16 + rng.uniform(-0.7, 0.7, len(n)))


def bit_states(n, keep=lambda state: True):
    return [state for state in itertools.product([0, 1], repeat=n) if keep(state)]


def grid_paths(rows, columns):
    graph = jaxmc.grid(rows, columns)
    paths = nx.all_simple_paths(nx.Graph(pairs(graph)), graph.labels[0], graph.labels[-1])
    law = {tuple(path): len(path) - 1 for path in paths}
    return models.faces(rows, columns), law


def spins(model, n):
    states, energy = np.array(bit_states(n), np.int8), model.statistic
    params = () if model.params is None else (model.params,)
    values = jax.vmap(lambda state: energy(state, *params))(states).tolist()
    shown = (tuple((2 * state - 1).tolist()) for state in states)
    return model, dict(zip(shown, values, strict=True))


KITE = nx.Graph([(0, 1), (0, 2), (0, 3), (1, 2), (2, 3), (3, 4), (4, 5), (1, 5)])
ENUMERABLE = {
    "odd grid": lambda: grid_paths(3, 3),
    "thin grid": lambda: grid_paths(1, 6),
    "odd torus": lambda: spins(models.ising(3), 9),
    "couplings": lambda: spins(models.ising(KITE, [1, -1, 0, 1, -1, -1, 1, 1]), 6),
}


@pytest.mark.parametrize("name", ENUMERABLE)
def test_states_have_the_exact_law_under_any_weights(name):
    model, value_of = ENUMERABLE[name]()
    walkers, weights = on_rough_weights(model, 2**14)
    law = {x: math.exp(weights.log_weight[weights.level_of(v)]) for x, v in value_of.items()}

    def drawn(tables=None):
        walkers.sample(Leg(weights, 150, tables=tables))
        assert walkers.fault() is None
        states, which = np.unique(walkers.gather().chains.state, axis=0, return_inverse=True)
        shown = [model.describe(state) for state in states]
        shown = [tuple(x if isinstance(x, list) else x.ravel().tolist()) for x in shown]
        return [shown[i] for i in which]

    assert fits(drawn(), law)
    tables = walkers.kernel.tables(weights, 0)
    untested = tables.ladder._replace(exponent=0 * tables.ladder.exponent)
    assert not fits(drawn(tables._replace(ladder=untested)), law)


def test_chains_do_not_depend_on_the_blocks_or_the_calls():
    """Other schedules, devices and hosts are in `test_spreading.py`."""

    def ends(threads, calls):
        walkers, weights = on_rough_weights(models.faces(3, 3), 1000, threads)
        visits = sum(walkers.sample(Leg(weights, length)).by_group for length in calls)
        return [visits, *jax.tree.leaves(walkers.gather().chains)]

    assert all(map(np.array_equal, ends(1, [9]), ends(3, [2, 7])))


def test_the_random_bits_of_nearby_sites_are_independent():
    """Every pair among 24 words, at each of three sites, agrees in half of its bits."""
    keys = np.random.default_rng(0).integers(2**32, size=(3, 2**11), dtype=np.uint32)
    words = [list(itertools.islice(_random_words(keys, jnp.uint32(i)), 24)) for i in (0, 1, 64)]
    signs = 2 * np.unpackbits(np.array(words).reshape(72, -1).view(np.uint8), 1).astype("f") - 1
    z = (signs @ signs.T)[np.triu_indices(72, 1)] / math.sqrt(signs.shape[1])
    assert abs(z).max() < 5.5  # 2,556 pairs, so once in 10,000


def test_the_temperatures_leave_little_of_smooth_weights_to_the_test():
    n = np.arange(2001.0)
    log_g = np.array([math.log(math.comb(2000, k)) for k in range(2001)])
    ladder = Ladder.of(n, log_g, -log_g, n >= 0, 2000)
    assert np.ptp(np.log2(ladder.mantissa) + ladder.exponent) < 2


def test_a_large_grid_is_packed_and_resumes_exactly(tmp_path):
    options = {"seed": 3, "chains": 1024, "checkpoint": tmp_path / "run.npz"}
    assert Packed.if_faster(models.faces(16))
    assert not Packed.if_faster(models.faces(15))
    jaxmc.count(models.faces(16), None, rel_error=0.05, **options)
    resumed = jaxmc.count(models.faces(16), None, rel_error=0.02, **options)
    whole = jaxmc.count(models.faces(16), None, rel_error=0.02, seed=3, chains=1024)
    assert resumed.log_value == whole.log_value
    assert agrees(whole, 6.874544561e61)  # OEIS A007764


def test_a_gas_is_emptied_although_that_takes_a_slope_of_ln_sites():
    lucas = round(((1 + math.sqrt(5)) / 2) ** 600)
    assert agrees(jaxmc.count(gas(600), None, seed=0, rel_error=0.05, chains=1024), lucas)


def test_levels_that_leave_values_out_are_refused():
    with pytest.raises(jaxmc.InputError, match="left its levels"):
        jaxmc.count(gas(300, levels=range(9)), None, seed=0, chains=1024)


def test_one_site_at_a_time_a_rule_has_the_same_law():
    walkers, weights = on_rough_weights(gas(7), 4096)
    walkers.sample(
        Leg(weights, 50, kernel := Metropolis(walkers.model), kernel.tables(weights, 64))
    )
    apart = bit_states(7, lambda x: not any(x[i] and x[i - 1] for i in range(7)))
    law = {state: math.exp(weights.log_weight[sum(state)]) for state in apart}
    drawn = list(map(tuple, walkers.gather().chains.state.tolist()))
    assert fits(drawn, law)
    assert not fits(drawn, dict.fromkeys(law, 1))


PAIR = [[1], [0]]


def flip(bit, around):
    return Move(1 - 2 * bit)


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: BitFlips([[1], [0, 2]], flip), "neighbours must be a 2-dimensional"),
        (lambda: BitFlips([[1], [-1]], flip), "neighbours must be"),
        (lambda: BitFlips(PAIR, flip, places=[0, 0]), "places must all differ"),
        (lambda: BitFlips(PAIR, flip, bounds=(3, 1)), "upper bound"),
        (lambda: BitFlips(PAIR, lambda bit, around: 1 - 2 * bit), "must return Move"),
        (lambda: BitFlips(PAIR, lambda bit, around: Move(1 if bit else -1)), "not `and`"),
        (lambda: BitFlips(PAIR, lambda bit, around: Move(0.5 - bit)), "failed on bits"),
        (lambda: BitFlips(PAIR, lambda bit, around: Move(0, bit + around[0])), "compare a sum"),
        (lambda: BitFlips(PAIR, lambda bit, around: Move(bit)), "not reversible"),
        (lambda: BitFlips(PAIR, lambda bit, around: Move(0, bit)), "not reversible"),
        (lambda: jaxmc.count(replace(gas(4), init=lambda key: np.zeros(3, int))), "least 4 bits"),
    ],
)
def test_a_bad_rule_is_refused(make, cause):
    with pytest.raises(jaxmc.InputError, match=cause):
        make()
