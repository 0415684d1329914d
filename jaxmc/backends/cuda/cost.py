"""Estimating what a function costs on a GPU, to choose the threads that a chain gets."""

import math

from jaxmc.backends.cuda.compiler.builder import MAX_UNIFORM_SIZE
from jaxmc.backends.cuda.compiler.fusion import FREE
from jaxmc.backends.cuda.compiler.ir import Operation, Region
from jaxmc.backends.cuda.compiler.program import WARP_SIZE
from jaxmc.backends.cuda.target import Target

MAX_BLOCK_SIZE = 1024
LOOP_TRIP_COUNT = 8  # assumed, since it is seldom known
EXCHANGE_COST = 40  # in instructions, of passing values between threads through shared memory
EXCHANGES = {"convolution", "dot_general", "reduce", "reduce_window", "scatter", "sort"}
MIN_WARP_SPEEDUP = 3.0  # for which a chain is worth 32 times the threads
MIN_DOUBLING_SPEEDUP = 1.6
SATURATING_THREADS = 512  # on a multiprocessor; with more, each runs proportionally slower
RESERVED_BYTES = 1024 + 256  # of shared memory in each block: the driver's, and padding


def count_instructions(region: Region, thread_count: int) -> float:
    """Return roughly how many instructions each of a chain's threads runs."""
    total = 0.0
    for operation in region.operations:
        if operation.name in {"case", "while"}:
            costs = [count_instructions(each, thread_count) for each in operation.regions]
            total += max(costs) if operation.name == "case" else LOOP_TRIP_COUNT * sum(costs)
        elif operation.name not in FREE:
            work = _count_elements(operation)
            is_shared = thread_count > 1 and work > MAX_UNIFORM_SIZE
            total += math.ceil(work / thread_count) if is_shared else work
            total += EXCHANGE_COST * (is_shared and operation.name in EXCHANGES)
    return total


def choose_thread_count(region: Region, scalar_instructions: float) -> int:
    """Return 1, a warp or a larger block: the most threads that the function can use well.

    `scalar_instructions` is what the caller adds to it, which every thread has to run.
    """
    count, cost = 1, scalar_instructions + count_instructions(region, 1)
    candidate, speedup = WARP_SIZE, MIN_WARP_SPEEDUP
    while candidate <= MAX_BLOCK_SIZE:
        candidate_cost = scalar_instructions + count_instructions(region, candidate)
        if candidate_cost * speedup >= cost:
            break
        count, cost = candidate, candidate_cost
        candidate, speedup = 2 * candidate, MIN_DOUBLING_SPEEDUP
    return count


def cover_iterations(iteration_count: int) -> int:
    """Return the smallest block of whole warps that runs a parallel loop in the fewest passes."""
    pass_count = math.ceil(iteration_count / MAX_BLOCK_SIZE)
    return WARP_SIZE * math.ceil(iteration_count / (pass_count * WARP_SIZE))


def count_concurrent_chains(target: Target, thread_count: int, shared_bytes: int) -> int:
    """Return how many chains a card runs about as fast as it runs one."""
    block_size = max(thread_count, WARP_SIZE)
    chains_per_block = block_size // thread_count
    by_memory = target.shared_bytes // (chains_per_block * shared_bytes + RESERVED_BYTES)
    block_count = max(min(SATURATING_THREADS // block_size, by_memory), 1)
    return target.multiprocessor_count * block_count * chains_per_block


def divide_shared_memory(target: Target, thread_count: int, chain_count: int) -> int:
    """Return the bytes that each chain may have, if as many run at once as fill the card."""
    block_size = max(thread_count, WARP_SIZE)
    threads = min(chain_count * thread_count / target.multiprocessor_count, SATURATING_THREADS)
    block_count = math.ceil(threads / block_size)
    block_bytes = target.shared_bytes // block_count - RESERVED_BYTES
    return block_bytes * thread_count // block_size


def _count_elements(operation: Operation) -> int:
    """Return the number of scalar operations."""
    inputs, output = operation.inputs, operation.output
    match operation.name:
        case "dynamic_update_slice":
            return inputs[1].size
        case "scatter":
            return inputs[-1].size
        case "reduce":
            return inputs[0].size
        case "reduce_window":
            return output.size * math.prod(operation.attributes["window_dimensions"])
        case "sort":
            return output.size * output.shape[operation.attributes.get("dimension", -1)]
        case "convolution":
            return output.size * inputs[1].size
        case "dot_general":
            axes = operation.attributes["dot_dimension_numbers"].lhs_contracting_dimensions
            return output.size * math.prod(inputs[0].shape[axis] for axis in axes)
    return output.size
