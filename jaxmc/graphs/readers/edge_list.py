"""Edge lists: plain, as SNAP, KONECT and networkx write them, and CSV or TSV.

Such a file does not say how it is laid out. Where a second reading fits as well, it is refused.
"""

import ast
import re
from collections.abc import Sequence
from itertools import compress, count
from typing import Any

import numpy as np
from numpy.typing import NDArray

from jaxmc.errors import InputError
from jaxmc.graphs.readers.listing import (
    NUMBER,
    TEXT,
    Listing,
    columns_of,
    fault,
    first_equal,
    quoted,
    typed,
)
from jaxmc.graphs.readers.matrices import as_matrix
from jaxmc.graphs.readers.meaning import ReadOptions
from jaxmc.graphs.readers.table import USUAL, Table, named_pairs, read_table

CHECKED = 10_000  # the rows against which a reading is held
DECLARATION = r"^(?:#(?=\s*(?:un)?directed)|%(?=\s*(?:a?sym|bip)\b))\s*(\w+) *(\w*)"
HEADER = "pass --header or --no-header"
COLUMNS = "name the ends' columns, as in --columns 1,2"


def read_edges_or_matrix(text: str, options: ReadOptions) -> Listing:
    table = read_table(text, options.header)
    # The first comment of SNAP or KONECT says that this is an edge list, and of what kind.
    said = re.search(DECLARATION, "\n".join(table.preamble).lower(), re.MULTILINE)
    kind, weights = said.groups("") if said else ("", "")
    told = options.columns or options.format == "edges" or kind in ("sym", "asym", "bip")
    if not told and (matrix := as_matrix(table, options)):
        return matrix
    lines, cells = table.lines[table.headed :], table.cells[table.headed :]
    if not len(cells):
        raise InputError("it holds no edges, only a header; if that is an edge, pass --no-header")
    # These remain of "a -> b", "(0, 1)", "[0, 1]" and "0: 1" when they are split as two labels.
    for cell in cells[0, :2]:
        if not table.headed and re.fullmatch(r"<?[-=]+>?|[(\[][^)\]]*|\w+:", cell):
            remedy = "write a,b for an edge, or pass --format adjlist for adjacency lists"
            raise fault(lines[0], f"{quoted(cell)} is not a label: {remedy}")
    noted = table.noted_names if options.columns or named_pairs(table.noted_names) else []
    names = table.cells[0].tolist() if table.headed else noted
    if options.columns:
        pair = _chosen_ends(options.columns, names, cells.shape[1])
    elif not (pair := _ends(names, cells[:CHECKED], bool(kind), bool(options.weight))):
        raise fault(lines[0], f"it is unclear which two columns are the ends: {COLUMNS}")

    pairs = cells if pair == [0, 1] and cells.shape[1] == 2 else cells[:, pair]  # spares a copy
    if kind == "bip":  # KONECT numbers each side from 1
        pairs = np.strings.add(np.array(["left ", "right "], TEXT), pairs)
    data = _attributes(names, cells, pair, lines, table.separator)
    if kind.endswith(("sym", "bip")) and not re.fullmatch(r"(multi)?(signed|weighted)", weights):
        for line in lines[np.flatnonzero(data.get("weight", 0) == -1)[:1]]:
            raise fault(line, "in KONECT -1 removes an edge: save the edges of one moment alone")
    one_way: Any = kind in ("directed", "asym") if kind else None
    for column in (column for name, column in data.items() if name.lower() == "type"):  # Gephi's
        types = np.strings.lower(column.astype(TEXT))
        if set(types.tolist()) <= {"directed", "undirected", "none"}:
            one_way = types == "directed"
    remarks = ["read as an edge list"]
    remarks += [f"skipped the title on line {line}" for line, _ in table.titles[:1]]
    if table.headed:
        ends = " and ".join(quoted(names[i]) for i in pair)
        remarks.append(f"took line {table.lines[0]} as the header, with the ends in {ends}")
    listing = Listing(
        *_numbered(pairs, lines, text.isascii()), lines, one_way, data, remarks=remarks
    )

    _check_skipped(table, listing.labels)
    if options.header is None and table.headed:
        _check_header(table, pair, listing)
    elif options.header is None and not (kind or names):
        _check_first_edge(table, listing)
    return listing


