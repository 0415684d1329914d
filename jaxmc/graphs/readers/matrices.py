"""Adjacency matrices: as a table, and in Matrix Market's form."""

import io
import re
from collections import Counter
from typing import Any

import numpy as np
import scipy.io
from numpy.typing import NDArray

from jaxmc.errors import InputError
from jaxmc.graphs.graph import check_size
from jaxmc.graphs.readers.listing import NUMBER, Listing, distinct, fault, quoted, typed
from jaxmc.graphs.readers.meaning import ROUNDING, ReadOptions, number_fault
from jaxmc.graphs.readers.table import MISSING, SAMPLE, Table, named_pairs

INDEX, REAL = r"\d++[ \t]++", r"[-+]?+(?:[\d.]++(?:e[-+]?+\d++)?+|nan|inf)"
VALUES = {"pattern": "", "integer": r"[-+]?+\d++", "real": REAL, "double": REAL}


def as_matrix(table: Table, options: ReadOptions) -> Listing | None:
    """The table as a matrix if it surely is one, None if it surely is not, or else a refusal."""
    if len(table.cells) > SAMPLE * table.cells.shape[1] and options.format != "matrix":
        return None
    body, names, named = _without_labels(table)
    (n, width), line = body.shape, table.lines[0]
    if named or options.format == "matrix":
        if n != width:
            raise fault(line, f"an adjacency matrix must be square, not {n:,} x {width:,}")
        return _from_cells(body, names, table)
    values = set((body[~np.eye(n, dtype=bool)] if n == width else body).ravel().tolist())
    numeric = all(NUMBER.fullmatch(value) or value.lower() in MISSING for value in values)
    if n == width > 2:
        symmetric, diagonal = (body == body.T).all(), set(body.diagonal().tolist())
        if symmetric and numeric and all(re.fullmatch(r"-?0[0.,]*(e.0+)?", x) for x in diagonal):
            return _from_cells(body, names, table)
        # Three edges with weights are common, and have two distinct whole numbers for their ends.
        edges = n == 3 and all(u != v and (u + v).isdecimal() for u, v, _ in body.tolist())
        could_be = symmetric or (numeric and (len(diagonal) == 1 or not edges))
        what = "an adjacency matrix: if so, pass --format matrix"
    else:
        binary = (body == "0") | (body == "1") | (body == "0.0") | (body == "1.0")
        could_be = n > 2 < width and (binary[:, :2].all() or (width > 3 and binary[:, 1:4].all()))
        could_be |= numeric and width > max(n, 3) and n > 1 and not table.headed
        what = "a matrix that is not square, or two rows of ends: if so, save an edge to a row"
    by_number = (options.weight or "")[-1:].isdecimal()  # a column is the weight
    header = table.cells[0].tolist() if table.headed else table.noted_names
    if could_be and not (by_number or named_pairs(header)):
        raise fault(line, f"this table could be {what}; if its rows are edges, pass --columns 1,2")
    return None


def _without_labels(table: Table) -> tuple[NDArray[Any], list[str], bool]:
    """The cells inside any margins of labels, the labels, and whether both margins have them."""
    cells = table.cells[:, (table.cells != "").any(0)]
    if (blank := cells[0] == "").sum() == 1 and _are_labels(cells[1:, blank.argmax()].tolist()):
        cells = cells[:, np.argsort(~blank, kind="stable")]  # the labels' column first
    (corner, *top), (_, *side) = cells[0].tolist(), cells[:, 0].tolist()
    # Numbers could be entries, unless they are distinct and the corner is unlike the diagonal.
    odd_corner = not NUMBER.fullmatch(corner) and corner not in cells.diagonal()[1:].tolist()
    margin = _are_labels(top) or (odd_corner and len(set(top)) == len(top))
    by_pandas = top == list(map(str, range(len(top))))  # which numbers an edge list's columns too
    same = len(side) > 1 and Counter(side) <= Counter(top) and not NUMBER.fullmatch(corner)
    if margin and same and not by_pandas:
        rank = {name: i for i, name in enumerate(side)}
        return cells[1:, 1 + np.argsort([rank.get(name, 0) for name in top])], side, True
    down = (table.headed and margin) or (len(side) == len(top) + 1 and _are_labels([corner, *top]))
    across = len(top) == len(cells) - down and (down or _are_labels([corner, *side]))
    names = cells[down:, 0].tolist() if across else [corner, *top] if down else table.noted_names
    return cells[down:, across:], list(filter(None, names)), False


