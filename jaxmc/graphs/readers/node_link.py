"""JSON: the node-link form of D3 and networkx, and the adjacency form of GerryChain."""

import json
from collections import Counter
from collections.abc import Iterator
from typing import Any

from jaxmc.errors import InputError
from jaxmc.graphs.readers.listing import Edge, Listing, Node, fault, from_records, quoted

KEYWORDS = {"directed", "nodes", "links", "edges", "adjacency", "id", "source", "target"}


def read_json(text: str) -> Listing:
    try:
        document = json.loads(text, object_pairs_hook=_object)
    except json.JSONDecodeError as error:
        raise fault(error.lineno, f"invalid JSON at column {error.colno}: {error.msg}") from None
    except ValueError as error:
        raise InputError(f"invalid JSON: {error}") from None
    kinds = list({"links", "edges", "adjacency"} & set(document if type(document) is dict else ()))
    if len(kinds) != 1:
        raise InputError('expected an object with "nodes" and "links", "edges" or "adjacency"')
    directed = str(document.get("directed") or False).lower()
    if directed not in ("true", "1", "false", "0"):
        raise InputError(f'"directed" must be true or false, not {quoted(document["directed"])}')
    one_way = directed in ("true", "1")
    nodes = [_node(i, item) for i, item in enumerate(_list(document.get("nodes", []), '"nodes"'))]
    items = _list(document[kinds[0]], f'"{kinds[0]}"')
    if kinds == ["adjacency"]:
        return from_records(nodes, list(_adjacent(nodes, items, one_way)))

    ends = [_take(item, key) for item in items for key in ("source", "target")]
    keys = _keys(ends, nodes)
    if "nodes" not in document:
        nodes = [(0, key, key, {}) for key in dict.fromkeys(keys)]
    rows = zip(keys[::2], keys[1::2], items, strict=True)
    return from_records(nodes, [(0, u, v, one_way, data) for u, v, data in rows])


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """An object with its keywords in lower case, unless one such as a census's "ID" is data."""
    result = dict(pairs)
    if len(result) < len(pairs):
        raise ValueError(f"an object repeats a key among {quoted([key for key, _ in pairs])}")
    for key, _ in pairs:
        if (keyword := key.strip().lower()) in KEYWORDS and keyword not in result:
            result[keyword] = result.pop(key)
    return result


def _node(index: int, item: Any) -> Node:
    """A node without an id is known by its name, or else by its place in the list."""
    if not isinstance(item, dict):
        item = {"id": item}
    if "id" in item:
        key = _text(item.pop("id"))
        return 0, key, key, item
    name = next((item.pop(key) for key in item if key.lower() in ("name", "label")), index)
    return 0, str(index), _text(name), item


def _keys(ends: list[Any], nodes: list[Node]) -> list[str]:
    """Links refer to nodes by id; those of older D3 and networkx, by place; a few, by name."""
    keys = [
        _text(end.get("id", end.get("index")) if isinstance(end, dict) else end) for end in ends
    ]
    by_label = {label: key for _, key, label, _ in nodes}
    if all(type(end) is int and 0 <= end < len(nodes) for end in ends):
        if not any(key.isdecimal() for _, key, _, _ in nodes):
            return [nodes[end][1] for end in ends]
    elif len(by_label) == len(nodes) and all(isinstance(end, str) for end in ends):
        return [by_label.get(key, key) for key in keys]
    return keys


def _adjacent(nodes: list[Node], lists: list[Any], one_way: bool) -> Iterator[Edge]:
    """Undirected lists give each edge from both ends, and a self-loop once. It is yielded once."""
    if len(lists) != len(nodes):
        raise InputError(f'"adjacency" has {len(lists):,} lists for {len(nodes):,} nodes')
    awaited = Counter[tuple[str, str, str]]()
    for (_, u, _, _), items in zip(nodes, lists, strict=True):
        for item in _list(items, f"the adjacency of {quoted(u)}"):
            v, data = _text(_take(item, "id")), repr(sorted(item.items()))
            if awaited[u, v, data]:
                awaited[u, v, data] -= 1
            else:
                awaited[v, u, data] += u != v and not one_way
                yield 0, u, v, one_way, item


def _list(value: Any, what: str) -> list[Any]:
    if not isinstance(value, list):
        raise InputError(f"{what} must be a list, not {quoted(value)}")
    return value


def _take(item: Any, key: str) -> Any:
    if not isinstance(item, dict) or item.get(key) is None:
        raise InputError(f'the edge {quoted(item)} has no "{key}"')
    return item.pop(key)


def _text(value: Any) -> str:
    """networkx saves a tuple as a list."""
    return str(tuple(value) if isinstance(value, list) else value)
