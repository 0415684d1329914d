"""Uniform spanning trees and multicanonical counting, on thousands of Markov chains at once."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

__version__ = "0.3.0"

if TYPE_CHECKING:
    from jaxmc import functional as functional
    from jaxmc import plot as plot
    from jaxmc.cuts.curve import Reliability as Reliability
    from jaxmc.cuts.estimator import reliability as reliability
    from jaxmc.errors import InputError as InputError
    from jaxmc.errors import NotConverged as NotConverged
    from jaxmc.graphs.convert import as_graph as as_graph
    from jaxmc.graphs.families import complete as complete
    from jaxmc.graphs.families import gnp as gnp
    from jaxmc.graphs.families import grid as grid
    from jaxmc.graphs.families import regular as regular
    from jaxmc.graphs.graph import Graph as Graph
    from jaxmc.graphs.readers.files import read_graph as read_graph
    from jaxmc.multicanonical.driver import Options as Options
    from jaxmc.multicanonical.estimators import count as count
    from jaxmc.multicanonical.estimators import density_of_states as density_of_states
    from jaxmc.multicanonical.estimators import tail_probability as tail_probability
    from jaxmc.multicanonical.merging import merge as merge
    from jaxmc.multicanonical.model import LocalUpdate as LocalUpdate
    from jaxmc.multicanonical.model import Model as Model
    from jaxmc.multicanonical.model import Move as Move
    from jaxmc.multicanonical.observables.measurements import Samples as Samples
    from jaxmc.multicanonical.observables.thermal import Thermal as Thermal
    from jaxmc.multicanonical.phases import Diagnostics as Diagnostics
    from jaxmc.multicanonical.results import Density as Density
    from jaxmc.multicanonical.results import Estimate as Estimate
    from jaxmc.multicanonical.storage import load as load
    from jaxmc.paths.counting import count_paths as count_paths
    from jaxmc.trees.batch import Forests as Forests
    from jaxmc.trees.batch import Tree as Tree
    from jaxmc.trees.batch import Trees as Trees
    from jaxmc.trees.centrality import EdgeProbabilities as EdgeProbabilities
    from jaxmc.trees.centrality import edge_probabilities as edge_probabilities
    from jaxmc.trees.counting import count_trees as count_trees
    from jaxmc.trees.counting import log_count_trees as log_count_trees
    from jaxmc.trees.ranking import rank_tree as rank_tree
    from jaxmc.trees.ranking import unrank_tree as unrank_tree
    from jaxmc.trees.replay import forward_tree as forward_tree
    from jaxmc.trees.sampling import iter_trees as iter_trees
    from jaxmc.trees.sampling import sample_forests as sample_forests
    from jaxmc.trees.sampling import sample_trees as sample_trees
    from jaxmc.trees.spectrum import spectral_gap as spectral_gap
    from jaxmc.trees.storage import read_trees as read_trees

# Names load on first use, so that `jaxmc --help` and errors in arguments do not wait for JAX.
_EXPORTS = {
    "cuts.curve": ["Reliability"],
    "cuts.estimator": ["reliability"],
    "errors": ["InputError", "NotConverged"],
    "graphs.convert": ["as_graph"],
    "graphs.families": ["complete", "gnp", "grid", "regular"],
    "graphs.graph": ["Graph"],
    "graphs.readers.files": ["read_graph"],
    "multicanonical.storage": ["load"],
    "multicanonical.phases": ["Diagnostics"],
    "multicanonical.estimators": ["count", "density_of_states", "tail_probability"],
    "multicanonical.observables.measurements": ["Samples"],
    "multicanonical.merging": ["merge"],
    "multicanonical.model": ["LocalUpdate", "Model", "Move"],
    "multicanonical.results": ["Density", "Estimate"],
    "multicanonical.driver": ["Options"],
    "multicanonical.observables.thermal": ["Thermal"],
    "paths.counting": ["count_paths"],
    "trees.batch": ["Forests", "Tree", "Trees"],
    "trees.centrality": ["EdgeProbabilities", "edge_probabilities"],
    "trees.counting": ["count_trees", "log_count_trees"],
    "trees.ranking": ["rank_tree", "unrank_tree"],
    "trees.replay": ["forward_tree"],
    "trees.sampling": ["iter_trees", "sample_forests", "sample_trees"],
    "trees.spectrum": ["spectral_gap"],
    "trees.storage": ["read_trees"],
}
_HOMES = {name: module for module, names in _EXPORTS.items() for name in names}
__all__ = sorted(_HOMES)


def __getattr__(name: str) -> Any:
    if name in ("functional", "local", "models", "plot"):
        return import_module(f"jaxmc.{name}")
    if name not in _HOMES:
        raise AttributeError(f"module 'jaxmc' has no attribute {name!r}")
    return getattr(import_module(f"jaxmc.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
