"""What a file lists, before any row is merged or dropped."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import chain
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from jaxmc.errors import InputError

TEXT = np.dtypes.StringDType()
NUMBER = re.compile(r"[-+]?(\d+[.,]?\d*|\.\d+)(e[-+]?\d+)?", re.IGNORECASE)
THOUSANDS = re.compile(r"[-+]?([1-9]\d{0,2}[.,]\d{3}|\d+)")  # 1,200 or 1.200, or a whole number

# Records start with their line, or 0 if the parser does not say, and end with their attributes.
Node = tuple[int, str, str, dict[str, Any]]  # the key by which edges call it, and its label
Edge = tuple[int, str, str, bool, dict[str, Any]]  # its ends' keys, and whether it is an arc


@dataclass(frozen=True)
class Listing:
    """The nodes and the rows of a file, in its order."""

    labels: Sequence[str]
    ends: NDArray[np.integer]  # (rows, 2) node numbers
    lines: ArrayLike  # where each row is; 0 if that is not known
    one_way: ArrayLike | None  # whether rows are arcs, all or each; None if the file does not say
    edge_data: Mapping[str, NDArray[Any]] = field(default_factory=dict)
    node_data: Mapping[str, NDArray[Any]] = field(default_factory=dict)
    graph_data: Mapping[str, Any] = field(default_factory=dict)
    remarks: Sequence[str] = ()  # what a user should know of how the file was read

    def line(self, row: int | np.integer) -> int:
        return int(np.broadcast_to(self.lines, len(self.ends))[row])


def fault(line: int, cause: str) -> InputError:
    """The error for a line. `read_file` puts the file's name in front."""
    return InputError(f"line {line}: {cause}" if line else cause)


def quoted(value: object) -> str:
    """A piece of the file, short enough for a message."""
    text = str(value)
    return repr(text if len(text) <= 60 else text[:57] + "...")


def numbered_lines(text: str) -> Iterator[tuple[int, str]]:
    """Each line with its number. A large file is split a piece at a time, to spare memory."""

    def pieces(start: int = 0) -> Iterator[list[str]]:
        while start < len(text):
            end = text.find("\n", start + 2**16) + 1 or len(text)
            yield text[start:end].removesuffix("\n").split("\n")
            start = end

    return enumerate(chain.from_iterable(pieces()), 1)


def first_equal(keys: NDArray[np.int64]) -> NDArray[np.int32]:
    """For each key, the index at which it first occurs. Hashing keeps the time linear."""
    first, waiting = np.empty(len(keys), np.int32), np.arange(len(keys), dtype=np.int32)
    own = keys
    while len(waiting):
        # The earliest key in each slot takes it. Other keys there try again in a smaller table.
        table = np.full(2 * len(waiting) + 1, len(keys), np.int32)
        slot = own % len(table)
        np.minimum.at(table, slot, waiting)
        first[waiting] = earliest = table[slot]
        lost = keys[earliest] != own
        waiting, own = waiting[lost], own[lost]
    return first


def from_records(nodes: Sequence[Node], edges: Sequence[Edge]) -> Listing:
    """The listing of a format that declares its nodes and refers to them by a key."""
    number: dict[str, int] = {}
    for i, (line, key, _, _) in enumerate(nodes):
        if number.setdefault(key, i) != i:
            raise fault(line, f"the node {quoted(key)} is declared twice")
    ends = np.array([number.get(end, -1) for edge in edges for end in edge[1:3]]).reshape(-1, 2)
    for row, side in np.argwhere(ends < 0)[:1].tolist():
        line, *keys = edges[row][:3]
        edge = "the edge from {} to {}".format(*map(quoted, keys))
        raise fault(line, f"{edge} names {quoted(keys[side])}, which is not among the nodes")
    labels, remarks = distinct(list(number), [node[2] for node in nodes])
    lines, one_way = [edge[0] for edge in edges], [edge[3] for edge in edges]
    edge_data, node_data = (columns_of([x[-1] for x in records]) for records in (edges, nodes))
    return Listing(labels, ends.astype(int), lines, one_way, edge_data, node_data, remarks=remarks)


def distinct(keys: list[str], labels: list[str]) -> tuple[list[str], list[str]]:
    """A label of its own for each node, and a remark if any had to be changed."""
    uses = Counter(labels)
    if len(uses) == len(labels):
        return labels, []
    pairs = zip(keys, labels, strict=True)
    changed = [label if uses[label] == 1 else f"{label} ({key})" for key, label in pairs]
    shared = sum(count for count in uses.values() if count > 1)
    remark = f"told apart {shared:,} nodes with shared labels by their ids"
    return changed if len(set(changed)) == len(keys) else keys, [remark]


def columns_of(records: Sequence[Mapping[str, Any]]) -> dict[str, NDArray[Any]]:
    """A column for each name that any record has."""
    names = dict.fromkeys(chain.from_iterable(records))
    if len(names) * len(records) > 10**7 + 100 * sum(map(len, records)):
        raise InputError(f"its {len(names):,} attributes are over 99% empty: save it without them")
    return {name: _column([record.get(name) for record in records]) for name in names}


def _column(values: list[Any]) -> NDArray[Any]:
    if all(value is None or type(value) in (str, int, float) for value in values):
        return typed(["" if value is None else str(value) for value in values])
    return np.fromiter(values, object, len(values))


def typed(text: ArrayLike, separator: str = "") -> NDArray[Any]:
    """A column of text as numbers, if that is surely what it holds, with None for empty cells."""
    cells = np.asarray(text, TEXT)
    if (empty := cells == "").any():
        column = np.full(len(cells), None)
        column[~empty] = typed(cells[~empty], separator)
        return column
    padded = cells[np.strings.startswith(cells, "0") & (cells != "0")]
    # Python would take "06" and "1_2" for numbers, but they are codes.
    if not (np.strings.isdecimal(padded).any() or np.strings.count(cells, "_").any()):
        with suppress(ValueError, OverflowError):
            return cells.astype(np.int64)
        # A comma marks decimals only if some cell shows that it does not mark thousands. So does a
        # point among semicolons, which are written where the comma is the decimal mark.
        unsure = all(map(THOUSANDS.fullmatch, cells))
        with suppress(ValueError):
            if not (unsure and separator == ";"):
                return cells.astype(np.float64)
        if not unsure and all(NUMBER.fullmatch(cell) and "." not in cell for cell in cells):
            return np.strings.replace(cells, ",", ".").astype(np.float64)
    return cells.astype(object)
