"""Models as users would write them, with their exact laws."""

import functools
import math

import jax
import jax.numpy as jnp
import numpy as np
import scipy.stats

import jaxmc


@functools.cache
def bits(n, levels=None):
    """The number of ones among fair bits."""

    def flip(key, x):
        return x ^ (jnp.arange(n) == jax.random.randint(key, (), 0, n)), 0.0

    return jaxmc.Model(
        init=lambda key: jax.random.bernoulli(key, 0.5, (n,)),
        propose=flip,
        statistic=jnp.sum,
        levels=levels or range(n + 1),
        log_size=n * math.log(2),
    )


@functools.cache
def loaded_dice(n=6, hastings=1.0):
    """The sum of dice that show k = 0 to 3 with odds 2^-k. One is thrown again with other odds."""
    log_q = jnp.log(jnp.array([0.1, 0.2, 0.3, 0.4]))

    def throw(key, state):
        which, face = jax.random.split(key)
        i, new = jax.random.randint(which, (), 0, n), jax.random.categorical(face, log_q)
        dice = state["dice"]
        return {"dice": dice.at[i].set(new)}, hastings * (log_q[dice[i]] - log_q[new])

    return jaxmc.Model(
        init=lambda key: {"dice": jnp.zeros(n, int)},
        propose=throw,
        statistic=lambda state: state["dice"].sum(),
        levels=range(3 * n + 1),
        log_prob=lambda state: -math.log(2) * state["dice"].sum(),
    )


def dice_law(n=6):
    return functools.reduce(np.convolve, [np.array([8, 4, 2, 1]) / 15] * n)


@functools.cache
def gaussian():
    """A standard normal, in bins of a half from -2 to 6."""
    return jaxmc.Model(
        init=jax.random.normal,
        propose=lambda key, x: (x + 0.7 * jax.random.normal(key), 0.0),
        statistic=lambda x: x,
        bin_edges=np.linspace(-2, 6, 17),
        log_prob=lambda x: -x * x / 2,
    )


def binomial(n):
    return scipy.stats.binom.pmf(np.arange(n + 1), n, 0.5)


@functools.cache
def spins(side):
    """A periodic lattice with a coupling for each bond, no levels, and powers of |m| to observe."""

    def flip(key, s, couplings):
        i = jax.random.randint(key, (), 0, side * side)
        return s.ravel().at[i].multiply(-1).reshape(s.shape), 0.0

    def observables(s, couplings):
        m = abs(s.mean())
        return {"m": m, "m2": m**2, "m4": m**4, "row": s[0] * s[0, 0]}

    return jaxmc.Model(
        init=lambda key, couplings: jax.random.rademacher(key, (side, side), jnp.int8),
        propose=flip,
        statistic=lambda s, j: -(j[0] * s * jnp.roll(s, 1, 1) + j[1] * s * jnp.roll(s, 1, 0)).sum(),
        log_size=side * side * math.log(2),
        observables=observables,
        params=np.ones((2, side, side), np.int8),
    )
