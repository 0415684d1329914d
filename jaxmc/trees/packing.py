"""Trees in a few bits a node, as they cross the bus from a GPU and are then held."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import NDArray

from jaxmc.chains.indexing import padded, round_up
from jaxmc.trees.codes import ArcCode, Code, Rows


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class FieldEncoder:
    """Replaces each cell by its entry in `ranks`, in a field of `bit_count` bits.

    Fields of fewer than 8 bits share bytes, with the first in the lowest bits.
    """

    ranks: Any
    bit_count: int = field(metadata={"static": True})
    cell_dtype: np.dtype[Any] = field(metadata={"static": True})

    @property
    def dtype(self) -> np.dtype[Any]:
        return np.dtype(f"uint{max(self.bit_count, 8)}")

    @property
    def shifts(self) -> NDArray[Any]:
        """The position of each field in an element of a row."""
        return np.arange(0, 8, self.bit_count, dtype=self.dtype)

    def encode_rows(self, cells: Any, numpy: Any = jnp) -> Any:
        fields = numpy.take(self.ranks, cells, mode="clip").astype(self.dtype)
        fields = numpy.pad(fields, [(0, 0), (0, -cells.shape[1] % len(self.shifts))])
        grouped = fields.reshape(len(cells), fields.shape[1] // len(self.shifts), len(self.shifts))
        return (grouped << self.shifts).sum(2, dtype=self.dtype)


class PackedCode(Code):
    """An `ArcCode` whose arcs are replaced by their ranks among those that their nodes may hold."""

    def __init__(self, code: ArcCode) -> None:
        super().__init__(code.graph, code.roots, code.law)
        self._code = code
        network = code.walked
        arcs = network.arcs
        holders = arcs.tail if code.upward else arcs.head
        # Arcs are numbered from 1 in the order of their tails. The root holds 0, for no arc.
        order = np.argsort(holders, kind="stable")
        self._numbers = None if code.upward else np.r_[0, order + 1]
        self._first = 1 + np.searchsorted(holders[order], np.arange(network.size))
        ranks = np.zeros(1 + len(holders), np.int32)
        ranks[1 + order] = 1 + np.arange(len(holders)) - self._first[holders[order]]
        ranks[1:][holders == network.root] = self._first[network.root] = 0
        bit_count = round_up(max(int(ranks.max()).bit_length(), 1))
        cell_dtype = np.promote_types(np.min_scalar_type(-len(ranks)), np.int16)
        self.encoder = FieldEncoder(padded(ranks), bit_count, cell_dtype)
        self.dtype = self.encoder.dtype
        self.width = -(-network.size // len(self.encoder.shifts))

    def encode_rows(self, cells: Rows) -> Rows:
        return self.encoder.encode_rows(cells, np)

    def edges(self, rows: Rows) -> NDArray[np.int32]:
        return self._code.edges(self._decode_rows(rows))

    def parents(self, rows: Rows) -> NDArray[np.int32]:
        return self._code.parents(self._decode_rows(rows))

    def _decode_rows(self, rows: Rows) -> Rows:
        if self.encoder.bit_count < 8:
            rows = self._byte_fields.take(rows, mode="clip").view(np.uint8)
        positions = self._first + rows[:, : len(self._first)]
        return positions if self._numbers is None else self._numbers.take(positions)

    @cached_property
    def _byte_fields(self) -> NDArray[Any]:
        """For each byte, an integer whose own bytes are its fields."""
        shifts = self.encoder.shifts
        fields = (
            np.arange(256, dtype=np.uint8)[:, None] >> shifts & (1 << self.encoder.bit_count) - 1
        )
        return fields.view(f"u{len(shifts)}").ravel()
