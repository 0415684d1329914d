"""Deciding which arrays to store, and which to compute where they are read.

An array is left unstored if each element would be computed once: it has one *access path*, a chain
of index mappings from the statement that finally reads it. Storing costs little otherwise, since
the builder fuses loops of equal extent, and `memory` keeps what one loop alone uses in registers.
"""

from collections import defaultdict
from collections.abc import Hashable

from jaxmc.backends.cuda.compiler.expressions import ELEMENTWISE
from jaxmc.backends.cuda.compiler.ir import Operation, Region, Variable
from jaxmc.backends.cuda.compiler.views import LOADERS

ALIASES = {"constant", "reshape"}  # which generate no code
SLICES = {"dynamic_slice", "slice"}
FREE = {*ALIASES, *SLICES, "broadcast_in_dim", "convert", "iota", "reverse", "transpose"}
SINGLE_PASS = {"dynamic_update_slice", "reduce", "scatter"}  # which read each element once
MAX_INDEX_COST = 4  # operations on iotas and scalars that are cheaper to repeat than to store
MAX_DEPTH = 48  # of an expression tree, which is emitted by recursion
REPEATED = "repeated"  # the path of a reader that evaluates elements more than once


def find_stored_variables(region: Region) -> set[Variable]:
    """Return the outputs of the region's `views` that get a buffer."""
    cheap = _find_index_arithmetic(region)
    paths: defaultdict[Variable, set[Hashable]] = defaultdict(set)
    depths: defaultdict[Variable, int] = defaultdict(int)
    stored = set()
    for position, result in enumerate(region.results):
        paths[result].add(position)

    for operation in reversed(region.operations):
        name, output = operation.name, operation.output
        readers: set[Hashable] = {operation}
        depth = 0
        if name in LOADERS:
            is_recomputed = len(paths[output]) > 1 or REPEATED in paths[output]
            is_costly = name not in FREE and output not in cheap
            is_scalar = output.size == 1 and name not in ALIASES
            if is_scalar or (is_recomputed and is_costly) or depths[output] >= MAX_DEPTH:
                stored.add(output)
            else:
                readers = {REPEATED} if is_recomputed else paths[output]
                depth = depths[output] + 1
        for position, variable in enumerate(operation.uses):
            paths[variable] |= _extend_paths(readers, operation, position)
            depths[variable] = max(depths[variable], depth)
    return stored


def _extend_paths(readers: set[Hashable], operation: Operation, position: int) -> set[Hashable]:
    """Return the paths by which the readers of an operation reach its input at `position`."""
    name = operation.name
    if name in ELEMENTWISE or name == "reshape" or REPEATED in readers:
        return readers
    if name in {"broadcast_in_dim", "gather"}:
        is_repeated = operation.output.size > operation.inputs[position].size
    else:
        is_repeated = name not in LOADERS and name not in SINGLE_PASS
    return {REPEATED} if is_repeated else {(reader, operation, position) for reader in readers}


def _find_index_arithmetic(region: Region) -> set[Variable]:
    """Return the arrays that take a few operations on iotas and scalars, and read no array."""
    costs: dict[Variable, int] = {}
    for operation in region.operations:
        inputs = [each for each in operation.inputs if each.size != 1]
        is_arithmetic = operation.name in ELEMENTWISE and operation.output.dtype.kind != "f"
        if operation.name == "constant" and operation.attributes["value"].size > 1:
            continue
        if (is_arithmetic or operation.name in FREE) and all(each in costs for each in inputs):
            costs[operation.output] = is_arithmetic + sum(costs[each] for each in inputs)
    return {variable for variable, cost in costs.items() if cost <= MAX_INDEX_COST}