def _are_labels(cells: list[str]) -> bool:
    """Whether a row or a column holds only distinct words, or only counts from 0 or 1."""
    words = {x for x in cells if not (NUMBER.fullmatch(x) or x.lower() in MISSING)}
    counts = ([str(i + start) for i in range(len(cells))] for start in (0, 1))
    return len(words) == len(cells) or cells in counts


def _from_cells(body: NDArray[Any], names: list[str], table: Table) -> Listing:
    """An empty cell is 0, and so is a dash or the like on the diagonal."""
    n, lines = len(body), table.lines[-len(body) :]
    body[np.diag_indices(n)] = [x if NUMBER.fullmatch(x) else "" for x in body.diagonal()]
    ends = np.argwhere((body != "") & (body != "0"))
    values = typed(body[*ends.T], table.separator)
    if values.dtype == object or not np.isfinite(values).all():
        row, cause = number_fault(values)
        raise fault(lines[ends[row, 0]], f"this matrix has the entry {cause}")
    matrix = np.zeros((n, n), values.dtype)
    matrix[*ends.T] = values
    symmetric = np.allclose(matrix, matrix.T, rtol=ROUNDING, atol=0)
    ends = np.argwhere(np.triu(matrix) if symmetric else matrix)
    numbers = list(map(str, range(n)))
    labels, remarks = distinct(numbers, names if len(names) == n else numbers)
    data, remarks = {"weight": matrix[*ends.T]}, ["read as an adjacency matrix", *remarks]
    return Listing(labels, ends, lines[ends[:, 0]], not symmetric, data, remarks=remarks)


def read_matrix_market(text: str) -> Listing:
    # Network Repository writes the banner with one percent sign.
    text = re.sub(r"\A(\s*)%+ ?MatrixMarket(.*)", r"%%MatrixMarket\2\1", text, flags=re.IGNORECASE)
    data = (re.sub(r"(?<!\S)\+", "", text) + "\n").encode()  # SciPy would refuse +1
    try:
        n, width, entries, layout, kind, symmetry = scipy.io.mminfo(io.BytesIO(data))
        check_size(n, entries)
        if n != width:
            raise InputError(f"an adjacency matrix must be square, not {n:,} x {width:,}")
        if kind not in VALUES or symmetry not in ("general", "symmetric"):
            raise fault(1, f"a {kind} {symmetry} matrix is not an adjacency matrix")
        _check_entries(text, layout, kind)
        matrix = scipy.io.mmread(io.BytesIO(data), spmatrix=False)
    except (ValueError, OverflowError) as error:
        raise InputError(re.sub("^Line", "line", str(error))) from None
    if layout == "array":
        matrix = scipy.sparse.coo_array(matrix if symmetry == "general" else np.triu(matrix))
    # SciPy puts the mirror images of a symmetric file's entries after them.
    rows = np.flatnonzero(matrix.data[:entries])
    return Listing(
        [str(node) for node in range(1, n + 1)],
        np.column_stack([matrix.row, matrix.col])[rows],
        lines=0,
        one_way=symmetry == "general",
        edge_data={} if kind == "pattern" else {"weight": matrix.data[rows]},
    )


def _check_entries(text: str, layout: str, kind: str) -> None:
    """SciPy ignores whatever follows a number, so that it would read 1,5 as 1."""
    entry = VALUES[kind] if layout == "array" else rf"{INDEX}\d++[ \t]*+{VALUES[kind]}"
    odd = re.compile(rf"^(?![ \t]*+(?:%|$|{entry}[ \t]*+$)).+", re.IGNORECASE | re.MULTILINE)
    sizes = re.search(r"^[ \t]*\d.*", text, re.MULTILINE)
    if sizes and (line := odd.search(text, sizes.end())):
        number = text.count("\n", 0, line.start()) + 1
        raise fault(number, f"{quoted(line[0])} is not an entry of this {kind} matrix")
