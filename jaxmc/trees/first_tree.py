"""Tree number 0 of a small graph, by Wilson's algorithm in the interpreter.

A caller who wants one tree of each of many graphs would spend nearly all the time on loading JAX,
pruning, and making the device's tables. This needs none of them. It has a random stream of its
own, and draws tree 0 of large batches too, so that a tree depends on its number alone.
"""

from bisect import bisect
from math import floor
from random import Random

import numpy as np
from numpy.typing import NDArray

from jaxmc.trees.network import Network

SMALL = 4096  # nodes; beyond this, the compiled walk repays its preparation within one tree
PATIENCE = 100  # steps for each node, after which it does so too


def first_tree(network: Network, seed: int) -> tuple[NDArray[np.int32], int] | None:
    """Each node's arc, numbered from 1, and the number of steps. None if the walk is too slow.

    Giving up adds no bias, since how long Wilson's algorithm takes is independent of its tree.
    """
    n, arcs = network.size, network.arcs
    if n > SMALL:
        return None
    first, degree, head = arcs.first.tolist(), arcs.degree.tolist(), arcs.head.data
    ends = _ends(network).data if network.weighted else None
    uniform, exits, in_tree = Random(seed).random, [-1] * n, [False] * n
    in_tree[network.root], steps, most = True, 0, PATIENCE * n
    for start in range(n):
        node = start
        while not in_tree[node]:  # a later exit overwrites an earlier one, which erases the loop
            if ends is None:
                arc = first[node] + floor(uniform() * degree[node])
            else:
                arc = bisect(ends, node + uniform(), first[node], first[node + 1] - 1)
            exits[node], node = arc, head[arc]
            steps += 1
            if steps > most:
                return None
        node = start
        while not in_tree[node]:
            in_tree[node], node = True, head[exits[node]]
    return np.array(exits, np.int32) + 1, steps


def _ends(network: Network) -> NDArray[np.float64]:
    """Where each arc's share ends, when those of node v are laid along [v, v + 1]."""
    arcs, total = network.arcs, np.concatenate([[0], network.probability.cumsum()])
    return total[1:] + (np.arange(network.size) - total[arcs.first[:-1]])[arcs.tail]
