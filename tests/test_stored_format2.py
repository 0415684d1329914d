"""Files of format 2 must open, merge and resume in every later release.

Release 0.2.0 (commit ee499df) wrote `stored/format2-*.npz`, and they are never remade. Expected
values in this module are those that the same release read from them.
"""

import math
import shutil
from functools import partial
from pathlib import Path

import format2_models as models
import networkx as nx
import numpy as np
import pytest
from scipy.stats import norm
from support import GRID_PATHS, agrees, law_agrees

import jaxmc
from jaxmc.multicanonical.storage import Checkpoint, archive, schema

STORED = Path(__file__).with_name("stored")
DICE_TAIL_PROBABILITY = 5 / 225
COMPLETE_GRAPH_PATH_COUNT = sum(math.perm(6, inner_count) for inner_count in range(7))


def get_path(name):
    return STORED / f"format2-{name}.npz"


def read_record(name):
    """Return the plain data of a stored file, without applying the schema."""
    return archive.read(get_path(name), lambda _, record: record)


def assert_contains(actual, expected, location="record"):
    """Assert that `actual` has every value of `expected`. Its dictionaries may have more keys."""
    if isinstance(expected, dict):
        for key, value in expected.items():
            assert key in actual, f"{location}.{key} is missing"
            assert_contains(actual[key], value, f"{location}.{key}")
    elif isinstance(expected, list | tuple):
        assert len(actual) == len(expected), f"{location} has another length"
        for index, value in enumerate(expected):
            assert_contains(actual[index], value, f"{location}.{index}")
    else:
        is_array = isinstance(expected, np.ndarray)
        np.testing.assert_array_equal(actual, expected, err_msg=location, strict=is_array)


def estimate_dice_tail(**options):
    return jaxmc.tail_probability(models.make_dice_model(), at_least=5, **options)


def count_bit_states(**options):
    return jaxmc.count(models.make_bits_model(), 1, **options)


def count_grid_paths(side, **options):
    return jaxmc.count_paths(jaxmc.grid(side), **options)


def estimate_tail(make_model, **options):
    return jaxmc.tail_probability(make_model(), **options)


# name: (seeds, chains, proposals, rel_error, log_value)
RESULTS = {
    "estimate": ((1,), 64, 1421312, 0.008726961194139788, -3.8037466017852157),
    "density": ((2,), 64, 1830912, 0.008604684763208243, None),
    "exact": ((3,), 0, 0, 0.0, 7.579167967396076),
    "populations": ((4,), 64, 1228800, 0.0015625, 5.214935757608986),
    "merged": ((5, 2**63 + 5), 128, 2744320, 0.002780324222880288, 1.3820049371831993),
    "unconverged": ((6,), 64, 0, math.inf, math.nan),
    "checkpoint-finished": ((7,), 64, 1372160, 0.004220416661085413, 1.3810966681470602),
    "checkpoint-exact": ((8,), 0, 0, 0.0, 7.579167967396076),
}


@pytest.mark.parametrize("name", RESULTS)
def test_a_result_opens_with_every_stored_field(name):
    result = jaxmc.load(get_path(name))
    seeds, chains, proposals, rel_error, log_value = RESULTS[name]
    assert (result.seeds, result.chains, result.proposals) == (seeds, chains, proposals)
    assert (result.version, result.backend, result.rel_error) == ("0.2.0", "cpu", rel_error)
    assert result.converged == (name != "unconverged")
    np.testing.assert_equal(getattr(result, "log_value", None), log_value)
    assert_contains(schema.RESULT.dump(result), read_record(name)["result"])


def test_an_estimate_has_its_examples_samples_and_diagnostics():
    estimate = jaxmc.load(get_path("estimate"))
    assert estimate.name == "the chance of at least 5 in a model"
    assert estimate.settings == {"rel_error": 0.05, "max_time": None, "schedule": "native"}
    assert estimate.observables == {"first": 2.5968522130056124}
    assert estimate.examples[0]["dice"].tolist() == [2, 3]
    assert estimate.diagnostics == jaxmc.Diagnostics(
        round_trips=11317,
        acceptance=0.5552113850911459,
        flatness=0.9664191200310079,
        drift=0.3955277790221665,
        stationary=True,
        memory=-0.14862542582273097,
    )
    samples = estimate.samples
    assert samples.states["dice"].shape == (20, 2)
    np.testing.assert_array_equal(samples.states["dice"].sum(1), samples.statistic)
    assert np.exp(samples.log_weight).sum() == pytest.approx(1)


