"""Hard models that the safeguards may be tuned on."""

# ruff: noqa: E731  (formulas read best on one line)

import itertools
import math

import jax
import jax.numpy as jnp
import networkx as nx
import numpy as np
from scipy import special, stats
from scipy.stats import binom, chi2, norm

from jaxmc.local import LocalUpdate, Model, Move, get, put

from . import pieces as p
from .pieces import Case, Paths, Question, case, either

CASES: list[Case] = []


@case(CASES, p.MODES)
def three_members():
    """Three margins, each in its own units."""
    model = Model(
        p.normals(3),
        p.nudge(0.1, 2),
        lambda x: jnp.array([7 - x[0], 5 * (6.2 - x[1]), 20 * (6 + x[2])]).min(),
        bin_edges=np.linspace(0, 9, 37),
        log_prob=p.normal_log_prob,
    )
    return Question(
        model, "at_most", 0, lambda t: either(*norm.sf([7 - t, 6.2 - t / 5, 6 - t / 20]))
    )


@case(CASES, p.MODES)
def two_spans_of_fifty_loads():
    def margin(x):
        first, second = x.reshape(2, 50).sum(1) / math.sqrt(50)
        return jnp.minimum(6.5 - first, 8 * (5.8 - second))

    model = Model(p.normals(100), p.crank_nicolson, margin, bin_edges=np.linspace(0, 8, 33))
    return Question(model, "at_most", 0, lambda t: either(*norm.sf([6.5 - t, 5.8 - t / 8])))


@case(CASES, p.MODES)
def overload_or_vibration():
    """A plane and a sphere, in 20 dimensions."""
    model = Model(
        p.normals(20),
        p.nudge(0.3, 3),
        lambda x: jnp.minimum(6.5 - x[0], 85 - (x[1:] ** 2).sum()),
        bin_edges=np.linspace(0, 8, 33),
        log_prob=p.normal_log_prob,
    )
    return Question(model, "at_most", 0, lambda t: either(norm.sf(6.5 - t), chi2.sf(85 - t, 19)))


@case(CASES, p.MODES)
def tension_or_compression():
    """The two modes lie on opposite sides of the origin."""

    def margin(x):
        load = x.sum() / math.sqrt(10)
        return jnp.minimum(6 - load, 12 * (5.5 + load))

    model = Model(p.normals(10), p.partial_redraw, margin, bin_edges=np.linspace(0, 8, 33))
    return Question(model, "at_most", 0, lambda t: norm.sf([6 - t, 5.5 - t / 12]).sum())


@case(CASES, p.MODES)
def linear_or_steep_response():
    model = Model(
        p.normals(2),
        p.nudge(0.05, 2),
        lambda x: jnp.maximum(x[0], 7 * (x[1] / 6) ** 9),
        bin_edges=np.linspace(0, 8, 33),
        log_prob=p.normal_log_prob,
    )
    tail = lambda t: either(norm.sf(t), norm.sf(6 * (t / 7) ** (1 / 9)))
    return Question(model, "density", 7, lambda t: tail(t) - tail(t + 0.25))


@case(CASES, p.MODES)
def two_banks_of_cells():
    """The damage is that of the worse bank. The small one has 12 spares, and then fails fast."""
    chances = np.repeat([0.2, 0.3], [60, 20])
    odds = np.log(chances / (1 - chances))
    damage = lambda large, small: jnp.maximum(large, 5 * (small - 12))

    def init(key):
        cells = p.bits(chances)(key)
        return cells, cells[:60].sum(), cells[60:].sum()

    def propose(state, site, random):
        cells, large, small = state
        sign = jnp.where(get(cells, site), -1, 1)
        new = large + sign * (site < 60), small + sign * (site >= 60)
        return Move(damage(*new) - damage(large, small), True, new, sign * get(odds, site))

    def commit(state, site, new, accepted):
        cells, *old = state
        counts = (jnp.where(accepted, a, b) for a, b in zip(new, old, strict=True))
        return put(cells, site, get(cells, site) ^ accepted), *counts

    model = Model(
        init,
        LocalUpdate(80, propose, commit, max_delta=5),
        lambda state: damage(state[0][:60].sum(), state[0][60:].sum()),
        levels=range(61),
        log_prob=lambda state: p.bits_log_prob(chances)(state[0]),
    )
    exact = lambda t: either(binom.sf(t - 1, 60, 0.2), binom.sf(11 + math.ceil(t / 5), 20, 0.3))
    return Question(model, "at_least", 40, exact)


