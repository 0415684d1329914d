"""Models whose state is an array of bits, and whose rule is written once for both kernels."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import ArrayLike, NDArray

from jaxmc.chains.indexing import get, put_site
from jaxmc.chains.sliced import Sliced, Word
from jaxmc.errors import InputError, check_integer
from jaxmc.multicanonical.binning import MAX_VALUE
from jaxmc.multicanonical.model import LocalUpdate, Move, Random

MOST_INPUTS = 22  # a rule that reads no more bits is tried on every case, in milliseconds


class BitFlips(LocalUpdate):
    """Moves that flip one bit of a state that is a one-dimensional array of 0s and 1s.

    Large jobs then run with 32 chains to a word, flipping all sites that do not touch at once.

    Args:
        neighbours: a row for each site, of the places in the state that its rule reads.
        rule: `(bit, around, *bonds) -> Move(delta, allowed)`. It is given the site's bit and lists
            of bits, an item for each neighbour. Bits take `&`, `|`, `^` and `~`, and as integers
            `+`, `-`, `*` and comparisons. `delta` must be right even if the move is not allowed.
        places: where in the state each site is, if not at its own number. The rest never changes.
        bonds: functions of the site (and of `params`), each giving a boolean for every neighbour.
        bounds: integers that the statistic stays within, for a model with no `levels`.
    """

    neighbours: NDArray[np.int32]
    rule: Callable[..., Move]
    places: NDArray[np.int32]
    bonds: tuple[Callable[..., Array], ...]
    bounds: tuple[int, int] | None
    max_delta: int
    unit: int  # every allowed delta is a multiple of this

    def __init__(
        self,
        neighbours: ArrayLike,
        rule: Callable[..., Move],
        places: ArrayLike | None = None,
        bonds: Sequence[Callable[..., Array]] = (),
        bounds: tuple[int, int] | None = None,
    ) -> None:
        table = _indices("neighbours", neighbours, 2)
        places = _indices("places", np.arange(len(table)) if places is None else places, 1)
        if not len(table) == len(places) == len(np.unique(places)):
            raise InputError("places must all differ, with one for each row of neighbours")
        if not isinstance(bonds, Sequence) or not all(map(callable, (rule, *bonds))):
            raise InputError("rule must be a function, and bonds a list of functions")
        if bounds is not None:
            if np.shape(bounds) != (2,):
                raise InputError(f"bounds must be a pair of integers, not {bounds!r:.40}")
            low = check_integer("the lower bound", bounds[0], -MAX_VALUE, MAX_VALUE)
            bounds = low, check_integer("the upper bound", bounds[1], low, MAX_VALUE)
        own = vars(self)  # the class is frozen
        own.update(neighbours=table, rule=rule, places=places, bonds=tuple(bonds), bounds=bounds)
        deltas = self._deltas()
        own.update(unit=math.gcd(*deltas) or 1)
        super().__init__(len(table), self._propose, self._commit, max(map(abs, deltas), default=0))

    @property
    def degree(self) -> int:
        return self.neighbours.shape[1]

    def judge(self, bit: Word, *lists: Sequence[Word]) -> tuple[Sliced, Word]:
        """The rule's `delta` and `allowed`, for words of any kind."""
        own = Sliced.bit(bit)
        move = self.rule(own, *([Sliced.bit(word) for word in words] for words in lists))
        if not isinstance(move, Move) or move.log_ratio is not None or move.change is not None:
            raise InputError("the rule of BitFlips must return Move(delta) or Move(delta, allowed)")
        return own.lift(move.delta), own.lift(move.allowed).word

    def bonds_at(self, site: Array, *params: Any) -> list[Array]:
        bonds = [jnp.asarray(bond(site, *params)) for bond in self.bonds]
        if any(bond.shape != (self.degree,) or bond.dtype != bool for bond in bonds):
            raise InputError(f"each of bonds must return {self.degree} booleans, one a neighbour")
        return bonds

    def _propose(self, state: Array, site: Array, random: Random, *params: Any) -> Move:
        last = max(self.places.max(), self.neighbours.max(initial=0))
        if not isinstance(state, Array) or state.ndim != 1 or len(state) <= last:
            raise InputError(f"the state must be one array of at least {last + 1:,} bits")
        places = get(self.places, site), *get(self.neighbours, site)
        bit, *around = (get(state, place).astype(jnp.int8) for place in places)
        bonds = (list(bond.astype(jnp.int8)) for bond in self.bonds_at(site, *params))
        delta, allowed = self.judge(bit, around, *bonds)
        return Move(delta.value(), allowed & 1 == 1)

    def _commit(self, state: Array, site: Array, change: None, accepted: Array, *_: Any) -> Array:
        place = get(self.places, site)
        return put_site(state, place, get(state, place) ^ accepted)

    def _deltas(self) -> list[int]:
        """Those that an allowed move may have. The rule is also checked to be reversible."""
        lists = 1 + len(self.bonds)
        words = _cases(lists * self.degree)
        around = words.reshape(lists, self.degree, words.shape[1])
        zero = np.zeros(words.shape[1], np.uint8)
        try:
            (delta, allowed), (back, allowed_back) = (self.judge(b, *around) for b in (zero, ~zero))
        except TypeError as error:
            raise InputError(f"the rule of BitFlips failed on bits: {error}") from error
        if (allowed != allowed_back).any() or (delta + back != 0).word.any():
            raise InputError(
                "the rule of BitFlips is not reversible: flipping the bit back must have the "
                "opposite delta, and be allowed in the same cases"
            )
        values = list(range(delta.low, delta.high + 1, delta.unit))
        if lists * self.degree > MOST_INPUTS:
            return values
        return [value for value in values if ((delta == value).word & allowed).any()]


def _cases(inputs: int) -> NDArray[np.uint8]:
    """A row for each input, whose bits run through all combinations, or through a sample."""
    if inputs > MOST_INPUTS:
        return np.random.default_rng(0).integers(256, size=(inputs, 4096), dtype=np.uint8)
    rows = np.empty((inputs, 2 ** max(inputs - 3, 0)), np.uint8)
    for i, row in enumerate(rows):
        row[:] = (0xAA, 0xCC, 0xF0)[i] if i < 3 else (np.arange(len(row)) >> i - 3 & 1) * 255
    return rows


def _indices(name: str, given: ArrayLike, ndim: int) -> NDArray[np.int32]:
    problem = InputError(f"{name} must be a {ndim}-dimensional array of places in the state")
    try:
        array = np.array(given)
    except ValueError:  # rows of several lengths
        raise problem from None
    if array.ndim != ndim or not len(array) or (array.size and array.dtype.kind not in "iu"):
        raise problem
    if ((array < 0) | (array >= 2**31)).any():
        raise problem
    return array.astype(np.int32)
