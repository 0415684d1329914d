"""Files of trees, written a batch at a time, and of edge probabilities.

A .npz file of format 1 has `edges` (count, n - 1), which indexes the rows of `graph_edges`, which
index `labels`. Format 2 adds each tree's `numbers` and `steps`, the `weight` of each edge if there
are any, and `about`: JSON with the rest of the law and with how the trees were drawn.
"""

import json
import os
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import chain
from pathlib import Path
from tempfile import SpooledTemporaryFile
from typing import IO, Any, BinaryIO
from zipfile import BadZipFile, ZipFile, is_zipfile
from zlib import error as BadCompression

import numpy as np
from numpy.lib import format as npy
from numpy.typing import NDArray
from scipy.sparse import csgraph

from jaxmc.errors import InputError, check_integer, check_memory
from jaxmc.files import csv_field, replacing
from jaxmc.graphs.convert import GraphLike, as_graph
from jaxmc.graphs.graph import Graph, pair_keys
from jaxmc.graphs.rooted import adjacency
from jaxmc.trees.batch import Forests, Trees, all_of
from jaxmc.trees.centrality import EdgeProbabilities
from jaxmc.trees.codes import Code
from jaxmc.trees.law import Law, with_cemetery

FORMAT = 2
SPOOLED = 2**24  # bytes of numbers or steps that wait in memory, and not on disk, for the edges


def read_trees(
    path: str | os.PathLike[str],
    graph: GraphLike = None,
    *,
    skip: int = 0,
    count: int | None = None,
) -> Trees:
    """Read the .npz file that `Trees.save` or `jaxmc trees` wrote.

    Args:
        graph: the graph that they are trees of, if its attributes are wanted: a file has none.
        skip, count: read only `count` trees after the first `skip`, of a file too large for memory.
    """
    skip = check_integer("skip", skip, 0)
    count = count if count is None else check_integer("count", count, 0)
    with _opened(Path(path)) as archive:
        names = archive.namelist()
        if "graph_edges.npy" not in names:
            raise InputError("it holds no trees; jaxmc.load reads the results of estimates")
        about = json.loads(_array(archive, "about").item()) if "about.npy" in names else {}
        if about.get("format", 1) > FORMAT:
            raise InputError(f"it is of format {about['format']}, which needs a newer jaxmc")
        graph = _graph(archive, about, graph)
        edges = _part(archive, "edges", skip, count)
        least = -1 if about.get("killed") else 0
        if edges.size and not least <= edges.min() <= edges.max() < graph.num_edges:
            raise ValueError
        if not about:
            code, unknown = Code(graph, _roots(graph, edges[:1]), None), np.full(len(edges), -1)
            return Trees(skip + np.arange(len(edges)), unknown, "", None, "", edges, code)
        numbers, steps = (_part(archive, name, skip, count) for name in ("numbers", "steps"))
        law = _law(graph, about, _array(archive, "weight") if "weight.npy" in names else None)
        if law.living:
            edges = np.where(edges < 0, graph.num_edges + np.arange(graph.num_nodes), edges)
        code = Code(law.graph, np.array(about["roots"]), law)
        drawn = about["method"], int(about["seed"]), about["backend"]
        return (Forests if law.living else Trees)(numbers, steps, *drawn, edges, code)


def holds_trees(path: Path) -> bool:
    """Whether this is a file of trees, and not another kind of .npz file."""
    with _opened(path) as archive:
        return "graph_edges.npy" in archive.namelist()


def save_trees(trees: Trees, path: Path) -> None:
    write = WRITERS.get(path.suffix.lower().removeprefix("."))
    if write is None:
        raise InputError(f"cannot tell the format of {path}: end its name in .npz or .csv")
    with replacing(path) as file:
        write(file, len(trees), (trees[piece] for piece in trees._pieces() or [slice(0)]))


