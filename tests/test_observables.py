"""Parameters, observables, samples and the levels that a run finds, against enumeration."""

import functools
import gc
import itertools
import math
import weakref
from collections import Counter
from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.stats
from support import ALARM, agrees, fits, law_agrees
from user_models import binomial, bits, gaussian, spins

import jaxmc
from jaxmc.local import LocalUpdate, Move, get, put

STATES = np.array(list(itertools.product([-1, 1], repeat=9))).reshape(-1, 3, 3)
M = abs(STATES.mean((1, 2)))
TEMPERATURES = np.array([1.5, 3.0, -4.0])


def energies(couplings):
    bonds = couplings[0] * np.roll(STATES, 1, 2) + couplings[1] * np.roll(STATES, 1, 1)
    return -(STATES * bonds).sum((1, 2))


def thermal_average(values, temperature):
    boltzmann = np.exp(-energies(np.ones((2, 3, 3))) / temperature[:, None])
    return boltzmann @ values / boltzmann.sum(1, keepdims=values.ndim > 1)


def near(found, error, exact):
    return bool((abs(found - exact) <= 4.5 * error + 1e-6).all())


def binder(o):
    return 1 - o["m4"] / (3 * o["m2"] ** 2)


@functools.cache
def ferromagnet(seed=0):
    return jaxmc.density_of_states(spins(3), seed=seed, rel_error=0.02, samples=500)


def test_observables_by_level():
    dos, energy = ferromagnet(), energies(np.ones((2, 3, 3)))
    assert dos.levels.tolist() == list(range(-18, 7, 4))
    full = dos.visits > 0
    exact = np.array([M[energy == level].mean() for level in dos.levels[full]])
    found = dos.observables["m"][full], dos.observables_stderr["m"][full]
    assert near(*found, exact)
    assert not near(*found, 1.05 * exact)
    assert np.isnan(dos.observables["m"][~full]).all()
    assert {len(column) for column in dos.to_dict().values()} == {len(dos.levels)}
    assert dos.to_dict()["row[2]_stderr"][full] == pytest.approx(
        dos.observables_stderr["row"][full, 2]
    )


def test_observables_are_reweighted_and_derived_from():
    thermal = ferromagnet().reweight(TEMPERATURES)
    exact = {f"m{k}": thermal_average(M**k, TEMPERATURES) for k in (2, 4)}
    exact["row"] = thermal_average(STATES[:, 0] * STATES[:, :1, 0], TEMPERATURES)
    for name, values in exact.items():
        assert near(thermal.observables[name], thermal.observables_stderr[name], values)
    assert near(*thermal.derive(binder), binder(exact))
    assert not near(*thermal.derive(binder), 1.02 * binder(exact))
    assert ferromagnet().reweight(3.0).derive(binder)[0] == pytest.approx(
        thermal.derive(binder)[0][1]
    )
    with pytest.raises(jaxmc.InputError, match="asks for 'chi'"):
        thermal.derive(lambda o: o["chi"])


def test_errors_of_derived_values_are_the_size_of_their_deviations():
    at = np.array([3.0])
    exact = binder({f"m{k}": thermal_average(M**k, at) for k in (2, 4)})
    runs = (jaxmc.density_of_states(spins(3), seed=seed, rel_error=0.1) for seed in range(40))
    z = np.array([(v - exact) / e for v, e in (run.reweight(at).derive(binder) for run in runs)])
    low, high = scipy.stats.chi2(40).interval(1 - ALARM)
    assert low < (z**2).sum() < high
    assert not low < ((2 * z) ** 2).sum() < high


def test_a_local_model_with_params_is_observed_in_its_target():
    def propose(x, site, random, worth):
        return Move(jnp.where(get(x, site), -1, 1) * get(worth, site))

    model = jaxmc.Model(
        lambda key, worth: jax.random.bernoulli(key, 0.5, (8,)),
        LocalUpdate(8, propose, lambda x, site, _, ok, worth: put(x, site, get(x, site) ^ ok)),
        lambda x, worth: (worth * x).sum(),
        observables=lambda x, worth: {"taken": x},
        params=np.arange(1, 9),
    )
    states = np.array(list(itertools.product([0, 1], repeat=8)))
    tail = states[states @ np.arange(1, 9) >= 30]
    estimate = jaxmc.tail_probability(model, at_least=30, seed=0, rel_error=0.02)
    assert agrees(estimate, len(tail) / 256)
    assert near(estimate.observables["taken"], estimate.observables_stderr["taken"], tail.mean(0))
    assert estimate.to_dict()["taken[7]"] == estimate.observables["taken"][7]


