"""Metropolis sweeps at a fixed temperature for each chain, with 32 chains to a word.

A block's bits are one array of *lines*: a line is one place of the state, in all of its chains.
Sites that do not read each other have their lines together, in a *class* that is updated at once.
"""

import functools
import itertools
import math
import operator
from collections.abc import Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from numpy.typing import NDArray

from jaxmc.chains.bitwise import fold
from jaxmc.chains.indexing import get
from jaxmc.chains.keys import WEYL
from jaxmc.chains.sliced import Sliced
from jaxmc.chains.streams import rotate
from jaxmc.multicanonical.kernels.flips import BitFlips

WORD = 32  # chains
SWEEPS = 3  # there, and as many back: after that, sweeps cost more than the tally that they save
LAZY_BITS = 4  # one free move in 2^4 is refused, or a hot sweep would flip every bit in step
TOGETHER = 4  # sites that are added up bit-sliced before their sum is unpacked

U32 = jnp.uint32


class Lines(NamedTuple):
    """Which place of the state each line holds. The last line is all zeros, and pads classes."""

    place: NDArray[np.uint32]  # of each line; the state's length for a line of zeros
    line: NDArray[np.uint32]  # of each place
    site: NDArray[np.uint32]  # (classes, lines in a class) of each line that is swept
    reads: NDArray[np.uint32]  # for each of those in turn, its neighbours' lines
    earlier: NDArray[np.uint32]  # the same after its own, with zeros for sites that come later

    @property
    def turns(self) -> int:
        """Updates of a class in one `Sweeper.sweep`."""
        return 2 * SWEEPS * len(self.site) - 1

    @classmethod
    def of(cls, flips: BitFlips, length: int) -> "Lines":
        site = _classes(flips, length)
        real = site.reshape(-1, 1) >= 0
        swept = np.where(real[:, 0], flips.places[site.ravel()], length)
        place = np.r_[swept, np.setdiff1d(np.arange(length), swept), length]
        line, zeros = np.zeros(length + 1, int), len(place) - 1
        line[place] = np.arange(len(place))
        own = np.arange(site.size)[:, None]
        reads = np.where(real, line[flips.neighbours[site.ravel()]], zeros)
        later = (own <= reads) & (reads < site.size)
        earlier = np.c_[np.where(real, own, zeros), np.where(later, zeros, reads)]
        tables = place, line[:-1], np.maximum(site, 0), reads.ravel(), earlier.ravel()
        return cls(*(table.astype(np.uint32) for table in tables))


