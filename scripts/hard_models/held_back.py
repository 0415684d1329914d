"""Hard models that only judge the safeguards. Nothing may be tuned on them."""

# ruff: noqa: E731  (formulas read best on one line)

import itertools
import math

import jax
import jax.numpy as jnp
import networkx as nx
import numpy as np
from scipy import special
from scipy.stats import binom, chi2, hypergeom, norm

from jaxmc.local import LocalUpdate, Model, Move, get, put

from . import pieces as p
from .pieces import Case, Paths, Question, case, either

CASES: list[Case] = []


@case(CASES, p.MODES)
def one_beam_or_both_cables():
    def margin(x):
        beam, left, right = x.reshape(3, 12).sum(1) / math.sqrt(12)
        return jnp.minimum(6.8 - beam, 6 * jnp.maximum(4 - left, 4.2 - right))

    model = Model(p.normals(36), p.crank_nicolson, margin, bin_edges=np.linspace(0, 8, 33))
    exact = lambda t: either(norm.sf(6.8 - t), norm.sf([4 - t / 6, 4.2 - t / 6]).prod())
    return Question(model, "at_most", 0, exact)


@case(CASES, p.MODES)
def load_or_resonance():
    """The second mode is a product of two inputs, so it has two lobes."""
    model = Model(
        p.normals(3),
        p.nudge(0.1, 2),
        lambda x: jnp.minimum(6.8 - x[0], 3 * (20 - x[1] * x[2])),
        bin_edges=np.linspace(0, 9, 37),
        log_prob=p.normal_log_prob,
    )
    product = lambda t: p.integral(special.k0, [t, t + 40]) / math.pi
    return Question(model, "at_most", 0, lambda t: either(norm.sf(6.8 - t), product(20 - t / 3)))


@case(CASES, p.MODES)
def drift_or_a_hot_spot():
    """The mean of 64 inputs, or a log-normal peak at any of 8 others."""

    def margin(x):
        return jnp.minimum(6 - x[:64].sum() / 8, 400 - jnp.exp(x[64:].max()))

    model = Model(p.normals(72), p.crank_nicolson, margin, bin_edges=np.linspace(0, 8, 33))
    exact = lambda t: either(norm.sf(6 - t), *[norm.sf(math.log(400 - t))] * 8)
    return Question(model, "at_most", 0, exact)


@case(CASES, p.CAUSES)
def racks_behind_switches():
    """Two racks of five servers are lost if all three switches are. A move redraws one part."""
    chances = np.repeat([0.1, 0.005], [10, 3])

    def redraw(key, failed):
        which, value = jax.random.split(key)
        i = jax.random.randint(which, (), 0, 13)
        return failed.at[i].set(jax.random.bernoulli(value, jnp.asarray(chances)[i])), 0.0

    lost = lambda failed: jnp.where(failed[10:].all(), 10, failed[:10].sum())
    exact = lambda k: (1 - 0.005**3) * binom.pmf(k, 10, 0.1) + 0.005**3 * (k == 10)
    return Question(Model(p.bits(chances), redraw, lost, range(11)), "density", 10, exact)


@case(CASES, p.CAUSES)
def generators_and_a_substation():
    """Each of 18 generators gives one unit. Eleven more are lost if 5 of 6 breakers fail."""
    chances = np.repeat([0.04, 0.004], [18, 6])
    lost = lambda failed: failed[:18].sum() + 11 * (failed[18:].sum() >= 5)
    model = Model(p.bits(chances), p.flip, lost, range(30), log_prob=p.bits_log_prob(chances))
    tripped = binom.sf(4, 6, 0.004)
    exact = lambda t: binom.sf([t - 1, t - 12], 18, 0.04) @ [1 - tripped, tripped]
    return Question(model, "at_least", 13, exact)


