"""A model's functions as the CUDA compiler sees them: whether they compile, and what they cost."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxmc.backends.cuda.compiler.ir import Region, UnsupportedOperation
from jaxmc.backends.cuda.compiler.kernel import Signature, compile_kernel
from jaxmc.backends.cuda.compiler.lowering import keep_results, lower_function
from jaxmc.multicanonical.kernels.dynamics import coordinates
from jaxmc.multicanonical.model import Model
from jaxmc.multicanonical.validation import call_functions, trace

MAX_ARRAY_COUNT = 128  # with jaxmc's own, and twice for a state, within CUDA's 512 parameters


class Workload(NamedTuple):
    """The operations of one step.

    Attributes:
        local_step: a proposal and its commit.
        full_step: those, then the statistic and `log_prob`, and a pass over the whole state.
    """

    local_step: Region
    full_step: Region


def analyze_model(model: Model) -> Workload:
    """Return the model's workload, or raise `UnsupportedOperation` for any of its functions."""
    return model.compiled("workload", lambda: _analyze_model(model))


def _analyze_model(model: Model) -> Workload:
    traced = trace(model)
    key = jax.eval_shape(lambda: jax.random.key_data(jax.random.key(0, impl=traced.keys)))
    examples = key, traced.state, np.int32(0), np.uint32(0), model.params
    arguments, argument_tree = jax.tree.flatten(jax.eval_shape(lambda x: x, examples))
    result_counts: list[int] = []

    def call_with_leaves(*leaves: Array) -> list[Array]:
        key_data, state, site, bits, params = jax.tree.unflatten(argument_tree, leaves)
        key = jax.random.wrap_key_data(key_data, impl=traced.keys)
        move, values, observed = call_functions(model, key, state, site, bits, params)
        selected = jax.tree.map(lambda leaf: jnp.where(bits > 0, leaf, 0), state)
        position = model.coordinates and coordinates(model, params, state)
        groups = [
            jax.tree.leaves(each) for each in (move, (values, selected), (observed, position))
        ]
        result_counts[:] = np.cumsum([len(group) for group in groups])
        return [leaf for group in groups for leaf in group]

    region = lower_function(call_with_leaves, arguments)
    kernel = compile_kernel(region, Signature(0, 0, len(arguments), 0), 1, shared_limit=0)
    if (array_count := len(arguments) + len(kernel.constants)) > MAX_ARRAY_COUNT:
        limit = f"the limit is {MAX_ARRAY_COUNT}"
        raise UnsupportedOperation(f"{array_count:,} arrays of state, params and data ({limit})")
    return Workload(*(keep_results(region, count) for count in result_counts[:2]))
