"""The Potts model. The statistic is minus the number of bonds whose ends have one colour."""

import functools
import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxmc.errors import check_integer
from jaxmc.graphs.convert import GraphLike
from jaxmc.local import LocalUpdate, Model, Move, Random, below, get, put
from jaxmc.models.bonds import Bonds, moments

MAX_COLOURS = 255
PULL = 2  # unlike neighbours' tickets over the other colours'; from 1 to 5 are about as fast
MAX_SELECT_DEGREE = 8  # up to this degree a table lookup is a chain of selects, not a gather


def potts(graph: int | GraphLike, q: int) -> Model:
    """Spins of `q` colours. Level 0 holds the proper colourings, so `jaxmc.count` counts those.

    The observables `m`, `m2` and `m4` are powers of the order parameter (q f - 1) / (q - 1), where
    f is the share of the commonest colour.

    Args:
        graph: the side of a periodic square lattice, or anything undirected that `as_graph` takes.
        q: the number of colours.
    """
    return _model(Bonds.of(graph), check_integer("q", q, 2, MAX_COLOURS))


def _tabulate_log_factors(bonds: Bonds, q: int, pull: int) -> Callable[[Array, Array], Array]:
    """Return a function of (site, match_count) whose differences are log Hastings ratios.

    Its value is log(1 + pull * match_count) + log(q - 1 + pull * (degree - match_count)). NumPy
    computes the logarithms, because `log` and division differ between back ends.
    """
    max_degree = int(bonds.degree.max())
    counts = np.arange(max_degree + 1)
    log_weights = np.log(1 + pull * counts).astype(np.float32)
    log_totals = np.log(q - 1 + pull * counts).astype(np.float32)

    def gather_log_factor(site: Array, match_count: Array) -> Array:
        mismatch_count = get(bonds.degree, site) - match_count
        return get(log_weights, match_count) + get(log_totals, mismatch_count)

    if max_degree > MAX_SELECT_DEGREE:
        return gather_log_factor

    # By (degree, match_count). Entries with match_count > degree are never selected.
    table = log_weights + log_totals[np.maximum(counts[:, None] - counts, 0)]
    is_regular = (bonds.degree == max_degree).all()

    def select_log_factor(site: Array, match_count: Array) -> Array:
        row = table[max_degree] if is_regular else get(table, get(bonds.degree, site))
        log_factor = jnp.asarray(row[0])
        for count in range(1, max_degree + 1):
            log_factor = jnp.where(match_count == count, row[count], log_factor)
        return log_factor

    return select_log_factor


@functools.lru_cache(maxsize=8)  # so that runs on the same graph share compiled code
def _model(bonds: Bonds, q: int) -> Model:
    n, m, colours = bonds.graph.num_nodes, bonds.graph.num_edges, np.arange(q, dtype=np.uint8)
    # Among many colours a blind draw seldom finds a neighbour's. So each other colour has one
    # ticket in the draw, and each unlike neighbour has `pull` more for its own.
    pull = round(PULL * (q - 2) / max(1, bonds.degree.mean()))
    # Narrow integers put more chains in a vector.
    small = np.min_scalar_type(-2 * (q + (pull + 1) * int(bonds.degree.max())))
    get_log_factor = _tabulate_log_factors(bonds, q, pull)

    def matches(spins: Array, site: Array, colour: Array) -> Array:
        def add(total: Array, other: Array, _: Array, real: Array) -> Array:
            return total + (real & (get(spins, other) == colour))

        return bonds.over(site, add, jnp.zeros((), small))

    def propose(spins: Array, site: Array, random: Random) -> Move:
        old = get(spins, site)
        before = matches(spins, site, old)

        def tickets(alike: Array) -> Array:
            return q - 1 + pull * (get(bonds.degree, site).astype(small) - alike)

        def pick(drawn: tuple[Array, Array], other: Array, *_: Array) -> tuple[Array, Array]:
            (left, new), unlike = drawn, get(spins, other) != old
            new = jnp.where(unlike & (left >= 0), get(spins, other), new)
            return jnp.where(unlike, left - pull, left), new

        ticket = below(random, tickets(before) if pull else q - 1).astype(small)
        new = ticket.astype(jnp.uint8) + (ticket >= old)
        if not pull:
            return Move(before - matches(spins, site, new), change=new)
        new = bonds.over(site, pick, (ticket - (q - 1), new))[1]
        after = matches(spins, site, new)
        log_ratio = get_log_factor(site, before) - get_log_factor(site, after)
        return Move(before - after, change=new, log_ratio=log_ratio)

    def commit(spins: Array, site: Array, new: Array, accepted: Array) -> Array:
        return put(spins, site, jnp.where(accepted, new, get(spins, site)))

    def order(spins: Array) -> dict[str, Array]:
        commonest = (colours[:, None] == spins).sum(1, dtype=jnp.uint16).max()
        return moments((commonest / n * q - 1) / (q - 1))

    return Model(
        init=lambda key: jax.random.randint(key, (n,), 0, q).astype(jnp.uint8),
        propose=LocalUpdate(n, propose, commit, max_delta=int(bonds.degree.max())),
        statistic=lambda spins: bonds.unlike(spins).sum() - m,
        levels=range(-m, 1),
        log_size=n * math.log(q),
        observables=order,
        coordinates=None,
        describe=lambda spins: spins.reshape(bonds.shape),
        name=f"potts{bonds.name}, q = {q}",
    )