def test_a_density_has_its_bins_and_observables_and_reweights():
    density = jaxmc.load(get_path("density"))
    assert density.bin_edges.tolist() == [-1, 0.25, 2]
    assert density.log_probability.tolist() == [-1.3939268518917558, -0.2851507997347298]
    assert density.observables["tanh"] == pytest.approx([-0.74697826, 0.25280223])
    assert density.reweight(0.1).mean == pytest.approx(0.10158349260168972)


def test_an_exact_count_has_its_lengths_and_merges():
    stored = jaxmc.load(get_path("exact"))
    assert (stored.exact, stored.examples[0]) == (COMPLETE_GRAPH_PATH_COUNT, [0, 5, 6, 1, 7])
    assert stored.density.levels.tolist() == [1, 2, 3, 4, 5, 6, 7]
    assert np.exp(stored.density.log_count) == pytest.approx([1, 6, 30, 120, 360, 720, 720])
    fresh = jaxmc.count_paths(jaxmc.complete(8), 0, 7, seed=0)
    assert jaxmc.merge([stored, fresh]).exact == COMPLETE_GRAPH_PATH_COUNT


@pytest.mark.parametrize(
    ("name", "run_estimator", "exact"),
    [
        ("estimate", partial(estimate_dice_tail, samples=20), DICE_TAIL_PROBABILITY),
        ("populations", partial(count_grid_paths, 3, model="growth"), GRID_PATHS[3, 3]),
        ("merged", count_bit_states, 4),
        ("checkpoint-finished", count_bit_states, 4),
    ],
)
def test_an_estimate_merges_with_a_fresh_run(name, run_estimator, exact):
    stored = jaxmc.load(get_path(name))
    fresh = run_estimator(seed=0, chains=64, rel_error=0.05)
    merged = jaxmc.merge([get_path(name), fresh])
    assert merged.seeds == (*stored.seeds, 0)
    assert merged.proposals == stored.proposals + fresh.proposals
    assert merged.density.visits.sum() == stored.density.visits.sum() + fresh.density.visits.sum()
    assert len(merged.samples or ()) == 2 * len(stored.samples or ())
    assert merged.observables.keys() == stored.observables.keys()
    assert agrees(merged, exact)


def test_a_density_merges_with_a_fresh_run():
    stored = jaxmc.load(get_path("density"))
    fresh = jaxmc.density_of_states(models.make_binned_model(), seed=0, chains=64, rel_error=0.05)
    merged = jaxmc.merge([stored, fresh])
    assert merged.seeds == (2, 0)
    np.testing.assert_array_equal(merged.visits, stored.visits + fresh.visits)
    assert law_agrees(merged.log_probability, merged.stderr, [0.25, 0.75])
    deviations = abs(merged.observables["tanh"] - [-0.75, 0.25])
    assert (deviations <= 4.5 * merged.observables_stderr["tanh"]).all()


def test_an_unconverged_result_does_not_merge():
    with pytest.raises(jaxmc.InputError, match="has not converged"):
        jaxmc.merge([get_path("estimate"), get_path("unconverged")])


def run_with_checkpoint(run_estimator, path, **options):
    """Return the result, and the checkpoint that the run saves before its first unit of work."""
    checkpoints = []

    def read_first_checkpoint(description, fraction):
        if not checkpoints:
            checkpoints.append(Checkpoint.read(path))

    result = run_estimator(checkpoint=path, progress=read_first_checkpoint, **options)
    return result, checkpoints[0]


def resume_checkpoint(name, run_estimator, directory, rel_error=0.05, **options):
    """Resume a copy of a checkpoint, assert that the run continues from it, and return the result.

    A restart with the stored seed could give the same result, so this compares the state of the
    run before its first unit of work with the stored state.
    """
    stored = read_record(name)["checkpoint"]
    path = Path(shutil.copy(get_path(name), directory))
    result, first = run_with_checkpoint(run_estimator, path, rel_error=rel_error, **options)
    assert first.work == stored["work"]
    assert_contains(first.run, stored["run"])
    assert Checkpoint.read(path).work > stored["work"]
    assert (result.seed, result.chains, result.name) == (stored["seed"], 64, stored["name"])
    assert result.rel_error <= rel_error
    return result


