"""Checking a model's functions, so that a mistake is reported in their own terms."""

import enum
import math
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, NamedTuple

import chex
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, ShapeDtypeStruct

from jaxmc.chains.keys import KEYS
from jaxmc.errors import InputError
from jaxmc.multicanonical.job import Fingerprint, digest
from jaxmc.multicanonical.model import LocalUpdate, Model, Move, bound, shown

Shapes = dict[str, tuple[int, ...]]  # of the observables, by name

MOST_OBSERVED = 4096  # numbers; each is summed for every group of chains in every level

_NEEDS_VALUES = (
    jax.errors.ConcretizationTypeError,
    jax.errors.TracerArrayConversionError,
    jax.errors.TracerIntegerConversionError,
    jax.errors.NonConcreteBooleanIndexError,
)


class Fault(enum.IntFlag):
    """What can go wrong only once a model's functions run on real states."""

    STATISTIC = 1
    FRACTION = 2
    LOG_PROB = 4
    RATIO = 8
    IMPOSSIBLE = 16
    UNEVEN = 32
    STALE = 64
    RULED_OUT = 128
    OBSERVABLE = 256
    UNLISTED = 512

    def where(self, raised: Array | bool) -> Array:
        return jnp.where(raised, jnp.int32(self), jnp.int32(0))


MESSAGES = {
    Fault.STATISTIC: "statistic returned NaN: give every state a value, as with jnp.where",
    Fault.FRACTION: "statistic returned a fraction: round it, or give bin_edges and not levels",
    Fault.LOG_PROB: "log_prob returned NaN or +inf: return -inf for a state that cannot occur",
    Fault.RATIO: "propose returned NaN as its log ratio: return -inf to refuse a move",
    Fault.IMPOSSIBLE: "init returned a state whose log_prob is -inf: start from a possible one",
    Fault.UNEVEN: "log_prob differs between states, so log_size gives no counts: drop one of them",
    Fault.STALE: (
        "propose gives deltas that do not add up to its statistic: check Move.delta, commit and "
        "max_delta, and that the statistic keeps to the spacing of the levels"
    ),
    Fault.UNLISTED: "statistic left its levels or bounds: with BitFlips they must hold every value",
    Fault.RULED_OUT: (
        'log_prob rules states out, so say which states log_size counts: give size_of="allowed" '
        "if it leaves those out, and if not, drop log_prob and count the broken rules in the "
        "statistic, or give log_size for one size_level"
    ),
    Fault.OBSERVABLE: "observables returned NaN or infinity: give every state finite values",
}


class Traced(NamedTuple):
    """What tracing shows of a sound model."""

    keys: Any  # the generator that its functions are given keys of
    state: Any  # the shapes and types of a state
    statistic: np.dtype[Any]  # the type that it returns
    value: np.dtype[Any]  # the type that chains hold it in
    observables: Shapes

    @property
    def numbers(self) -> int:
        """How many a state has."""
        return sum(leaf.size for leaf in jax.tree.leaves(self.state))

    @property
    def state_bytes(self) -> int:
        return sum(leaf.size * leaf.dtype.itemsize for leaf in jax.tree.leaves(self.state))

    @property
    def observed(self) -> int:
        """How many numbers the observables have."""
        return sum(map(math.prod, self.observables.values()))


def trace(model: Model) -> Traced:
    """Raise `InputError` unless every function returns the right shapes and types."""

    def with_best_keys() -> Traced:
        try:
            return _trace(model, KEYS)
        except InputError:  # a few of JAX's samplers take only its default keys
            return _trace(model, "threefry2x32")

    return model.compiled("traced", with_best_keys)


def call_functions(
    model: Model, key: Array, state: Any, site: Array, bits: Array, params: Any
) -> tuple[Any, list[Any], Any]:
    """Return a move from `state`, its statistic and `log_prob`, and its observables.

    This is for tracing alone: `bits` stands for every random number and for the step size.
    """
    size = () if model.step is None else (bits.astype(float),)
    if isinstance(update := model.propose, LocalUpdate):
        move = bound(update.propose, params)(state, site, lambda: bits, *size)
        moved = move, bound(update.commit, params)(state, site, move.change, bits > 0)
    else:
        moved = bound(update, params)(key, state, *size)
    values = [bound(each, params)(state) for each in (model.statistic, model.log_prob) if each]
    return moved, values, model.observables and bound(model.observables, params)(state)


def fingerprint(model: Model) -> Fingerprint:
    traced = trace(model)

    def code() -> str:
        key = jax.eval_shape(lambda: jax.random.key(0, impl=traced.keys))
        given = key, traced.state, np.int32(0), np.uint32(0), model.params
        functions = jax.jit(partial(call_functions, model)).trace(*given)
        return digest(functions.lower(lowering_platforms=("cpu",)).as_text())

    shapes = [leaf.shape for leaf in jax.tree.leaves(traced.state)]
    return Fingerprint.of([shapes, *jax.tree.leaves(model.params)], model.compiled("code", code))


