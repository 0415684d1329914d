"""What a model is: states, a law on them, moves between them and a statistic."""

import copy
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from numbers import Real
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array
from jax.typing import ArrayLike
from numpy.typing import NDArray

from jaxmc.chains.ensemble import MOST_CHAINS
from jaxmc.errors import InputError, check_choice, check_integer, check_positive
from jaxmc.multicanonical.binning import Binning

Random = Callable[[], Array]  # each call gives the chain's next 32 random bits

FEWEST_CHAINS = 64  # errors come from the spread between chains, which fewer would not show


class Move(NamedTuple):
    """A move from state x to state y that is proposed, but not yet made.

    Attributes:
        delta: the statistic of y, less that of x.
        allowed: False refuses the move, and x is counted again.
        change: whatever `commit` needs to make it: any pytree.
        log_ratio: log [pi(y) q(y -> x) / (pi(x) q(x -> y))], or None if that is always 0.
    """

    delta: Array
    allowed: Array | bool = True
    change: Any = None
    log_ratio: Array | None = None


@dataclass(frozen=True)
class LocalUpdate:
    """Moves that touch a small part of the state.

    All chains visit the sites 0, 1, ... in turn and together, so that a site of all chains is one
    vector. The move at each site must be reversible on its own.

    Attributes:
        sites: the number of sites in a sweep.
        propose: (state, site, random) -> Move. Each call of `random()` gives a fresh uint32.
        commit: (state, site, change, accepted) -> the state after the move if it was accepted, and
            the same state if not.
        max_delta: the largest `abs(delta)` of an allowed move, for an integer statistic. It lets
            acceptance be tabulated.
    """

    sites: int
    propose: Callable[..., Move]
    commit: Callable[..., Any]
    max_delta: int | None = None

    def __post_init__(self) -> None:
        check_integer("sites", self.sites, 1, 2**31 - 1)
        _check_functions(propose=self.propose, commit=self.commit)
        if self.max_delta is not None:
            check_integer("max_delta", self.max_delta, 0)


def whole_state(state: Any, *params: Any) -> Any:
    return state