# name: (seed, work, phase), where path populations have no phase
UNFINISHED_CHECKPOINTS = {
    "initial": (9, 0, None),
    "learning": (10, 256, "learning"),
    "equilibration": (11, 512, "equilibration"),
    "watch": (12, 2288, "equilibration"),
    "production": (13, 5617, "production"),
    "roads": (14, 68896, "production"),
    "packed": (15, 1443, "production"),
    "float64": (16, 1664, "equilibration"),
    "populations": (17, 80, None),
    "frontier": (18, 32, None),
    "edges": (19, 240, "equilibration"),
    "faces": (20, 16, "learning"),
    "cycles": (3, 30916, "equilibration"),
}


@pytest.mark.parametrize("name", UNFINISHED_CHECKPOINTS)
def test_an_unfinished_checkpoint_opens(name):
    path = get_path(f"checkpoint-{name}")
    checkpoint = Checkpoint.read(path)
    phase = checkpoint.run.get("state", {}).get("phase")
    actual = checkpoint.seed, checkpoint.work, phase and phase["kind"]
    assert actual == UNFINISHED_CHECKPOINTS[name]
    assert checkpoint.fingerprint.versions.startswith("jaxmc 0.2.0,")
    with pytest.raises(jaxmc.InputError, match="unfinished run"):
        jaxmc.load(path)


# name: (estimator, exact value)
RESUMED_JOBS = {
    "initial": (estimate_dice_tail, DICE_TAIL_PROBABILITY),
    "learning": (partial(estimate_tail, models.make_unbinned_model, at_least=3), norm.sf(3)),
    "equilibration": (estimate_dice_tail, DICE_TAIL_PROBABILITY),
    "watch": (estimate_dice_tail, DICE_TAIL_PROBABILITY),
    "roads": (partial(estimate_tail, models.make_common_cause_model, at_least=8), 1e-8 + 0.03**8),
    "packed": (partial(estimate_tail, models.make_packed_model, at_most=-4), 1 / 16),
    "float64": (partial(estimate_tail, models.make_float64_model, at_least=3), norm.sf(3)),
    "frontier": (partial(count_grid_paths, 3), GRID_PATHS[3, 3]),
    "edges": (partial(count_grid_paths, 2), GRID_PATHS[2, 2]),
    "faces": (partial(count_grid_paths, 3), GRID_PATHS[3, 3]),
}


@pytest.mark.parametrize("name", RESUMED_JOBS)
def test_an_unfinished_checkpoint_resumes(name, tmp_path):
    run_estimator, exact = RESUMED_JOBS[name]
    assert agrees(resume_checkpoint(f"checkpoint-{name}", run_estimator, tmp_path), exact)


def test_a_restart_with_the_stored_seed_fails_the_comparison_of_states(tmp_path):
    """The control for `resume_checkpoint`."""
    stored = read_record("checkpoint-equilibration")["checkpoint"]
    options = {"seed": stored["seed"], "chains": 64, "rel_error": 0.05}
    _, first = run_with_checkpoint(estimate_dice_tail, tmp_path / "run.npz", **options)
    with pytest.raises(AssertionError, match=r"record\.clock"):
        assert_contains(first.run, stored["run"])


@pytest.mark.parametrize("schedule", ["native", "cuda"])
def test_production_resumes_with_its_sums_and_samples(schedule, tmp_path, request):
    if schedule == "cuda":
        request.getfixturevalue("cuda")
    name = "checkpoint-production"
    result = resume_checkpoint(name, estimate_dice_tail, tmp_path, samples=100, schedule=schedule)
    assert result.settings["schedule"] == schedule
    assert agrees(result, DICE_TAIL_PROBABILITY)
    # Given a sum of at least 5, the outcomes (2, 3), (3, 2) and (3, 3) have odds 2 : 2 : 1.
    assert abs(result.observables["first"] - 13 / 5) <= 4 * result.observables_stderr["first"]
    stored_run = read_record(name)["checkpoint"]["run"]
    stored_states = stored_run["samples"][0]["states"][0]
    np.testing.assert_array_equal(result.samples.states["dice"], stored_states[:100])
    stored_counts = stored_run["sums"]["totals"][..., 0]
    counts = Checkpoint.read(tmp_path / get_path(name).name).run["sums"]["totals"][..., 0]
    assert (counts >= stored_counts).all()
    assert counts.sum() > stored_counts.sum()


