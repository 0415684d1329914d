"""What the tests share.

Every statistical test has a fixed seed and a false-alarm rate of at most `ALARM`: with another
seed or generator, correct code would fail it that often.
"""

import json
import math
import subprocess
import sys
from collections import Counter

import networkx as nx
import numpy as np
import scipy.stats
from hypothesis import settings

from jaxmc.chains.schedule import Schedule
from jaxmc.multicanonical.binning import Binning
from jaxmc.multicanonical.job import Job
from jaxmc.multicanonical.metropolis import Metropolis
from jaxmc.multicanonical.walkers import Walkers
from jaxmc.multicanonical.wang_landau import Weights

ALARM = 1e-4

quick = settings(max_examples=25, deadline=None, derandomize=True, database=None)

# Simple paths between opposite corners of a grid of cells: OEIS A007764 and A064298.
GRID_PATHS = {
    (1, 1): 2,
    (2, 2): 12,
    (3, 3): 184,
    (4, 4): 8512,
    (5, 5): 1262816,
    (6, 6): 575780564,
    (10, 10): 1568758030464750013214100,
    (1, 2): 4,
    (2, 8): 14934,
    (3, 7): 163496,
    (5, 6): 20562673,
}


def fits(outcomes, law):
    """Whether outcomes pass a chi-square test against `law`, a weight for each possible one."""
    counts = Counter(outcomes)
    assert set(counts) <= set(law)
    weights = np.array(list(law.values()), float)
    expected = weights / weights.sum() * counts.total()
    assert expected.min() >= 10
    return scipy.stats.chisquare([counts[key] for key in law], expected).pvalue > ALARM


def frequencies_fit(trees, shares):
    """Whether every edge's count passes a binomial test against its probability."""
    counts, law = trees.edge_counts(), scipy.stats.binom(len(trees), np.clip(shares, 0, 1))
    return 2 * min(law.cdf(counts).min(), law.sf(counts - 1).min()) * len(counts) > ALARM


def agrees(estimate, exact):
    """Whether an estimate is within 4 standard errors, which fails by chance once in 10,000."""
    return abs(estimate.log_value - math.log(exact)) <= 4 * estimate.rel_error


def as_tuples(trees):
    """Each tree as the reference writes it."""
    return list(map(tuple, np.sort(trees.edges).tolist()))


def is_spanning_tree(graph, rows):
    tree = nx.empty_graph(graph.num_nodes, nx.MultiGraph)
    tree.add_edges_from(graph.edges[rows].tolist())
    return nx.is_tree(tree)


def command(*arguments):
    return [sys.executable, "-m", "jaxmc", *map(str, arguments)]


def run(*arguments, **options):
    """Run the command line in a process of its own."""
    return subprocess.run(command(*arguments), capture_output=True, text=True, **options)


def strict_json(text):
    def refuse(constant):
        raise AssertionError(f"{constant} is not JSON")

    return json.loads(text, parse_constant=refuse)


def pairs(graph):
    """The edges, under their labels."""
    return [(graph.labels[u], graph.labels[v]) for u, v in graph.edges]


def law_agrees(logs, stderr, exact):
    """Whether just the right levels are empty, and no other is off by 4.5 standard errors.

    With up to 15 levels, that fails by chance once in 10,000.
    """
    exact = np.array(exact, float)
    full = exact > 0
    near = abs(logs[full] - np.log(exact[full])) <= 4.5 * stderr[full] + 1e-9
    return np.array_equal(np.isfinite(logs), full) and near.all()


def walkers_of(model, schedule="native", chains=128, kernel=None):
    """The chains and first weights of `density_of_states`, for tests that drive them themselves."""
    binning = model.binning or Binning.declared(kernel.values, None)
    job = Job("", binning, whole=binning.whole)
    schedule = Schedule.choose(schedule, 1)
    walkers = Walkers(model, job, schedule, kernel or Metropolis(model), chains)
    return walkers, Weights.uniform(job, binning, tuned=model.step is not None)


def skew_weights(monkeypatch, factor):
    """A biased control: sample under other weights than those that are divided out."""
    right = Metropolis.tables
    monkeypatch.setattr(
        Metropolis,
        "tables",
        lambda self, w, cells: right(self, w.using(factor * w.log_weight), cells),
    )
