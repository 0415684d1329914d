"""Running a one-chain function as a generated kernel and with JAX on the CPU, for comparison."""

import dataclasses
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxmc.backends.cuda.compiler.kernel import Signature, compile_kernel
from jaxmc.backends.cuda.compiler.lowering import lower_function
from jaxmc.backends.cuda.launch import map_chains

CHAIN_COUNT = 6  # three blocks of two chains, if each has one thread
# The reference runs on little data, so nearly all of its time is compilation.
REFERENCE_OPTIONS = {"xla_backend_optimization_level": 0}


class Configuration(NamedTuple):
    """How to launch a kernel. A GPU ignores `thread_order`."""

    thread_count: int
    thread_order: str = "SERIAL"
    shared_limit: int | None = None

    def __str__(self):
        return "-".join(str(each) for each in self if each is not None)


def make_launcher(function, target, configuration):
    """Return `map_chains` of `function`, jitted, as a function of its four groups of arguments."""
    if target.thread_order:
        target = dataclasses.replace(target, thread_order=configuration.thread_order)
    options = {
        "target": target,
        "thread_count": configuration.thread_count,
        "shared_limit": configuration.shared_limit,
    }
    return jax.jit(lambda *arguments: map_chains(function, *arguments, **options))


def make_reference(function):
    """Return the equivalent of `make_launcher` that uses `jax.vmap` on the CPU."""

    def map_with_vmap(state, totals, inputs, shared):
        zeros = jax.tree.map(jnp.zeros_like, totals)
        state, sums, outputs = jax.vmap(function, (0, None, 0, None))(state, zeros, inputs, shared)
        totals = jax.tree.map(lambda x, terms: x + terms.sum(0, x.dtype), totals, sums)
        return state, totals, outputs

    jitted = jax.jit(map_with_vmap, compiler_options=REFERENCE_OPTIONS)

    def run_on_cpu(*arguments):
        with jax.default_device(jax.devices("cpu")[0]):
            return jitted(*arguments)

    return run_on_cpu


def wrap_stateless(function):
    """Return `function(*inputs)` with the signature that `map_chains` expects."""
    return lambda state, totals, inputs, shared: ((), (), function(*inputs))


def build_kernel(function, *arguments, thread_count, shared_limit=48 * 1024):
    """Return the `Kernel` for a function of one chain's inputs, without running it."""
    region = lower_function(
        lambda *inputs: jax.tree.leaves(function(*inputs)),
        [jax.ShapeDtypeStruct(each.shape, each.dtype) for each in arguments],
    )
    return compile_kernel(region, Signature(0, 0, len(arguments), 0), thread_count, shared_limit)


def find_mismatches(actual, expected, is_match=np.equal):
    """Return a message for each leaf that differs. `is_match` compares floats elementwise."""
    messages = []
    pairs = zip(jax.tree.leaves_with_path(actual), jax.tree.leaves(expected), strict=True)
    for (path, actual_leaf), expected_leaf in pairs:
        left, right = np.asarray(actual_leaf), np.asarray(expected_leaf)
        assert (left.shape, left.dtype) == (right.shape, right.dtype), path
        if left.dtype.kind == "f":
            with np.errstate(all="ignore"):
                matches = is_match(left, right) | (np.isnan(left) & np.isnan(right))
        else:
            matches = left == right
        if not matches.all():
            index = tuple(np.argwhere(~matches)[0].tolist())
            name = jax.tree_util.keystr(path)
            messages.append(f"{name} at {index} is {left[index]!r}, expected {right[index]!r}")
    return messages
