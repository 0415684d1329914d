"""The kernel for large models of bits, which updates a whole class of sites in 32 chains a word."""

from jaxmc.multicanonical.kernels.packed.annealing import annealed
from jaxmc.multicanonical.kernels.packed.kernel import Packed

__all__ = ["Packed", "annealed"]
