import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import integrate, stats
from support import ALARM, agrees

import jaxmc
from jaxmc.chains.streams import Stream, streams
from jaxmc.local import LocalUpdate, Move, below, get, normal, uniform
from jaxmc.models import gaussian
from jaxmc.multicanonical import metropolis
from jaxmc.multicanonical.kernels import dynamics


def source(count):
    stream = Stream(*map(jnp.asarray, streams(0, 0, count)))

    def random():
        nonlocal stream
        bits, stream = stream.draw()
        return bits

    return random


def test_draws_have_their_laws():
    random = source(50_000)
    assert stats.kstest(uniform(random), "uniform").pvalue > ALARM / 3
    assert stats.kstest(normal(random), "norm").pvalue > ALARM / 3
    assert stats.chisquare(np.bincount(below(random, 7), minlength=7)).pvalue > ALARM / 3
    assert stats.kstest(1.1 * normal(random), "norm").pvalue < ALARM


def test_extreme_bits_give_finite_draws():
    zeros, ones = (lambda: jnp.uint32(0)), (lambda: jnp.uint32(2**32 - 1))
    assert 0 < uniform(zeros) < 1e-19 < uniform(ones) < 1
    assert 9 < abs(normal(zeros)) < 10
    assert (below(zeros, 5), below(ones, 5)) == (0, 4)


def test_a_linear_margin_with_its_parameter():
    model = gaussian(lambda x, beta: beta - x.sum() / np.sqrt(20), 20, params=5.0)
    for beta in 5.0, 7.0:
        tail = jaxmc.tail_probability(model.with_params(beta), at_most=0, seed=0, rel_error=0.05)
        assert agrees(tail, stats.norm.sf(beta))
        assert not agrees(tail, stats.norm.sf(beta + 0.1))


def test_a_function_that_returns_nan_is_refused():
    with pytest.raises(jaxmc.InputError, match="NaN"):
        jaxmc.tail_probability(gaussian(lambda x: jnp.log(x[0]), 2), at_least=1, seed=0)
    with pytest.raises(jaxmc.InputError, match="dimension"):
        gaussian(jnp.sum, 0)


def in_a_cube(term, edges):
    """Two uniform numbers, each moved by a tuned step. The statistic adds a term of each."""

    def propose(x, site, random, step):
        new = get(x, site) + step * normal(random)
        return Move(term(new) - term(get(x, site)), allowed=abs(new) < 1, change=new)

    def commit(x, site, new, accepted):
        return x.at[site].set(jnp.where(accepted, new, x[site]))

    return jaxmc.Model(
        lambda key: jax.random.uniform(key, (2,), minval=-1),
        LocalUpdate(2, propose, commit),
        lambda x: term(x).sum(),
        bin_edges=edges,
        step=1.0,
        coordinates=None,
    )


def test_tuned_steps_need_their_hastings_ratio(monkeypatch):
    """On the way to a small disc, the tuned size falls a thousandfold."""

    def disc():
        model = in_a_cube(jnp.square, np.geomspace(1e-6, 1, 15))
        return jaxmc.tail_probability(model, at_most=1e-6, seed=0, rel_error=0.02)

    assert agrees(right := disc(), np.pi * 1e-6 / 4)
    assert 0.2 < right.diagnostics.acceptance < 0.4
    tuned = metropolis.tuned_move
    monkeypatch.setattr(metropolis, "tuned_move", lambda *x: tuned(*x)._replace(log_ratio=None))
    assert not agrees(disc(), np.pi * 1e-6 / 4)


def test_deltas_that_cancel_do_not_bias(monkeypatch):
    """A fifth of the terms are past 1e8, where a float32 has lost the other term."""

    def low():
        model = in_a_cube(lambda x: jnp.maximum(abs(x), 0.01) ** -12, [2, 2.5, 3, 4, 8, 16])
        return jaxmc.tail_probability(model, at_most=3, seed=0)

    exact = integrate.quad(lambda x: 1 - (3 - x**-12) ** (-1 / 12), 2 ** (-1 / 12), 1)[0]
    assert agrees(low(), exact)
    monkeypatch.setattr(dynamics, "CANCELLATION", np.inf)
    assert not agrees(low(), exact)
