"""GraphML and GML.

networkx's readers lose the file's order and its line numbers, refuse GML with a repeated edge, and
overwrite GraphML edges that share an id.
"""

import html
import re
from collections.abc import Iterator, Sequence
from typing import Any
from unicodedata import normalize
from xml.etree.ElementTree import Element, SubElement, TreeBuilder
from xml.parsers import expat

from jaxmc.errors import InputError
from jaxmc.graphs.readers.listing import Listing, fault, from_records, quoted

DIRECTED = "1", "true", "directed"
GML_KEYWORDS = "directed", "id", "label", "source", "target"


def read_graphml(data: bytes) -> Listing:
    root, lines = parse_xml(data)
    if root.tag != "graphml":
        raise InputError(f"this XML is {quoted(root.tag)}, and only GraphML and GEXF are read")
    graph = only(root.findall("graph"), "GraphML")
    for unsupported in graph.iter("hyperedge"):
        raise fault(lines[unsupported], "a graph cannot have hyperedges")
    keys = root.findall("key")
    names = {key.get("id"): key.get("attr.name") or key.get("id", "") for key in keys}
    # A node may hold a graph, whose edges have a default of their own.
    owner = {edge: inner for inner in graph.iter("graph") for edge in inner.iter("edge")}

    def records(tag: str, *required: str) -> Iterator[tuple[Element, list[str], dict[str, str]]]:
        applying = (key for key in keys if key.get("for", "all").lower() in (tag, "all"))
        defaults = [(key.get("id"), key.findtext("default")) for key in applying]
        for item in graph.iter(tag):
            given = [(x.get("key"), x.text) for x in item.findall("data") if not len(x)]
            values = {names.get(key, str(key)): x.strip() for key, x in defaults + given if x}
            yield item, _required(lines[item], tag, item.attrib, required), values

    nodes = [(lines[node], id, id, values) for node, (id,), values in records("node", "id")]
    edges = []
    for edge, (u, v), values in records("edge", "source", "target"):
        way = edge.get("directed") or owner[edge].get("edgedefault") or graph.get("edgedefault")
        edges.append((lines[edge], u, v, str(way).lower() in DIRECTED, values))
    return from_records(nodes, edges)


def parse_xml(data: bytes) -> tuple[Element, dict[Element, int]]:
    """The document, with its names in lower case and without prefixes, and each element's line."""
    parser, builder, lines = expat.ParserCreate(), TreeBuilder(), {}

    def start(tag: str, attributes: dict[str, str]) -> None:
        attributes = {name.lower(): normalize("NFC", x) for name, x in attributes.items()}
        lines[builder.start(tag.rpartition(":")[2].lower(), attributes)] = parser.CurrentLineNumber

    def refuse_entity(*_: object) -> None:  # they can expand without bound
        raise fault(parser.CurrentLineNumber, "XML entity declarations are not supported")

    parser.StartElementHandler, parser.EndElementHandler = start, builder.end
    parser.CharacterDataHandler, parser.EntityDeclHandler = builder.data, refuse_entity
    try:
        parser.Parse(data, True)
    except expat.ExpatError as error:
        raise fault(error.lineno, f"invalid XML: {expat.ErrorString(error.code)}") from None
    except (LookupError, ValueError) as error:  # the encoding, or an entity
        raise InputError(str(error)) from None
    return builder.close(), lines


def read_gml(text: str) -> Listing:
    root, lines = _parse_gml(text)
    graph, nodes, edges = only(root.findall("graph"), "GML"), [], []
    directed = graph.get("directed", "").lower() in DIRECTED
    for node in graph.findall("node"):
        (id,) = _required(lines[node], "node", node.attrib, ["id"])
        place = {x: at.get(x) for at in node.findall("graphics") for x in "xy" if at.get(x)}
        nodes.append((lines[node], id, node.attrib.pop("label", "") or id, place | node.attrib))
    for edge in graph.findall("edge"):
        u, v = _required(lines[edge], "edge", edge.attrib, ["source", "target"])
        edges.append((lines[edge], u, v, directed, edge.attrib))
    return from_records(nodes, edges)


def _parse_gml(text: str) -> tuple[Element, dict[Element, int]]:
    """The same tree as for XML: each pair of brackets is an element, and its values attributes."""
    opened, lines, line, key = [Element("")], {}, 1, ""
    for token in re.findall(r'#.*|"[^"]*"|[\[\]"\n]|[^\s\[\]"]+', text):
        line += token.count("\n")
        if token[0] in "#\n":
            continue
        if not key and (token[0].isalpha() or token[0] == "_"):
            key = token.lower() if token.lower() in GML_KEYWORDS else token
            continue
        if key and token == "[":
            opened.append(SubElement(opened[-1], key.lower()))
            lines[opened[-1]] = line
        elif key and token not in ('"', "]"):
            # Only entities with their semicolon count: "R&notes" is not "R¬es".
            opened[-1].set(key, re.sub(r"&#?\w+;", lambda x: html.unescape(x[0]), token.strip('"')))
        elif not key and token == "]" and len(opened) > 1:
            opened.pop()
        else:
            raise fault(
                line, f"expected a key and its value, with closed quotes, at {quoted(token)}"
            )
        key = ""
    if len(opened) > 1:
        raise fault(lines[opened[-1]], "this bracket is not closed")
    return opened[0], lines


def _required(line: int, tag: str, values: dict[str, str], names: Sequence[str]) -> list[str]:
    try:
        return [values.pop(name) for name in names]
    except KeyError as error:
        raise fault(line, f"this {tag} has no {error.args[0]}") from None


def only(graphs: list[Any], format: str) -> Any:
    if len(graphs) != 1:
        raise InputError(f"expected one {format} graph, but found {len(graphs)}")
    return graphs[0]
