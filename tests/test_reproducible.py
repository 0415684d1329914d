"""Arithmetic that must have the same bits on every back end. NumPy never contracts to an FMA."""

import math
import re
from dataclasses import replace
from functools import partial

import jax
import jax.numpy as jnp
import networkx as nx
import numpy as np
import pytest
from support import walkers_of
from user_models import bits

from jaxmc.chains.lanes import lanewise
from jaxmc.chains.reproducible import (
    approximate_log,
    compute_threshold,
    prevent_contraction,
    sum_quantized,
)
from jaxmc.models import potts
from jaxmc.models.potts import PULL
from jaxmc.multicanonical.metropolis import Decided, decide
from jaxmc.multicanonical.scouting.roads import BINS, Detours, bent, roads_to


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("max_probability", [1 / 2, 7 / 8, 0.99])
def test_threshold_matches_float64(dtype, max_probability):
    generator = np.random.default_rng(0)
    magnitudes = np.r_[
        generator.uniform(0, 25, 100_000),
        np.geomspace(1e-12, 1, 10_000),
        (math.log(2) * np.arange(34)[:, None] * (1 + 6e-8 * np.arange(-4, 5))).ravel(),
    ]
    log_ratio = -magnitudes.astype(dtype)
    with jax.enable_x64(dtype == np.float64):
        actual = np.asarray(
            jax.jit(compute_threshold, static_argnums=1)(log_ratio, max_probability)
        )
    expected = 2**32 * max_probability * np.exp(log_ratio.astype(float))
    relative_tolerance = 1.1e-7 + (8e-8 * magnitudes if dtype == np.float32 else 0)
    assert actual.dtype == np.uint32
    assert (abs(actual - expected) < relative_tolerance * expected + 3).all()


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_threshold_edge_values(dtype):
    limits = np.finfo(dtype)
    rejected = np.array([np.nan, -np.nan, -np.inf, limits.min, -1e9, -23], dtype)
    accepted = np.array([np.inf, limits.max, 1, 0.0, -0.0, -limits.smallest_subnormal], dtype)
    with jax.enable_x64(dtype == np.float64):
        compute = jax.jit(partial(compute_threshold, max_probability=7 / 8))
        assert compute(rejected).tolist() == [0] * len(rejected)
        assert compute(accepted).tolist() == [7 * 2**29] * len(accepted)


@pytest.mark.parametrize("max_probability", [0, 1, math.nan])
def test_threshold_rejects_max_probability_out_of_range(max_probability):
    with pytest.raises(ValueError, match="max_probability"):
        compute_threshold(jnp.float32(0), max_probability)


def test_threshold_is_identical_under_shard_map():
    log_ratio = -np.random.default_rng(0).uniform(0, 25, 4096).astype(np.float32)
    compute = partial(compute_threshold, max_probability=7 / 8)
    mesh = jax.sharding.Mesh(jax.devices()[:1], "chains")
    spec = jax.sharding.PartitionSpec("chains")
    sharded = jax.shard_map(compute, mesh=mesh, in_specs=spec, out_specs=spec)
    np.testing.assert_array_equal(jax.jit(sharded)(log_ratio), jax.jit(compute)(log_ratio))


def test_approximate_log_is_accurate_and_matches_numpy_bitwise():
    values = np.r_[np.linspace(1, 4, 10_000), np.geomspace(1, 3e38, 10_000)].astype(np.float32)
    expected = approximate_log(values, np)
    assert expected[0] == 0
    assert abs(expected - np.log(values.astype(float))).max() < 0.006
    actual = jax.jit(lambda x: 1 + approximate_log(x))(values)
    np.testing.assert_array_equal(actual, 1 + expected)


def test_bent_matches_numpy_bitwise():
    z = np.random.default_rng(0).standard_cauchy((3, 4096)).astype(np.float32)
    actual = jax.jit(lanewise(partial(bent, numpy=jnp)))(z)
    np.testing.assert_array_equal(actual, bent(z))
    np.testing.assert_array_equal(actual[abs(z) <= 8], z[abs(z) <= 8])


