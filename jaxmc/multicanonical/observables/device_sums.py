"""Adding measurements to `Sums` on the GPU that made them, so that they never cross the bus."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxmc.backends.cuda.launch import map_chains
from jaxmc.backends.cuda.target import Target
from jaxmc.chains.indexing import get, round_up
from jaxmc.multicanonical.kernels.calls import Trace
from jaxmc.multicanonical.kernels.interface import GROUPS
from jaxmc.multicanonical.observables.measurements import Sums, compute_terms

THREAD_COUNT = 128  # for each group of chains
MIN_GROUP_SIZE = 1024  # sums of a group. Slices are padded, so that similar runs share code.


def add_trace(
    sums: Sums, target: Target, trace: Trace, row_count: int, chain_count: int, level_count: int
) -> Array:
    """Add the first rows of a trace of all chains. Return whether its observables are finite.

    Each group's measurements are added in the order of `Sums.add`, so the bits are the same.
    """
    capacity = round_up(max(len(sums.anchor), MIN_GROUP_SIZE // sums.totals.shape[2]))
    padding = 0, capacity - len(sums.anchor)
    if isinstance(sums.totals, np.ndarray):
        sums.totals = np.pad(sums.totals, [(0, 0), padding, (0, 0)])
    # NaN sorts last, even after an infinite statistic.
    partitions = np.pad(sums.partitions, padding, constant_values=np.nan)
    tables = np.stack([np.append(partitions, np.nan), np.pad(sums.anchor, padding)])
    sizes = np.array([row_count, chain_count, level_count], np.int32)
    with jax.enable_x64():
        sums.totals, is_finite = _add_groups(target, sums.totals, trace, tables, sizes)
    return is_finite


@jax.jit(static_argnums=0, donate_argnums=1)
def _add_groups(target: Target, totals: Array, *shared: Any) -> tuple[Array, Array]:
    groups = np.arange(GROUPS, dtype=np.int32)
    totals, _, is_finite = map_chains(
        _add_group, totals, (), groups, shared, target=target, thread_count=THREAD_COUNT
    )
    return totals, is_finite


def _add_group(totals: Array, _: Any, group: Array, shared: Any) -> tuple[Array, Any, Array]:
    trace, (partitions, anchor), (row_count, chain_count, level_count) = shared
    width = trace.value.shape[1]
    chains = group + jnp.arange(0, width, GROUPS, dtype=jnp.int32)
    exists = chains < chain_count

    def add_row(row: Array, carry: tuple[Array, Array]) -> tuple[Array, Array]:
        totals, is_finite = carry
        cell, value, observed = (get(get(x, row), jnp.minimum(chains, width - 1)) for x in trace)
        part, terms = compute_terms(jnp, partitions, anchor, value.astype(float), observed)
        part = jnp.where(exists & (cell < level_count), part, len(totals))
        is_finite &= (jnp.isfinite(observed).all(1) | ~exists).all()
        return totals.at[part].add(terms, mode="drop"), is_finite

    totals, is_finite = lax.fori_loop(0, row_count, add_row, (totals, jnp.bool(True)))
    return totals, (), is_finite