def test_other_params_give_their_own_levels_with_nothing_compiled():
    ferromagnet()
    compiled = []
    jax.monitoring.register_event_duration_secs_listener(
        listener := lambda name, *_, **__: compiled.append(name)
    )
    try:
        for seed in range(3):
            couplings = np.random.default_rng(seed).choice([-1, 1], (2, 3, 3))
            dos = jaxmc.density_of_states(spins(3).with_params(couplings), seed=0, rel_error=0.03)
            exact = Counter(energies(couplings).tolist())
            assert (dos.levels[0], dos.levels[-1]) == (min(exact), max(exact))
            assert law_agrees(dos.log_count, dos.stderr, [exact[level] for level in dos.levels])
    finally:
        jax.monitoring.unregister_event_duration_listener(listener)
    assert not [name for name in compiled if "backend_compile" in name]
    with pytest.raises(jaxmc.InputError, match="another job"):
        jaxmc.merge([ferromagnet(1), dos])


def test_observables_and_samples_survive_files_and_merging(tmp_path):
    ferromagnet(1).save(tmp_path / "one.npz")
    merged = jaxmc.merge([ferromagnet(), tmp_path / "one.npz"])
    before, after = ferromagnet().reweight(TEMPERATURES), merged.reweight(TEMPERATURES)
    assert near(
        after.observables["m"], after.observables_stderr["m"], thermal_average(M, TEMPERATURES)
    )
    assert after.observables_stderr["m"] / before.observables_stderr["m"] == pytest.approx(
        [0.7] * 3, abs=0.2
    )
    assert np.array_equal(merged.samples.states[500:], ferromagnet(1).samples.states)
    assert np.exp(merged.samples.log_weight).sum() == pytest.approx(1)


def test_observables_and_samples_survive_checkpoints(tmp_path):
    class Stop(Exception):
        pass

    def stop_in_production(doing, _):
        if doing.startswith("sampling"):
            # A sample to a slice, or a fast machine would finish in too few slices to stop in.
            patch.setattr("jaxmc.multicanonical.driver.SLICE", 1e-9)
            if next(slices) % 20 == 19:
                raise Stop

    slices, stops = itertools.count(), 0
    options = {"seed": 0, "rel_error": 0.02, "samples": 500, "checkpoint": tmp_path / "x"}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("jaxmc.multicanonical.driver.SAVE_EVERY", 0)
        patch.setattr("jaxmc.multicanonical.driver.SAVING_SHARE", 1e9)
        for stops in range(3):
            with pytest.raises(Stop):
                jaxmc.density_of_states(
                    spins(3), **options, progress=stop_in_production, threads=stops + 1
                )
    dos = jaxmc.density_of_states(spins(3), **options)
    assert np.array_equal(dos.observables["row"], ferromagnet().observables["row"], equal_nan=True)
    assert np.array_equal(dos.samples.states, ferromagnet().samples.states)


def test_weighted_samples_of_a_tail_have_its_conditional_law():
    """The tail has two peaks, so the weights differ within it. Thinning by them undoes that."""
    law = np.exp(np.logaddexp(-np.arange(13.0), -5 - abs(np.arange(13) - 10) * 1.5))
    model = replace(
        bits(12), log_size=None, log_prob=lambda x: jnp.log(law / binomial(12))[x.sum()]
    )
    samples = jaxmc.tail_probability(
        model, at_least=4, seed=0, rel_error=0.1, samples=20_000
    ).samples
    assert samples.statistic.tolist() == samples.states.sum(1).tolist()
    kept = np.random.default_rng(0).random(20_000) < np.exp(
        samples.log_weight - samples.log_weight.max()
    )
    exact = {ones: law[ones] for ones in range(4, 13)}
    assert fits(samples.statistic[kept].tolist(), exact)
    assert not fits(samples.statistic[: kept.sum()].tolist(), exact)


def test_a_far_tail_needs_no_bins():
    def nudge(key, x):
        return 0.95 * x + math.sqrt(1 - 0.95**2) * jax.random.normal(key, x.shape), 0.0

    model = jaxmc.Model(lambda key: jax.random.normal(key, (10,)), nudge, jnp.sum)
    runs = [
        jaxmc.tail_probability(model, at_least=19, seed=s, rel_error=0.05, samples=300)
        for s in (0, 1)
    ]
    pooled, tail = jaxmc.merge(runs), scipy.stats.truncnorm(19 / 10**0.5, np.inf, scale=10**0.5)
    assert agrees(pooled, scipy.stats.norm.sf(19 / 10**0.5))
    mean = np.exp(pooled.samples.log_weight) @ pooled.samples.statistic
    assert abs(mean - tail.mean()) < 4 * tail.std() / math.sqrt(600)


