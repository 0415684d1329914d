"""Text as a table: its separator, its rows, and what stands above the data."""

import csv
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain, islice, product
from typing import Any

import numpy as np
from numpy.typing import NDArray

from jaxmc.errors import InputError
from jaxmc.graphs.graph import MAX_EDGES, check_size
from jaxmc.graphs.readers.listing import NUMBER, TEXT, fault, numbered_lines, quoted

Row = tuple[int, list[str]]  # a line's number and its fields

SAMPLE = 200  # the rows from which the layout is told
BLOCK = 2**13  # the rows that are held as Python strings at a time
SEPARATORS = "\t;,|"
MISSING = {"", "-", "?", "na", "n/a", "#n/a", "nan", "none", "null", "inf"}
# What the two ends' columns are called, or what tells their names apart, as in from_city, to_city.
END_NAMES = "source-target from-to src-dst source-destination source-dest src-dest src-tgt"
END_NAMES += " origin-destination origin-dest tail-head u-v 1-2 start-end a-b"
USUAL = {"source", "from", "src"}  # these make a header wherever they stand


@dataclass(frozen=True)
class Table:
    separator: str  # a space stands for any run of spaces and tabs
    lines: NDArray[np.int64]
    cells: NDArray[Any]  # (rows, width) text
    headed: bool  # whether the first row names the columns
    titles: list[Row]
    comments: list[tuple[int, str]]

    def split(self, comment: str) -> list[str]:
        between = None if self.separator == " " else self.separator
        return [cell.strip() for cell in comment.lstrip("#% ").split(between)]

    @property
    def preamble(self) -> list[str]:
        return [comment for line, comment in self.comments if line < self.lines[0]]

    @property
    def noted_names(self) -> list[str]:
        """A name for each column in the last comment above them, where SNAP and NumPy put it."""
        names = self.split(self.preamble[-1]) if self.preamble else []
        return names if len(names) == self.cells.shape[1] else []


