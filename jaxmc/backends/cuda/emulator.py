"""Building generated source with the host's C++ compiler, and calling that from XLA on the CPU."""

import ctypes
import functools
import subprocess
import tempfile
import threading
from collections.abc import Callable, Sequence
from importlib import resources
from pathlib import Path
from typing import Any

import jax
import numpy as np

from jaxmc.backends.cuda.cache import compute_digest
from jaxmc.backends.cuda.compiler.kernel import KERNEL_NAME
from jaxmc.backends.cuda.target import Launch, Target, find_host_compiler
from jaxmc.backends.devices import usable_cores

OPTIONS = "-std=c++17", "-O2", "-ffp-contract=off", "-w", "-shared", "-fPIC", "-pthread"
HANDLER = f"""
extern "C" XLA_FFI_Error *handle_call(XLA_FFI_CallFrame *frame) {{
  return emulator::launch_kernel<{KERNEL_NAME}>(frame);
}}
"""
_REGISTRATION_LOCK = threading.Lock()


def make_call(
    target: Target,
    source: str,
    launch: Launch,
    results: Sequence[jax.ShapeDtypeStruct],
    aliases: dict[int, int],
) -> Callable[..., Any]:
    """Return the JAX function that emulates a launch of the kernel in `source`."""
    with _REGISTRATION_LOCK:  # XLA rejects a second handler of the same name
        name = _register_kernel(source, target.thread_order)
    call = jax.ffi.ffi_call(name, results, input_output_aliases=aliases)
    worker_count = min(usable_cores(), launch.block_count)
    return functools.partial(call, shape=np.array([*launch, worker_count], np.int64))


@functools.cache
def _register_kernel(source: str, thread_order: str) -> str:
    """Build and load the kernel, and return the name of its custom call."""
    headers = resources.files(__package__) / "include"
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory) / "kernel.so"
        includes = f"-I{headers}", f"-I{jax.ffi.include_dir()}", f"-DTHREAD_ORDER={thread_order}"
        compilation = subprocess.run(
            [find_host_compiler(), *OPTIONS, *includes, "-xc++", "-", "-o", str(path)],
            input=f'#include "host.h"\n{source}{HANDLER}',
            capture_output=True,
            text=True,
        )
        if compilation.returncode:
            raise RuntimeError(f"the C++ compiler failed: {compilation.stderr:.2000}")
        library = ctypes.CDLL(str(path))  # which is never unloaded
    name = f"jaxmc_{compute_digest(source, thread_order)}"
    jax.ffi.register_ffi_target(name, jax.ffi.pycapsule(library.handle_call), platform="cpu")
    return name
