import jax
import pytest
from support import skew_weights, strict_json

import jaxmc
from jaxmc import compare


def test_every_available_schedule_is_checked_and_passes(cli):
    result = cli("compare", "--seed", 0, "--json")
    fields = strict_json(result.out)
    assert (result.status, fields["passed"]) == (0, True)
    has_gpu = jax.default_backend() == "gpu"
    expected = {"native", "vmap", "cuda"} if has_gpu else {"native", "vmap"}
    assert {row["schedule"] for row in fields["comparisons"]} == expected
    assert {row["schedule"] for row in fields["comparisons"] if row["speed_ratio"]} == expected
    assert ("not checked: the cuda schedule" in result.err) != has_gpu


@pytest.fixture
def only(monkeypatch):
    def keep(part):
        for name in {"_tree_laws", "_walks", "_counts", "_ising"} - {part}:
            monkeypatch.setattr(compare, name, lambda *_: [])

    return keep


def test_a_biased_sampler_fails(cli, only, monkeypatch):
    def favour_one_edge(graph, count, weight, sample=jaxmc.sample_trees, **options):
        tilt = [1.1] + [1] * (graph.num_edges - 1)
        return sample(graph, count, weight=tilt if weight is None else tilt * weight, **options)

    only("_tree_laws")
    monkeypatch.setattr(jaxmc, "sample_trees", favour_one_edge, raising=False)
    result = cli("compare", "--seed", 0, "--schedule", "native")
    assert (result.status, result.out.count("FAILED")) == (1, 7)


def test_a_wrong_acceptance_rule_fails(cli, only, monkeypatch):
    """The two rows of populations have no such rule."""
    only("_counts")
    skew_weights(monkeypatch, 0.85)
    result = cli("compare", "--seed", 0, "--schedule", "native")
    assert (result.status, result.out.count("FAILED")) == (1, 4)
