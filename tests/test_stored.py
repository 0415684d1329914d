"""Files that a release wrote must open, merge and resume in every later one. Never remake them."""

import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import scipy.stats
from support import GRID_PATHS, agrees, law_agrees
from user_models import dice_law, gaussian, loaded_dice

import jaxmc

STORED = Path(__file__).with_name("stored")


def test_an_estimate_opens_and_merges():
    estimate = jaxmc.load(STORED / "format1-estimate.npz")
    assert (estimate.seed, estimate.chains, estimate.version) == (1, 64, "0.1.0")
    assert (estimate.examples[0][0], estimate.examples[0][-1]) == (0, 15)
    assert estimate.diagnostics.stationary
    assert agrees(estimate, GRID_PATHS[3, 3])
    merged = jaxmc.merge([estimate, jaxmc.count_paths(jaxmc.grid(3), seed=0, rel_error=0.02)])
    assert merged.rel_error < estimate.rel_error


def test_a_density_opens_and_reweights():
    dos = jaxmc.load(STORED / "format1-density.npz")
    assert law_agrees(dos.log_count, dos.stderr, [2, 0, 12, 0, 2])
    assert dos.reweight(0.1).mean == -8


def test_a_checkpoint_resumes(tmp_path):
    path = shutil.copy(STORED / "format1-checkpoint.npz", tmp_path)
    assert jaxmc.load(path).rel_error > 0.01
    estimate = jaxmc.count_paths(jaxmc.grid(3), checkpoint=path)
    assert (estimate.seed, estimate.rel_error <= 0.01) == (2, True)
    assert agrees(estimate, GRID_PATHS[3, 3])


def resumed(tmp_path, name, estimator, *arguments, **options):
    """The result of an unfinished checkpoint of format 1, and that checkpoint's own arrays."""
    path = shutil.copy(STORED / f"format1-{name}.npz", tmp_path)
    with np.load(path) as archive:
        stored = dict(archive)
    result = estimator(*arguments, checkpoint=path, rel_error=0.02, **options)
    assert (result.seed, result.chains) == (3, 64)
    return result, stored


def test_unfinished_learning_and_settling_resume(tmp_path):
    tail, _ = resumed(tmp_path, "learning", jaxmc.tail_probability, gaussian(), at_least=4)
    assert agrees(tail, scipy.stats.norm.sf(4))
    assert agrees(resumed(tmp_path, "settling", jaxmc.count, jaxmc.models.queens(6))[0], 4)


@pytest.mark.parametrize("name", ["production", "ising"])
def test_unfinished_production_goes_on_under_its_weights(tmp_path, name):
    if name == "ising":
        result, stored = resumed(tmp_path, name, jaxmc.density_of_states, jaxmc.models.ising(4))
        assert law_agrees(result.log_count[:4], result.stderr[:4], [2, 0, 32, 64])
        assert result.observables["m"][0] == 1
    else:
        estimate, stored = resumed(
            tmp_path, name, jaxmc.tail_probability, loaded_dice(), at_least=15
        )
        assert agrees(estimate, dice_law()[15:].sum())
        result = estimate.density
    before = sum(x for key, x in stored.items() if key.endswith("by_group"))
    # From 2.5% to 2% is about half as much again, in every group of chains.
    added = result.jackknife.mass - before
    assert added.min() >= 0
    assert 0 < added.sum() < 1.5 * before.sum()


@pytest.mark.parametrize("change", [{"statistic": lambda x: -x}, {"log_prob": lambda x: -x * x}])
def test_a_checkpoint_of_format_1_is_refused_for_another_model(tmp_path, change):
    with pytest.raises(jaxmc.InputError, match="another job"):
        resumed(
            tmp_path, "learning", jaxmc.tail_probability, replace(gaussian(), **change), at_least=4
        )
