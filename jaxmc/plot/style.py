"""What all pictures share."""

from typing import Any

from matplotlib.axes import Axes

# Blue and vermilion stay distinct under colour blindness (Okabe and Ito).
BLUE, VERMILION, GREY, INK = "#0072b2", "#d55e00", "#cccccc", "#222222"
# Users' text is shown as it is: between two dollar signs matplotlib would look for mathematics.
LITERAL: dict[str, Any] = {"parse_math": False, "usetex": False}


def axes_or_new(ax: Axes | None) -> Axes:
    """`ax`, or those of a new figure that `pyplot.show` will show."""
    if ax is not None:
        return ax
    from matplotlib import pyplot  # here, since it chooses a back end

    return pyplot.subplots(layout="constrained")[1]


def short(label: object, most: int = 30) -> str:
    """A label as one short line of printable text."""
    text = " ".join("".join(c if c.isprintable() else " " for c in str(label)).split())
    return text if len(text) <= most else text[: most - 1] + "…"
