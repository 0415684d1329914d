"""What kernels are compiled for: a GPU, or the emulation of one on the CPU."""

import functools
import os
import shutil
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from jaxmc.errors import check_choice

EMULATION_VARIABLE = "JAXMC_EMULATE_CUDA"
THREAD_ORDERS = {"1": "SERIAL", "forward": "FORWARD", "reverse": "REVERSE", "shuffled": "SHUFFLED"}
DEFAULT_SHARED_BYTES = 48 * 1024  # which every CUDA device has


class CudaUnavailable(Exception):
    """No generated kernel can run here. The message says why."""


@dataclass(frozen=True)
class Target:
    """The properties of a card that its code and its launches depend on.

    Attributes:
        architecture: the compute capability, as in 90 for 9.0.
        shared_bytes: the most shared memory that a block may have.
        driver_version: the newest CUDA that the driver supports, as in 13020 for 13.2.
        thread_order: under emulation, one of `host.h`'s; None on a GPU.
    """

    name: str
    architecture: int
    multiprocessor_count: int
    shared_bytes: int
    driver_version: int
    thread_order: str | None = None


class Launch(NamedTuple):
    """The shape of a launch. `shared_bytes` is for each block."""

    block_count: int
    block_size: int
    threads_per_chain: int
    shared_bytes: int


H100 = Target("NVIDIA H100 80GB HBM3", 90, 132, 227 * 1024, 13000)


def is_emulating() -> bool:
    return os.environ.get(EMULATION_VARIABLE, "") not in {"", "0"}


def find_emulated_target() -> Target:
    """Return the emulation of an H100 that the environment asks for."""
    setting = check_choice(EMULATION_VARIABLE, os.environ[EMULATION_VARIABLE], THREAD_ORDERS)
    find_host_compiler()
    return replace(H100, name="emulation", thread_order=THREAD_ORDERS[setting])


def find_host_compiler() -> str:
    name = os.environ.get("CXX") or "c++"
    if (path := shutil.which(name)) is None:
        raise CudaUnavailable(f"emulation needs a C++ compiler, and {name!r} is not on the PATH")
    return path


@functools.cache
def find_device_target(device: Any) -> Target:
    """Return the target for a `jax.Device`."""
    if "cuda" not in device.client.platform_version:
        raise CudaUnavailable(
            f"JAX's device is {device.device_kind}, not an NVIDIA GPU (install jaxmc[cuda], or set "
            f"{EMULATION_VARIABLE}=1 to test on the CPU)"
        )
    try:
        from cuda.bindings import driver, nvrtc

        nvrtc.nvrtcVersion()
        _, driver_version = driver.cuDriverGetVersion()
    except (ImportError, RuntimeError) as error:
        raise CudaUnavailable(f"NVRTC cannot be loaded (install jaxmc[cuda]): {error}") from error
    return Target(
        name=device.device_kind,
        architecture=int(device.compute_capability.replace(".", "")),
        multiprocessor_count=device.core_count,
        shared_bytes=getattr(device, "shared_memory_per_block_optin", DEFAULT_SHARED_BYTES),
        driver_version=driver_version,
    )
