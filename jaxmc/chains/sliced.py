"""Small integers of many chains at once, computed with bitwise operations on whole words."""

import functools
import math
import operator
from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import Any

import jax.numpy as jnp
from jax import Array

Word = Any  # an array of integers, with a chain to each bit


class Sliced:
    """An integer for each chain: `constant`, plus the weight of each word whose bit is set.

    It takes `+`, `-`, `*` and comparisons. One that can only be 0 or 1, as a comparison is, also
    takes `&`, `|`, `^` and `~`. Sums are only noted, and are added up when a digit is needed.
    """

    def __init__(self, terms: Iterable[tuple[int, Word]], constant: int = 0) -> None:
        self.terms, self.constant = tuple(terms), constant

    @classmethod
    def bit(cls, word: Word) -> "Sliced":
        return cls([(1, word)])

    @property
    def low(self) -> int:
        """A lower bound on the value, as `high` is an upper one."""
        return self.constant + sum(min(weight, 0) for weight, _ in self.terms)

    @property
    def high(self) -> int:
        return self.constant + sum(max(weight, 0) for weight, _ in self.terms)

    @property
    def unit(self) -> int:
        """The value is `low` plus a multiple of this."""
        return math.gcd(*(weight for weight, _ in self.terms)) or 1

    @functools.cached_property
    def digits(self) -> list[Word]:
        """The binary digits of that multiple, lowest first, by a tree of carry-save adders."""
        columns: dict[int, list[Word]] = defaultdict(list)
        for weight, word in self.terms:
            size = abs(weight) // self.unit
            for place in range(size.bit_length()):
                columns[place] += [word if weight > 0 else ~word] * (size >> place & 1)
        digits: list[Word] = []
        for place in range(((self.high - self.low) // self.unit).bit_length()):
            column = columns[place] or [self._never]
            while len(column) > 1:
                a, b, *column = column
                total, carry = a ^ b, a & b
                if column:
                    c, *column = column
                    total, carry = total ^ c, carry | (total & c)
                column.append(total)
                columns[place + 1].append(carry)
            digits += column
        return digits

    @property
    def word(self) -> Word:
        """The bits of a value that can only be 0 or 1."""
        if self.low < 0 or self.high > 1:
            raise TypeError("&, |, ^, ~ and `allowed` take bits: compare a sum, as in `total > 0`")
        return self.digits[0] if self.digits else ~self._never if self.low else self._never

    def value(self) -> Array:
        """The integer of the chain in each word's lowest bit."""
        narrow = jnp.int8 if sum(abs(weight) for weight, _ in self.terms) < 128 else jnp.int32
        total = sum(weight * (word.astype(narrow) & 1) for weight, word in self.terms)
        return self.constant + jnp.asarray(total, jnp.int32)

    def lift(self, other: Any) -> "Sliced":
        """`other`, which may be a plain number, for the same chains."""
        if isinstance(other, Sliced):
            return other
        return Sliced([(0, self.terms[0][1])], operator.index(other))

    def __add__(self, other: "Sliced | int") -> "Sliced":
        other = self.lift(other)
        return Sliced(self.terms + other.terms, self.constant + other.constant)

    def __mul__(self, other: "Sliced | int") -> "Sliced":
        other = self.lift(other)
        terms = [(other.constant * weight, word) for weight, word in self.terms]
        terms += [(self.constant * weight, word) for weight, word in other.terms]
        terms += [(v * w, a & b) for v, a in self.terms for w, b in other.terms if v * w]
        return Sliced(terms, self.constant * other.constant)

    def __neg__(self) -> "Sliced":
        return self * -1

    def __sub__(self, other: "Sliced | int") -> "Sliced":
        return self + -other

    def __rsub__(self, other: int) -> "Sliced":
        return -self + other

    def __ge__(self, other: "Sliced | int") -> "Sliced":
        if isinstance(other, Sliced):
            return self - other >= 0
        if not self.low < other <= self.high:
            return self.lift(other <= self.low)
        least, reached = math.ceil((other - self.low) / self.unit), None
        for place, digit in enumerate(self.digits):  # a higher digit overrules those below
            if least >> place & 1:
                reached = digit if reached is None else digit & reached
            elif reached is not None:
                reached = digit | reached
        return Sliced.bit(reached)

    def __gt__(self, other: "Sliced | int") -> "Sliced":
        return self >= other + 1

    def __lt__(self, other: "Sliced | int") -> "Sliced":
        return ~(self >= other)

    def __le__(self, other: "Sliced | int") -> "Sliced":
        return ~(self > other)

    def __eq__(self, other: "Sliced | int") -> "Sliced":  # type: ignore[override]
        return (self >= other) & (self <= other)

    def __ne__(self, other: "Sliced | int") -> "Sliced":  # type: ignore[override]
        return ~(self == other)

    def __invert__(self) -> "Sliced":
        return Sliced.bit(~self.word)

    def __and__(self, other: "Sliced | int") -> "Sliced":
        return self._bitwise(operator.and_, other)

    def __or__(self, other: "Sliced | int") -> "Sliced":
        return self._bitwise(operator.or_, other)

    def __xor__(self, other: "Sliced | int") -> "Sliced":
        return self._bitwise(operator.xor, other)

    __radd__, __rmul__, __rand__, __ror__, __rxor__ = __add__, __mul__, __and__, __or__, __xor__
    __array_ufunc__ = None  # so that NumPy's numbers defer to the methods above

    def __bool__(self) -> bool:
        raise TypeError("a bit stands for many chains: use &, | and ~, not `and`, `or` or `if`")

    def _bitwise(self, operation: Callable[[Word, Word], Word], other: "Sliced | int") -> "Sliced":
        return Sliced.bit(operation(self.word, self.lift(other).word))

    @property
    def _never(self) -> Word:
        word = self.terms[0][1]
        return word ^ word
