"""Compiling generated source to PTX with NVRTC, and launching that from XLA."""

import ctypes
import re
from collections.abc import Callable, Sequence
from functools import cache, partial
from importlib import resources
from pathlib import Path
from typing import Any

import jax

from jaxmc.backends.cuda.cache import compute_digest, load_or_compute
from jaxmc.backends.cuda.compiler.kernel import KERNEL_NAME
from jaxmc.backends.cuda.target import Launch, Target

HEADERS = "device.cuh", "scalars.cuh"
# Without contraction of multiply-adds, arithmetic rounds the same on every card and in emulation.
OPTIONS = "--std=c++17", "--fmad=false", "--disable-warnings"
# XLA's own custom call for PTX. Unlike `jax.executor.ptx_kernel`, it works within `jax.jit`.
CUSTOM_CALL = "__gpu$xla.gpu.ptx"
# The newest PTX of each CUDA release whose number does not follow from the release's own.
PTX_VERSIONS = {(12, 6): (8, 5), (12, 7): (8, 6), (12, 8): (8, 7), (12, 9): (8, 8)}
CUDA_TO_PTX_MAJOR = -4  # CUDA 13.x has PTX 9.x


def make_call(
    target: Target,
    source: str,
    launch: Launch,
    results: Sequence[jax.ShapeDtypeStruct],
    aliases: dict[int, int],
) -> Callable[..., Any]:
    """Return the JAX function that launches the kernel in `source`."""
    ptx = compile_ptx(target, source)
    escaped = ptx.replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n")
    config = (
        f'{{name = "{KERNEL_NAME}", kernel_type = "ptx", kernel_data = "{escaped}", '
        f"grid_x = {launch.block_count}, grid_y = 1, grid_z = 1, "
        f"block_x = {launch.block_size}, block_y = 1, block_z = 1, "
        f"shared_mem_bytes = {launch.shared_bytes}}}"
    )
    return jax.ffi.ffi_call(
        CUSTOM_CALL,
        results,
        input_output_aliases=aliases,
        custom_call_api_version=2,
        legacy_backend_config=config,
    )


def get_toolchain_digest() -> str:
    """Return a digest of all that decides the PTX, besides the source and the target."""
    from cuda.bindings import nvrtc

    return compute_digest(_read_headers(), OPTIONS, nvrtc.nvrtcVersion()[1:])


def compile_ptx(target: Target, source: str) -> str:
    name = compute_digest(source, target.architecture, get_toolchain_digest())
    ptx = load_or_compute(f"{name}.ptx", partial(_run_nvrtc, source, target.architecture))
    return _limit_version(ptx.decode(), target.driver_version)


def _read_headers() -> list[bytes]:
    directory = resources.files(__package__) / "include"
    return [(directory / name).read_bytes() for name in HEADERS]


@cache
def _load_builtins() -> None:
    """NVRTC opens this library by its name alone, which fails for a wheel that has no RPATH."""
    from cuda.pathfinder import load_nvidia_dynamic_lib

    library = Path(load_nvidia_dynamic_lib("nvrtc").abs_path)
    for path in library.parent.glob("libnvrtc-builtins.so.*"):
        ctypes.CDLL(str(path))


def _run_nvrtc(source: str, architecture: int) -> bytes:
    from cuda.bindings import nvrtc

    _load_builtins()
    # The driver compiles PTX for any later card, so one that NVRTC does not know still works.
    _, supported = nvrtc.nvrtcGetSupportedArchs()
    nearest = max((each for each in supported if each <= architecture), default=architecture)
    options = [each.encode() for each in (*OPTIONS, f"--gpu-architecture=compute_{nearest}")]
    text = f'#include "{HEADERS[0]}"\n{source}'.encode()
    names = [name.encode() for name in HEADERS]
    _, program = nvrtc.nvrtcCreateProgram(text, b"kernel.cu", len(names), _read_headers(), names)
    try:
        (status,) = nvrtc.nvrtcCompileProgram(program, len(options), options)
        if status != nvrtc.nvrtcResult.NVRTC_SUCCESS:
            log = bytearray(nvrtc.nvrtcGetProgramLogSize(program)[1])
            nvrtc.nvrtcGetProgramLog(program, log)
            raise RuntimeError(f"NVRTC failed with {status.name}: {log.decode():.2000}")
        ptx = bytearray(nvrtc.nvrtcGetPTXSize(program)[1])
        nvrtc.nvrtcGetPTX(program, ptx)
    finally:
        nvrtc.nvrtcDestroyProgram(program)
    return bytes(ptx.rstrip(b"\0"))


def _limit_version(ptx: str, driver_version: int) -> str:
    """Declare a version of PTX that the driver accepts.

    pip installs the newest NVRTC, which marks its output with its own version, and an older driver
    rejects that mark. Generated kernels use no instruction of the later minor versions.
    """
    major, minor = driver_version // 1000, driver_version % 1000 // 10
    newest = PTX_VERSIONS.get((major, minor), (major + CUDA_TO_PTX_MAJOR, minor))

    def replace_version(match: re.Match[str]) -> str:
        return ".version {}.{}".format(*min(newest, (int(match[1]), int(match[2]))))

    return re.sub(r"^\.version (\d+)\.(\d+)", replace_version, ptx, count=1, flags=re.MULTILINE)