@case(CASES, p.CAUSES)
def shocks_to_rooms():
    """Four rooms of four pumps. A room floods if its pipe and its drain both fail."""
    chances = np.repeat([0.02, 0.03], [16, 8])

    def lost(failed):
        flooded = failed[16:].reshape(4, 2).all(1)
        return (failed[:16].reshape(4, 4) | flooded[:, None]).sum()

    model = Model(p.bits(chances), p.flip, lost, range(17), log_prob=p.bits_log_prob(chances))
    room = (1 - 0.03**2) * binom.pmf(range(5), 4, 0.02) + 0.03**2 * (np.arange(5) == 4)
    return Question(model, "at_least", 15, lambda t: p.law_of_sum([room] * 4)[t:].sum())


@case(CASES, p.CAUSES)
def short_and_long_cut_sets():
    """The statistic is the fewest further failures that bring the top event of a fault tree."""
    chances = np.repeat([1e-5, 0.08], [4, 12])
    sets = [0, 1, 2], [1, 2, 3], [0, 3, 4, 5, 6, 7], range(4, 13), range(7, 16)
    member = np.array([np.isin(range(16), each) for each in sets])
    left = lambda failed: (member & ~failed[..., None, :]).sum(-1).min(-1)
    model = Model(p.bits(chances), p.flip, left, range(4), log_prob=p.bits_log_prob(chances))
    states = np.array(list(itertools.product([False, True], repeat=16)))
    law = np.where(states, chances, 1 - chances).prod(1)
    return Question(model, "at_most", 0, lambda t: law[left(states) <= t].sum())


@case(CASES, p.CAUSES)
def storm_over_power_lines():
    """In a storm, which takes four rare conditions at once, 30 lines are each far less safe."""

    def log_prob(state):
        chance, down = jnp.where(state[30:].all(), 0.5, 0.05), state[:30].sum()
        weather = state[30:].sum() * math.log(0.002 / 0.998)
        return weather + down * jnp.log(chance) + (30 - down) * jnp.log1p(-chance)

    start = p.bits(np.repeat([0.05, 0.002], [30, 4]))
    model = Model(start, p.flip, lambda state: state[:30].sum(), range(31), log_prob=log_prob)
    exact = lambda t: binom.sf(t - 1, 30, [0.05, 0.5]) @ [1 - 0.002**4, 0.002**4]
    return Question(model, "at_least", 20, exact)


@case(CASES, p.CAUSES)
def loans_with_one_guarantor():
    """Twenty loans share a market factor, and all default if their guarantor does."""

    def defaults(x):
        return jnp.where(x[21] > 5.5, 20, (0.4 * x[20] + math.sqrt(0.84) * x[:20] > 2).sum())

    def exact(t):
        given = lambda z: norm.pdf(z) * binom.sf(t - 1, 20, norm.sf((2 - 0.4 * z) / 0.84**0.5))
        return either(norm.sf(5.5), p.integral(given, [-9, 0, 4, 8, 14]))

    return Question(
        Model(p.normals(22), p.crank_nicolson, defaults, range(21)), "at_least", 18, exact
    )


@case(CASES, p.GOLF)
def planted_word():
    """A wide funnel leads to one word, and a steep one to the 256 that match a pattern."""
    pattern = np.arange(32) % 4 > 0
    energy = lambda word: jnp.minimum(word.sum(), 3 * (word[:32] != pattern).sum())
    model = Model(p.bits([0.5] * 40), p.flip, energy, range(41), log_size=40 * math.log(2))

    def exact(level):
        return sum(
            math.comb(24, lost) * math.comb(8, extra) * math.comb(8, free)
            for lost, extra, free in itertools.product(range(25), range(9), range(9))
            if min(24 - lost + extra + free, 3 * (lost + extra)) == level
        )

    return Question(model, "count", 0, exact)


