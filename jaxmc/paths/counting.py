"""`count_paths`: checking what is asked, and choosing a method for it."""

import random
from collections.abc import Hashable
from dataclasses import replace
from functools import partial
from typing import Any, Unpack, cast

import numpy as np
from numpy.typing import NDArray

from jaxmc.chains import hosts
from jaxmc.chains.seeds import resolve_seed
from jaxmc.errors import InputError, check_choice, check_integer
from jaxmc.graphs.convert import GraphLike, as_graph
from jaxmc.graphs.graph import Graph
from jaxmc.graphs.rectangles import as_rectangle
from jaxmc.models.faces import MAX_CELLS
from jaxmc.multicanonical.driver import Options, Settings, drive
from jaxmc.multicanonical.results import Density, Estimate
from jaxmc.multicanonical.storage import Checkpoint
from jaxmc.paths import frontier, growth, markov
from jaxmc.paths.batch import Method
from jaxmc.paths.diagram import count_by_frontier
from jaxmc.paths.problem import Exact, Problem
from jaxmc.paths.run import EXAMPLES, KIND, PopulationRun, fingerprint
from jaxmc.paths.subsets import count_by_subsets
from jaxmc.paths.sweep import MAX_WIDTH, Sweep

MODELS = "auto", "growth", "frontier", "faces", "edges"
NO_PATH = Exact(0, np.zeros(0), [])


def count_paths(
    graph: GraphLike,
    source: Hashable | None = None,
    target: Hashable | None = None,
    *,
    max_length: int | None = None,
    length: int | None = None,
    all_pairs: bool = False,
    any_target: bool = False,
    model: str = "auto",
    **options: Unpack[Options],
) -> Estimate:
    """Count simple (self-avoiding) paths: exactly where that is cheap, and else by sampling.

    The result's `density` has the count for each length, and its `examples` are paths, each a list
    of labels. `exact` is the count as an integer, unless it was sampled.

    Args:
        graph: anything that `as_graph` takes. A directed graph is followed along its arcs, and
            each of several parallel edges makes a path of its own.
        source, target: the ends' labels. On a grid they default to opposite corners.
        max_length: the most edges in a path.
        length: count only the paths of just this many edges.
        all_pairs: count the paths between all pairs of different nodes, which are ordered only if
            the graph is directed.
        any_target: count the paths from `source` to all other nodes.
        model: "auto", or one sampler: "growth" or "frontier" for any count; "edges" for all paths
            between two nodes of an undirected graph; or "faces" for all those between opposite
            corners of a rectangular grid.
        options: `seed`, `rel_error`, `max_time`, `chains`, `checkpoint`, `schedule`, `threads` and
            `progress`; see `jaxmc.Options`.

    Raises:
        NotConverged: if the run ends before it has a trustworthy estimate at `rel_error`.
    """
    settings = Settings.checked(options)
    saved = settings.saved()
    model = _model(model, saved)
    graph = as_graph(graph)
    least, most = _lengths(graph, max_length, length)
    diagonals = {} if all_pairs or any_target else _diagonals(graph)
    corners = graph.corners or next(iter(diagonals), None)
    first, last = _ends(graph, source, target, all_pairs, any_target, corners)
    name = _name(graph, first, last, least, most)

    if first is not None and first == last:
        found = [[graph.labels[first]]] * (least == 0)
        return _exactly(settings, name, len(found), np.log([1.0] * len(found)), found)
    plain = not graph.directed and least == 0 and most == graph.num_nodes - 1
    if plain and first is not None and last is not None:
        layout = diagonals.get((first, last))
        suits_faces = layout is not None and layout[1:, 1:].size <= MAX_CELLS
        if layout is not None and (
            model == "faces" or (model == "auto" and suits_faces and not saved)
        ):
            return markov.across_grid(graph, layout, settings)
        if model in markov.MODELS and model != "faces":
            return markov.among_edges(model, graph, first, last, name, settings)
    if model in markov.MODELS and saved:
        raise settings.another_job(saved, name)
    if model in markov.MODELS:
        ends = (
            "opposite corners of a grid" if model == "faces" else "two nodes of an undirected graph"
        )
        raise InputError(
            f"the {model} model counts the paths of all lengths between {ends}: leave the model out"
        )
    problem = Problem.of(graph, first, last, max(least, 1), most)
    return _count(problem, name, model, settings, saved)


def _count(
    problem: Problem, name: str, model: str, settings: Settings, saved: Checkpoint | None
) -> Estimate:
    mark = fingerprint(problem)
    hosts.check_same("job", mark, model)
    if saved and not (saved.kind == KIND and saved.fingerprint.matches(mark)):
        raise settings.another_job(saved, name)
    if settings.samples:
        raise InputError("only the faces and edges models keep samples: paths have `examples`")
    if saved and saved.result and saved.result.rel_error <= settings.rel_error:
        return cast(Estimate, saved.result)
    seed = saved.seed if saved else resolve_seed(settings.seed)
    settings = replace(settings, seed=seed)

    cheap, rng, sweep = model == "auto" and not saved, random.Random(seed), None
    exact = NO_PATH if problem.empty else None
    if cheap and not exact:
        exact = count_by_subsets(problem, rng, EXAMPLES)
    if not exact and (sweep := Sweep.of(problem)) and cheap:
        exact = count_by_frontier(sweep, rng, EXAMPLES)
    if not exact:
        methods = _methods(problem, sweep, model)
        if all(method.log_bound > -np.inf for method in methods.values()):
            allowed = list(methods) if model == "auto" else [model]
            run = PopulationRun(problem, name, methods, allowed, settings, saved)
            return cast(Estimate, drive(run, settings))
        exact = NO_PATH  # not even a walk has that length

    examples = [problem.labels(path) for path in exact.examples]
    result = _exactly(settings, name, exact.count, exact.log_counts, examples)
    if settings.checkpoint:  # so that it can be loaded like that of any finished run
        record = Checkpoint(KIND, name, seed, settings.chains or 0, 0, mark, {}, result)
        hosts.on_first(partial(record.save, settings.checkpoint))
    return result