def _classes(flips: BitFlips, length: int) -> NDArray[np.intp]:
    """Rows of sites that do not read each other, padded with -1: a greedy colouring, cut up."""
    site_at = np.full(length, -1)
    site_at[flips.places] = np.arange(flips.sites)
    earlier: list[list[int]] = [[] for _ in range(flips.sites)]
    for site, others in enumerate(site_at[flips.neighbours].tolist()):
        for other in others:
            if other not in (-1, site):
                earlier[max(site, other)].append(min(site, other))
    colours: list[int] = []
    for others in earlier:
        taken = {colours[other] for other in others}
        colours.append(next(colour for colour in itertools.count() if colour not in taken))

    # Short rows waste less on padding, but a row's launches are worth about 1/16 of a sweep.
    sizes = np.bincount(colours)
    widths = TOGETHER * np.unique(-(-sizes[:, None] // (TOGETHER * np.arange(1, 9))))
    cost = -(-sizes // widths[:, None]).sum(1) * (widths + flips.sites / 16)
    width = int(widths[cost.argmin()])
    members = (np.flatnonzero(np.equal(colours, colour)) for colour in range(len(sizes)))
    rows = [np.pad(sites, (0, -len(sites) % width), constant_values=-1) for sites in members]
    return np.concatenate(rows).reshape(-1, width)


def pack(bits: Array) -> Array:
    """Words from an array of bits with the chains first. They have the other axes first."""
    bits = bits.reshape(-1, WORD, *bits.shape[1:]).astype(U32)
    shifts = jnp.arange(WORD, dtype=U32).reshape(WORD, *[1] * (bits.ndim - 1))
    words = lax.platform_dependent(
        jnp.moveaxis(bits, 1, 0) << shifts,
        cpu=functools.partial(fold, jnp.bitwise_or),
        default=functools.partial(jnp.sum, axis=0, dtype=U32),
    )
    return jnp.moveaxis(words, 0, -1)


def unpack(words: Array, dtype: Any) -> Array:
    """The inverse of `pack`, for lines."""
    bits = words.T[:, None] >> jnp.arange(WORD, dtype=U32)[:, None] & 1
    return bits.astype(dtype).reshape(-1, len(words))


class Sweeper(NamedTuple):
    """A model's rule on a block's lines. Those are flattened, which XLA:CPU copies faster."""

    fused: bool
    flips: BitFlips
    jump: int  # every change of the statistic is a multiple of this
    lines: Lines
    bonds: list[Array]  # as `lines.reads`, with a word of zeros or of ones for each
    width: int  # of a line, in words

    @classmethod
    def of(
        cls, fused: bool, flips: BitFlips, jump: int, lines: Lines, width: int, *params: Any
    ) -> "Sweeper":
        bonds = jax.vmap(lambda site: flips.bonds_at(site, *params))(lines.site.ravel().astype(int))
        return cls(fused, flips, jump, lines, [-b.ravel().astype(U32) for b in bonds], width)

    def sweep(self, words: Array, keys: Array, temperature: Array) -> Array:
        """Update the classes in an order that reads the same backwards, so the whole is reversible.

        Args:
            keys: three lines of fresh random bits.
            temperature: lines of the digits of each chain's code; see `ladder.codes`.
        """
        (classes, size), turns = self.lines.site.shape, self.lines.turns

        def update(turn: Array, carry: tuple[Array, Array]) -> tuple[Array, Array]:
            words, scratch = carry
            first = lax.rem(jnp.minimum(turn, turns - 1 - turn), U32(classes)) * size

            def flipped(i: Array) -> Array:
                random = _random_words(keys, turn * size + i)
                bit = self._line(words, first + i)
                around = self._read(words, self.lines.reads, first + i, self.flips.degree)
                delta, allowed = self.flips.judge(bit, around, *self._bonds(first + i))
                return bit ^ (allowed & self._accepted(delta, random, temperature))

            if self.fused:  # XLA:CPU vectorizes a slice at a time, but not a gather
                new = scratch = lax.fori_loop(
                    U32(0), U32(size), lambda i, new: self._write(new, i, flipped(i)), scratch
                )
            else:
                new = jax.vmap(flipped)(jnp.arange(size, dtype=U32)).ravel()
            return self._write(words, first, new), scratch

        start = words, jnp.zeros(size * self.width, U32)
        return lax.fori_loop(U32(0), U32(turns), update, start)[0]

    def statistic(self, words: Array) -> Array:
        """Each chain's statistic, less a constant of its own.

        That is the sum of the rule's deltas as the chain's set bits are put in, one at a time.
        """

        def part(line: Array) -> Sliced:
            bit, *around = self._read(words, self.lines.earlier, line, self.flips.degree + 1)
            return Sliced.bit(bit) * self.flips.judge(U32(0), around, *self._bonds(line))[0]

        count, any_part = self.lines.site.size, part(U32(0))
        unit, most = any_part.unit, max((any_part.high - any_part.low) // any_part.unit, 1)

        def spread(total: Sliced, chains: int, mask: int) -> Array:
            """(words, chains) the sums of the first chains of each word, and others by `mask`."""
            shifts = jnp.arange(chains, dtype=U32)
            parts = ((d[:, None] >> shifts & mask) << i for i, d in enumerate(total.digits))
            return sum(parts, jnp.zeros((self.width, chains), U32))

        if not self.fused or TOGETHER * most > 255:
            parts = jax.vmap(lambda line: spread(part(line), WORD, 1))(jnp.arange(count, dtype=U32))
            return unit * parts.sum(0, U32).astype(jnp.int32).ravel()

        # XLA:CPU sums such an array a number at a time. So add up four chains in the bytes of each
        # word, and empty those before they overflow.
        groups, spell = count // TOGETHER, 255 // (TOGETHER * most)

        def add(group: Array, sums: Array) -> Array:
            first, *others = (part(group * TOGETHER + i) for i in range(TOGETHER))
            return sums + spread(sum(others, first), 8, 0x01010101)

        def empty(turn: Array, totals: list[Array]) -> list[Array]:
            stop, zeros = jnp.minimum((turn + 1) * spell, groups), jnp.zeros((self.width, 8), U32)
            sums = lax.fori_loop(turn * spell, stop, add, zeros).ravel()
            return [total + (sums >> 8 * byte & 255) for byte, total in enumerate(totals)]

        zeros = [jnp.zeros(8 * self.width, U32)] * 4
        totals = lax.fori_loop(U32(0), U32(math.ceil(groups / spell)), empty, zeros)
        return unit * jnp.hstack([t.reshape(-1, 8) for t in totals]).astype(jnp.int32).ravel()

    def _accepted(self, delta: Sliced, random: Iterator[Array], temperature: Array) -> Array:
        """Pass a test for each jump in the move's delta, and one if there is none.

        A test against the chain's pull passes with the chance t / 2^digits, and any other with the
        chance e = 1 - 2^-LAZY_BITS. So each jump weighs z or 1 / z, where z = t / (2^digits e).
        """
        *threshold, falls = temperature
        accepted = ~U32(0)
        for size in range(self.jump, self.flips.max_delta + 1, self.jump):
            uniform, below = [next(random) for _ in threshold], U32(0)
            for ours, theirs in zip(uniform, threshold, strict=True):  # ~uniform < threshold
                below = (ours & theirs) | (below & (ours | theirs))
            eager = functools.reduce(operator.or_, uniform[-LAZY_BITS:])
            up, down = (delta >= size).word, (delta <= -size).word
            against = (falls & up) | (~falls & down)
            untested = ~(up | down) if size > self.jump else U32(0)
            accepted &= (against & below) | (~against & (eager | untested))
        return accepted

    def _line(self, words: Array, line: Array) -> Array:
        start = line * self.width
        return lax.dynamic_slice_in_dim(words, start, self.width, allow_negative_indices=False)

    def _write(self, words: Array, line: Array, new: Array) -> Array:
        start = line * self.width
        return lax.dynamic_update_slice_in_dim(words, new, start, 0, allow_negative_indices=False)

    def _read(self, words: Array, table: Any, line: Array, count: int) -> list[Array]:
        return [self._line(words, get(table, line * count + i)) for i in range(count)]

    def _bonds(self, line: Array) -> list[list[Array]]:
        degree = self.flips.degree
        return [[get(bond, line * degree + i) for i in range(degree)] for bond in self.bonds]


def _random_words(keys: Array, counter: Array) -> Iterator[Array]:
    """RomuTrio32 (Overton 2020), from hashes of a counter, so that sites need no order."""

    def hashed(word: Array) -> Array:  # the finaliser of MurmurHash3
        word = (word ^ word >> 16) * U32(0x85EBCA6B)
        word = (word ^ word >> 13) * U32(0xC2B2AE35)
        return word ^ word >> 16

    x, y, z = (hashed(key + counter * U32(WEYL)) for key in keys)
    while True:
        yield x
        x, y, z = z * U32(3323815723), rotate(y - x, 6), rotate(z - y, 22)
