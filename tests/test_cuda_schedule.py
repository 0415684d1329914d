"""The `cuda` schedule against `native`. It runs on a GPU if JAX has one, and else by emulation."""

from dataclasses import replace
from unittest.mock import patch

import jax
import jax.numpy as jnp
import networkx as nx
import numpy as np
import pytest
from plain_models import INTEGER_MODELS, REAL_MODELS
from support import walkers_of
from user_models import bits

import jaxmc
from jaxmc import models
from jaxmc.chains import cuda_runner
from jaxmc.chains.schedule import Schedule
from jaxmc.multicanonical.kernels.packed import Packed
from jaxmc.multicanonical.observables.measurements import Sums
from jaxmc.multicanonical.walkers import Leg

pytestmark = pytest.mark.usefixtures("cuda")

SCHEDULES = "native", "cuda"
GRAPH = jaxmc.grid(4)
COUPLINGS = np.random.default_rng(0).choice([-1, 1], (2, 17, 17))
BUILT_IN_MODELS = {
    "faces": lambda: models.faces(4),
    "edges": lambda: models.edges(GRAPH, 0, 24),
    "ising": lambda: models.ising(5),
    "potts": lambda: models.potts(4, q=10),
    "potts on a hub": lambda: models.potts(nx.wheel_graph(20), q=9),
    "queens": lambda: models.queens(27),
    "latin": lambda: models.latin(5),
    "sudoku": lambda: models.sudoku(6),
    "magic": lambda: models.magic(4),
    "packed faces": lambda: models.faces(16),
    "packed couplings": lambda: models.ising(17, COUPLINGS),
}


def sample_briefly(model, schedule, sample_count):
    """Return the histogram, the chains and the sums of a few samples under uneven weights."""
    walkers, weights = walkers_of(model, schedule, chains=100, kernel=Packed.if_faster(model))
    log_weight = np.random.default_rng(0).normal(size=len(weights.binning)) / 2
    weights = weights.using(log_weight.astype(np.float32).astype(float))
    sums = Sums.empty(weights, walkers.traced.observed, 1)
    walkers.start(0)
    histogram = walkers.sample(Leg(weights, sample_count), sums, interval=2)
    assert histogram.accepted > 0
    return vars(histogram), walkers.gather(), sums.fetch_totals().totals


def assert_identical(actual, expected):
    for left, right in zip(jax.tree.leaves(actual), jax.tree.leaves(expected), strict=True):
        if np.asarray(left).dtype.kind == "f":  # log_prob and observables decide nothing here
            np.testing.assert_allclose(left, right, rtol=1e-5, atol=1e-6)
        else:
            np.testing.assert_array_equal(left, right)


@pytest.mark.parametrize("name", BUILT_IN_MODELS | INTEGER_MODELS)
def test_integer_models_give_the_bits_of_native(name, monkeypatch):
    """Emulated threads run in a shuffled order, so a missing barrier would show."""
    if jax.default_backend() != "gpu":
        monkeypatch.setenv("JAXMC_EMULATE_CUDA", "shuffled")
    model = (BUILT_IN_MODELS | INTEGER_MODELS)[name]()
    expected, actual = (sample_briefly(model, each, 5) for each in SCHEDULES)
    assert_identical(actual, expected)


@pytest.mark.parametrize(
    ("name", "is_64_bit"), [("matrix product", False), ("special functions", True)]
)
def test_real_models_agree_within_rounding(name, is_64_bit):
    """Rounding changes about one decision in 1e5, and here there are 2,000."""
    with jax.enable_x64(is_64_bit):
        model = REAL_MODELS[name]()
        expected, actual = (sample_briefly(model, each, 5)[1].chains for each in SCHEDULES)
    assert actual.state.dtype == (np.float64 if is_64_bit else np.float32)
    np.testing.assert_allclose(actual.state, expected.state, atol=1e-4)
    np.testing.assert_allclose(actual.value, expected.value, atol=1e-4)


def test_a_local_update_of_a_real_statistic_agrees_within_rounding():
    ising = models.ising(6, np.random.default_rng(0).normal(size=(2, 6, 6)))
    model = replace(ising, bin_edges=np.linspace(-40, 40, 21))
    expected, actual = (sample_briefly(model, each, 5) for each in SCHEDULES)
    np.testing.assert_array_equal(actual[1].chains.state, expected[1].chains.state)
    np.testing.assert_allclose(actual[1].chains.value, expected[1].chains.value, atol=1e-4)


def make_common_cause_model():
    """Its likeliest failure lies in a basin that only exploration finds."""
    probabilities = np.repeat([0.03, 1e-4], [8, 2])
    log_odds = np.round(np.log(probabilities / (1 - probabilities)))  # so that sums are exact
    return replace(
        bits(10),
        init=lambda key: jnp.zeros(10, bool),
        statistic=lambda down: jnp.where(down[8:].all(), 8, down[:8].sum()),
        levels=None,
        log_prob=lambda down: (log_odds * down).sum(),
        log_size=None,
    )


def test_a_run_with_exploration_and_an_auxiliary_bias_gives_the_bits_of_native():
    model = make_common_cause_model()
    options = {"at_least": 8, "seed": 0, "chains": 256, "rel_error": 0.1}
    expected, actual = (jaxmc.tail_probability(model, schedule=x, **options) for x in SCHEDULES)
    assert actual.diagnostics.roads
    assert actual.settings["schedule"] == "cuda"
    assert (actual.log_value, actual.proposals) == (expected.log_value, expected.proposals)
    np.testing.assert_array_equal(actual.examples, expected.examples)