def test_found_bins_have_their_exact_probabilities():
    dos = jaxmc.density_of_states(replace(gaussian(), bin_edges=None), seed=0, rel_error=0.05)
    low, high = np.r_[-np.inf, dos.bin_edges[1:-1]], np.r_[dos.bin_edges[1:-1], np.inf]
    normal = scipy.stats.norm
    exact = np.where(low > 0, normal.sf(low) - normal.sf(high), normal.cdf(high) - normal.cdf(low))
    assert law_agrees(dos.log_probability, dos.stderr, exact)
    assert max(exact[[0, -1]]) < 1e-10
    thermal = dos.reweight([0.4, -0.4])
    assert near(thermal.mean, thermal.mean_stderr, np.array([-2.5, 2.5]))
    with pytest.raises(jaxmc.InputError, match=r"supports temperatures from 0\.\d+ to inf"):
        dos.reweight(0.05)


def test_given_bins_that_are_too_wide_are_split_and_still_reported():
    dos = jaxmc.density_of_states(
        replace(gaussian(), bin_edges=[-1, 0, 8, 9]), seed=0, rel_error=0.05
    )
    assert dos.bin_edges.tolist() == [-1, 0, 8, 9]
    assert law_agrees(dos.log_probability, dos.stderr, [0.5, 0.5, scipy.stats.norm.sf(8)])


def test_a_float_is_an_integer_until_it_shows_a_fraction():
    for last, levels in (20.0, 21), (19.25, None):
        model = replace(
            bits(20), levels=None, statistic=lambda x, v=last: jnp.where(x.all(), v, x.sum())
        )
        dos = jaxmc.density_of_states(model, seed=0, rel_error=0.05)
        assert dos.bin_edges is None if levels else dos.bin_edges[-2] > 19
        assert abs(dos.log_count[-1]) < 4 * dos.stderr[-1]


def test_integers_with_no_end_get_an_open_one():
    model = jaxmc.Model(
        lambda key: 0,
        lambda key, k: (k + jax.random.rademacher(key, (), int), 0.0),
        lambda k: k,
        log_prob=lambda k: jnp.where(k >= 0, -2.0 * k, -jnp.inf),
    )
    dos = jaxmc.density_of_states(model, seed=0, rel_error=0.05)
    exact = np.exp(-2.0 * dos.levels) * np.where(dos.levels < dos.levels[-1], 1 - math.exp(-2), 1)
    assert 12 < len(dos.levels) < 30
    assert law_agrees(dos.log_probability, dos.stderr, exact)


def test_compiled_code_goes_with_its_model():
    def flip(key, x):
        return bits(4).propose(key, x)

    alive = weakref.ref(flip)
    result = jaxmc.count(replace(bits(4), propose=flip), 2, seed=0, rel_error=0.1)
    del flip
    gc.collect()
    assert (alive(), result.converged) == (None, True)


def test_a_run_that_stops_short_says_where():
    options = {"at_least": 18, "seed": 0}
    jaxmc.tail_probability(bits(20), **options, rel_error=0.1)
    cause = r"sampling, at .*% error \(\d+ levels reached, from \d+ to 20; it needs roughly .* more"
    with pytest.raises(jaxmc.NotConverged, match=cause):
        jaxmc.tail_probability(bits(20), **options, rel_error=1e-5, max_time=2)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"observables": lambda x: x.sum()}, "observables must return a dictionary"),
        ({"observables": lambda x: {"z": x * 1j}}, "observables must give 'z' as a real"),
        ({"observables": lambda x: {"z": {"a": x}}}, "observables must give 'z' as a real"),
        ({"observables": lambda x: {"z": jnp.zeros(10**4)}}, "past the limit of 4,096"),
        ({"observables": lambda x: {"z": jnp.log(x.sum() - 0.5)}}, "observables returned NaN"),
        ({"params": 1.0}, r"init failed: TypeError.*last argument is params"),
        ({"params": {"j": "strong"}}, "params must hold arrays of numbers"),
        ({"params": [1.0, math.nan]}, "params holds a NaN"),
    ],
)
def test_bad_observables_and_params_are_refused(change, cause):
    with pytest.raises(jaxmc.InputError, match=cause):
        jaxmc.density_of_states(replace(bits(4), **change), seed=0)


@pytest.mark.parametrize("params", [np.ones((2, 4, 4)), np.full((2, 3, 3), 0.5), {"j": 1}, None])
def test_with_params_refuses_what_would_need_other_code(params):
    with pytest.raises(jaxmc.InputError, match=r"with_params needs params like the model's, int8"):
        spins(3).with_params(params)


def test_samples_past_memory_are_refused_before_the_run():
    with pytest.raises(jaxmc.InputError, match="samples need"):
        jaxmc.count(bits(20), 3, samples=10**12, progress=pytest.fail)