def write_csv(file: BinaryIO, count: int, batches: Iterable[Trees]) -> None:
    """A row `tree,source,target` for each edge of each tree. A forest's root has no target."""
    batches = iter(batches)
    first = next(batches)
    graph, killed = first.graph, isinstance(first, Forests)
    header, fields = _edge_fields(graph, end=b"\n")
    if killed:  # in the order of the edges to the cemetery
        fields = np.r_[fields, _label_fields(graph) + b"," * header.count(b",") + b"\n"]
    file.write(b"tree," + header)
    for batch in chain([first], batches):
        edges = batch._by_pieces(batch._code.edges)
        for number, rows in zip(batch.numbers.tolist(), edges, strict=True):
            file.write((b"%d," % number).join([b"", *fields[rows].tolist()]))


def write_npz(file: BinaryIO, count: int, batches: Iterable[Trees]) -> None:
    """The `count` trees of these batches, in format 2."""
    batches, methods = iter(batches), set()
    first = next(batches)
    graph, law = first.graph, first._code.law
    with (
        ZipFile(file, "w") as archive,
        SpooledTemporaryFile(SPOOLED) as numbers,
        SpooledTemporaryFile(SPOOLED) as steps,
    ):
        with _member(archive, "edges", "<i4", (count, first.edges.shape[1])) as member:
            for batch in chain([first], batches):
                member.write(batch.edges.astype("<i4", copy=False).ravel().data)
                numbers.write(batch.numbers.astype("<i8").data)
                steps.write(batch.steps.astype("<i8").data)
                methods.add(batch.method)
        numbered = all(isinstance(label, int) and abs(label) < 2**63 for label in graph.labels)
        labels = np.array(graph.labels if numbered else list(map(str, graph.labels)))
        arrays: dict[str, NDArray[Any]] = {"graph_edges": graph.edges, "labels": labels}
        if law is not None:  # or they came from a file of format 1, and this is one too
            for name, spool in ("numbers", numbers), ("steps", steps):
                with _member(archive, name, "<i8", (count,)) as member:
                    spool.seek(0)
                    shutil.copyfileobj(spool, member)
            arrays["about"] = np.array(_about(first, law, all_of(methods), labels).encode())
            arrays |= {} if law.weight is None else {"weight": law.values}
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                npy.write_array(member, array, allow_pickle=False)


WRITERS = {"csv": write_csv, "npz": write_npz}


def write_probabilities(file: BinaryIO, result: EdgeProbabilities) -> None:
    """A row `source,target,probability,stderr` for each edge."""
    header, names = _edge_fields(result.graph, end=b",")
    rows = zip(names, result.values.tolist(), result.stderr.tolist(), strict=True)
    file.write(header + b"probability,stderr\n")
    file.writelines(b"%b%.12g,%.3g\n" % row for row in rows)


def _label_fields(graph: Graph) -> NDArray[np.object_]:
    texts = (str(label) if type(label) is int else csv_field(label) for label in graph.labels)
    return np.array([text.encode() for text in texts], object)


def _edge_fields(graph: Graph, end: bytes) -> tuple[bytes, NDArray[np.object_]]:
    """A header, and each edge as CSV fields. Where edges are parallel, the last is its number."""
    labels, (u, v) = _label_fields(graph), graph.edges.T
    if np.diff(np.sort(pair_keys(graph.edges, graph.directed))).all():
        return b"source,target" + end, (labels + b",")[u] + (labels + end)[v]
    rows = [b"%b,%b,%d%b" % (a, b, row, end) for row, (a, b) in enumerate(labels[graph.edges])]
    return b"source,target,edge" + end, np.array(rows, object)


@contextmanager
def _member(archive: ZipFile, name: str, kind: str, shape: tuple[int, ...]) -> Iterator[IO[bytes]]:
    """An array of the archive, whose bytes the caller writes."""
    with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
        npy.write_array_header_1_0(member, {"descr": kind, "fortran_order": False, "shape": shape})
        yield member