@dataclass(frozen=True, eq=False, repr=False)
class Model:
    """A law on states and a statistic of them, written for one chain in `jax.numpy`.

    Compiled code belongs to the `Model` object and those that `with_params` makes of it, and is
    released with them. So make one and use it for many runs.

    Attributes:
        init: key -> a state to start from, which may be any pytree of arrays.
        propose: (key, state) -> (new state, log q(new -> old) - log q(old -> new)), or a
            `LocalUpdate`. The moves must be able to lead from any state to any other.
        statistic: state -> a scalar.
        levels: the rising values of an integer statistic to report on. Some may be empty.
        bin_edges: for a real statistic instead. The first and last levels or bins are open-ended.
            With neither, the run finds its own.
        log_prob: state -> the log of its probability, up to a constant. By default it is uniform.
        log_size: the log of the number of possible states, which turns probabilities into counts.
        size_level: if given, `log_size` counts only the states at this level.
        size_of: "allowed", to say that `log_size` leaves out the states that `log_prob` rules out.
        observables: state -> a dictionary of scalars or small arrays, to average in each level.
        params: any pytree of arrays. If it is given, every function takes it as its last argument.
        step: a first guess at the size of a move. If it is given, `propose` takes a size after its
            usual arguments, and the run tunes it for each level. Each size must give a valid move.
        coordinates: state -> the numbers along which scouts look for modes that the chains miss;
            by default, all of the state. With None, they move along the statistic alone.
        unimodal: a promise that the statistic's law has one peak, so scouts look for no other.
        describe: turns a state, as NumPy arrays, into what `Estimate.examples` shows.
        check_params: turns what `with_params` is given into `params`, or raises `InputError`.
        chains: the fewest chains to run on CPU by default.
        name: what messages and saved results call it.
    """

    init: Callable[..., Any]
    propose: Callable[..., tuple[Any, ArrayLike]] | LocalUpdate
    statistic: Callable[..., ArrayLike]
    levels: Sequence[int] | NDArray[Any] | None = None
    bin_edges: Sequence[float] | NDArray[Any] | None = None
    log_prob: Callable[..., ArrayLike] | None = None
    log_size: float | None = None
    _: KW_ONLY
    size_level: int | None = None
    size_of: str | None = None
    observables: Callable[..., Mapping[str, ArrayLike]] | None = None
    params: Any = None
    step: float | None = None
    coordinates: Callable[..., Any] | None = whole_state
    unimodal: bool = False
    describe: Callable[..., Any] = whole_state
    check_params: Callable[[Any], Any] = whole_state
    chains: int = 256
    name: str = "a model"
    binning: Binning | None = field(init=False)
    _compiled: dict[Any, Any] = field(init=False, default_factory=dict)

    def __post_init__(self) -> None:
        _check_functions(init=self.init, statistic=self.statistic, describe=self.describe)
        optional = {
            name: getattr(self, name) for name in ("log_prob", "observables", "coordinates")
        }
        _check_functions(**{name: given for name, given in optional.items() if given is not None})
        if not isinstance(self.propose, LocalUpdate):
            _check_functions(propose=self.propose)
        if self.step is not None:
            check_positive("step", self.step)
        check_chains(self.chains)
        object.__setattr__(self, "params", _checked_params(self.params))
        object.__setattr__(self, "binning", Binning.declared(self.levels, self.bin_edges))
        self._check_size()

    def _check_size(self) -> None:
        if self.size_of is not None:
            check_choice("size_of", self.size_of, ["allowed"])
        if self.log_size is not None:
            if isinstance(self.propose, LocalUpdate) and self.log_prob is not None:
                raise InputError(
                    "log_size gives counts under a uniform law only: drop it, or drop log_prob and "
                    "refuse impossible moves with Move.allowed"
                )
            size = self.log_size.item() if hasattr(self.log_size, "item") else self.log_size
            if not isinstance(size, Real) or not math.isfinite(size):
                raise InputError(f"log_size must be a finite number, not {self.log_size!r}")
            object.__setattr__(self, "log_size", float(size))
        if self.size_level is not None:
            check_integer("size_level", self.size_level, -(2**31))
            binning = self.binning
            if self.log_size is None or (
                binning and (not binning.whole or self.size_level not in binning.values)
            ):
                raise InputError("size_level must be one of the levels, and needs a log_size")

    def with_params(self, params: Any) -> "Model":
        """This model with other parameters of the same shapes. Nothing is compiled again."""
        if self.params is None:
            raise InputError("with_params needs a model that was made with params")
        params = self.check_params(params)
        try:
            params = jax.tree.map(_like, self.params, params)
        except (TypeError, ValueError):
            raise InputError(
                f"with_params needs params like the model's, {shown(self.params)}, not "
                f"{shown(params):.200}: for other shapes or types, make a new Model"
            ) from None
        other = copy.copy(self)
        object.__setattr__(other, "params", _checked_params(params))
        return other

    def compiled(self, key: Any, make: Callable[[], Any]) -> Any:
        """What `make` returns, made once for this model and those with its other parameters."""
        key = key, jax.enable_x64.value
        if key not in self._compiled:
            self._compiled[key] = make()
        return self._compiled[key]

    def __getstate__(self) -> dict[str, Any]:
        """For a process pool, which compiles for itself."""
        return vars(self) | {"_compiled": {}}

    def __copy__(self) -> "Model":
        other = object.__new__(type(self))
        vars(other).update(vars(self))
        return other

    def __repr__(self) -> str:
        return f"Model({self.name}{f', {len(self.binning):,} levels' if self.binning else ''})"


def bound(function: Callable[..., Any], params: Any) -> Callable[..., Any]:
    """A model's function with its last argument filled in, if the model has parameters."""
    return function if params is None else lambda *arguments: function(*arguments, params)


def shown(tree: Any) -> str:
    """The types and shapes of a pytree, for a message."""

    def one(leaf: Any) -> str:
        leaf = leaf if hasattr(leaf, "dtype") else np.asarray(leaf)
        return f"{leaf.dtype}{list(leaf.shape)}"

    return str(jax.tree.map(one, tree)).replace("'", "")


def check_chains(chains: object) -> int:
    return check_integer("chains", chains, FEWEST_CHAINS, MOST_CHAINS)


def _check_functions(**functions: object) -> None:
    for name, function in functions.items():
        if not callable(function):
            raise InputError(f"{name} must be a function, not {function!r:.40}")


def _checked_params(params: Any) -> Any:
    """As NumPy arrays of our own, so that a later change to the caller's reaches no run."""

    def one(leaf: Any) -> NDArray[Any]:
        array = np.array(leaf)
        if not (jax.numpy.issubdtype(array.dtype, jax.numpy.number) or array.dtype == bool):
            raise InputError(f"params must hold arrays of numbers, not {leaf!r:.40}")
        if (array != array).any():
            raise InputError("params holds a NaN")
        return array

    return jax.tree.map(one, params)


def _like(old: NDArray[Any], new: Any) -> NDArray[Any]:
    """`new` in the type of `old`, if that changes no more than a float's last digits."""
    new = np.asarray(new)
    if new.shape != old.shape or new.dtype.kind not in "biufV" + old.dtype.kind:
        raise ValueError
    with np.errstate(invalid="ignore"):
        cast = new.astype(old.dtype)
    if old.dtype.kind in "biu" and (cast != new).any():
        raise ValueError
    return cast
