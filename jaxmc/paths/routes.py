"""Simple paths of a dense graph, among the routes that would be paths if the graph were complete.

A route leads from the source to the target through distinct nodes, whether edges join them or not.
The statistic counts its gaps, the links that are not edges, so the levels grow with the nodes and
not with the edges. A move puts one node elsewhere on the route, or leaves it out.

So that the routes are easy to count, every pair of nodes has as many lanes as the largest bundle of
parallel edges. A pair's first lanes are its edges, and the rest are gaps.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import NDArray

from jaxmc.graphs.graph import Graph
from jaxmc.local import LocalUpdate, Model, Move, Random, get


class Route(NamedTuple):
    """A doubly linked list of nodes. One that is left out is linked to itself."""

    before: Array
    after: Array
    lane: Array  # of the link to the node after


class Hop(NamedTuple):
    tail: Array
    head: Array
    lane: Array


def routes(graph: Graph, source: int, target: int) -> Model:
    """The model of a graph of three nodes or more and no self-loop, with the ends given by number.

    An example is a bit for each edge.
    """
    n = graph.num_nodes
    nodes = np.arange(n, dtype=np.int16)
    inner = np.delete(nodes, [source, target])
    width = graph.arcs.matrix.toarray().astype(np.int16)  # of each pair's bundle
    lanes = int(width.max())
    places = _places(width > 0, target)
    log_offers = np.log([np.bincount(row, minlength=n).clip(1) for row in places], dtype=np.float32)

    def at(table: NDArray[Any], row: Array, column: Array) -> Array:
        return get(table.ravel(), row.astype(jnp.int32) * table.shape[1] + column)

    def gap(link: Hop) -> Array:
        return (link.lane >= at(width, link.tail, link.head)).astype(jnp.int32)

    def draw(tail: Array, head: Array, random: Random) -> Hop:
        """A link in a random lane. If the pair has edges and gaps, each kind is as likely."""
        if lanes == 1:
            return Hop(tail, head, jnp.int16(0))
        bits, edges = random(), at(width, tail, head)
        on_edge = (edges == lanes) | ((edges > 0) & (bits & 1 == 1))
        first, choices = jnp.where(on_edge, 0, edges), jnp.where(on_edge, edges, lanes - edges)
        return Hop(tail, head, first + ((bits >> 1) % jnp.uint32(choices)).astype(jnp.int16))

    def log_rarity(link: Hop) -> Array:
        """Minus the log of the chance that `draw` gives this lane."""
        edges = at(width, link.tail, link.head)
        choices = jnp.where(link.lane < edges, edges, lanes - edges)
        return jnp.log(jnp.where(choices < lanes, 2 * choices, choices).astype(jnp.float32))

    def init(key: Array) -> Route:
        order_key, lane_key = jax.random.split(key)
        order = jnp.r_[source, jax.random.permutation(order_key, inner), target].astype(jnp.int16)
        before, after = (order.at[order].set(jnp.roll(order, shift)) for shift in (1, -1))
        return Route(before, after, jax.random.randint(lane_key, (n,), 0, lanes, jnp.int16))

    def gaps(route: Route) -> Array:
        used = (route.after != nodes) & (nodes != target)
        return (used * gap(Hop(jnp.asarray(nodes), route.after, route.lane))).sum()

    def propose(route: Route, site: Array, random: Random) -> Move:
        def onward(tail: Array) -> Hop:
            lane = get(route.lane, tail) if lanes > 1 else jnp.int16(0)
            return Hop(tail, get(route.after, tail), lane)

        # Take the node out, then put it in after `place`; or leave it out, if that is itself.
        node = get(inner, site)
        place = at(places, node, (random() % places.shape[1]).astype(jnp.int32))
        old_in, old_out = onward(get(route.before, node)), onward(node)
        bypass = draw(old_in.tail, old_out.head, random)
        split = Hop(*map(jnp.where, [place == old_in.tail] * 3, bypass, onward(place)))
        leaves, enters = old_in.tail != node, place != node
        new_in = draw(place, node, random)
        new_out = draw(node, jnp.where(enters, split.head, node), random)

        def gain(cost: Callable[[Hop], Array]) -> Array:
            leaving = cost(bypass) - cost(old_in) - cost(old_out)
            return leaves * leaving + enters * (cost(new_in) + cost(new_out) - cost(split))

        log_ratio = at(log_offers, node, old_in.tail) - at(log_offers, node, place)
        return Move(
            delta=gain(gap),
            allowed=~enters | (split.head != place),  # it can follow only a node on the route
            change=(bypass, new_in, new_out),
            log_ratio=log_ratio + gain(log_rarity) if lanes > 1 else log_ratio,
        )

    def commit(route: Route, site: Array, links: tuple[Hop, ...], accepted: Array) -> Route:
        # Each chain changes other nodes, and masks over them all are faster than scatters.
        for link in links:
            tail, head = accepted & (nodes == link.tail), accepted & (nodes == link.head)
            route = Route(
                jnp.where(head, link.tail, route.before),
                jnp.where(tail, link.head, route.after),
                jnp.where(tail, link.lane, route.lane) if lanes > 1 else route.lane,
            )
        return route

    def describe(route: Any) -> NDArray[np.bool]:
        present = np.zeros(graph.num_edges, bool)
        for tail, (head, lane) in enumerate(zip(route.after, route.lane, strict=True)):
            if tail != target and lane < width[tail, head]:
                present[graph.arcs.joining(tail, head)[lane]] = True
        return present

    return Model(
        init=init,
        propose=LocalUpdate(len(inner), propose, commit),
        statistic=gaps,
        levels=range(n),
        log_size=math.log(sum(math.perm(n - 2, k) * lanes ** (k + 1) for k in range(n - 1))),
        coordinates=None,
        describe=describe,
        name=f"paths among the routes through {n} nodes",
    )


def _places(adjacent: NDArray[np.bool], target: int) -> NDArray[np.int16]:
    """For each node, a list to draw the node before it from: a quarter any, the rest neighbours."""
    others = np.delete(np.arange(len(adjacent), dtype=np.int16), target)
    quarter = 2 << len(adjacent).bit_length()  # a power of two, so that draws are exactly even
    near = adjacent | np.eye(len(adjacent), dtype=bool)
    rows = [np.resize(others[row[others]], 3 * quarter) for row in near]
    return np.array([np.r_[np.resize(others, quarter), row] for row in rows])