def _chosen_ends(columns: Sequence[str | int], names: list[str], width: int) -> list[int]:
    known = {name.casefold(): i for i, name in enumerate(names) if name}
    known |= {str(i + 1): i for i in range(width)}
    pair = [known.get(str(name).strip().casefold(), -1) for name in columns]
    if min(pair) < 0 or pair[0] == pair[1]:
        raise InputError(f"the ends must be two of the columns {quoted(', '.join(known))}")
    return pair


def _ends(names: list[str], cells: NDArray[Any], declared: bool, weighted: bool) -> list[int]:
    """The columns of the ends, by their names or else the first two. None, if that is unclear."""
    # An empty margin, or the unnamed index of pandas and R, does not count.
    width = cells.shape[1]
    first = next(
        (i for i in range(width - 2) if (names[i] if names else any(cells[:, i]))), width - 2
    )
    if pairs := named_pairs(names):
        # Far to the right, names like "start" and "end" or "lat1" and "lat2" may be attributes.
        sure = [pair for pair, name in pairs.items() if name not in ("", "start", "a")]
        best = sure[0] if sure else min(pairs)
        alone = len(sure or pairs) == 1 and min(map(min, pairs)) > first
        clear = pairs[best] == "source" or min(best) == first
        return list(best) if clear or (alone and (sure or min(best) == first + 1)) else []
    columns = [column for column in cells[:, first:].T.tolist() if any(column)]
    if len(columns) > 2 and not declared:
        u, v = set(columns[0]), set(columns[1])
        recurring = set().union(*columns[2:]) & (u | v)  # as in "a binds b"
        if not all(map(NUMBER.fullmatch, recurring)) and not (names and u & v):
            return []
        if any(re.fullmatch(r"-?\d*[.,]\d*[1-9]\d*", x) for x in u ^ v):
            return []  # weights
        if (names or not weighted) and _could_number_rows(*columns[:3]):
            return []
    return [first, first + 1]


def _could_number_rows(*columns: list[str]) -> bool:
    """Whether no value recurs in the first column, and the next two would make as good a graph."""
    rows, (first, second, third) = len(columns[0]), map(set, columns)
    whole = [all(map(str.isdecimal, cells)) for cells in (first, second, third)]
    alike = whole[1] == whole[2] and (whole[2] or not any(map(NUMBER.fullmatch, third)))
    loops = [sum(map(str.__eq__, columns[i], columns[i + 1])) for i in (0, 1)]
    if len(first) < max(rows, 2) or not alike or loops[1] > loops[0]:
        return False
    # Ends share labels, are few enough for the rows to connect, and vary about as much each.
    apart = rows > 2 and 2 * len(first - second) > rows
    could_connect = len(second | third) <= rows + 1 and 4 * len(third) >= len(second)
    return apart or (whole[0] and (could_connect or loops[0] > loops[1]))


