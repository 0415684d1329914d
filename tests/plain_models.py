"""Whole-state models that lower to unlike operations, for comparing schedules."""

import jax
import jax.numpy as jnp
import jax.scipy.special
import numpy as np
from jax import lax
from user_models import bits, loaded_dice

import jaxmc

GENERATOR = np.random.default_rng(0)
SIGNS = GENERATOR.choice([-1, 1], (12, 12)).astype(np.int32)
MIXING = GENERATOR.normal(size=(6, 40)).astype(np.float32) / 6


def swap_pair(key, order):
    i, j = jax.random.randint(key, (2,), 0, len(order))
    return order.at[i].set(order[j]).at[j].set(order[i]), 0.0


def redraw_entry(value_count):
    def propose(key, x):
        index_key, value_key = jax.random.split(key)
        index = jax.random.randint(index_key, (), 0, x.size)
        value = jax.random.randint(value_key, (), 0, value_count, x.dtype)
        return x.ravel().at[index].set(value).reshape(x.shape), 0.0

    return propose


def make_integer_model(shape, value_count, statistic, levels):
    def init(key):
        return jax.random.randint(key, shape, 0, value_count)

    return jaxmc.Model(init, redraw_entry(value_count), statistic, levels=levels)


def make_real_model(dimension, statistic, edges):
    return jaxmc.models.gaussian(statistic, dimension, bin_edges=edges)


def measure_first_cycle(order):
    """The length of a permutation's cycle through 0: a loop of unknown length."""
    start = order[0], 1
    return lax.while_loop(lambda c: c[0] != 0, lambda c: (order[c[0]], c[1] + 1), start)[1]


def count_live_cells(board):
    """After one generation of Life on a torus: a stencil, with a block of threads to a chain."""
    shifts = [(down, across) for down in (-1, 0, 1) for across in (-1, 0, 1)]
    total = sum(jnp.roll(board, shift, (0, 1)) for shift in shifts)
    return ((total == 3) | ((board == 1) & (total == 4))).sum()


def measure_queue(events):
    """The longest queue: a scan with a branch of three arms."""

    def serve_event(length, event):
        arms = [lambda n: n + 1, lambda n: jnp.maximum(n - 1, 0), lambda n: n // 2]
        length = lax.switch(event, arms, length)
        return length, length

    return lax.scan(serve_event, 0, events)[1].max()


def compute_quadratic_form(x):
    spins = 2 * x - 1
    return spins @ SIGNS @ spins


def compute_log_likelihood(x):
    shape = jnp.exp(x / 2)
    return jax.nn.logsumexp(jax.scipy.special.gammaln(1 + shape) * jax.scipy.special.ndtr(x))


INTEGER_MODELS = {
    "bits": lambda: bits(20),
    "log_prob": loaded_dice,
    "while loop": lambda: jaxmc.Model(
        lambda key: jax.random.permutation(key, 12), swap_pair, measure_first_cycle, range(1, 13)
    ),
    "cumulative sum": lambda: make_integer_model(
        (40,), 2, lambda x: jnp.cumsum(2 * x - 1).max(), range(-1, 41)
    ),
    "scatter": lambda: make_integer_model(
        (200,), 50, lambda x: jnp.bincount(x, length=50).max(), range(4, 30)
    ),
    "sort": lambda: make_integer_model(
        (24,), 100, lambda x: jnp.diff(jnp.sort(x)).max(), range(100)
    ),
    "stencil": lambda: make_integer_model((16, 16), 2, count_live_cells, range(200)),
    "scan and switch": lambda: make_integer_model((16,), 3, measure_queue, range(17)),
    "integer product": lambda: make_integer_model(
        (12,), 2, compute_quadratic_form, range(-144, 145)
    ),
}
REAL_MODELS = {
    "matrix product": lambda: make_real_model(
        40, lambda x: jnp.tanh(MIXING @ x).sum(), np.linspace(-5, 5, 11)
    ),
    "special functions": lambda: make_real_model(5, compute_log_likelihood, np.linspace(1, 4, 13)),
}
