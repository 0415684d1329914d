import math
from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.stats
from support import ALARM, agrees, fits, law_agrees
from user_models import binomial, bits, dice_law, gaussian, loaded_dice

import jaxmc
from jaxmc.local import LocalUpdate, Move, get, put


def test_a_far_tail():
    estimate = jaxmc.tail_probability(bits(200), at_least=177, seed=0, rel_error=0.1)
    assert agrees(estimate, 6.217261e-31)
    assert all(example.sum() >= 177 for example in estimate.examples)


def test_the_end_levels_are_open():
    dos = jaxmc.density_of_states(bits(4, range(3)), seed=0)
    assert law_agrees(dos.log_probability, dos.stderr, [1 / 16, 4 / 16, 11 / 16])
    assert law_agrees(dos.log_count, dos.stderr, [1, 4, 11])


@pytest.mark.parametrize(
    ("bound", "ones"),
    [
        ({"at_least": 18}, slice(18, None)),  # past the levels
        ({"at_least": 9.5}, slice(10, None)),  # inside one
        ({"at_most": 1}, slice(2)),
        ({"at_least": 0}, slice(None)),
    ],
)
def test_a_threshold_need_not_be_a_level(bound, ones):
    estimate = jaxmc.tail_probability(bits(20, range(5, 15, 3)), **bound, seed=0, rel_error=0.02)
    assert (
        abs(estimate.log_value - math.log(binomial(20)[ones].sum()))
        <= 4 * estimate.rel_error + 1e-9
    )


def test_a_law_and_an_asymmetric_proposal():
    dos = jaxmc.density_of_states(loaded_dice(), seed=0, rel_error=0.02)
    assert dos.log_count is None
    assert law_agrees(dos.log_probability, dos.stderr, dice_law())
    wrong = jaxmc.density_of_states(loaded_dice(hastings=0.9), seed=0, rel_error=0.02)
    assert not law_agrees(wrong.log_probability, wrong.stderr, dice_law())


def test_a_real_statistic():
    dos = jaxmc.density_of_states(gaussian(), seed=0, rel_error=0.02)
    assert (dos.levels[0], len(dos.bin_edges)) == (-1.75, 17)
    exact = -np.diff(scipy.stats.norm.sf([-np.inf, *dos.bin_edges[1:-1], np.inf]))
    assert law_agrees(dos.log_probability, dos.stderr, exact)


@pytest.mark.parametrize("bound", [{"at_least": 4.3}, {"at_most": -7.1}, {"at_most": 0}])
def test_a_threshold_inside_a_bin_is_exact(bound):
    estimate = jaxmc.tail_probability(gaussian(), **bound, seed=0)
    (x,) = bound.values()
    assert agrees(estimate, scipy.stats.norm.sf(abs(x)))
    assert not agrees(estimate, scipy.stats.norm.sf(abs(x) + 0.2))


def test_a_second_peak_behind_a_barrier_is_found():
    """Chains start in the lesser of two wells, and the threshold lies the other way."""
    x = np.arange(41)
    log_law = jnp.asarray(np.logaddexp(-((x - 12) ** 2) / 4, 2 - (x - 34) ** 2 / 4))
    model = jaxmc.Model(
        init=lambda key: 12,
        propose=lambda key, x: (x + jax.random.rademacher(key, (), int), 0.0),
        statistic=lambda x: x,
        levels=x,
        log_prob=lambda x: jnp.where((x >= 0) & (x <= 40), log_law[x], -jnp.inf),
    )
    law = np.exp(np.array(log_law, float))
    estimate = jaxmc.tail_probability(model, at_most=2, seed=0, rel_error=0.02)
    assert agrees(estimate, law[:3].sum() / law.sum())


def test_levels_that_only_the_law_keeps_away_are_found():
    rare = replace(bits(4), log_size=None, log_prob=lambda x: -22.0 * x.sum())
    dos = jaxmc.density_of_states(rare, seed=0, rel_error=0.03)
    odds = binomial(4) * np.exp(-22.0 * np.arange(5))
    assert law_agrees(dos.log_probability, dos.stderr, odds / odds.sum())


def test_a_start_far_out_in_an_open_end_is_waited_for():
    far = replace(gaussian(), init=lambda key: 1000.0)
    assert agrees(
        jaxmc.tail_probability(far, at_least=3, seed=0, rel_error=0.03), scipy.stats.norm.sf(3)
    )


