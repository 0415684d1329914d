"""The picture of a network's reliability."""

import math

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator
from numpy.typing import ArrayLike

from jaxmc.cuts.curve import Reliability, check_probability
from jaxmc.errors import InputError
from jaxmc.plot.style import BLUE, axes_or_new


def failure(
    curve: Reliability, probabilities: ArrayLike | None = None, *, ax: Axes | None = None
) -> Axes:
    """Draw the chance that the network falls apart against that of an edge, on logarithmic axes.

    The band is two standard errors. The vertical axis holds log10, as the chance may be too small
    for a float.
    """
    if not isinstance(curve, Reliability):
        raise InputError(f"expected the result of reliability, not {type(curve).__name__}")
    p = (
        curve.probabilities
        if probabilities is None
        else np.sort(check_probability(probabilities), None)
    )
    log, error = np.divide(curve.log_failure(p), math.log(10))
    ax = axes_or_new(ax)
    ax.plot(p, log, color=BLUE)
    ax.fill_between(p, log - 2 * error, np.minimum(log + 2 * error, 0), color=BLUE, alpha=0.3, lw=0)
    ax.set(xscale="log", xlabel="chance that an edge fails", ylabel="chance of falling apart")
    ax.yaxis.set_major_locator(MaxNLocator("auto", integer=True))
    ax.yaxis.set_major_formatter(lambda power, _: f"$10^{{{power:g}}}$")
    ax.grid(alpha=0.3)
    return ax
