"""Opening a graph file and choosing its reader."""

import gzip
import io
import os
import re
import sys
import unicodedata
import warnings
import zlib
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Any

from jaxmc.errors import InputError, check_choice
from jaxmc.graphs import structure
from jaxmc.graphs.graph import Graph
from jaxmc.graphs.readers import borrowed, edge_list, markup, matrices, node_link, numbered
from jaxmc.graphs.readers.listing import Listing, fault
from jaxmc.graphs.readers.meaning import Reading, ReadOptions, interpret

MAX_BYTES = 2**32
NOT_TEXT = "this is not UTF-8 text: save the file as text, such as CSV, in UTF-8"

TABLES = "edges", "matrix"
READERS: dict[str, Callable[[Any], Listing]] = {
    "mtx": matrices.read_matrix_market,
    "graphml": markup.read_graphml,
    "gexf": borrowed.read_gexf,
    "gml": markup.read_gml,
    "json": node_link.read_json,
    "pajek": numbered.read_pajek,
    "metis": numbered.read_metis,
    "dimacs": numbered.read_dimacs,
    "graph6": borrowed.read_graph6,
    "sparse6": borrowed.read_graph6,
    "adjlist": borrowed.read_adjacency_lists,
}
# Contents outrank the name, since .txt, .net and .gr are each used for several formats. In both
# tables, a format that has no reader is there to be refused by its name.
SIGNS = {
    "mtx": r"\A\s*%+ ?MatrixMarket",
    "gexf": r"\A\s*(<[?!][^<]*)*<gexf",
    "graphml": r"\A\s*<(\?xml|!|graphml)",
    "GeoJSON": r'\A\s*\{\s*"type":\s*"FeatureCollection"',
    "Cytoscape's JSON": r'"elements":\s*\{\s*"nodes"',
    "json": r'\A\s*(\{\s*["}]|\[\s*[\[{])',
    "pajek": r"^[ \t]*\*vertices\b",
    "Graphviz's DOT": r'^[ \t]*(strict +)?(di)?graph\b *+("[^"\n]*"|\w*)\s*\{(?![\'}])',
    "gml": r"(^|\"[ \t])[ \t]*graph\s*\[",
    "dimacs": r"\A(\s*+[c#%].*+)*+\s*p[ \t]+[a-z]+[ \t]+\d+[ \t]+\d+",
    "graph6": r"\A\s*>>(graph|sparse)6<<",
    "adjlist": r"\A#.*\n# GMT ",  # as networkx starts them
    "UCINET's DL": r"\A\s*dl[\s,]+n\w? *=",
    "GDF": r"\A\s*nodedef>",
    "LEDA's format": r"^LEDA\.GRAPH",
    "TSPLIB or SteinLib": r"^(DIMENSION *:|SECTION Graph)",
}
SUFFIXES = (
    {name: name for name in READERS}
    | {"graph": "metis", "paj": "pajek", "g6": "graph6", "s6": "sparse6", "d6": "digraph6"}
    | {name: name.upper() for name in ("dot", "lgl", "tgf", "sif", "tlp", "xgmml", "osm")}
    | dict.fromkeys(["xlsx", "xls", "ods"], "a spreadsheet")
    | dict.fromkeys(["npy", "npz"], "NumPy's binary format")
    | dict.fromkeys(["pkl", "pickle", "gpickle"], "a pickle")
    | {name: f"a {name} file" for name in ("zip", "bz2", "xz", "zst", "tar", "parquet")}
)


