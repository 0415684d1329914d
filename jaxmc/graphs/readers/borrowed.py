"""The formats that networkx reads: GEXF, graph6, sparse6 and adjacency lists.

It is slow to load, so each reader imports it only when called.
"""

import io
import re
from dataclasses import replace
from typing import Any

from jaxmc.errors import InputError
from jaxmc.graphs.graph import check_size
from jaxmc.graphs.readers.listing import Listing, fault, from_records, numbered_lines, quoted
from jaxmc.graphs.readers.markup import only, parse_xml


def read_gexf(data: bytes) -> Listing:
    import networkx as nx

    root, lines = parse_xml(data)  # for its refusals, which name the line
    declared = only(root.findall("graph"), "GEXF")
    ids = {node.get("id") for node in declared.iter("node")}
    for edge in declared.iter("edge"):
        if not {edge.get("source"), edge.get("target")} <= ids:
            raise fault(lines[edge], "an end of this edge is not among the nodes")
    try:
        graph = nx.read_gexf(io.BytesIO(data))
    except (
        nx.NetworkXError,
        SyntaxError,
        KeyError,
        ValueError,
        TypeError,
        AttributeError,
    ) as error:
        raise InputError(f"networkx cannot read this GEXF: {error}") from None
    for _, values in graph.nodes(data=True):
        values |= values.pop("viz", {}).get("position", {})
    for *_, values in graph.edges(data=True):
        values.pop("id", None)
        values.setdefault("weight", 1)  # Gephi leaves that out
    return _listing(graph)


def read_graph6(text: str) -> Listing:
    import networkx as nx

    code = only(re.sub(">>(graph|sparse)6<<", "", text).split(), "graph6 or sparse6").encode()
    try:
        if not re.fullmatch(rb":?[?-~]+", code):
            raise nx.NetworkXError("it may hold only the characters from ? to ~")
        check_size(nx.readwrite.graph6.data_to_n([x - 63 for x in code.lstrip(b":")[:8]])[0], 0)
        return _listing((nx.from_sparse6_bytes if b":" in code else nx.from_graph6_bytes)(code))
    except (nx.NetworkXError, IndexError) as error:
        raise InputError(f"invalid graph6 or sparse6: {error}") from None


def read_adjacency_lists(text: str) -> Listing:
    import networkx as nx

    lines = []
    for number, line in numbered_lines(re.sub(r"(^|\s)#.*|[:,](?!\S)", r"\1", text, flags=re.M)):
        if re.search(r'[,;"(\[{]|->|^\S+:', line):
            raise fault(number, f"expected labels with spaces between them, not {quoted(line)}")
        lines += [line] if line.strip() else []
    graph = nx.parse_adjlist(lines, comments="\n", create_using=nx.MultiDiGraph)
    return replace(_listing(graph), one_way=None)


def _listing(graph: Any) -> Listing:
    nodes = [(0, str(v), str(x.pop("label", None) or v), x) for v, x in graph.nodes(data=True)]
    arcs = graph.is_directed()
    return from_records(nodes, [(0, str(u), str(v), arcs, x) for u, v, x in graph.edges(data=True)])