@case(CASES, p.GOLF)
def sorted_or_paired_off(n=14):
    """One order has no card out of place; 128 have every card in the mirror of its own pair."""
    place = np.arange(n)

    def swap(key, cards):
        i, j = jax.random.randint(key, (2,), 0, n)
        return cards.at[i].set(cards[j]).at[j].set(cards[i]), 0.0

    def energy(cards):
        return jnp.minimum((cards != place).sum(), 3 * (cards // 2 != place[::-1] // 2).sum())

    start = lambda key: jax.random.permutation(key, n)
    model = Model(start, swap, energy, range(n + 1), log_size=math.lgamma(n + 1))
    return Question(model, "count", 0, lambda _: 1 + 2 ** (n // 2))


@case(CASES, p.TRANSITIONS)
def droplet_seen_through_a_window(n=60, window=14):
    """A lattice gas with a three-body attraction. Its rare dense phase fills the window."""
    log_weight = lambda k: -2.5 * k + 2.3 * k**3 / n**2
    model = Model(
        p.bits([0.08] * n),
        p.flip,
        lambda gas: gas[:window].sum(),
        levels=range(window + 1),
        log_prob=lambda gas: log_weight(gas.sum()),
    )
    k = np.arange(n + 1)
    law = special.softmax(np.log(special.comb(n, k)) + log_weight(k))
    return Question(model, "at_least", 13, lambda t: law @ hypergeom.sf(t - 1, n, k, window))


@case(CASES, p.CONSTRAINTS)
def dominoes(side=6):
    """The full coverings of a board, among all placings of dominoes that do not overlap."""
    ends = np.array(nx.convert_node_labels_to_integers(nx.grid_2d_graph(side, side)).edges)

    def propose(state, site, random):
        laid, covered = state
        free = ~(get(covered, get(ends, site)[0]) | get(covered, get(ends, site)[1]))
        return Move(jnp.where(get(laid, site), -1, 1), get(laid, site) | free)

    def commit(state, site, change, accepted):
        laid, covered = state
        for square in get(ends, site):
            covered = put(covered, square, get(covered, square) ^ accepted)
        return put(laid, site, get(laid, site) ^ accepted), covered

    model = Model(
        lambda key: (jnp.zeros(len(ends), bool), jnp.zeros(side**2, bool)),
        LocalUpdate(len(ends), propose, commit, max_delta=1),
        lambda state: state[0].sum(),
        levels=range(side**2 // 2 + 1),
        log_size=0.0,
        size_level=0,
    )
    squares = 4 * np.cos(np.pi * np.arange(1, side // 2 + 1) / (side + 1)) ** 2
    kasteleyn = np.add.outer(squares, squares).prod()
    return Question(model, "count", side**2 // 2, lambda _: kasteleyn)


@case(CASES, p.CONSTRAINTS)
def beyond_a_forbidden_band():
    """A normal load that is never between 2 and 4, where the machine would resonate."""
    load = lambda x: x.sum() / 2
    model = Model(
        lambda key: -abs(p.normals(4)(key)),
        p.nudge(0.2, 4),
        load,
        bin_edges=np.linspace(-2, 6, 33),
        log_prob=lambda x: jnp.where(abs(load(x) - 3) < 1, -jnp.inf, p.normal_log_prob(x)),
    )
    allowed = lambda t: norm.sf(max(t, 4)) + max(0, norm.sf(t) - norm.sf(2))
    return Question(model, "at_least", 6, lambda t: allowed(t) / allowed(-math.inf))


@case(CASES, p.HEAVY)
def small_claims_and_a_catastrophe():
    """Twenty squared normals, and one log-normal claim that is usually negligible."""
    total = lambda x: (x[:20] ** 2).sum() + jnp.exp(2 * x[20] - 7)
    model = Model(p.normals(21), p.partial_redraw, total, bin_edges=np.arange(10, 92, 2.0))

    def exact(t):
        alone = (math.log(t) + 7) / 2
        given = lambda z: norm.pdf(z) * chi2.sf(t - math.exp(2 * z - 7), 20)
        return norm.sf(alone) + p.integral(given, [-9, 0, alone - 1, alone])

    return Question(model, "at_least", 90, exact)


@case(CASES, p.HEAVY)
def six_first_passages():
    """Each time has Levy's law, and so has their sum. The state holds their logarithms."""
    model = Model(
        lambda key: -2 * jnp.log(abs(p.normals(6)(key))),
        p.nudge(0.3, 6),
        jax.nn.logsumexp,
        bin_edges=np.arange(1, 41.0),
        log_prob=lambda y: -(y + jnp.exp(-y)).sum() / 2,
    )
    return Question(model, "at_least", 40, lambda t: math.erf(6 * math.exp(-t / 2) / math.sqrt(2)))


@case(CASES, p.GRAPHS)
def three_unlike_branches():
    """Rows of Petersen graphs, of wheels and of triangles, side by side."""
    edges, count = [], 0
    rows = (nx.petersen_graph(), 5), (nx.wheel_graph(6), 8), (nx.cycle_graph(3), 24)
    for branch, (piece, copies) in enumerate(rows):
        joints = ["s", *(f"joint {branch} {i}" for i in range(1, copies)), "t"]
        for i, ends in enumerate(itertools.pairwise(joints)):
            edges += p.placed(piece.edges, (branch, i), dict(enumerate(ends)))
        count += len(list(nx.all_simple_paths(piece, 0, 1))) ** copies
    return Paths(edges, count)