@case(CASES, p.GOLF)
def deep_narrow_well():
    """In a periodic box of six dimensions, a broad cone and a narrow one that goes deeper."""

    def propose(key, x):
        return p.nudge(0.005, 0.5)(key, x)[0] % 1, 0.0

    def height(x):
        return jnp.minimum(jnp.linalg.norm(x - 0.3), 10 * jnp.linalg.norm(x - 0.75) - 0.5)

    start = lambda key: jax.random.uniform(key, (6,))
    model = Model(start, propose, height, bin_edges=np.geomspace(0.02, 1.2, 41))
    volume = lambda t: math.pi**3 / 6 * (t**6 + ((t + 0.5) / 10) ** 6)  # for t up to 0.3
    return Question(model, "at_most", 0.02, volume)


@case(CASES, p.TRANSITIONS)
def mean_field_potts(n=100, q=10, beta=4.9):
    """Near the transition. Colour 0 is common in one of the ten ordered phases."""

    def init(key):
        spins = jax.random.randint(key, (n,), 0, q)
        return spins, jnp.bincount(spins, length=q)

    def propose(state, site, random):
        spins, counts = state
        old = get(spins, site)
        new = (old + 1 + (random() % (q - 1)).astype(old.dtype)) % q
        gain = beta / n * (counts[new] - counts[old] + 1)
        return Move(jnp.int32(new == 0) - (old == 0), True, (old, new), gain)

    def commit(state, site, change, accepted):
        (spins, counts), (old, new) = state, change
        new = jnp.where(accepted, new, old)
        return put(spins, site, new), counts + (jnp.arange(q) == new) - (jnp.arange(q) == old)

    model = Model(
        init,
        LocalUpdate(n, propose, commit, max_delta=1),
        lambda state: state[1][0],
        levels=range(n + 1),
        log_prob=lambda state: beta / (2 * n) * (state[1] ** 2).sum(),
    )
    k = np.arange(n + 1)
    weight = np.exp(beta / (2 * n) * k**2 - special.gammaln(k + 1) + k)
    law = weight * p.law_of_sum([weight] * (q - 1))[n::-1]
    return Question(model, "at_least", 95, lambda t: law[t:].sum() / law.sum())


@case(CASES, p.TRANSITIONS)
def mean_field_blume_capel(n=30):
    """Entropy leads to the empty lattice, but the two full ones lie lower."""
    energy = lambda occupied, total: ((n - 2) * occupied - total**2) // 15

    def propose(key, spins):
        i, turn = jax.random.randint(key, (2,), 0, jnp.array([n, 2]))
        return spins.at[i].set((spins[i] + 2 + turn) % 3 - 1), 0.0

    model = Model(
        lambda key: jax.random.randint(key, (n,), -1, 2),
        propose,
        lambda spins: energy(abs(spins).sum(), spins.sum()),
        levels=range(-4, 57),
    )

    def exact(level):
        pairs = itertools.product(range(n + 1), repeat=2)
        ways = (
            math.comb(n, k) * math.comb(k, up) for k, up in pairs if energy(k, 2 * up - k) == level
        )
        return sum(ways) / 3**n

    return Question(model, "density", -4, exact)


@case(CASES, p.CONSTRAINTS)
def two_rival_species():
    """Hard cores on a complete bipartite graph: 36 sites worth 1, or 12 worth 4, never both."""
    worth = np.repeat([1, 4], [36, 12])
    model = Model(
        p.bits(np.repeat([0.5, 0.0], [36, 12])),
        p.flip,
        lambda taken: (worth * taken).sum(),
        levels=range(49),
        log_prob=lambda taken: jnp.where(taken[:36].any() & taken[36:].any(), -jnp.inf, 0.0),
    )
    ways = lambda t: (
        2**36 * binom.sf(t - 1, 36, 0.5) + 2**12 * binom.sf(math.ceil(t / 4) - 1, 12, 0.5)
    )
    return Question(model, "at_least", 35, lambda t: ways(t) / (2**36 + 2**12 - 1))