def test_chains_that_stay_caught_are_not_trusted(monkeypatch):
    """A sum is large mostly through one term, which fresh draws hardly ever make or undo."""

    def redraw(key, x):
        which, value = jax.random.split(key)
        return x.at[jax.random.randint(which, (), 0, 2)].set(jax.random.exponential(value)), 0.0

    monkeypatch.setattr("jaxmc.multicanonical.runs.state.MOST_RESTARTS", 0)
    model = jaxmc.Model(lambda key: jnp.ones(2), redraw, jnp.sum, bin_edges=np.arange(0, 16, 2))
    with pytest.raises(jaxmc.NotConverged, match="stayed caught"):
        jaxmc.tail_probability(model, at_least=13, seed=0, rel_error=0.3)


def test_size_level_is_one_value_even_at_an_open_end():
    model = replace(bits(12, range(1, 7)), log_size=math.log(12), size_level=1)
    assert agrees(jaxmc.count(model, 2, seed=0, rel_error=0.02), 66)


def test_an_unsigned_statistic():
    def draw(key):
        return jax.random.bits(key, dtype=jnp.uint32)

    edges = np.linspace(0, 2**32, 5)
    model = jaxmc.Model(draw, lambda key, x: (draw(key), 0.0), lambda x: x, bin_edges=edges)
    assert agrees(jaxmc.tail_probability(model, at_most=2**29, seed=0), 1 / 8)


def test_a_failing_describe_loses_no_result():
    with pytest.warns(UserWarning, match="describe failed"):
        estimate = jaxmc.count(replace(bits(4), describe=lambda x: x[9]), 2, seed=0)
    assert agrees(estimate, 6)


def test_examples_follow_the_law():
    runs = [
        jaxmc.tail_probability(bits(4), at_least=2, seed=seed, rel_error=0.5) for seed in range(30)
    ]
    ones = [int(example.sum()) for run in runs for example in run.examples]
    assert fits(ones, {2: 6, 3: 4, 4: 1})
    assert not fits(ones, {2: 1, 3: 1, 4: 1})


def flips(delta=lambda bit: 1 - 2 * bit, max_delta=1, **move):
    def propose(x, site, random):
        return Move(
            delta(get(x, site).astype(int)), **{k: f(x, site, random) for k, f in move.items()}
        )

    return LocalUpdate(20, propose, lambda x, i, _, ok: put(x, i, get(x, i) ^ ok), max_delta)


def test_a_local_update_with_a_law_and_random_bits():
    update = flips(
        allowed=lambda x, site, random: random() < 2**31 - 1,
        log_ratio=lambda x, site, random: jnp.where(get(x, site), 1.0, -1.0),
    )
    model = replace(bits(20), propose=update, log_prob=lambda x: -1.0 * x.sum(), log_size=None)
    estimate = jaxmc.tail_probability(model, at_least=18, seed=0)
    assert agrees(estimate, scipy.stats.binom.sf(17, 20, 1 / (1 + math.e)))


def test_a_local_update_in_plain_jax_with_open_ends():
    def propose(x, site, random):
        other = random() % 20
        return Move(1 - 2 * x[other].astype(int), change=other)

    update = LocalUpdate(1, propose, lambda x, _, i, ok: x.at[i].set(x[i] ^ ok), max_delta=1)
    dos = jaxmc.density_of_states(replace(bits(20, range(8, 15)), propose=update), seed=0)
    assert law_agrees(
        dos.log_probability, dos.stderr, np.add.reduceat(binomial(20), [0, *range(9, 15)])
    )


def test_a_sampler_that_needs_threefry_keys():
    def redraw(key, x):
        new = jax.random.poisson(key, 3.0)
        return new, jax.scipy.stats.poisson.logpmf(x, 3) - jax.scipy.stats.poisson.logpmf(new, 3)

    model = jaxmc.Model(
        lambda key: 0,
        redraw,
        lambda x: x,
        range(6),
        log_prob=lambda x: jax.scipy.stats.poisson.logpmf(x, 1),
    )
    estimate = jaxmc.tail_probability(model, at_least=5, seed=0, rel_error=0.03)
    assert agrees(estimate, scipy.stats.poisson.sf(4, 1))


def test_errors_are_the_size_of_the_deviations():
    exact = math.log(dice_law()[15:].sum())
    runs = [
        jaxmc.tail_probability(loaded_dice(), at_least=15, seed=s, rel_error=0.1) for s in range(60)
    ]
    z = np.array([(run.log_value - exact) / run.rel_error for run in runs])
    low, high = scipy.stats.chi2(60).interval(1 - ALARM)
    assert low < (z**2).sum() < high
    assert not low < ((2 * z) ** 2).sum() < high


def test_moves_that_do_not_connect_the_states_end_by_themselves():
    def two_classes(key, x):
        return x ^ (jnp.arange(4) == jax.random.randint(key, (), 1, 4)), 0.0

    with pytest.raises(jaxmc.NotConverged, match="may not connect"):
        jaxmc.density_of_states(replace(bits(4), propose=two_classes), seed=0, chains=64)


