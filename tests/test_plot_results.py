"""Pictures of densities of states and of estimates."""

import math
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from matplotlib.figure import Figure

import jaxmc


@pytest.fixture(scope="module")
def estimate():
    return jaxmc.count_paths(jaxmc.grid(3), seed=0, rel_error=0.05)


def drawn(function, *arguments, **options):
    """The axes, once rendered, and each dot's x, y and half bar."""
    ax = function(*arguments, ax=Figure().add_subplot(), **options)
    ax.figure.draw_without_rendering()
    dots, _, bars = ax.containers[0]
    halves = [np.ptp(bar[:, 1]) / 2 for lines in bars for bar in lines.get_segments()]
    return ax, *dots.get_xydata().T, halves


def test_a_density_shows_each_visited_level_with_its_error(estimate):
    law = estimate.density
    seen = law.visits > 0
    ax, x, y, bars = drawn(jaxmc.plot.density, estimate)
    assert (ax.get_ylabel(), ax.get_title()) == ("ln count", "")
    assert np.allclose([x, y, bars], [law.levels[seen], law.log_count[seen], law.stderr[seen]])
    assert np.allclose(drawn(jaxmc.plot.errors, law)[2], law.stderr[seen])

    ax, _, y, _ = drawn(jaxmc.plot.density, replace(law, log_count=None, converged=False))
    assert (ax.get_ylabel(), ax.get_title()) == ("ln probability", "not converged")
    assert np.allclose(y, law.log_probability[seen])


def test_flatness_is_visits_over_those_aimed_at(estimate):
    law = replace(
        estimate.density,
        levels=np.arange(4),
        visits=np.array([30, 0, 0, 10]),
        expected_visits=np.array([20.0, 0, 5, 20]),
    )
    _, x, y, _ = drawn(jaxmc.plot.flatness, law)
    assert (x.tolist(), y.tolist()) == ([0, 2, 3], [1.5, 0, 0.5])


def test_estimates_beyond_the_range_of_floats(estimate):
    def about(power, factor, **changes):
        log_value = power * math.log(10) + math.log(factor)
        return replace(estimate, log_value=log_value, rel_error=0.1, **changes)

    runs = [about(400, 1.1), [about(-400, 0.9), about(-400, 1), about(-400, 2, converged=False)]]
    labels = ["$\\frac{$", 6]
    ax, x, y, bars = drawn(jaxmc.plot.estimates, runs, [10**400, "1e-400"], labels=labels)
    assert np.allclose([x, y, bars], [[0, 0.8, 1], [1.1, 0.9, 1], [0.11, 0.09, 0.1]])
    assert [label.get_text() for label in ax.get_xticklabels()] == ["$\\frac{$", "6"]
    assert ax.lines[-1].get_label() == "not converged"
    assert np.allclose(ax.lines[-1].get_ydata(), 2)


def test_the_command_draws_saved_results(cli, estimate):
    estimate.save("$a$.npz")
    estimate.density.save("b.npz")
    commands = [
        "$a$.npz",
        "b.npz",
        "grid:3 $a$.npz",
        "grid:3 --path --source 15 --target 0 --seed 0",
        "$a$.npz $a$.npz --exact 184",
        "$a$.npz $a$.npz --exact 184 --exact 1.9e2",
    ]
    for i, arguments in enumerate(commands):
        assert cli("plot", *arguments.split(), "-o", f"{i}.png").status == 0
    assert len({path.read_bytes() for path in Path().glob("*.png")}) == len(commands)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("exact.npz", "is exact"),
        ("a.npz a.npz", "--exact"),
        ("a.npz --path", "does not hold its graph"),
        ("grid:1 a.npz", "node"),
        ("a.npz --exact many", "above 0"),
        ("a.npz --exact 0", "above 0"),
        ("a.npz --exact 1 --exact 2", "once for each"),
        ("law.npz --exact 1", "only estimates"),
    ],
)
def test_bad_input_gets_one_line(cli, estimate, arguments, cause):
    estimate.save("a.npz")
    estimate.density.save("law.npz")
    replace(jaxmc.count_paths([[0, 1]], 0, 1), density=None).save("exact.npz")  # as under `edges`
    result = cli("plot", *arguments.split(), "-o", "a.png")
    assert (result.status, result.err.count("\n"), Path("a.png").exists()) == (2, 1, False)
    assert cause in result.err