@case(CASES, p.CONSTRAINTS)
def knapsack_with_an_ingot():
    """The ingot fits only in a sack that is nearly empty."""
    weight, value = np.r_[np.arange(32) % 5 + 2, 68], np.r_[np.arange(32) % 7 + 1, 92]
    model = Model(
        lambda key: jnp.zeros(33, bool),
        p.flip,
        lambda taken: (value * taken).sum(),
        levels=range(130),
        log_prob=lambda taken: jnp.where((weight * taken).sum() <= 80, 0.0, -jnp.inf),
    )
    ways = np.zeros((81, value.sum() + 1))
    ways[0, 0] = 1
    for w, v in zip(weight, value, strict=True):
        ways[w:, v:] += ways[:-w, :-v].copy()
    return Question(model, "at_least", 107, lambda t: ways[:, t:].sum() / ways.sum())


@case(CASES, p.CONSTRAINTS)
def cavity_among_hard_rods():
    """Eight rods of length 1 on a line of 18. Any of the nine gaps may be the large one."""
    gaps = lambda left: jnp.diff(left, prepend=-1.0, append=18.0) - 1
    model = Model(
        lambda key: jnp.sort(10 * jax.random.uniform(key, (8,))) + jnp.arange(8),
        p.nudge(0.02, 8),
        lambda left: gaps(left).max(),
        bin_edges=np.linspace(1.5, 9, 46),
        log_prob=lambda left: jnp.where(gaps(left).min() >= 0, 0.0, -jnp.inf),
    )
    return Question(model, "at_least", 9, lambda t: 9 * (1 - t / 10) ** 8)  # for t from 5


@case(CASES, p.CONSTRAINTS)
def table_with_fixed_margins():
    """Pearson's statistic of a 2 x 4 table, which small columns or large ones can make extreme."""
    columns, cases = np.array([70, 50, 9, 6]), 20
    share = cases / columns.sum()
    pearson = lambda row: ((row - share * columns) ** 2 / (share * (1 - share) * columns)).sum(-1)

    def log_prob(row):
        inside = ((row >= 0) & (row <= columns)).all()
        log_factorial = lambda k: jax.scipy.special.gammaln(k + 1.0)
        return jnp.where(
            inside, -(log_factorial(row) + log_factorial(columns - row)).sum(), -jnp.inf
        )

    def propose(key, row):
        i, j = jax.random.randint(key, (2,), 0, 4)
        return row.at[i].add(1).at[j].add(-1), 0.0

    start = lambda key: jnp.array([10, 8, 1, 1])
    model = Model(start, propose, pearson, bin_edges=np.arange(0, 64, 2.0), log_prob=log_prob)
    rows = np.array(
        [(cases - sum(r), *r) for r in itertools.product(range(21), range(10), range(7))]
    )
    law = special.comb(columns, rows).prod(1)
    return Question(model, "at_least", 60, lambda t: law[pearson(rows) >= t].sum() / law.sum())


@case(CASES, p.HEAVY)
def sum_of_cauchy_losses():
    model = Model(
        lambda key: jax.random.cauchy(key, (10,)),
        p.stretch,
        jnp.sum,
        bin_edges=np.sinh(np.linspace(-4, 19, 47)),
        log_prob=lambda x: -jnp.log1p(x * x).sum(),
    )
    return Question(model, "at_least", 1e8, lambda t: stats.cauchy.sf(t / 10))