def read_graph(
    path: str | os.PathLike[str],
    *,
    weight: str | None = None,
    combine: str | None = None,
    header: bool | None = None,
    columns: Sequence[str | int] | None = None,
    directed: bool | None = None,
    multigraph: bool = False,
    largest_component: bool = False,
    format: str | None = None,
) -> Graph:
    """Read a graph file, which may be gzipped; "-" is standard input.

    Labels are text. Nodes and edges are numbered in the file's order, and their attributes are in
    `node_data` and `edge_data`. Mirrored and repeated rows are merged and self-loops dropped. A
    warning names anything that looks like a slip, such as two labels that differ only in case.

    Args:
        weight: an attribute that must be a number on every edge. Samplers take the same name.
        combine: "sum", "min" or "max" of the numeric attributes of merged rows. Without it, an
            attribute on which they disagree cannot be a weight.
        header: whether an edge list's first row names its columns, where that is not evident.
        columns: the two columns of an edge list that hold the ends, by name or counted from 1.
        directed: whether to keep directions. A file that says it is directed and is not symmetric
            needs True or False; any other is undirected by default.
        multigraph: keep every row as an edge.
        largest_component: drop the other components.
        format: "edges" (also CSV and TSV), "matrix", "mtx", "graphml", "gexf", "gml", "json",
            "pajek", "metis", "dimacs", "graph6", "sparse6" or "adjlist". By default the contents or
            the name tell.
    """
    options = ReadOptions(weight, combine, header, columns, directed, multigraph, format)
    reading = read_file(path, options)
    for doubt in reading.doubts:
        warnings.warn(f"{path}: {doubt}", stacklevel=2)
    return structure.largest_component(reading.graph) if largest_component else reading.graph


def read_file(path: str | os.PathLike[str], options: ReadOptions) -> Reading:
    """The graph of `read_graph`, with an account of how it was read."""
    if not isinstance(path, str | os.PathLike):
        raise InputError(f"expected the name of a file, not {type(path).__name__}")
    if options.format is not None:
        check_choice("format", options.format, [*TABLES, *READERS])
    try:
        return interpret(_listing(_bytes(path), Path(path), options), options)
    except (InputError, RecursionError) as error:
        cause = error if isinstance(error, InputError) else "it is nested too deeply"
        raise InputError(f"{'standard input' if path == '-' else path}: {cause}") from None


def _listing(data: bytes, path: Path, options: ReadOptions) -> Listing:
    start = re.sub(r"\r\n?", "\n", data[: 2**16].decode("ascii", "ignore").replace("\0", ""))
    signed = [name for name, sign in SIGNS.items() if re.search(sign, start, re.I | re.M)]
    suffix = Path(path.name.lower().removesuffix(".gz")).suffix[1:]
    format = options.format or (signed[0] if signed else SUFFIXES.get(suffix, "edges"))
    if format in TABLES:
        return edge_list.read_edges_or_matrix(_text(data), options)
    if format not in READERS:
        raise InputError(f"this is {format}, which is not read: save it as GraphML or as CSV")
    if options.columns:
        raise InputError(f"this is {format}, and only an edge list has columns to name")
    # XML declares its own encoding, which is left to its parser.
    listing = READERS[format](data if format in ("graphml", "gexf") else _text(data))
    return replace(listing, remarks=[f"read as {format}", *listing.remarks])


def _bytes(path: str | os.PathLike[str]) -> bytes:
    try:
        with nullcontext(sys.stdin.buffer) if path == "-" else Path(path).open("rb") as file:
            data = _contents(file, 0 if path == "-" else Path(path).stat().st_size)
        return _contents(gzip.open(io.BytesIO(data))) if data.startswith(b"\x1f\x8b") else data
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise InputError(f"the gzip data is damaged: {error}") from None
    except OSError as error:
        raise InputError(f"cannot read it: {error.strerror}") from None


def _contents(file: Any, size: int = 0) -> bytes:
    """All of a stream, whose size may be known only as it is read."""
    data = io.BytesIO()
    while max(size, data.tell()) <= MAX_BYTES:
        if not data.write(file.read(2**20)):
            return data.getvalue()
    raise InputError(f"it is past the limit of {MAX_BYTES:,} bytes")


def _text(data: bytes) -> str:
    try:
        text = data.decode().replace("\ufeff", "")  # joined files keep a byte-order mark each
    except UnicodeDecodeError as error:
        raise fault(data.count(b"\n", 0, error.start) + 1, NOT_TEXT) from None
    if "\0" in text:
        raise fault(text.count("\n", 0, text.index("\0")) + 1, NOT_TEXT)
    # An accented letter has two encodings, and would otherwise name two nodes.
    return unicodedata.normalize("NFC", text).replace("\r\n", "\n").replace("\r", "\n")
