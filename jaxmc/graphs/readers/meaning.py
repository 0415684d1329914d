"""From the rows that a file lists to the graph that it means, with an account of the reading."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import filterfalse, islice
from typing import Any
from unicodedata import normalize

import numpy as np
from numpy.typing import NDArray

from jaxmc.errors import InputError, check_choice
from jaxmc.graphs.graph import Graph, pair_keys
from jaxmc.graphs.readers.listing import NUMBER, THOUSANDS, Listing, fault, first_equal, quoted

COMBINE = {"sum": np.add, "min": np.minimum, "max": np.maximum}
ROUNDING = 1e-9  # relative; values that differ by less are taken for the same


class Disputed:
    """The value of an edge whose merged rows disagree. No calculation can take it for a number."""

    def __repr__(self) -> str:
        return "<merged rows differ: give read_graph combine='sum', 'min' or 'max'>"


@dataclass(frozen=True)
class ReadOptions:
    """Those of `read_graph`."""

    weight: str | None
    combine: str | None
    header: bool | None
    columns: Sequence[str | int] | None
    directed: bool | None
    multigraph: bool
    format: str | None

    def __post_init__(self) -> None:
        if not isinstance(self.weight, str | None):
            raise InputError(f"weight must name an attribute, not be {type(self.weight).__name__}")
        if self.combine is not None:
            check_choice("way to combine", self.combine, COMBINE)
        if self.columns is not None and np.shape(self.columns) != (2,):
            raise InputError(f"columns must be two names or numbers, not {self.columns!r}")


@dataclass(frozen=True)
class Reading:
    graph: Graph
    remarks: tuple[str, ...] = ()  # what was skipped, merged and dropped
    doubts: tuple[str, ...] = ()  # labels that look like slips
    disputed: tuple[str, ...] = ()  # the numeric attributes on which merged rows differ


def interpret(listing: Listing, options: ReadOptions) -> Reading:
    weight, directed, remarks = options.weight, options.directed, list(listing.remarks)
    rows = np.arange(len(listing.ends))  # of the listing, for each edge
    if not options.multigraph:
        rows = rows[listing.ends[:, 0] != listing.ends[:, 1]]
        if loops := len(listing.ends) - len(rows):
            remarks.append(f"dropped {counted(loops, 'self-loop')}")
    ends = listing.ends[rows]
    if listing.one_way is not None:
        one_way = np.broadcast_to(np.asarray(listing.one_way, bool), len(listing.ends))[rows]
        if directed is None and one_way.any():
            _check_symmetric(listing, rows, one_way)
        if directed:  # an edge without a direction goes both ways
            index = np.arange(len(rows)).repeat(1 + (~one_way & (ends[:, 0] != ends[:, 1])))
            back = np.diff(index, prepend=-1) == 0
            rows, ends = rows[index], np.where(back[:, None], ends[index, ::-1], ends[index])

    data = {name: column[rows] for name, column in listing.edge_data.items()}
    if weight is not None:
        data[weight] = _weights(listing, rows, weight, data.pop(_weight_name(data, weight)))

    every = np.arange(len(rows))
    first = every if options.multigraph else first_equal(pair_keys(ends, bool(directed)))
    kept = first == every
    repeats = np.flatnonzero(~kept)
    if len(repeats):
        kinds = "repeated" if directed else "mirrored or repeated"
        remarks.append(f"merged {counted(len(repeats), kinds + ' row')}")
    disputed = []
    for name, column in data.items():
        if options.combine and column.dtype != object:
            COMBINE[options.combine].at(column, first[repeats], column[repeats])
        elif len(differing := repeats[~_agree(column[repeats], column[first[repeats]])]):
            if name == weight:
                row = differing[0]
                cause = f"has {name} {column[row]} here and {column[first[row]]} in an earlier row"
                remedy = "pass --combine sum, min or max, or keep both with --multigraph"
                raise _fault_at(listing, rows[row], f"{cause}: {remedy}")
            if could_weigh(column):
                disputed.append(name)
            column = column.astype(object)
            column[first[differing]] = Disputed()
        data[name] = column[kept]
    graph = Graph(tuple(listing.labels), ends[kept], directed=bool(directed), edge_data=data)
    graph = replace(graph, node_data=listing.node_data, graph_data=listing.graph_data)
    return Reading(graph, tuple(remarks), _slips(listing), tuple(disputed))


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def could_weigh(column: NDArray[Any]) -> bool:
    return column.dtype.kind in "if" and bool((np.isfinite(column) & (column >= 0)).all())


def _slips(listing: Listing) -> tuple[str, ...]:
    """The one word among numbers, which may be a total; or one name typed in two ways."""
    labels, seen = listing.labels, dict[str, str]()
    words = list(islice(filterfalse(NUMBER.fullmatch, filterfalse(str.isdecimal, labels)), 2))
    if len(words) == 1 and len(labels) > 4 and listing.one_way is None and len(listing.ends):
        line = listing.line((listing.ends == labels.index(words[0])).any(1).argmax())
        where = f" on line {line}" * (line > 0)
        return (f"{quoted(words[0])}{where} is the only label that is not a number",)
    for label in [] if all(map(str.isdecimal, labels)) else labels:
        name = " ".join(normalize("NFKC", label).split()).removesuffix(".0").rstrip(".")
        name = name.casefold() if len(name) > 1 else name  # "a" and "A" are often meant to differ
        if seen.setdefault(name, label) != label:
            return (f"{quoted(seen[name])} and {quoted(label)} look alike, but are two nodes",)
    return ()


def _agree(some: NDArray[Any], others: NDArray[Any]) -> NDArray[np.bool_]:
    if some.dtype == object:
        return some == others
    return np.isclose(some, others, rtol=ROUNDING, atol=0, equal_nan=True)


def _check_symmetric(listing: Listing, rows: NDArray[np.intp], one_way: NDArray[np.bool_]) -> None:
    ends = listing.ends[rows]
    first, (tail, head) = first_equal(pair_keys(ends)), ends.T
    up, down = (np.bincount(first, ~one_way | x)[first] > 0 for x in (tail <= head, tail >= head))
    for row in rows[up != down][:1]:
        cause = "has no reverse, and the file says that it is directed"
        remedy = "pass --directed to keep directions or --undirected to ignore them"
        raise _fault_at(listing, row, f"{cause}: {remedy}")


def _weight_name(data: Mapping[str, Any], weight: str) -> str:
    """The attribute that the user means, who may differ in letter case or count columns."""
    column = re.fullmatch(r"(?:column ?)?(\d+)", weight, re.IGNORECASE)
    alias = weight if not column else "weight" if column[1] == "3" else f"column {column[1]}"
    for name in sorted(data, key=lambda name: name != weight):
        if name.casefold() in (weight.casefold(), alias):
            return name
    choices = f"choose from {', '.join(data)}" if data else "they have none"
    raise InputError(f"the edges have no attribute {weight!r}: {choices}")


def _weights(listing: Listing, rows: NDArray[Any], name: str, column: NDArray[Any]) -> NDArray[Any]:
    if column.dtype != object:
        return column
    # Numbers are objects beside a gap in a dropped self-loop, and text if they have leading zeros.
    if all(type(x) in (int, float) or str(x).isdecimal() for x in column):
        return column.astype(np.float64)
    row, cause = number_fault(column)
    has = f"no {name}" if column[row] is None else f"the {name} {cause}"
    raise _fault_at(listing, rows[row], f"has {has}")


def number_fault(column: NDArray[Any]) -> tuple[int, str]:
    """The entry that most plainly keeps a column from being numbers, and what to do about it."""
    cells = list(map(str, column))
    oddness = [3 * (not NUMBER.fullmatch(x)) + 2 * ("," in x) + ("." in x) for x in cells]
    row = int(np.argmax(oddness))
    unsure = ", whose mark could be for thousands" if THOUSANDS.fullmatch(cells[row]) else ""
    return row, f"{quoted(cells[row])}{unsure}: write a plain number, such as 1234.5 or 1.2"


def _fault_at(listing: Listing, row: int, cause: str) -> InputError:
    source, target = (quoted(listing.labels[end]) for end in listing.ends[row])
    return fault(listing.line(row), f"the edge from {source} to {target} {cause}")
