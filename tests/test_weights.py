"""The updates themselves. Any weights give the right answer, so no test of an answer checks them.

Each test runs a second time with an update that does nothing, which must miss the mark.
"""

import numpy as np
import pytest

from jaxmc.multicanonical.binning import Binning, roundest, steep_cuts
from jaxmc.multicanonical.job import Job
from jaxmc.multicanonical.wang_landau import ACCEPTANCE, LURE, Histogram, Weights

LEVELS = np.arange(30)
LOG_G = -(LEVELS**2) / 20
NONE = np.zeros(0, int)

either = pytest.mark.parametrize("works", [True, False], ids=["update", "control"])


def flat_start(**changes):
    binning = Binning(np.arange(len(LEVELS) + 1))
    weights = Weights.uniform(Job("", binning), binning, tuned=True)
    return weights.revised(**{"seen": LEVELS >= 0} | changes)


def histogram(weights, total=1e6, falling=0.5, accepted=0.5):
    """What chains in equilibrium would report, with no noise."""
    law = np.exp(LOG_G + weights.log_weight - (LOG_G + weights.log_weight).max())
    visits = np.rint(total * law / law.sum()).astype(int)
    return Histogram(1, 0, 0, visits[None], falling * visits, accepted * visits, NONE)


def misfit(weights):
    return np.ptp(weights.log_g - LOG_G)


@either
def test_wang_landau_finds_ln_g(works):
    weights = flat_start()
    for _ in range(100):
        weights = weights.wang_landau(histogram(weights)) if works else weights
    assert (misfit(weights) < 0.01) == works


@either
def test_the_recursion_corrects_ln_g_in_one_step(works):
    weights = flat_start(log_g=LOG_G + np.sin(LEVELS))
    weights = weights.recursion(histogram(weights)) if works else weights
    assert (misfit(weights) < 0.01) == works


@either
def test_feedback_moves_time_to_the_bottleneck(works):
    """Resistances in series: a trip takes the total time times the total resistance."""
    slowness = np.where(abs(LEVELS - 15) < 4, 25.0, 1.0)

    def trip(weights):
        share = np.exp(weights.log_share)
        return share.sum() * (slowness / share).sum()

    start = flat_start(log_g=LOG_G)
    better, gain = start.feedback(histogram(start, falling=slowness.cumsum() / slowness.sum()))
    assert gain > 1.2
    assert (trip(better if works else start) < trip(start) / 1.3) == works


@either
def test_step_sizes_are_tuned_for_each_level(works):
    def acceptance(weights):
        return 1 / (1 + np.exp(weights.log_step + LEVELS / 10))

    weights = flat_start(log_g=LOG_G)
    for _ in range(60):
        report = histogram(weights, accepted=acceptance(weights))
        weights = weights.tuned(report) if works else weights
    assert (abs(acceptance(weights) - ACCEPTANCE).max() < 0.02) == works


def test_a_level_is_lured_until_it_is_seen():
    weights = flat_start(log_g=LOG_G.clip(LOG_G[19]), seen=LEVELS < 20)
    assert weights.log_weight[20] - weights.log_weight[19] == pytest.approx(LURE)
    weights = weights.wang_landau(histogram(weights))
    assert abs(weights.log_weight[20] - weights.log_weight[19]) < 3


def test_a_split_shares_out_ln_g():
    binning = Binning.at([0.0, 8.0], whole=False)
    weights = Weights.uniform(Job("", None, whole=False), binning).revised(seen=np.ones(3, bool))
    split = weights.split([2.0], np.repeat([1.0, 3.0], [900, 100]))
    assert np.exp(split.log_g) == pytest.approx([1, 0.9, 0.1, 1], rel=0.02)


@pytest.mark.parametrize(
    ("values", "cuts"),
    [
        (np.random.default_rng(0).exponential(0.1, 2000).clip(0, 0.99), [0.15]),  # steep
        (1 - np.random.default_rng(0).exponential(0.1, 2000).clip(0.001, 1), [0.85]),
        (np.random.default_rng(0).random(2000), []),
        (np.repeat([-0.9, 0.1, 1.1], 2000), []),  # a lattice, with no room for another value
    ],
)
def test_only_a_steep_level_is_cut(values, cuts):
    inner = np.array([False, True, False])
    values = np.sort(values)
    found = steep_cuts(np.r_[-np.inf, 0, 1, np.inf], values, 0 * values + 0.01, inner, inner)
    assert found == pytest.approx(cuts, abs=0.04)


def test_cuts_are_round():
    assert [roundest(0.3, 0.7), roundest(-3.1, -2.9), roundest(-1, 5)] == [0.5, -3, 0]
