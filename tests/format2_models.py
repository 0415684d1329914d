"""The models and graphs of the files in `stored/format2-*.npz`, which fix their definitions.

Integer `levels` include an unreachable level at each end. A visited end level adds about 80 slices
to the sums of a checkpoint, which is at least 245 kB.
"""

import functools
import math
from dataclasses import replace

import jax.numpy as jnp
import numpy as np
from user_models import bits, gaussian, loaded_dice

import jaxmc


@functools.cache
def make_dice_model():
    """Return two loaded dice, with a dictionary as the state and the first die as an observable."""
    return replace(
        loaded_dice(2), levels=range(-1, 8), observables=lambda state: {"first": state["dice"][0]}
    )


def make_bits_model():
    """Return the number of ones among 4 fair bits."""
    return bits(4, range(-1, 6))


@functools.cache
def make_binned_model():
    """Return a statistic that is uniform on (0, 1), with two real bins and an observable."""
    return replace(
        gaussian(),
        statistic=lambda x: (1 + jnp.tanh(x)) / 2,
        log_prob=lambda x: -2 * jnp.logaddexp(x, -x),
        bin_edges=[-1, 0.25, 2],
        observables=lambda x: {"tanh": jnp.tanh(x)},
    )


@functools.cache
def make_unbinned_model():
    """Return a standard normal without `bin_edges`, so that the refiner chooses the bins."""
    return replace(gaussian(), bin_edges=None)


@functools.cache
def make_float64_model():
    """Return a standard normal whose `log_prob` loses all precision in float32."""
    return replace(
        gaussian(),
        log_prob=lambda x: (1e7 - x * x / 2) - 1e7 * jnp.cos(0 * x),
        bin_edges=[0, 1, 2, 3],
    )


@functools.cache
def make_common_cause_model():
    """Return a system that fails if all of 8 components do, or both of 2 more reliable ones."""
    probabilities = np.repeat([0.03, 1e-4], [8, 2])
    log_odds = np.log(probabilities / (1 - probabilities))
    return replace(
        bits(10),
        init=lambda key: jnp.zeros(10, bool),
        statistic=lambda failed: jnp.where(failed[8:].all(), 8, failed[:8].sum()),
        levels=range(-1, 10),
        log_prob=lambda failed: (log_odds * failed).sum(),
        log_size=None,
    )


@functools.cache
def make_packed_model():
    """Return an Ising model with enough sites (256) for the packed kernel, but only 4 bonds."""
    graph = jaxmc.Graph(tuple(range(256)), np.array([[0, 1], [1, 2], [2, 3], [3, 4]]))
    return replace(jaxmc.models.ising(graph), levels=range(-6, 7, 2))


def make_tree_requests():
    """Return (sampler, graph, options) for each file of trees, by name."""
    edges = np.array([[0, 1], [1, 2], [2, 3], [3, 0], [0, 2], [0, 2]])
    multigraph = jaxmc.Graph((0, 1, 2, 3), edges)
    directed = jaxmc.Graph((0, 1, 2, 3), np.r_[edges, edges[:4, ::-1]], directed=True)
    with_strings = jaxmc.Graph(("a", "b, c", "Zürich", "7"), edges)
    with_mixed_labels = jaxmc.Graph(((0, 1), "b", 2, (3, ("d", 4))), edges)
    weights = [1, 2, 3, 4, 5, 0.5]
    log_weights = [0, 1, -math.inf, 2, -1, 0.5]
    sample_trees = jaxmc.sample_trees
    return {
        "trees": (sample_trees, jaxmc.grid(2), {"start": 5}),
        "trees-weighted": (sample_trees, multigraph, {"weight": weights}),
        "trees-log-weighted": (sample_trees, multigraph, {"log_weight": log_weights}),
        "trees-directed": (sample_trees, directed, {"weight": range(1, 11), "root": 2}),
        "trees-constrained": (sample_trees, multigraph, {"include": [1], "exclude": [5]}),
        "trees-two-roots": (sample_trees, multigraph, {"root": [1, 3]}),
        "trees-string-labels": (sample_trees, with_strings, {"method": "aldous-broder"}),
        "trees-mixed-labels": (sample_trees, with_mixed_labels, {"method": "determinant"}),
        "forests": (jaxmc.sample_forests, multigraph, {"weight": weights, "killing": 2}),
    }