def test_path_populations_resume_in_production(tmp_path):
    """The stored 64 populations already meet any `rel_error` above about 0.0016."""
    run_estimator = partial(count_grid_paths, 3)
    result = resume_checkpoint("checkpoint-populations", run_estimator, tmp_path, rel_error=0.001)
    assert result.settings["model"] == "growth"
    assert agrees(result, GRID_PATHS[3, 3])


def test_a_retired_model_resumes_with_the_histograms_of_format_1(tmp_path):
    """0.2.0 wrote this file on resuming `format1-cycles.npz`, whose error was near 0.1%."""
    run_estimator = partial(jaxmc.count_paths, nx.petersen_graph(), 0, 7)
    result = resume_checkpoint("checkpoint-cycles", run_estimator, tmp_path)
    assert result.rel_error < 0.002
    assert agrees(result, run_estimator().exact)


@pytest.mark.parametrize(
    ("name", "run_estimator"),
    [
        ("checkpoint-finished", count_bit_states),
        ("checkpoint-exact", partial(jaxmc.count_paths, jaxmc.complete(8), 0, 7)),
    ],
)
def test_a_finished_checkpoint_returns_its_stored_result(name, run_estimator, tmp_path):
    result = run_estimator(checkpoint=shutil.copy(get_path(name), tmp_path), rel_error=0.05)
    assert_contains(schema.RESULT.dump(result), read_record(name)["result"])


def test_a_finished_checkpoint_extends_to_a_smaller_error(tmp_path):
    result = resume_checkpoint("checkpoint-finished", count_bit_states, tmp_path, rel_error=0.003)
    assert agrees(result, 4)


# name: (method, steps of each tree, parents in the first tree, log probability of the first tree)
TREES = {
    "trees": ("wilson", [18, 18, 12, 10], [3, 4, 5, 4, -1, 4, 7, 4, 5], -math.log(192)),
    "trees-weighted": ("wilson", [3, 3, 5, 3], [-1, 2, 3, 0], -1.9309173644691713),
    "trees-log-weighted": ("wilson", [7, 4, 4, 2], [-1, 2, 0, 0], -0.8240110696579741),
    "trees-directed": ("wilson", [3, 3, 3, 3], [3, 0, -1, 2], -1.2148656423176778),
    "trees-constrained": ("wilson", [2, 2, 2, 2], [-1, 2, 0, 2], -math.log(5)),
    "trees-two-roots": ("wilson", [2, 2, 2, 2], [2, -1, 3, -1], -math.log(12)),
    "trees-string-labels": ("aldous-broder", [5, 9, 4, 5], [-1, 0, 0, 0], -math.log(12)),
    "trees-mixed-labels": ("determinant", [0, 0, 0, 0], [-1, 0, 1, 0], -math.log(12)),
    "forests": ("wilson", [4, 6, 4, 6], [-1, 2, -1, 2], -4.727387818712339),
}


@pytest.mark.parametrize("name", TREES)
def test_a_file_of_trees_opens_with_its_graph_and_distribution(name):
    method, steps, parents, log_probability = TREES[name]
    _, graph, options = models.make_tree_requests()[name]
    trees = jaxmc.read_trees(get_path(name))
    assert type(trees) is (jaxmc.Forests if name == "forests" else jaxmc.Trees)
    assert (trees.method, trees.seed, trees.backend) == (method, 2**63 + 21, "cpu")
    assert (trees.graph.labels, trees.graph.directed) == (graph.labels, graph.directed)
    np.testing.assert_array_equal(trees.graph.edges, graph.edges)
    np.testing.assert_array_equal(trees.numbers, options.get("start", 0) + np.arange(4))
    assert (trees.steps.tolist(), trees.parents[0].tolist()) == (steps, parents)
    assert trees.log_probability[0] == pytest.approx(log_probability)
    with np.load(get_path(name)) as arrays:
        np.testing.assert_array_equal(trees.edges, arrays["edges"])
    subset = jaxmc.read_trees(get_path(name), graph, skip=1, count=2)
    np.testing.assert_array_equal(subset.parents, trees.parents[1:3])


def test_every_stored_file_is_tested():
    checkpoint_names = [f"checkpoint-{name}" for name in UNFINISHED_CHECKPOINTS]
    expected_paths = set(map(get_path, [*RESULTS, *checkpoint_names, *TREES]))
    assert set(STORED.glob("format2-*.npz")) == expected_paths
