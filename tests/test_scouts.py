"""Honest models that one funnel, or rounding, would give a confident wrong answer for."""

import math
from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.stats import binom, norm
from support import agrees
from user_models import bits, gaussian

import jaxmc

ROUGH = {"seed": 0, "rel_error": 0.05}


def shrink_and_shake(key, x):
    """It keeps the standard normal law, which is so hidden in the move."""
    return 0.97 * x + math.sqrt(1 - 0.97**2) * jax.random.normal(key, x.shape), 0.0


def two_margins():
    """The steep margin is the likelier to fail, but the gentle one leads the way."""
    return jaxmc.Model(
        lambda key: jax.random.normal(key, (4,)),
        shrink_and_shake,
        lambda x: jnp.minimum(7 - x[0], 15 * (6 + x[1])),
        bin_edges=np.linspace(0, 9, 28),
    )


def test_a_second_failure_mode_is_found_and_weighed():
    model, exact = two_margins(), norm.sf(7) + norm.sf(6)
    estimate = jaxmc.tail_probability(model, at_most=0, samples=200, **ROUGH)
    assert agrees(estimate, exact)
    assert estimate.diagnostics.roads
    assert (estimate.samples.states[:, 1] <= -6).mean() > 0.9
    dos = jaxmc.density_of_states(model, **ROUGH)
    assert (
        abs(dos.log_probability[0] - math.log(norm.sf(7 - 1 / 3) + norm.sf(6 - 1 / 45)))
        < 4 * dos.stderr[0]
    )
    blind = jaxmc.tail_probability(
        replace(model, coordinates=None, unimodal=True), at_most=0, **ROUGH
    )
    assert not agrees(blind, exact)


def shared_supply():
    chances = np.repeat([0.03, 1e-4], [8, 2])
    return replace(
        bits(10),
        init=lambda key: jnp.zeros(10, bool),
        statistic=lambda down: jnp.where(down[8:].all(), 8, down[:8].sum()),
        levels=None,
        log_prob=lambda down: (np.log(chances / (1 - chances)) * down).sum(),
        log_size=None,
    )


def test_a_common_cause_is_found_and_its_roads_are_checkpointed(tmp_path):
    model, options = shared_supply(), {"at_least": 8, "seed": 0}
    first = jaxmc.tail_probability(model, **options, rel_error=0.1, checkpoint=tmp_path / "x")
    assert first.diagnostics.roads
    resumed = jaxmc.tail_probability(
        model, **options, rel_error=0.02, checkpoint=tmp_path / "x", threads=1
    )
    assert agrees(resumed, 1e-8 + 0.03**8)
    assert resumed.log_value == jaxmc.tail_probability(model, **options, rel_error=0.02).log_value


def test_scouts_reach_a_target_that_the_statistic_gives_no_hint_of():
    model = replace(gaussian(), statistic=lambda x: x > 7, bin_edges=None)
    assert agrees(jaxmc.tail_probability(model, at_least=1, **ROUGH), norm.sf(7))


def test_a_peak_past_the_bins_is_found():
    law = lambda x: jnp.logaddexp(-x * x / 2, -4 - (x - 16) ** 2 / 2)  # noqa: E731
    estimate = jaxmc.tail_probability(replace(gaussian(), log_prob=law), at_least=5, **ROUGH)
    assert agrees(estimate, 1 / (1 + math.exp(4)))


def test_sound_models_get_no_roads():
    runs = [
        jaxmc.tail_probability(gaussian(), at_least=5, seed=s, rel_error=0.2) for s in range(20)
    ]
    assert not any(run.diagnostics.roads for run in runs)