def test_a_checkpoint_moves_between_schedules(tmp_path):
    """The observable is an integer, so its sums on the device must match to the bit."""
    model = replace(bits(12), observables=lambda x: {"first": x[:5].sum()}, coordinates=None)
    options = {"seed": 0, "chains": 200}
    checkpoint, error = tmp_path / "run.npz", 0.1
    for schedule in "cuda", "vmap", "cuda", "native", "cuda":
        options["rel_error"] = 0.8 * error
        actual = jaxmc.density_of_states(model, schedule=schedule, checkpoint=checkpoint, **options)
        assert actual.settings["schedule"] == schedule
        error = actual.rel_error
    expected = jaxmc.density_of_states(model, schedule="native", **options)
    np.testing.assert_array_equal(actual.log_probability, expected.log_probability)
    np.testing.assert_array_equal(actual.observables["first"], expected.observables["first"])


def test_an_infinite_observable_is_an_error_when_the_device_sums_it():
    model = replace(bits(12), observables=lambda x: {"ratio": 1 / x[:3].sum()})
    with pytest.raises(jaxmc.InputError, match="observables returned NaN or infinity"):
        sample_briefly(model, "cuda", 5)


@pytest.mark.parametrize(
    ("statistic", "cause"),
    [
        (lambda x: jnp.linalg.eigvalsh(x.reshape(2, 2))[0], "the operation eigh"),
        (lambda x: abs(jnp.exp(1j * x).sum()), "the type complex"),
    ],
)
def test_an_unsupported_operation_is_rejected_by_name(statistic, cause):
    with pytest.raises(jaxmc.InputError, match=f"does not support {cause}"):
        jaxmc.tail_probability(models.gaussian(statistic, 4), at_least=3, schedule="cuda")


def test_populations_run_on_vmap_and_say_so():
    options = {"model": "growth", "seed": 0, "rel_error": 0.2, "chains": 64}
    estimate = jaxmc.count_paths(GRAPH, schedule="cuda", **options)
    assert estimate.settings["schedule"] == "vmap"


TREE_REQUESTS = {
    "wilson": (GRAPH, {}),
    "aldous-broder": (GRAPH, {"method": "aldous-broder"}),
    "weighted": (GRAPH, {"weight": np.arange(1, 41), "include": [3], "start": 2**40}),
    "one bit a node": (nx.cycle_graph(21), {}),
    "a byte a node": (jaxmc.complete(20), {}),
    "hubs, in global memory": (nx.barabasi_albert_graph(20_000, 2, seed=0), {}),
    "directed": (nx.gnp_random_graph(12, 0.5, seed=0, directed=True), {"root": 0}),
    "determinant": (GRAPH, {"method": "determinant"}),
}


@pytest.mark.parametrize("name", TREE_REQUESTS)
def test_trees_are_those_of_native(name):
    graph, options = TREE_REQUESTS[name]
    expected, actual = (
        jaxmc.sample_trees(graph, 150, seed=3, schedule=each, batch_size=64, **options)
        for each in SCHEDULES
    )
    for field in "edges", "parents", "steps":
        np.testing.assert_array_equal(getattr(actual, field), getattr(expected, field))
    np.testing.assert_array_equal(actual.edge_counts(), expected.edge_counts())


def test_forests_are_those_of_native_after_saving(tmp_path):
    expected, actual = (
        jaxmc.sample_forests(GRAPH, 50, killing=0.3, seed=3, schedule=each) for each in SCHEDULES
    )
    actual.save(tmp_path / "forests.npz")
    np.testing.assert_array_equal(jaxmc.read_trees(tmp_path / "forests.npz").edges, expected.edges)


def test_a_walk_continues_over_several_launches(monkeypatch):
    monkeypatch.setattr(cuda_runner, "STEP_LIMIT", 100)
    monkeypatch.setattr(cuda_runner, "_compile_calls", cuda_runner._compile_calls.__wrapped__)
    graph = jaxmc.grid(17)
    expected = jaxmc.sample_trees(graph, 70, seed=3, schedule="native")
    with patch.object(Schedule, "collect", autospec=True, side_effect=Schedule.collect) as collect:
        actual = jaxmc.sample_trees(graph, 70, seed=3, schedule="cuda")
    assert collect.call_count > actual.steps.max() / 100 > 2
    np.testing.assert_array_equal(actual.steps, expected.steps)
    np.testing.assert_array_equal(actual.edges, expected.edges)


def test_a_trapped_walk_is_replaced_by_the_same_determinant_tree():
    weight = np.where(np.arange(GRAPH.num_edges) == 0, 1e5, 1)
    expected, actual = (
        jaxmc.sample_trees(GRAPH, 60, weight=weight, root=24, seed=3, schedule=each)
        for each in SCHEDULES
    )
    assert actual.method == "wilson+determinant"
    np.testing.assert_array_equal(actual.edges, expected.edges)


def test_reliability_agrees_within_the_rounding_of_its_sums():
    expected, actual = (jaxmc.reliability(GRAPH, [0, 24], seed=0, schedule=x) for x in SCHEDULES)
    assert actual.samples == expected.samples
    np.testing.assert_allclose(actual.log_groups, expected.log_groups, rtol=0, atol=1e-11)