def test_quantized_sum_is_independent_of_order():
    left, right = np.random.default_rng(0).normal(size=(2, 100, 256)).astype(np.float32)
    products = left * right
    assert (products.sum(0) != products[::-1].sum(0)).any()
    expected = np.rint(products.astype(float) * 256).sum(0) / 256
    for vectorize in lanewise, partial(jax.vmap, in_axes=-1):
        compute = jax.jit(vectorize(lambda x, y: sum_quantized(x * y, 2.0**-8)))
        np.testing.assert_array_equal(compute(left, right), expected)
        np.testing.assert_array_equal(compute(left[::-1], right[::-1]), expected)


def test_prevent_contraction_rounds_the_product():
    left, right, addend = np.random.default_rng(0).normal(size=(3, 4096)).astype(np.float32)
    expected = left * right + addend
    assert ((left.astype(float) * right + addend).astype(np.float32) != expected).any()
    actual = jax.jit(lambda x, y, z: prevent_contraction(x * y) + z)(left, right, addend)
    np.testing.assert_array_equal(actual, expected)
    special_values = np.float32([np.nan, -np.inf])
    np.testing.assert_array_equal(prevent_contraction(special_values), special_values)


@pytest.mark.parametrize("graph", [nx.petersen_graph(), nx.wheel_graph(9), nx.wheel_graph(30)])
def test_potts_log_ratio_matches_float64(graph):
    """The graphs are regular, irregular at the maximum degree for selects, and above it."""
    q = 7
    pull = round(PULL * (q - 2) * len(graph) / (2 * graph.number_of_edges()))
    generator = np.random.default_rng(0)
    spins = generator.integers(0, 3, (256, len(graph)), np.uint8)
    random_bits = generator.integers(0, 2**32, 256, np.uint32)
    update = potts(graph, q).propose
    propose = jax.vmap(lambda x, word, site: update.propose(x, site, lambda: word), (0, 0, None))
    for site in 0, 1:
        move = jax.jit(propose)(spins, random_bits, site)
        neighbours = spins[:, list(graph[site])]
        match_counts = np.array(
            [
                (np.asarray(colour) == neighbours.T).sum(0)
                for colour in (spins[:, site], move.change)
            ]
        )
        factors = (1 + pull * match_counts) * (q - 1 + pull * (graph.degree[site] - match_counts))
        np.testing.assert_allclose(move.log_ratio, np.log(factors[0] / factors[1]), atol=2e-6)


def test_potts_kernel_has_no_approximate_operations():
    walkers, weights = walkers_of(potts(4, 10), "vmap")
    walkers.start(0)
    dynamics = walkers.kernel.dynamics(walkers.kernel.tables(weights, 64), None)
    chain = jax.tree.map(lambda leaf: leaf[0], walkers.gather().chains)

    def compute_step(chain):
        held, position = dynamics.enter(chain)
        return decide(dynamics, jnp.int32(0), Decided(held, None, 2 * position, chain.stream))

    operations = set(re.findall(r":f32\[\d*\] = (\w+)", str(jax.make_jaxpr(compute_step)(chain))))
    assert "mul" in operations
    assert not operations & {"exp", "log", "div"}


@pytest.mark.parametrize("scale", [0.01, 0.3, 0.7, 3.0])
def test_state_at_the_last_cut_of_a_road_is_in_the_last_bin(scale):
    """The mode is a single integer state, so its coordinate equals the median, the last cut."""
    dimension = 20
    typical = (np.random.default_rng(0).random((4000, dimension)) < 0.2).astype(float)
    mode = np.ones((16, 16, dimension))
    roads = roads_to(mode, typical, typical.mean(0), np.full(dimension, scale))
    walkers, weights = walkers_of(bits(dimension), "vmap")
    walkers.start(0)
    kernel = Detours(walkers.model)
    dynamics = kernel.dynamics(kernel.tables(replace(weights, roads=tuple(roads)), 128), None)
    chain = jax.tree.map(lambda leaf: leaf[0], walkers.gather().chains)
    held, position = dynamics.enter(chain._replace(state=np.ones(dimension, bool), road=1))
    assert dynamics.cell(held, position) == len(weights.binning) + BINS - 1