def _about(trees: Trees, law: Law, method: str, labels: NDArray[Any]) -> str:
    about = {
        "format": FORMAT,
        "method": method,
        "seed": str(trees.seed),  # as text, since it may have more bits than a reader's numbers
        "backend": trees.backend,
        "directed": trees.graph.directed,
        "logarithmic": law.logarithmic,
        "killed": law.living is not None,
        "roots": trees._code.roots.tolist(),
        "include": law.include,
        "exclude": law.exclude,
        # The array `labels` holds small integers or text, and not tuples or a mixture.
        "labels": None if tuple(labels.tolist()) == trees.graph.labels else trees.graph.labels,
    }
    return json.dumps(about, default=lambda x: x.item() if isinstance(x, np.generic) else str(x))


@contextmanager
def _opened(path: Path) -> Iterator[ZipFile]:
    try:
        with path.open("rb") as file:
            if path.suffix.lower() != ".npz" and not is_zipfile(file):
                raise InputError("only a .npz file of trees can be read back")
            with ZipFile(file) as archive:
                yield archive
    except OSError as error:
        raise InputError(f"{path}: cannot read it: {error.strerror}") from None
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    except (BadZipFile, BadCompression, EOFError, KeyError, TypeError, ValueError):
        raise InputError(f"{path} is damaged, or was not saved by jaxmc") from None


def _array(archive: ZipFile, name: str) -> NDArray[Any]:
    with archive.open(f"{name}.npy") as member:
        return npy.read_array(member, allow_pickle=False)


def _part(archive: ZipFile, name: str, skip: int, count: int | None) -> NDArray[Any]:
    """Some rows of an array of integers, without the memory for the rest."""
    with archive.open(f"{name}.npy") as member:
        npy.read_magic(member)
        (total, *shape), transposed, dtype = npy.read_array_header_1_0(member)
        if transposed or dtype.kind != "i":
            raise ValueError
        count = max(total - skip, 0) if count is None else count
        if skip + count > total:
            raise InputError(f"it holds only {total:,} trees, counted from 0")
        size = int(np.prod(shape)) * dtype.itemsize
        check_memory(count * size, f"{count:,} trees need", "read some with skip and count")
        member.seek(skip * size, os.SEEK_CUR)
        return np.frombuffer(member.read(count * size), dtype).reshape(count, *shape)


def _graph(archive: ZipFile, about: dict[str, Any], given: GraphLike) -> Graph:
    labels = map(_hashable, about.get("labels") or _array(archive, "labels").tolist())
    own = Graph(tuple(labels), _array(archive, "graph_edges"), directed=bool(about.get("directed")))
    if given is None:
        return own
    graph = as_graph(given)
    alike = graph.num_nodes == own.num_nodes and (not about or graph.directed == own.directed)
    if not (alike and np.array_equal(graph.edges, own.edges)):
        raise InputError("it holds trees of another graph, or of this one read another way")
    return graph


def _hashable(label: Any) -> Any:
    return tuple(map(_hashable, label)) if isinstance(label, list) else label


def _law(graph: Graph, about: dict[str, Any], weight: NDArray[Any] | None) -> Law:
    return Law(
        with_cemetery(graph) if about["killed"] else graph,
        None if weight is None else weight.astype(np.float64).tobytes(),
        about["logarithmic"],
        tuple(about["roots"]),
        include=tuple(about["include"]),
        exclude=tuple(about["exclude"]),
        living=graph if about["killed"] else None,
    )


def _roots(graph: Graph, edges: NDArray[Any]) -> NDArray[np.intp]:
    """Roots for a file that names none: those of its arborescences, or each tree's first node."""
    n, ends = graph.num_nodes, graph.edges[edges.ravel()]
    if graph.directed:
        return np.setdiff1d(np.arange(n), ends[:, 0])
    component = csgraph.connected_components(adjacency(n, ends), directed=False)[1]
    return np.unique(component, return_index=True)[1]