@case(CASES, p.HEAVY)
def noise_with_a_faint_outlier():
    """Sixteen normal terms, and a Student's t with 3 degrees of freedom that is usually tiny."""
    model = Model(
        p.normals(17),
        p.stretch,
        lambda x: x[:16].sum() + 0.02 * x[16],
        bin_edges=np.arange(-4, 29.0),
        log_prob=lambda x: p.normal_log_prob(x[:16]) - 2 * jnp.log1p(x[16] ** 2 / 3),
    )

    def exact(t):
        given = lambda s: norm.pdf(s, scale=4) * stats.t.sf((t - s) / 0.02, 3)
        return p.integral(given, [-40, t - 8, t - 1, t, t + 1, t + 40])

    return Question(model, "at_least", 28, exact)


@case(CASES, p.HEAVY)
def zipf_claims():
    """Eight claims of 1 to 2,000 units, with chances that fall as the fourth power."""

    def propose(key, claims):
        which, size, sign = jax.random.split(key, 3)
        step = jnp.int32(1000 ** jax.random.uniform(size)) * jax.random.rademacher(sign, ())
        return claims.at[jax.random.randint(which, (), 0, 8)].add(step), 0.0

    def log_prob(claims):
        return jnp.where((claims >= 1) & (claims <= 2000), -4 * jnp.log(claims), -jnp.inf).sum()

    start, edges = lambda key: jnp.ones(8, int), np.unique(np.geomspace(8, 600, 40).round())
    model = Model(start, propose, jnp.sum, bin_edges=edges, log_prob=log_prob)
    law = p.law_of_sum([np.r_[0, np.arange(1, 2001.0) ** -4]] * 8)
    return Question(model, "at_least", 600, lambda t: law[t:].sum() / law.sum())


@case(CASES, p.HEAVY)
def random_volatility():
    """Six normal returns share a log-normal variance: a funnel. The statistic is ln |returns|^2."""

    def propose(key, x):
        kind, move = jax.random.split(key)
        step = 0.5 * jax.random.normal(move)
        scaled = jnp.append(x[:6] * jnp.exp(step / 2), x[6] + step), 3 * step
        choose = lambda a, b: jnp.where(jax.random.bernoulli(kind), a, b)
        return jax.tree.map(choose, scaled, p.stretch(move, x))

    model = Model(
        p.normals(7),
        propose,
        lambda x: jnp.log((x[:6] ** 2).sum()),
        bin_edges=np.arange(-2, 10.5, 0.5),
        log_prob=lambda x: p.normal_log_prob(x[:6]) * jnp.exp(-x[6]) - 3 * x[6] - x[6] ** 2 / 2,
    )
    tail = lambda t: p.integral(
        lambda v: norm.pdf(v) * chi2.sf(np.exp(t - v), 6), [-9, 0, 4, 8, 14]
    )
    return Question(model, "density", 9, lambda t: tail(t) - tail(t + 0.5))


@case(CASES, p.GRAPHS)
def grid_beside_a_hall():
    """A grid of 7 x 7 nodes, and a clique of 14 at the far end of two corridors."""
    grid = p.placed(nx.grid_2d_graph(7, 7).edges, "grid", {(0, 0): "s", (6, 6): "t"})
    hall = [*p.room(14), *itertools.pairwise([0, 20, 21, 22]), *itertools.pairwise([1, 30, 31, 32])]
    across_grid = 575_780_564  # OEIS A007764
    return Paths(
        grid + p.placed(hall, "hall", {22: "s", 32: "t"}), across_grid + p.paths_across_room(14)
    )


@case(CASES, p.GRAPHS)
def peninsula_of_rooms(rooms=7):
    """Both ends are in the first of a row of 6-cliques. Most paths go to the last, and back."""
    edges, count = p.placed(p.room(6), 0, {0: "s", 1: "t"}), p.paths_across_room(6)
    for i in range(1, rooms):
        edges += p.placed(p.room(6), i, {}) + [(f"{i - 1}:{4 + k}", f"{i}:{k}") for k in (0, 1)]
        # The ways out and back pair the doors in 2 ways, and share the other two nodes in 11.
        count = p.paths_across_room(6) + 2 * 11 * count
    return Paths(edges, count)