def test_diagnostics_come_with_the_result_and_decide_convergence(monkeypatch):
    found = jaxmc.tail_probability(bits(20), at_least=18, seed=0, rel_error=0.05).diagnostics
    assert found.round_trips >= 256
    assert 0.2 < found.acceptance < 0.875
    assert found.flatness > 0.8
    assert found.stationary
    monkeypatch.setattr("jaxmc.multicanonical.phases.DRIFT_ALARM", 0.9999)
    with pytest.raises(jaxmc.NotConverged, match="early and late production disagreed"):
        jaxmc.tail_probability(bits(20), at_least=18, seed=0, rel_error=0.05)


def test_estimates_do_not_depend_on_how_they_are_scheduled():
    ways = [{"threads": 1}, {"threads": 3}, {"schedule": "vmap"}]
    runs = [
        jaxmc.tail_probability(gaussian(), at_least=4, seed=0, rel_error=0.05, **w) for w in ways
    ]
    assert len({(run.log_value, run.rel_error, float(run.examples[0])) for run in runs}) == 1


def nan_at(ones):
    return lambda x: jnp.where(x.sum() == ones, jnp.nan, x.sum())


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"statistic": nan_at(20)}, "statistic returned NaN"),
        ({"statistic": lambda x: x.sum() / 2}, "statistic returned a fraction"),
        ({"statistic": lambda x: x}, r"statistic must return one number .* bool\[20\]"),
        ({"statistic": lambda x: None}, "statistic must return one number"),
        ({"statistic": lambda x: x.sum() * 1j}, "statistic returns a value of type complex"),
        ({"statistic": lambda x: 1 if x[0] else 0}, "statistic needs the value .* jnp.where"),
        ({"statistic": lambda x: np.asarray(x).sum()}, "statistic needs the value .* jax.numpy"),
        ({"statistic": 3}, "statistic must be a function"),
        ({"init": lambda: 0}, "init failed: TypeError"),
        ({"init": lambda key: None}, "init must return a state"),
        ({"propose": lambda key, x: ~x}, r"propose must return \(new state"),
        ({"propose": lambda key, x: (1 - x, 0)}, r"propose returns the state as int\d+\[20\]"),
        ({"propose": lambda key, x: (x[1:], 0)}, r"propose returns the state as bool\[19\]"),
        ({"propose": lambda key, x: ([x], 0)}, "propose returns the state as"),
        ({"propose": lambda key, x: (~x, jnp.nan)}, "propose returned NaN"),
        ({"log_prob": nan_at(10), "log_size": None}, "log_prob returned NaN"),
        ({"log_prob": lambda x: jnp.log(x[0]), "log_size": None}, "init returned a state whose"),
        ({"log_prob": lambda x: 0.1 * x.sum()}, "log_size gives no counts"),
        ({"propose": flips(lambda bit: 2 * bit - 1)}, "deltas that do not add up"),
        ({"propose": flips(max_delta=0)}, "deltas that do not add up"),
        ({"propose": flips(lambda bit: 1.0 - 2 * bit)}, "delta of type float"),
        ({"propose": flips(), "log_prob": jnp.sum, "log_size": None}, "Move.log_ratio"),
        ({"propose": flips(), "log_prob": jnp.sum}, "uniform law only"),
        ({"bin_edges": [0, 1]}, "not both"),
        ({"levels": 21}, "such as range"),
        ({"levels": range(10**12)}, "20,000"),
        ({"levels": [0, 2, 1]}, "rise"),
        ({"levels": [0, 0.5]}, "bin_edges"),
        ({"log_size": math.inf}, "log_size"),
    ],
)
def test_a_bad_model_is_refused_by_the_name_of_its_function(change, cause):
    with pytest.raises(jaxmc.InputError, match=cause):
        jaxmc.density_of_states(replace(bits(20), **change), seed=0)


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: jaxmc.tail_probability(bits(4)), "one of at_least and at_most"),
        (lambda: jaxmc.tail_probability(bits(4), at_least=math.nan), "finite"),
        (lambda: jaxmc.tail_probability(bits(4), at_least=1e9), "too far outside"),
        (lambda: jaxmc.count(loaded_dice()), "log_size"),
        (lambda: jaxmc.count(bits(4), 0.5), "integer"),
        (lambda: jaxmc.count("queens:8"), "expected a jaxmc.Model"),
    ],
)
def test_bad_jobs_are_refused(call, cause):
    with pytest.raises(jaxmc.InputError, match=cause):
        call()