def _trace(model: Model, keys: Any) -> Traced:
    def call(name: str, function: Callable[..., Any], *arguments: Any) -> Any:
        return _call(name, function, arguments, model.params)

    key = jax.eval_shape(lambda: jax.random.key(0, impl=keys))
    state = call("init", model.init, key)
    leaves = jax.tree.leaves(state)
    if not leaves or any(jnp.issubdtype(leaf.dtype, jax.dtypes.extended) for leaf in leaves):
        raise InputError("the model's init must return a state: arrays of numbers, with no key")
    state = jax.tree.map(lambda leaf: ShapeDtypeStruct(leaf.shape, leaf.dtype), state)
    statistic = call("statistic", model.statistic, state)
    _check_scalar("statistic", "value", statistic)
    value = _held_as(statistic.dtype)
    if model.log_prob is not None:
        _check_scalar("log_prob", "value", call("log_prob", model.log_prob, state))
    if model.coordinates is not None:
        call("coordinates", model.coordinates, state)

    size = () if model.step is None else (jax.eval_shape(lambda: jnp.zeros(())),)
    if isinstance(model.propose, LocalUpdate):
        delta = _trace_local(model, model.propose, call, state, size)
        value = np.dtype(np.int32) if delta.kind == "i" else _held_as(np.promote_types(delta, "f4"))
    else:
        pair = call("propose", model.propose, key, state, *size)
        if not isinstance(pair, tuple | list) or len(pair) != 2:
            raise InputError(
                "the model's propose must return (new state, log q(new -> old) - log q(old -> "
                "new)): for a symmetric move, return (new state, 0.0)"
            )
        _check_state("propose", pair[0], state)
        _check_scalar("propose", "log ratio", pair[1])
    observed = {} if model.observables is None else call("observables", model.observables, state)
    return Traced(keys, state, statistic.dtype, value, _shapes(observed))


def _held_as(kind: Any) -> np.dtype[Any]:
    if jnp.issubdtype(kind, jnp.floating):
        return np.dtype(np.float64 if kind.itemsize > 4 else np.float32)
    return np.dtype(kind if kind.itemsize >= 4 else np.int32)


def _trace_local(
    model: Model, local: LocalUpdate, call: Callable[..., Any], state: Any, size: tuple[Any, ...]
) -> np.dtype[Any]:
    """Returns the type of `Move.delta`."""

    def propose(state: Any, site: Array, bits: Array, *rest: Any) -> Move:
        return local.propose(state, site, lambda: bits, *rest)

    site, bits, flag = (ShapeDtypeStruct((), kind) for kind in (jnp.int32, jnp.uint32, jnp.bool))
    move = call("propose", propose, state, site, bits, *size)
    if not isinstance(move, Move):
        raise InputError("the model's propose must return a jaxmc.Move, as it is a local update")
    _check_scalar("propose", "delta", move.delta)
    if move.delta.dtype.kind != "f" or (model.binning and model.binning.whole):
        _check_scalar("propose", "delta", move.delta, jnp.signedinteger)
    _check_scalar("propose", "allowed", move.allowed, np.bool)
    if move.log_ratio is not None:
        _check_scalar("propose", "log_ratio", move.log_ratio)
    elif model.log_prob is not None:
        raise InputError("the model's propose must put the change of log_prob in Move.log_ratio")
    _check_state("commit", call("commit", local.commit, state, site, move.change, flag), state)
    return move.delta.dtype


def _shapes(observed: Any) -> Shapes:
    if not isinstance(observed, Mapping) or not all(isinstance(name, str) for name in observed):
        raise InputError(
            "the model's observables must return a dictionary of names and values, such as "
            f'{{"m": state.mean()}}, not {shown(observed):.100}'
        )
    for name, value in observed.items():
        if not isinstance(value, ShapeDtypeStruct) or value.dtype.kind not in "biufV":
            raise InputError(
                f"the model's observables must give {name!r} as a real number or an array of them, "
                f"not {shown(value):.100}"
            )
    if (size := sum(value.size for value in observed.values())) > MOST_OBSERVED:
        raise InputError(
            f"the model's observables return {size:,} numbers, past the limit of "
            f"{MOST_OBSERVED:,}: ask for samples instead"
        )
    return {name: value.shape for name, value in observed.items()}


def _call(name: str, function: Callable[..., Any], arguments: tuple[Any, ...], params: Any) -> Any:
    try:
        return jax.eval_shape(lambda given, last: bound(function, last)(*given), arguments, params)
    except _NEEDS_VALUES as error:
        raise InputError(
            f"the model's {name} needs the value of a traced array: use jax.numpy in place of "
            "numpy, math, int() or float(), and jnp.where in place of `if` or a mask"
        ) from error
    except Exception as error:
        cause = str(error).strip().partition("\n")[0]
        given = "" if params is None else f" (its last argument is params, {shown(params):.100})"
        raise InputError(
            f"the model's {name} failed: {type(error).__name__}: {cause}{given}"
        ) from error


def _check_scalar(name: str, what: str, value: Any, kind: type | None = None) -> None:
    if not isinstance(value, ShapeDtypeStruct) or value.shape:
        raise InputError(
            f"the model's {name} must return one number as its {what}, not {shown(value)}: "
            "reduce it, as with .sum()"
        )
    if not (jnp.issubdtype(value.dtype, kind) if kind else value.dtype.kind in "biufV"):
        wanted = kind.__name__ if kind else "real"
        raise InputError(
            f"the model's {name} returns a {what} of type {value.dtype}: convert it to {wanted}"
        )


def _check_state(name: str, new: Any, old: Any) -> None:
    try:
        chex.assert_trees_all_equal_structs(new, old)
        chex.assert_trees_all_equal_shapes_and_dtypes(new, old)
    except AssertionError:
        raise InputError(
            f"the model's {name} returns the state as {shown(new)}, but init gives {shown(old)}: "
            "keep the structure, shapes and types the same, as with .astype()"
        ) from None