def _numbered(
    pairs: NDArray[Any], lines: NDArray[Any], is_ascii: bool
) -> tuple[list[str], NDArray[Any]]:
    """The labels in order of appearance, and the pairs as node numbers."""
    cells = pairs.ravel()
    if (empty := cells == "").any():
        raise fault(lines[empty.argmax() // 2], "one of the edge's two labels is empty")
    first = first_equal(_keys(cells, is_ascii))
    new = first == np.arange(len(first), dtype=np.int32)
    labels = cells[new].tolist()
    return labels, (new.cumsum(dtype=np.int32) - 1)[first].reshape(-1, 2)


def _keys(labels: NDArray[Any], is_ascii: bool) -> NDArray[np.int64]:
    """Integers that are equal where the labels are. A dictionary is the slow way to get them."""
    length = np.strings.str_len(labels)
    if is_ascii and length.max() < 18 and np.strings.isdecimal(labels).all():
        keys = labels.astype(np.int64)
        keys += np.power(10, length, out=length)  # the leading 1 tells "01" from "1"
        return keys
    if is_ascii and length.max() <= 8:
        return labels.astype("S8").view(np.int64)
    first: dict[str, int] = {}
    return np.fromiter(map(first.setdefault, labels, count()), np.int64, len(labels))


def _attributes(
    names: list[str], cells: NDArray[Any], pair: list[int], lines: NDArray[Any], separator: str
) -> dict[str, NDArray[Any]]:
    """The other columns. Without a header the third is "weight", and the rest go by number."""
    if cells.shape[1] == 3 and not names and cells[0, 2].startswith("{"):
        return columns_of(list(map(_dictionary, lines, cells[:, 2])))
    data: dict[str, NDArray[Any]] = {}
    for i, column in enumerate(cells.T):
        if i not in pair and (column != "").any():
            name = names[i] if names else "weight" * (i == max(pair) + 1)
            data[name if name and name not in data else f"column {i + 1}"] = typed(
                column, separator
            )
    return data


def _dictionary(line: int, text: str) -> dict[str, Any]:
    """The attributes that networkx writes after an edge. Only literals are read; nothing runs."""
    try:
        literal = re.sub(r"np\.\w+\(([^()]*)\)", r"\1", text)  # NumPy 2 prints np.float64(0.5)
        return {} if text == "{}" else {str(k): v for k, v in ast.literal_eval(literal).items()}
    except (ValueError, SyntaxError, TypeError, AttributeError, MemoryError):
        raise fault(line, f"{quoted(text)} is not a dictionary of plain values") from None


def _check_skipped(table: Table, labels: Sequence[str]) -> None:
    """Refuse to skip, as a title or a comment, a line that could be a part of the graph."""
    width, inner = table.cells.shape[1], table.comments[len(table.preamble) :]
    known = set(labels) if table.titles or inner else set()
    for line, cells in table.titles:
        filled = list(filter(None, cells))
        # A number in a long title is likelier a year or a version than a node.
        words = [x for x in filled if len(filled) <= width or not NUMBER.fullmatch(x)]
        could_be_edge = known.intersection(words) or all(map(NUMBER.fullmatch, filled))
        if could_be_edge and (len(filled) == width or not table.headed):
            what = f"{quoted(table.separator.join(cells))} is neither a title nor an edge"
            remedy = "start it with '# '; for adjacency lists, pass --format adjlist"
            raise fault(line, f"{what} of {width} fields: mend it, or {remedy}")
    for line, comment in inner:
        if comment.removeprefix("# ") in known and re.fullmatch(r"# \S+", "".join(table.preamble)):
            raise fault(line, "this is an LGL file, which is not read: save it as an edge list")
        hashtag = re.match(r".\w", comment) and len(table.split(comment)) == width
        if hashtag and not all(map(NUMBER.fullmatch, labels)):
            remedy = f"quote the label, or put a space after {comment[0]}"
            raise fault(line, f"{quoted(comment)} could be an edge or a comment: {remedy}")


def _check_header(table: Table, pair: list[int], listing: Listing) -> None:
    """Refuse a header whose names are also labels, unless it would only repeat an edge."""
    names = table.cells[0].tolist()
    used = [listing.labels.index(names[i]) for i in pair if names[i] in listing.labels]
    again: Any = np.flatnonzero((listing.ends == used).all(1)) if len(used) == 2 else []
    if used and names[0]:
        for row in (row for row in again if table.cells[row + 1].tolist() == names):
            raise fault(listing.line(row), f"this repeats the header: delete it, or {HEADER}")
        if not (len(again) or USUAL & set(named_pairs(names).values())):
            raise fault(table.lines[0], f"this could be a header or an edge: {HEADER}")


def _check_first_edge(table: Table, listing: Listing) -> None:
    """Refuse a first edge that could as well be a header, a title or a count."""
    labels, (u, v), rest = listing.labels, listing.ends[0], listing.ends[1:]
    uses = np.bincount(rest.ravel(), minlength=len(labels))
    nodes, alone = np.count_nonzero(uses), not (uses[u] or uses[v])
    if (labels[u], labels[v]) == (str(nodes), str(len(rest))) and (u == v or not uses[v]):
        raise fault(
            listing.line(0), f"this could be an edge, or count the nodes and edges: {HEADER}"
        )
    if len(rest) < 2 or (uses[u] and uses[v]):
        return
    if table.cells[0].tolist() == list(map(str, range(table.cells.shape[1]))):
        # pandas numbers unnamed columns so. A path or a tree often starts with this edge, though.
        doubtful = table.separator != " " and not uses[u] and (alone or len(rest) >= nodes)
    elif all(map(NUMBER.fullmatch, compress(labels, uses))):
        doubtful = not (NUMBER.fullmatch(labels[u]) and NUMBER.fullmatch(labels[v]))
    else:  # words that meet no edge, unless all are letters or codes of one kind
        doubtful = alone and (
            len(labels[u]) > 2 or len({(len(x), x.islower()) for x in labels}) > 1
        )
    if doubtful:
        raise fault(listing.line(0), f"this could be an edge, or a title or header: {HEADER}")
