"""Pajek, METIS and DIMACS, which state their sizes and number their nodes from 1."""

import re
from collections.abc import Iterator
from dataclasses import replace
from itertools import dropwhile
from typing import Any

import numpy as np

from jaxmc.errors import InputError
from jaxmc.graphs.graph import check_size, pair_keys
from jaxmc.graphs.readers.listing import (
    NUMBER,
    TEXT,
    Listing,
    distinct,
    fault,
    numbered_lines,
    quoted,
    typed,
)

PAJEK_PARTS = r"\*(network|vertices|matrix|(arcs|edges)(list)?)"
PAJEK_EXTRAS = "*partition", "*vector", "*permutation", "*cluster", "*hierarchy"


def read_pajek(text: str) -> Listing:
    vertices: dict[int, tuple[str, list[str]]] = {}
    rows, n, section, due = list[Any](), 0, "", 0  # `due` counts a matrix's rows still to come
    for line, content in _statements(text, "%#"):
        fields = content.split()
        if section in PAJEK_EXTRAS and fields[0].lower() != "*network":
            continue  # the rest of a project file, where each part has a *Vertices of its own
        if content.startswith("*") and not due:
            section = fields[0].lower()
            if not (section in PAJEK_EXTRAS or re.fullmatch(PAJEK_PARTS, section)):
                raise fault(line, f"unknown section {quoted(fields[0])}")
            if section == "*vertices" and n:
                raise fault(line, "a second network starts here: save each in a file of its own")
            n = _sizes(line, [*fields[1:2], "0"])[0] if section == "*vertices" else n
            due = n * (section == "*matrix")
        elif section == "*vertices":
            parts = re.match(
                r'\S+\s*+(?:"([^"]*)"|([^"]\S*|$))((?:\s+[-+\d.eE]+(?!\S)){0,3})', content
            )
            if not parts:
                raise fault(line, f"the quote in {quoted(content)} is not closed")
            vertices[_node(line, fields[0], n)] = parts[1] or parts[2], parts[3].split()
        elif section == "*matrix":
            if len(fields) != n or not due or not all(map(NUMBER.fullmatch, fields)):
                raise fault(line, f"expected a matrix of {n:,} rows of {n:,} numbers")
            for column in (i for i, value in enumerate(fields) if value.strip("0.,")):
                rows += line, n - due, column, True, fields[column]
            due -= 1
        elif section.startswith(("*arcs", "*edges")):
            # "3:" is the number of a relation, and "[1-3]" the times at which an edge exists.
            fields = content.partition("[")[0].split()[fields[0].endswith(":") :]
            is_list = section.endswith("list")
            if len(fields) < 2 - is_list:
                raise fault(line, f"expected two node numbers, not {quoted(content)}")
            ends, (weight, *_) = (fields, [""]) if is_list else (fields[:2], fields[2:] or [""])
            source, *targets = (_node(line, end, n) for end in ends)
            for target in targets:  # a word in place of the weight starts the drawing's options
                rows += line, source, target, "arcs" in section, "" if weight.isalpha() else weight
    if due:
        raise fault(line, f"the matrix is cut short, after {n - due:,} of its {n:,} rows")

    labels = _names(n)
    places = np.zeros((max((len(place) for _, place in vertices.values()), default=0), n), TEXT)
    for node, (label, place) in vertices.items():
        labels[node], places[: len(place), node] = label or labels[node], place
    labels, remarks = distinct(_names(n), labels) if vertices else (labels, [])
    node_data = dict(zip("xyz", map(typed, places), strict=False))
    return replace(_listing(labels, rows, "1"), node_data=node_data, remarks=remarks)


