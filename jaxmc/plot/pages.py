"""Whole figures, for the command line. None needs a display."""

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from jaxmc.multicanonical.observables.thermal import Thermal
from jaxmc.multicanonical.results import Density, Estimate
from jaxmc.plot.results import density, errors, flatness, thermal
from jaxmc.plot.style import LITERAL, short


def blank(width: float, height: float) -> Axes:
    """The axes of a new figure of this size in inches."""
    return Figure((width, height), layout="constrained").add_subplot()


def overview(result: Density | Estimate) -> Figure:
    """The density of states above its errors and the histogram's flatness."""
    figure = Figure((6.4, 7), layout="constrained")
    axes = figure.subplots(3, sharex=True, height_ratios=[2, 1, 1])
    for draw, ax in zip((density, errors, flatness), axes, strict=True):
        draw(result, ax=ax).label_outer()
    value = f": {result}" if isinstance(result, Estimate) and result.converged else ""
    figure.suptitle(short(result.name, 60) + value, fontsize="medium", **LITERAL)
    figure.align_ylabels()
    return figure


def thermal_page(averages: Thermal, title: str) -> Figure:
    """The mean, the heat capacity, the free energy and the first few observables."""
    columns = averages.to_dict()
    names = [name for name in columns if f"{name}_stderr" in columns and name != "variance"][:12]
    rows = (len(names) + 2) // 3
    figure = Figure((10, 0.4 + 2.6 * rows), layout="constrained")
    for number, name in enumerate(names, 1):
        thermal(averages, name, ax=figure.add_subplot(rows, 3, number))
    figure.suptitle(short(title, 80), fontsize="medium", **LITERAL)
    return figure