def _methods(problem: Problem, sweep: Sweep | None, model: str) -> dict[str, Method]:
    """The samplers within whose limits the problem lies."""
    past = {}
    if (table := problem.most * len(problem.tail)) > growth.MAX_TABLE:
        past["growth"] = f"{table:,} arcs times steps, past the limit of {growth.MAX_TABLE:,}"
    if sweep is None:
        past["frontier"] = f"a frontier past the limit of {MAX_WIDTH} nodes"
    elif len(sweep.links) > frontier.MAX_LINKS:
        past["frontier"] = f"{len(sweep.links):,} edges, past the limit of {frontier.MAX_LINKS:,}"
    if model in past or len(past) == 2:
        causes = (f"{name} would need {past[name]}" for name in past if model in ("auto", name))
        raise InputError(f"there are too many paths to sample: {'; '.join(causes)}")
    methods: dict[str, Method] = {}
    if "growth" not in past:
        methods["growth"] = growth.Growth(problem)
    if sweep and "frontier" not in past:
        methods["frontier"] = frontier.Frontier(sweep)
    return methods


def _exactly(
    settings: Settings,
    name: str,
    count: int,
    log_counts: NDArray[np.float64] | None,
    examples: list[Any],
) -> Estimate:
    result = settings.exactly(name, count, examples)
    if log_counts is None:
        return result
    levels = np.flatnonzero(log_counts > -np.inf)
    density = Density(
        levels=levels,
        bin_edges=None,
        log_probability=log_counts[levels] - result.log_value,
        log_count=log_counts[levels],
        stderr=np.zeros(len(levels)),
        visits=np.ones(len(levels), np.int64),
        expected_visits=np.ones(len(levels)),
        name=name,
        rel_error=0.0,
        converged=True,
        seeds=result.seeds,
        **settings.about,
    )
    return replace(result, density=density)


def _model(model: str, saved: Checkpoint | None) -> str:
    """A checkpoint of Markov chains decides the model, even one that starts no new runs."""
    resumed = markov.model_of(saved) if saved else None
    if resumed and model in ("auto", resumed):
        return resumed
    if isinstance(model, str) and model in markov.RETIRED:
        raise InputError(f"the {model} model only resumes its own checkpoints: leave the model out")
    return check_choice("model", model, MODELS)


def _lengths(graph: Graph, max_length: int | None, length: int | None) -> tuple[int, int]:
    """The fewest and the most edges in a path."""
    longest = graph.num_nodes - 1
    most = longest if max_length is None else check_integer("max_length", max_length, 0)
    if length is None:
        return 0, min(most, longest)
    length = check_integer("length", length, 0)
    if max_length is not None and length > most:
        raise InputError(f"length {length} is more than max_length {most}: give one of them")
    return length, min(length, longest)


def _diagonals(graph: Graph) -> dict[tuple[int, int], NDArray[np.intp]]:
    """If the graph is a grid, its layout as seen from each corner, with its rows kept as rows."""
    layout = None if graph.directed else as_rectangle(graph)
    views = [] if layout is None else [layout[::a, ::b] for a in (1, -1) for b in (1, -1)]
    return {(int(view[0, 0]), int(view[-1, -1])): view for view in views}


def _ends(
    graph: Graph,
    source: Hashable,
    target: Hashable,
    all_pairs: bool,
    any_target: bool,
    corners: tuple[int, int] | None,
) -> tuple[int | None, int | None]:
    """The ends' numbers, or None for any node."""
    if all_pairs:
        if any_target or source is not None or target is not None:
            raise InputError("all pairs are counted with no source and no target")
        return None, None
    if any_target:
        if source is None or target is not None:
            raise InputError("paths to any target need a source, and no target")
        return graph.node_number(source), None
    if source is not None and target is not None:
        return graph.node_number(source), graph.node_number(target)
    if source is not None or target is not None:
        raise InputError("give both a source and a target")
    if corners is None:
        raise InputError("give a source and a target: only a grid has default ends")
    return corners


def _name(graph: Graph, source: int | None, target: int | None, least: int, most: int) -> str:
    if source is None:
        ends = "between all pairs"
    else:
        last = "any node" if target is None else repr(graph.labels[target])
        ends = f"from {graph.labels[source]!r} to {last}"
    limit = f" of at most {most} edges" if most < graph.num_nodes - 1 else ""
    return f"the count of paths{f' of {least} edges' if least else limit} {ends}"