def read_metis(text: str) -> Listing:
    # A blank line is a node without neighbours.
    body = [(i, row.strip()) for i, row in numbered_lines(text) if not row.lstrip().startswith("%")]
    (top, header), *body = list(dropwhile(lambda row: not row[1], body)) or [(1, "")]
    (n, m), (code, *count) = _sizes(top, header.split()[:2]), header.split()[2:] or ["0"]
    form = re.fullmatch(r"([01])([01])([01]) ?(\d{0,3})", " ".join([code.zfill(3), *count]))
    if not form:
        raise fault(top, "expected a METIS header: nodes, edges and a format such as 011")
    several, weighted = int(form[4] or 1) * int(form[2]), form[3] == "1"
    names = ["size"] * int(form[1])  # of the numbers that open each node's line
    names += ["weight"] if several == 1 else [f"weight {i + 1}" for i in range(several)]
    filled = [(line, row) for line, row in body if row]
    body = filled if len(filled) >= n or any(row for _, row in body[n:]) else body[:n]
    if len(body) != n:
        cause = f"the METIS header gives {n:,} nodes, but {len(body):,} lines follow"
        raise fault(top, f"{cause}; if this is an edge list, pass --format edges")

    degrees, heads, weights, values = [], [], [], []
    for line, row in body:
        fields = row.split()
        own, listed = fields[: len(names)], fields[len(names) :]
        if len(own) < len(names) or len(listed) % (1 + weighted):
            raise fault(line, "a weight that the header promises is missing")
        heads += [_node(line, field, n) for field in listed[:: 1 + weighted]]
        weights += listed[1::2] if weighted else []
        degrees.append(len(listed) // (1 + weighted))
        values += own
    ends = np.column_stack([np.arange(n).repeat(degrees), np.array(heads, int)])
    lines = np.repeat([line for line, _ in body], degrees)
    # Each node must be listed by the nodes that it lists, as often and with the same weights.
    pair, weight = (
        np.unique(x, return_inverse=True)[1] for x in (pair_keys(ends), np.array(weights or [""]))
    )
    edge = np.unique(pair << 32 | weight, return_inverse=True)[1]
    for index in np.flatnonzero(np.bincount(edge, np.sign(ends[:, 1] - ends[:, 0]))[edge])[:1]:
        u, v = ends[index] + 1
        raise fault(int(lines[index]), f"nodes {u} and {v} do not list each other in the same way")
    once = ends[:, 0] <= ends[:, 1]
    _check_count(top, m, int(once.sum()))
    data = {"weight": typed(weights)[once]} if weighted else {}
    node_data = {name: typed(values[i :: len(names)]) for i, name in enumerate(names)}
    return Listing(_names(n), ends[once], lines[once], False, data, node_data)


def read_dimacs(text: str) -> Listing:
    statements = _statements(text, "cC%#")
    top, problem = next(statements, (1, ""))
    if not problem.lower().startswith("p"):
        raise fault(top, "expected a DIMACS problem line, such as 'p edge 5 7'")
    n, m = _sizes(top, problem.split()[2:4])
    rows, question = list[Any](), dict[str, Any]()
    for line, content in statements:
        # The PACE challenges leave out the letter. The path-counting one, ICGCA, adds t and l.
        match ("e " + content if content[0].isdecimal() else content.lower()).split():
            case ["a" | "e" as kind, u, v, *weight] if len(weight) < 2:
                rows += line, _node(line, u, n), _node(line, v, n), kind == "a", "".join(weight)
            case ["t", u, v]:
                question["terminals"] = str(_node(line, u, n) + 1), str(_node(line, v, n) + 1)
            case ["l", length] if length.isdecimal() and len(length) < 20:
                question["max_length"] = int(length)
            case [kind, *_] if kind not in ("n", "v"):
                raise fault(
                    line, f"expected 'a' or 'e', two nodes and a weight, not {quoted(content)}"
                )
    listing = _listing(_names(n), rows, "")
    # Colouring benchmarks that list both directions differ on whether to count both.
    if len(listing.ends) != 2 * m or np.any(listing.one_way):
        _check_count(top, m, len(listing.ends))
    return replace(listing, graph_data=question)


def _listing(labels: list[str], rows: list[Any], default_weight: str) -> Listing:
    """`rows` is flat, to spare memory: a line, two ends, whether it is an arc, a weight, and on."""
    lines, tails, heads, one_way, weights = (rows[i::5] for i in range(5))
    data = {"weight": typed([x or default_weight for x in weights])} if any(weights) else {}
    return Listing(labels, np.array([tails, heads], np.int32).T, lines, np.array(one_way), data)


def _statements(text: str, comment_marks: str) -> Iterator[tuple[int, str]]:
    for line, content in numbered_lines(text):
        if (content := content.strip()) and content[0] not in comment_marks:
            yield line, content


def _names(n: int) -> list[str]:
    return [str(node) for node in range(1, n + 1)]


def _sizes(line: int, fields: list[str]) -> tuple[int, int]:
    if not re.fullmatch(r"\d{1,99} \d{1,99}", " ".join(fields)):
        raise fault(line, "expected the size of the graph in whole numbers")
    nodes, edges = map(int, fields)
    try:
        check_size(nodes, edges)
    except InputError as error:
        raise fault(line, str(error)) from None
    return nodes, edges


def _node(line: int, text: str, n: int) -> int:
    """A node's number, counted from 0."""
    if not (text.isdecimal() and len(text) < 20 and 1 <= (node := int(text)) <= n):
        raise fault(line, f"expected a node number from 1 to {n:,}, not {quoted(text)}")
    return node - 1


def _check_count(line: int, promised: int, found: int) -> None:
    if promised != found:
        raise fault(line, f"the header gives {promised:,} edges, but the file lists {found:,}")
