"""All that is needed to write a model with local updates. The built-in models use nothing else.

`get(array, site)` and `put(array, site, value)` read and write along an array's first axis, at an
index that is in range, and `put_pair(array, sites, first, second)` writes two entries.
`fold` adds up a short axis, and `bitwise` runs boolean work on eight chains
to a byte. Plain `jax.numpy` gives the same results as these, more slowly.
`uniform`, `normal` and `below` make numbers from the `random` that a move is given.
"""

from jaxmc.chains.bitwise import bitwise, fold
from jaxmc.chains.draws import below, normal, uniform
from jaxmc.chains.indexing import get, put_pair
from jaxmc.chains.indexing import put_site as put
from jaxmc.multicanonical.kernels.flips import BitFlips
from jaxmc.multicanonical.model import LocalUpdate, Model, Move, Random

__all__ = [
    "BitFlips",
    "LocalUpdate",
    "Model",
    "Move",
    "Random",
    "below",
    "bitwise",
    "fold",
    "get",
    "normal",
    "put",
    "put_pair",
    "uniform",
]
