"""The Ising model, on a lattice or any graph. The statistic is -sum of J s s over the bonds."""

import functools
import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import NDArray

from jaxmc.errors import InputError
from jaxmc.graphs.attributes import Attribute, edge_values
from jaxmc.graphs.convert import GraphLike
from jaxmc.local import BitFlips, LocalUpdate, Model, Move, Random, get, put
from jaxmc.models.bonds import Bonds, moments

# The kinds of couplings, each of which includes those before it, and the types that hold them.
KINDS = {"-1 or 1": np.int8, "-1, 0 or 1": np.int8, "integers": np.int32, "real": np.float32}
SIGNS, UNITS, INTEGERS, REALS = KINDS
MAX_ENERGY = 10_000  # of integer couplings; above it the levels are too many, and bins are used
MAX_PACKED_DEGREE = 7  # every site of a packed sweep costs as much as the one with most bonds


def ising(graph: int | GraphLike, couplings: Attribute | None = None) -> Model:
    """Spins of ±1. The observables `m`, `m2` and `m4` are powers of `abs(spins.mean())`.

    Couplings are the model's `params`. All models of one graph share compiled code, as long as
    their couplings are of one kind: -1 and 1; those and 0; other integers; or real numbers.

    Args:
        graph: the side L of a periodic square lattice, or an undirected graph.
        couplings: a number for each edge, or the name of an attribute; by default, all are 1. On
            the lattice their shape is (2, L, L): [0, y, x] joins (y, x) to (y, x - 1), and
            [1, y, x] joins it to (y - 1, x).
    """
    bonds = Bonds.of(graph)
    if couplings is None:
        return _ferromagnet(bonds) if bonds.lattice else _with_couplings(bonds, SIGNS)
    values = _checked(bonds, couplings)
    return _with_couplings(bonds, _kind(values)).with_params(values)


def _checked(bonds: Bonds, couplings: Attribute) -> NDArray[Any]:
    if bonds.lattice and np.asarray(couplings, object).shape == (2, *bonds.shape):
        couplings = np.ravel(couplings)
    try:
        values = edge_values(bonds.graph, couplings)
    except InputError as error:
        raise InputError(f"couplings: {error}") from None
    for row in np.flatnonzero(~(abs(values) < 1e30))[:1]:
        raise InputError(f"couplings: edge {bonds.graph.edge_name(row)} has {values[row]}")
    return values


def _kind(values: NDArray[Any]) -> str:
    if np.isin(values, [-1, 0, 1]).all():
        return SIGNS if values.all() else UNITS
    whole = (values == np.rint(values)).all() and abs(values).sum(dtype=float) <= MAX_ENERGY
    return INTEGERS if whole else REALS


@functools.lru_cache(maxsize=8)
def _ferromagnet(bonds: Bonds) -> Model:
    m = bonds.graph.num_edges

    def rule(spin: Any, around: list[Any]) -> Move:
        unlike: Any = sum(spin ^ other for other in around)
        return Move(8 - 4 * unlike)

    return _model(
        bonds,
        propose=BitFlips(bonds.rows[1], rule),
        statistic=lambda spins: 2 * bonds.unlike(spins).sum() - m,
        levels=range(-m, m + 1, 4),
        unimodal=True,
    )


@functools.lru_cache(maxsize=8)
def _with_couplings(bonds: Bonds, kind: str) -> Model:
    n, m, unit = bonds.graph.num_nodes, bonds.graph.num_edges, kind in (SIGNS, UNITS)
    total = jnp.promote_types(KINDS[kind], np.int32)

    def energy(spins: Array, couplings: Array) -> Array:
        return jnp.where(bonds.unlike(spins), couplings, -couplings).sum(dtype=total)

    def propose(spins: Array, site: Array, random: Random, couplings: Array) -> Move:
        def add(field: Array, other: Array, edge: Array, real: Array) -> Array:
            coupling = jnp.where(real, get(couplings, edge), 0).astype(total)
            return field + jnp.where(get(spins, other) == get(spins, site), coupling, -coupling)

        return Move(2 * bonds.over(site, add, jnp.zeros((), total)))

    def check(couplings: Attribute) -> NDArray[Any]:
        values = _checked(bonds, couplings)
        if list(KINDS).index(_kind(values)) > list(KINDS).index(kind):
            raise InputError(f"this model's couplings are {kind}: call ising with the new ones")
        return values

    largest = 2 * int(bonds.degree.max()) if unit else None
    sparse = unit and bonds.degree.max() <= MAX_PACKED_DEGREE
    return _model(
        bonds,
        propose=_unit_flips(bonds) if sparse else LocalUpdate(n, propose, _commit, largest),
        statistic=energy,
        levels=range(-m, m + 1, 2) if kind == SIGNS and m <= MAX_ENERGY else None,
        params=np.ones(m, KINDS[kind]),
        check_params=check,
    )


def _unit_flips(bonds: Bonds) -> BitFlips:
    """Couplings of -1, 0 and 1 are two bits each."""
    m, (_, neighbours, edges) = bonds.graph.num_edges, bonds.rows
    real = neighbours != np.arange(len(neighbours))[:, None]

    def present(site: Array, couplings: Array) -> Array:
        return get(real, site) & (get(couplings, get(edges, site)) != 0)

    def negative(site: Array, couplings: Array) -> Array:
        return get(couplings, get(edges, site)) < 0

    def rule(spin: Any, around: list[Any], present: list[Any], negative: list[Any]) -> Move:
        each = zip(around, present, negative, strict=True)
        broken: Any = sum(there & (spin ^ other ^ sign) for other, there, sign in each)
        return Move(2 * sum(present) - 4 * broken)

    return BitFlips(neighbours, rule, bonds=[present, negative], bounds=(-m, m))


def _commit(spins: Array, site: Array, change: None, accepted: Array, *_: Array) -> Array:
    return put(spins, site, get(spins, site) ^ accepted)


def _model(bonds: Bonds, **fields: Any) -> Model:
    """The spins are held as bits."""
    n = bonds.graph.num_nodes
    return Model(
        init=lambda key, *_: jax.random.bernoulli(key, 0.5, (n,)).astype(jnp.int8),
        log_size=n * math.log(2),
        observables=lambda spins, *_: moments(abs(2 * (spins == 1).sum() / n - 1)),
        coordinates=None,
        describe=lambda spins, *_: 2 * spins.reshape(bonds.shape) - 1,
        name=f"ising{bonds.name}",
        **fields,
    )
