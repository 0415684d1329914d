"""The hardware that a process may use: its cores, and only the GPU memory that it needs."""

import functools
import os

import jax

PREALLOCATE = "XLA_PYTHON_CLIENT_PREALLOCATE"
MEMORY_VARIABLES = {PREALLOCATE, "XLA_CLIENT_MEM_FRACTION", "XLA_PYTHON_CLIENT_MEM_FRACTION"}


@functools.cache
def initialize_backends() -> None:
    """Start them without reserving three quarters of each GPU, unless the user has a setting.

    This has no effect if the program has already used JAX. The environment is left as it was.
    """
    if not MEMORY_VARIABLES.isdisjoint(os.environ):
        return
    os.environ[PREALLOCATE] = "false"
    try:
        jax.devices()
    finally:
        os.environ.pop(PREALLOCATE, None)


def usable_cores() -> int:
    """The number of cores that this process may run on."""
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1
