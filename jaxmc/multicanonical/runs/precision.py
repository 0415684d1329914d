"""Keeping rounding from deciding an answer.

Each floating-point operation errs by a small part of its result, of either sign. So a function's
rounding error is about epsilon times its derivative along a random such change to every one of
its intermediate values (Wilkinson's running error analysis, with random signs).
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.extend.core import Jaxpr, JaxprEqn

from jaxmc.chains.jaxprs import interpret
from jaxmc.multicanonical.jackknife import Jackknife
from jaxmc.multicanonical.model import Model, bound
from jaxmc.multicanonical.observables.measurements import TIE_BAND
from jaxmc.multicanonical.observables.slices import Slices
from jaxmc.multicanonical.walkers import Walkers
from jaxmc.multicanonical.wang_landau import Histogram, Weights, log_sum

WORST_LOG_PROB = 2e-3  # error, which then biases the odds of two states by at most that much
TIE = 4  # rounding errors, within which a value ties with a threshold; about nine real deviations
NEAREST = 8  # chains, which then lie within a few levels of a threshold
RAREST_DRAW = 2**-15  # acceptance; a float32 draw has 2^23 values, so 256 fall in such a tail
TRIALS = 64  # states, each with signs of its own
EXACT = {
    "broadcast_in_dim",
    "concatenate",
    "dynamic_slice",
    "gather",
    "reshape",
    "slice",
    "squeeze",
}


class NeedsPrecision(Exception):
    """The run has to start again in 64 bits. The message says what 32 would get wrong."""


def check_log_prob(walkers: Walkers) -> None:
    """Refuse a law that rounding would change, at the states where the chains are now."""
    if walkers.model.log_prob is not None and callable(walkers.model.propose):
        states = walkers.gather(lambda block: block.chains.state)
        if (error := rounding(walkers.model, "log_prob", states)) > WORST_LOG_PROB:
            raise NeedsPrecision(
                f"the model's log_prob is rounded by {error:.1g}, which would change its law: "
                "leave out its large constant terms"
            )


def with_tolerance(weights: Weights, walkers: Walkers) -> Weights:
    """Weights whose job knows how the statistic is rounded, at the chains nearest its threshold."""
    job = weights.job
    if not job.epsilon or not job.thresholds:
        return weights
    chains = walkers.gather().chains
    nearest = np.argsort(abs(chains.value - job.thresholds[-1]), kind="stable")[:NEAREST]
    error = rounding(walkers.model, "statistic", jax.tree.map(lambda x: x[nearest], chains.state))
    # A power of two, so that it is the same on any hardware.
    tolerance = 2.0 ** math.ceil(math.log2(TIE * error)) if error else 0.0
    return replace(weights, job=replace(job, tolerance=tolerance))


def check_ties(jackknife: Jackknife, rel_error: float) -> None:
    """Refuse an answer that values within the tolerance change, though they are no ties.

    Those are as dense as the values just outside it, where ties have none.
    """
    job = jackknife.job
    if not job.tolerance or job.target is None or not jackknife.moments:
        return
    slices = Slices.of(jackknife)
    outside = np.maximum(job.target[0] - slices.mean[0], slices.mean[0] - job.target[1])
    target = jackknife.binning.within(*job.target)[slices.level]
    if (band := ~target & (outside < (1 + TIE_BAND) * job.tolerance)).any():
        log_ratio = log_sum(slices.log_mass[0, band]) - log_sum(slices.log_mass[0, target])
        if log_ratio > math.log(TIE_BAND * rel_error / 2):
            raise NeedsPrecision(
                f"the model's statistic is rounded by {job.tolerance / TIE:.1g}, which would "
                "change the answer: take large constant terms out of it and its data"
            )


def check_draws(histogram: Histogram, weights: Weights, walkers: Walkers) -> None:
    """Refuse a level that is entered and left only by draws that 32 bits resolve badly."""
    moved, visits = histogram.moved[weights.inside], histogram.visits[weights.inside]
    if moved.any() and (moved < RAREST_DRAW * visits - 4).any():
        check_floats(walkers)


def check_floats(walkers: Walkers) -> None:
    """Refuse 32-bit floats where extreme draws matter: their tails are coarse, and end."""
    if any(leaf.dtype == np.float32 for leaf in jax.tree.leaves(walkers.traced.state)):
        raise NeedsPrecision(
            "the answer rests on draws so extreme that 32 bits are too coarse for them: let the "
            "state be of JAX's default float type, or add smaller moves"
        )


def rounding(model: Model, name: str, states: Any) -> float:
    """The typical rounding error of the model's function of this name, at some states."""
    count = len(jax.tree.leaves(states)[0])
    states = jax.tree.map(lambda leaf: leaf[np.arange(TRIALS) % count], states)
    errors = model.compiled(
        ("rounding", name),
        lambda: jax.jit(jax.vmap(partial(_error, getattr(model, name)), (0, 0, None))),
    )
    seeds = np.random.default_rng(0).integers(2**32, size=TRIALS, dtype=np.uint32) | 1
    found = abs(np.asarray(errors(states, seeds, model.params), float))
    return float(np.median(found[np.isfinite(found)])) if np.isfinite(found).any() else 0.0


def _error(function: Any, state: Any, seed: Array, params: Any) -> Array:
    jaxpr = jax.make_jaxpr(bound(function, params))(state)
    patterns = np.random.default_rng(0)

    def shaken(size: Array) -> Array:
        def shake(value: Any) -> Any:
            if not jnp.issubdtype(value.dtype, jnp.floating):
                return value
            pattern = patterns.integers(2**32, size=value.shape[-1:], dtype=np.uint32)
            change = jnp.where(pattern * seed >> 31 == 1, size, -size) * jnp.finfo(value.dtype).eps
            return value + jax.lax.stop_gradient(value) * change.astype(value.dtype)

        (result,) = _run(jaxpr, list(map(shake, jax.tree.leaves(state))), shake)
        return jnp.asarray(result, float)

    try:
        return jax.jvp(shaken, (0.0,), (1.0,))[1]
    except (NotImplementedError, TypeError, ValueError):  # it has an operation with no derivative
        return shaken(jnp.zeros(())) * jnp.finfo(float).eps


def _run(closed: Jaxpr, arguments: Sequence[Any], shake: Any) -> list[Any]:
    """Evaluate a jaxpr, with `shake` applied to the result of every operation that rounds."""

    def apply(equation: JaxprEqn, given: list[Any]) -> list[Any]:
        primitive, params = equation.primitive, equation.params
        if primitive.name == "jit" or "call_jaxpr" in params:
            return _run(params.get("jaxpr") or params["call_jaxpr"], given, shake)
        results = primitive.bind(*given, **params)
        results = results if primitive.multiple_results else [results]
        return results if primitive.name in EXACT else list(map(shake, results))

    return interpret(closed, arguments, apply)