def test_states_that_tie_but_for_rounding_reach_the_threshold():
    """Sums of tenths above 50 are off in their last digits, to either side."""
    model = replace(bits(20), levels=None, statistic=lambda x: (50.3 + 0.1 * x).sum() - 1006)
    ties, rest = binom.pmf(16, 20, 0.5), binom.sf(16, 20, 0.5)
    assert agrees(jaxmc.tail_probability(model, at_least=1.6, **ROUGH), ties + rest)
    assert agrees(jaxmc.tail_probability(model, at_most=0.4, **ROUGH), ties + rest)
    assert agrees(jaxmc.tail_probability(model, at_least=1.61, **ROUGH), rest)


def test_a_tiny_threshold_is_not_lost_in_the_rounding_of_typical_values():
    model = replace(gaussian(), statistic=lambda x: jnp.exp(-8 * x), bin_edges=None)
    assert agrees(jaxmc.tail_probability(model, at_most=math.exp(-40), **ROUGH), norm.sf(5))


@pytest.mark.parametrize(
    ("change", "threshold"),
    [
        ({"log_prob": lambda x: (1e7 - x * x / 2) - 1e7 * jnp.cos(0 * x)}, 4),
        ({"statistic": lambda x: x + 1e5, "bin_edges": None}, 1e5 + 4),
    ],
)
def test_a_model_that_32_bits_would_bias_runs_in_64(change, threshold):
    estimate = jaxmc.tail_probability(
        replace(gaussian(), **change), at_least=threshold, seed=0, rel_error=0.02
    )
    assert agrees(estimate, norm.sf(4))
    assert (estimate.examples[0].dtype, jnp.zeros(()).dtype) == (np.float64, np.float32)


def test_a_log_prob_that_stays_in_32_bits_is_refused():
    model = replace(gaussian(), log_prob=lambda x: jnp.float32(-x * x / 2) - jnp.float32(1e8))
    with pytest.raises(jaxmc.InputError, match="log_prob is rounded"):
        jaxmc.tail_probability(model, at_least=4, **ROUGH)


def test_a_tail_that_fresh_draws_hardly_reach_is_not_answered_wrongly():
    def redraw(key, x):
        which, value = jax.random.split(key)
        return x.at[jax.random.randint(which, (), 0, 3)].set(jax.random.exponential(value)), 0.0

    model = jaxmc.Model(lambda key: jnp.ones(3), redraw, jnp.sum, bin_edges=np.arange(20.0))
    with pytest.raises(jaxmc.NotConverged, match="hold the chains for ever longer"):
        jaxmc.tail_probability(model, at_least=19, **ROUGH, chains=128)


def test_log_size_must_say_whether_it_counts_the_states_that_are_ruled_out():
    model = replace(
        bits(10),
        init=lambda key: jnp.zeros(10, bool),
        log_prob=lambda x: jnp.where((x[1:] & x[:-1]).any(), -jnp.inf, 0.0),
    )
    with pytest.raises(jaxmc.InputError, match='size_of="allowed"'):
        jaxmc.count(model, 4, **ROUGH)
    assert agrees(jaxmc.tail_probability(model, at_least=5, **ROUGH), 6 / 144)
    assert agrees(
        jaxmc.count(replace(model, log_size=math.log(144), size_of="allowed"), 4, **ROUGH), 35
    )


def test_reweighting_uses_the_values_in_wide_bins_and_open_ends():
    coarse = replace(gaussian(), statistic=lambda x: x * x / 2, bin_edges=[0, 1, 2])
    # A negative temperature needs a run that is long enough to see far into the open end.
    for error, temperatures in (0.01, [0.1, 1]), (0.001, [-8]):
        thermal = jaxmc.density_of_states(coarse, seed=0, rel_error=error).reweight(temperatures)
        exact = 1 / (2 + 2 / thermal.temperature)
        assert (abs(thermal.mean - exact) <= 4 * thermal.mean_stderr).all()
        assert (abs(thermal.variance - 2 * exact**2) <= 4 * thermal.variance_stderr).all()
    thermal = jaxmc.density_of_states(bits(20, range(7)), seed=0).reweight(2)
    assert abs(thermal.mean - 20 / (1 + math.exp(0.5))) <= 4 * thermal.mean_stderr < 0.1
