"""Pictures. Each draws on the matplotlib axes given as `ax`, or on new ones, and returns them."""

from jaxmc.plot.animation import animate_trees, animate_walk
from jaxmc.plot.graphs import path, tree
from jaxmc.plot.networks import failure
from jaxmc.plot.positions import layout
from jaxmc.plot.results import density, errors, estimates, flatness, thermal

__all__ = [
    "animate_trees",
    "animate_walk",
    "density",
    "errors",
    "estimates",
    "failure",
    "flatness",
    "layout",
    "path",
    "thermal",
    "tree",
]
