"""`map_chains`: a one-chain function applied to all chains by one launch, within `jax.jit`."""

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, ShapeDtypeStruct

from jaxmc.backends.cuda import emulator, nvrtc
from jaxmc.backends.cuda.compiler.kernel import Kernel, Signature, compile_kernel
from jaxmc.backends.cuda.compiler.lowering import lower_function
from jaxmc.backends.cuda.compiler.program import WARP_SIZE
from jaxmc.backends.cuda.target import Launch, Target


def map_chains(
    function: Callable[[Any, Any, Any, Any], tuple[Any, Any, Any]],
    state: Any = (),
    totals: Any = (),
    inputs: Any = (),
    shared: Any = (),
    *,
    target: Target,
    thread_count: int = 1,
    shared_limit: int | None = None,
) -> tuple[Any, Any, Any]:
    """Run `state, totals, outputs = function(state, totals, inputs, shared)` for every chain.

    Each argument is a pytree of arrays. `state`, `inputs` and the outputs have the chains first,
    and the function sees those of one chain.

    Args:
        state: is updated in place, so the function must return it with the same shapes and types.
        totals: 32-bit integers that all chains add to, by `.at[...].add` alone.
        thread_count: for each chain. More than one share its array operations, as a block.
        shared_limit: the most bytes of shared memory for a chain; by default, all that fit.

    Raises:
        UnsupportedOperation: if the function cannot be compiled.
    """
    groups = [list(map(jnp.asarray, jax.tree.leaves(x))) for x in (state, totals, inputs, shared)]
    signature = Signature(*map(len, groups))
    chain_count = len([*groups[0], *groups[2]][0])
    arguments = [
        ShapeDtypeStruct(leaf.shape[is_per_chain:], leaf.dtype)
        for group, is_per_chain in zip(groups, (1, 0, 1, 0), strict=True)
        for leaf in group
    ]
    argument_tree = jax.tree.structure((state, totals, inputs, shared))
    result_trees = []

    def call_with_leaves(*leaves: Array) -> list[Array]:
        results, tree = jax.tree.flatten(function(*jax.tree.unflatten(argument_tree, leaves)))
        result_trees.append(tree)
        return results

    region = lower_function(call_with_leaves, arguments)
    block_size = thread_count if thread_count > 1 else math.gcd(chain_count, WARP_SIZE)
    chains_per_block = block_size // thread_count
    available = get_shared_capacity(target, thread_count)
    limit = available if shared_limit is None else min(shared_limit, available)
    kernel = compile_kernel(region, signature, thread_count, limit)

    updated = [*groups[0], *groups[1]]
    results = [ShapeDtypeStruct(leaf.shape, leaf.dtype) for leaf in updated]
    results += [
        ShapeDtypeStruct((chain_count, *each.shape), each.dtype)
        for each in region.results[len(updated) :]
    ]
    launch = Launch(
        block_count=chain_count // chains_per_block,
        block_size=block_size,
        threads_per_chain=thread_count,
        shared_bytes=kernel.shared_bytes * chains_per_block,
    )
    operands = [*updated, *groups[2], *groups[3]]
    workspace = ShapeDtypeStruct((chain_count, kernel.workspace_bytes), np.int8)
    leaves = _launch_kernel(target, kernel, launch, operands, [*results, workspace], len(updated))
    return jax.tree.unflatten(result_trees[-1], leaves[:-1])


def get_shared_capacity(target: Target, thread_count: int) -> int:
    """Return the bytes of shared memory that a chain's buffers may fill, less their padding."""
    chains_per_block = WARP_SIZE if thread_count == 1 else 1
    return target.shared_bytes // chains_per_block - 2 * np.dtype(np.int64).itemsize


def _launch_kernel(
    target: Target,
    kernel: Kernel,
    launch: Launch,
    operands: list[Array],
    results: list[ShapeDtypeStruct],
    updated_count: int,
) -> list[Array]:
    """Return the results. The first `updated_count` are the first operands' own buffers."""
    # A table of 64-bit numbers travels as bytes, which JAX leaves alone in any mode.
    tables = [table.view(np.uint8) for table in kernel.constants]
    alias_count = sum(each.size > 0 for each in operands[:updated_count])
    aliases = {position: position for position in range(alias_count)}
    backend = emulator if target.thread_order else nvrtc
    call = backend.make_call(target, kernel.source, launch, [x for x in results if x.size], aliases)
    computed = iter(call(*(each for each in operands if each.size), *tables))
    return [next(computed) if each.size else jnp.zeros(each.shape, each.dtype) for each in results]
