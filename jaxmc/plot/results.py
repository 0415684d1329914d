"""Densities of states, thermal averages, and estimates against exact values."""

import math
from collections.abc import Sequence
from contextlib import suppress
from decimal import Decimal
from fractions import Fraction
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator, PercentFormatter
from numpy.typing import NDArray

from jaxmc.errors import InputError, check_choice
from jaxmc.multicanonical.observables.thermal import Thermal
from jaxmc.multicanonical.results import Density, Estimate
from jaxmc.plot.style import BLUE, INK, LITERAL, VERMILION, axes_or_new, short

Exact = int | float | Fraction | Decimal | str


def density(result: Density | Estimate, *, ax: Axes | None = None) -> Axes:
    """Draw the log of each level's count, or else its probability, with one standard error."""
    law, ax = _density_of(result), axes_or_new(ax)
    name, log = "count", law.log_count
    if log is None:
        name, log = "probability", law.log_probability
    seen = np.isfinite(log)
    ax.errorbar(law.levels[seen], log[seen], law.stderr[seen], **_dots(seen))
    if not result.converged:
        ax.set_title("not converged", color=VERMILION)
    return _over_levels(ax, law, f"ln {name}")


def errors(result: Density | Estimate, *, ax: Axes | None = None) -> Axes:
    """Draw each level's relative standard error, which is seldom large enough to see as a bar."""
    law, ax = _density_of(result), axes_or_new(ax)
    seen = np.isfinite(law.stderr)
    ax.errorbar(law.levels[seen], law.stderr[seen], **_dots(seen))
    ax.yaxis.set_major_formatter(PercentFormatter(1))
    return _from_zero(_over_levels(ax, law, "standard error"))


def flatness(result: Density | Estimate, *, ax: Axes | None = None) -> Axes:
    """Draw each level's visits over those that the weights aimed at. A good run stays near 1."""
    law, ax = _density_of(result), axes_or_new(ax)
    aimed = law.expected_visits > 0
    ax.axhline(1, color=INK, linewidth=0.8)
    ax.errorbar(law.levels[aimed], law.visits[aimed] / law.expected_visits[aimed], **_dots(aimed))
    return _from_zero(_over_levels(ax, law, "visits / expected"))


def thermal(averages: Thermal, quantity: str = "heat_capacity", *, ax: Axes | None = None) -> Axes:
    """Draw a thermal average over temperature, with one standard error.

    Args:
        averages: from `Density.reweight`.
        quantity: a column of its `to_dict`: "mean", "heat_capacity", "free_energy", an observable.
    """
    if not isinstance(averages, Thermal):
        raise InputError(f"expected what reweight returns, not {type(averages).__name__}")
    columns = averages.to_dict()
    check_choice("quantity", quantity, [name for name in columns if f"{name}_stderr" in columns])
    order, ax = np.argsort(columns["temperature"]), axes_or_new(ax)
    x, y, error = (columns[name][order] for name in ("temperature", quantity, f"{quantity}_stderr"))
    ax.plot(x, y, color=BLUE, linewidth=0.8)
    ax.errorbar(x, y, error, **_dots(order >= 0))
    ax.set_xlabel("temperature")
    ax.set_ylabel(short(quantity.replace("_", " ")), **LITERAL)
    return ax


def _density_of(result: Density | Estimate) -> Density:
    if not isinstance(result, Density | Estimate):
        raise InputError(f"expected a Density or an Estimate, not {type(result).__name__}")
    law = result.density if isinstance(result, Estimate) else result
    if law is None or not law.visits.any():
        cause = "is exact" if result.converged else "stopped while it was learning its weights"
        raise InputError(f"this result {cause}, so it has no density of states to draw")
    return law


def _dots(shown: NDArray[np.bool]) -> dict[str, Any]:
    size = 4 if np.count_nonzero(shown) < 80 else 2
    return {"fmt": "o", "color": BLUE, "markersize": size, "elinewidth": 1}


def _over_levels(ax: Axes, law: Density, name: str) -> Axes:
    ax.set(xlabel="level", ylabel=name)
    ax.xaxis.set_major_locator(
        MaxNLocator("auto", steps=[1, 2, 5, 10], integer=law.levels.dtype.kind == "i")
    )
    return ax


def _from_zero(ax: Axes) -> Axes:
    ax.update_datalim([(0, 0)], updatex=False)
    ax.autoscale_view()
    return ax


def estimates(
    runs: Sequence[Estimate | Sequence[Estimate]],
    exact: Sequence[Exact],
    *,
    labels: Sequence[object] | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw estimates over their exact values, with one standard error.

    Args:
        runs: for each problem an estimate, or several, which are set side by side.
        exact: each problem's answer. One beyond a float may be an int, or text such as "1.5e400".
        labels: each problem's name.
    """
    groups: list[list[Any]] = [list(run) if np.iterable(run) else [run] for run in runs]
    names = range(1, len(groups) + 1) if labels is None else labels
    if not len(groups) == len(exact) == len(names):
        raise InputError(
            f"expected an exact value and a label for each of {len(groups)} estimates, but got "
            f"{len(exact)} and {len(names)}"
        )
    if not any(groups) or not all(isinstance(run, Estimate) for group in groups for run in group):
        raise InputError("only estimates can be drawn against exact values")
    x, log_ratio, error, converged = np.transpose(
        [
            (
                i + 0.6 * ((k + 0.5) / len(group) - 0.5),
                run.log_value - log,
                run.rel_error,
                run.converged,
            )
            for i, (group, log) in enumerate(zip(groups, map(_log, exact), strict=True))
            for k, run in enumerate(group)
        ]
    )
    ratio, ax = np.exp(log_ratio.clip(-200, 200)), axes_or_new(ax)
    ax.axhline(1, color=INK, linewidth=0.8)
    good, bad = converged == 1, converged == 0
    ax.errorbar(x[good], ratio[good], ratio[good] * error[good], **_dots(good))
    if bad.any():
        ax.plot(x[bad], ratio[bad], "x", color=VERMILION, label="not converged")
        ax.legend()
    if (np.abs(log_ratio) > math.log(5)).any():
        ax.set_yscale("log")
    else:
        ax.ticklabel_format(axis="y", useOffset=False)
    texts = list(map(short, names))
    slanted: Any = {"rotation": 30, "ha": "right"} if sum(map(len, texts)) > 50 else {}
    ax.set_xticks(range(len(texts)), texts, **slanted, **LITERAL)
    ax.set(xlim=(-0.5, len(texts) - 0.5), ylabel="estimate / exact")
    return ax


def _log(value: Exact) -> float:
    with suppress(TypeError, ValueError, ArithmeticError):
        fraction = Fraction(value)
        return math.log(fraction.numerator) - math.log(fraction.denominator)
    raise InputError(f"an exact value must be a number above 0, such as 5.76e8, not {value!r}")