def read_table(text: str, header: bool | None) -> Table:
    if hint := re.match(r'"?sep=(.)"?\n', text):  # Excel's
        text = text[hint.end() - 1 :]
    separator, comments = hint[1] if hint else _separator(text), list[tuple[int, str]]()
    rows = _rows(text, separator, comments)
    sample = [(line, [cell.strip() for cell in cells]) for line, cells in islice(rows, SAMPLE)]
    if not sample:
        raise InputError("it holds no edges")
    start, width, headed = _layout([cells for _, cells in sample], header)
    rows = chain(sample[start:], rows)
    most = 2 + min(text.count("\n"), len(text) // width, MAX_EDGES + BLOCK)
    numbers, table, filled = np.empty(most, np.int64), np.empty((most, width), TEXT), 0
    while True:
        lines, cells = [], []
        for line, fields in islice(rows, BLOCK):
            lines.append(line)
            cells += fields if len(fields) == width else _trimmed(line, fields, width, separator)
        if not lines:
            return Table(
                separator, numbers[:filled], table[:filled], headed, sample[:start], comments
            )
        block = slice(filled, filled := filled + len(lines))
        check_size(0, filled - headed)
        numbers[block] = lines
        table[block].reshape(-1)[:] = cells if separator == " " else list(map(str.strip, cells))


def _separator(text: str) -> str:
    """The one that is on most lines, and leaves no other inside a label."""
    lines = (line.strip(" ") for _, line in numbered_lines(text) if line.strip()[:1] not in "#%")
    top = re.sub(r'(?<![^\s;,|])"(?:[^"]|"")*+"', '"x"', "\n".join(islice(lines, SAMPLE)))
    sample = top.split("\n")
    cut = {s: [line.split(s) for line in sample if s in line] for s in SEPARATORS}
    separator = max(
        (s for s, rows in cut.items() if 2 * len(rows) >= len(sample)),
        key=lambda s: sum(not set(SEPARATORS) & set(u + v.strip()) for u, v, *_ in cut[s]),
        default=" ",
    )
    if separator == ",":  # unless it is in "a b 0,5", "0,1 0,2" or one of networkx's dictionaries
        inside = r"\S+ \S+ \{.*\}|(?=[^,]*(,[^,]*)?\s)([^,]|(?<=\d),(?=\d))*"
        spaced = all(re.fullmatch(inside, line) for line in sample if "," in line)
    else:  # tabs may be mixed with spaces, or repeated to align the columns
        rows = cut["\t"] if separator == "\t" else []
        ragged = len(rows) < len(sample) or any("" in row[:2] for row in rows)
        aligned = len({len(line.split()) for line in sample}) == 1 and '"' not in top
        mixed = any(re.fullmatch(r"\d+( +[\d.]+)+", cell) for row in rows for cell in row[:2])
        spaced = mixed or bool(rows and ragged and aligned)
    return " " if spaced else separator


def _rows(text: str, separator: str, comments: list[tuple[int, str]]) -> Iterator[Row]:
    """The rows that hold something. Lines that start with # or % go to `comments`."""
    lines, blank = numbered_lines(text), f" \t{separator}"
    between = None if separator == " " else separator
    padded, begun = re.compile(f'" +(?={re.escape(separator)}|$)'), list[str]()

    def feed() -> Iterator[str]:
        """The line that was begun, and more if its quotes hold a line break."""
        more = ("\n" + line for _, line in lines if between)
        while piece := begun.pop() if begun else next(more, ""):
            yield piece

    reader = csv.reader(feed(), delimiter=separator, skipinitialspace=True, strict=True)
    for number, line in lines:
        if (start := line.lstrip(blank)[:1]) in "#%":
            comments += [(number, line.strip())] if start else []
        elif not ('"' in line or "{" in line or "#" in line):
            yield number, line.split(between)
        elif not between and re.fullmatch(r'[^\s"]+ [^\s"]+ \{.*\}', line := line.strip()):
            yield number, line.split(" ", 2)  # networkx's dictionary
        else:
            if not between:
                line = re.sub(r'\s#\s[^"]*$', "", line).replace("\t", " ").rstrip()
            begun.append(padded.sub('"', line) if '" ' in line else line)
            try:
                if any(row := next(reader)):
                    yield number, row
            except csv.Error:
                raise fault(number, f"a quote is misplaced or unclosed in {quoted(line)}") from None


def _trimmed(line: int, fields: list[str], width: int, separator: str) -> list[str]:
    if len(fields) > width and not "".join(fields[width:]).strip():
        return fields[:width]
    words = " ".join(fields).split()
    if separator == "\t" and len(words) == width and all(map(NUMBER.fullmatch, words)):
        return words
    between = {" ": "spaces", "\t": "tabs"}.get(separator, repr(separator))
    found = f"{len(fields)} in {quoted(separator.join(fields))}"
    remedy = "; quote a label that holds the separator" * (len(fields) > width)
    remedy += "; for adjacency lists, pass --format adjlist or --format metis" * (separator == " ")
    raise fault(line, f"expected {width} fields separated by {between}, but found {found}{remedy}")


def _layout(sample: list[list[str]], header: bool | None) -> tuple[int, int, bool]:
    """The number of title rows, the table's width, and whether its first row is a header."""
    for i, cells in enumerate(sample[: 0 if header is False else 10]):
        if USUAL & set(named_pairs(cells).values()):
            return i, len(cells), True
    widths = Counter(len(cells) for cells in reversed(sample) if len(cells) > 1)
    width, start = max(widths, key=widths.__getitem__, default=2), 0
    while widths and start + 1 < len(sample) and _is_title(sample[start], width):
        start += 1
    # A title may by chance be as wide as the header below it.
    for i in reversed(range(start, 0 if header is False else min(start + 3, len(sample) - 1))):
        below = [cells for cells in sample[i + 1 :] if len(cells) == width]
        if all(len(cells) == width and _is_header(cells, below) for cells in sample[start : i + 1]):
            return i, width, True
    return start, width, bool(header)


def _is_title(cells: list[str], width: int) -> bool:
    filled = [cell for cell in cells if cell]
    return (len(cells) != width or len(filled) < 2) and not all(map(NUMBER.fullmatch, filled))


def _is_header(cells: list[str], below: list[list[str]]) -> bool:
    """A header leaves an index unnamed, as pandas and R do, names the ends, or tops numbers."""
    if len(cells) > 2 and not cells[0] and all(cells[1:3]) and all(row[0] for row in below):
        return True
    if any(map(NUMBER.fullmatch, cells[:2])):
        return False
    tops_numbers = [
        not (name.lower() in MISSING or NUMBER.fullmatch(name))
        and 2 * sum(bool(NUMBER.fullmatch(cell)) for cell in column) > sum(map(bool, column))
        for name, *column in zip(cells, *below, strict=True)
    ]
    labels = {cell for row in below for cell in row[:2] if cell}
    if labels & set(cells):
        return any(tops_numbers[2:])
    # "a b", or "room1 room2" above "room3 room4", is as likely an edge.
    stems = [cells[i][:-1] for i, _ in named_pairs(cells) if cells[i].lower() not in ("a", "a1")]
    fresh = any(not (stem and any(x.startswith(stem) for x in labels)) for stem in stems)
    return fresh or any(tops_numbers)


def named_pairs(names: list[str]) -> dict[tuple[int, int], str]:
    """The columns that are named like two ends, with the first's name if it has no other word."""
    bare: dict[str, int] = {}
    for i, name in enumerate(names):
        if not NUMBER.fullmatch(name):
            bare.setdefault(re.sub(r"node|vertex|id|[\W_]", "", name.lower()), i)
    pairs: dict[tuple[int, int], str] = {}
    for (u, v), name in product((pair.split("-") for pair in END_NAMES.split()), bare):
        for other in v + name.removeprefix(u), name.removesuffix(u) + v:
            listed = name[:-1] + {"1": "3", "a": "c"}.get(u, " ") in bare  # x1, x2, x3 and on
            if other in bare and len(other) - len(v) < len(name) and not listed:
                pairs.setdefault((bare[name], bare[other]), u if name == u else "")
    return pairs
