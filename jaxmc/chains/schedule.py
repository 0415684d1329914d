"""The three ways to run a step on many chains, and the threads or devices that run it.

Two put one loop around a step that is vmapped over *lanes*, a chain to a lane. `vmap` has thousands
of lanes on each local device. `native` gives each core a few dozen, which fill its vector
registers, and compiles the whole loop to one machine-code function. `cuda` compiles one chain's
loop to a kernel, in which each chain has its own threads; see `jaxmc.backends.cuda`.
"""

import functools
import threading
import warnings
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor, wait
from dataclasses import dataclass, replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.extend.backend import backends
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from jaxmc.backends import SCHEDULES
from jaxmc.backends.cuda.self_test import find_self_test_failure
from jaxmc.backends.cuda.target import (
    CudaUnavailable,
    Target,
    find_device_target,
    find_emulated_target,
    is_emulating,
)
from jaxmc.backends.devices import initialize_backends, usable_cores
from jaxmc.chains.forks import check_not_forked
from jaxmc.chains.fusing import COMPILER_OPTIONS, as_one_function
from jaxmc.chains.indexing import get, put
from jaxmc.errors import InputError, check_choice, check_integer

DEALT, SHARED = PartitionSpec("devices"), PartitionSpec()
KEPT = 32  # compiled functions: enough for all the walks, so that only dropped ones are evicted


@dataclass(frozen=True)
class Schedule:
    """Where chains run and how their loop is compiled. No result depends on it.

    Arrays are either *shared*, the same on all devices, or *dealt*, a part to each.

    Attributes:
        target: what the `cuda` schedule compiles for; None on the others.
    """

    native: bool
    threads: int
    devices: tuple[Any, ...]
    target: Target | None = None

    @classmethod
    def choose(cls, name: str = "auto", threads: int | None = None) -> "Schedule":
        """`auto` is `native` on CPU, `cuda` on a GPU that passes its self-test, or else `vmap`."""
        check_not_forked()
        check_choice("schedule", name, SCHEDULES)
        threads = usable_cores() if threads is None else check_integer("threads", threads, 1, 4096)
        initialize_backends()
        chosen = jax.default_device.value
        devices = [chosen] if isinstance(chosen, jax.Device) else jax.local_devices(backend=chosen)
        platform = devices[0].platform
        if name == "native" or (name == "auto" and platform == "cpu"):
            return cls.host(threads)
        vmap = cls(False, 1, tuple(devices))
        if name == "vmap" or (name == "auto" and platform != "gpu"):
            return vmap
        try:
            if name == "cuda" and is_emulating():
                devices = devices if platform == "cpu" else jax.local_devices(backend="cpu")
                return cls(False, 1, tuple(devices), find_emulated_target())
            target = find_device_target(devices[0])
            if name == "auto" and (failure := find_self_test_failure(target, devices[0])):
                raise CudaUnavailable(failure)
        except CudaUnavailable as error:
            report_cuda_failure(str(error), is_automatic=name == "auto")
            return vmap
        return replace(vmap, target=target)

    @classmethod
    def host(cls, threads: int | None = None) -> "Schedule":
        """`native`, for serial work. If `JAX_PLATFORMS` leaves out the CPU, one device's `vmap`."""
        initialize_backends()
        if "cpu" not in backends():
            return cls(False, 1, (jax.local_devices()[0],))
        return cls(True, threads or usable_cores(), (jax.local_devices(backend="cpu")[0],))

    @property
    def name(self) -> str:
        return "native" if self.native else "cuda" if self.target else "vmap"

    @property
    def backend(self) -> str:
        return self.devices[0].platform

    def put(self, arrays: Any) -> Any:
        """Share a pytree of arrays."""
        return jax.device_put(arrays, self._placed(SHARED))

    def deal(self, parts: list[Any]) -> Any:
        """Give a pytree of arrays to each device."""
        whole = jax.tree.map(lambda *x: np.stack(x), *parts) if self._several else parts[0]
        return jax.device_put(whole, self._placed(DEALT))

    def zeros(self, length: int) -> Array:
        """Deal an int32 array to each device."""
        shape = (len(self.devices), length) if self._several else length
        return jnp.zeros(shape, jnp.int32, device=self._placed(DEALT))

    def collect(self, arrays: Any) -> Any:
        """Each dealt array of a pytree with its parts stacked, in one round trip to the host."""
        fetched = arrays if self.native else jax.device_get(arrays)
        return jax.tree.map(
            lambda x: np.asarray(x) if self._several else np.asarray(x)[None], fetched
        )

    def jit[Result](
        self, kernel: Callable[..., Result], fuse: bool = True, dealt: int = 1
    ) -> Callable[..., Result]:
        """Compile `kernel(fused, state, *others)` to a function of `(state, *others)`.

        The first `dealt` arguments and the result are dealt, and the result reuses the state's
        buffers. On the native schedule the kernel is fused to one function, unless `fuse` is
        false because its operations are large enough to do better without. The compiled code
        lives as long as the function that is returned.
        """
        function: Callable[..., Result] = functools.partial(kernel, False)
        if self.native and fuse:
            function = as_one_function(kernel)
        elif self._several:
            function = self._on_each_device(function, dealt)
        options = None if self.target else COMPILER_OPTIONS.get(self.backend)
        return jax.jit(function, donate_argnums=0, compiler_options=options)

    def spread[Result](
        self, function: Callable[..., Result], dealt: int = 1
    ) -> Callable[..., Result]:
        """A compiled function, for every device to apply to its part of the first arguments."""
        return jax.jit(self._on_each_device(function, dealt)) if self._several else function

    def compile[Result](
        self, kernel: Callable[..., Result], fuse: bool = True, dealt: int = 1
    ) -> Callable[..., Result]:
        """`jit`, remembered for the latest kernels."""
        return _remembered(Schedule.jit, replace(self, threads=1), kernel, fuse, dealt)

    def each[Result](
        self, function: Callable[..., Result], dealt: int = 1
    ) -> Callable[..., Result]:
        """`spread`, remembered for the latest functions."""
        return _remembered(Schedule.spread, self, function, dealt) if self._several else function

    def map[Job, Result](
        self, work: Callable[[Job, threading.Event], Result], jobs: Iterable[Job]
    ) -> list[Result]:
        """Run `work(job, cancelled)` for every job, on the schedule's threads.

        `cancelled` is set after Ctrl-C or an error, and long work should then return early.
        """
        cancelled = threading.Event()
        jobs = list(jobs)
        if self.threads == 1 or len(jobs) == 1:
            return [work(job, cancelled) for job in jobs]
        # Threads do not inherit `with jax.enable_x64():`, which changes what a model traces to.
        wide = jax.enable_x64.value

        def run(job: Job) -> Result:
            with jax.enable_x64(wide):
                return work(job, cancelled)

        futures = [_pool(self.threads).submit(run, job) for job in jobs]
        try:
            return [future.result() for future in futures]
        finally:
            cancelled.set()
            wait([future for future in futures if not future.cancel()])

    @property
    def _several(self) -> bool:
        return len(self.devices) > 1

    def _placed(self, spec: PartitionSpec) -> Any:
        return NamedSharding(self._mesh, spec) if self._several else self.devices[0]

    @property
    def _mesh(self) -> Mesh:
        return Mesh(np.array(self.devices), ("devices",))

    def _on_each_device[Result](
        self, function: Callable[..., Result], dealt: int
    ) -> Callable[..., Result]:
        """Devices never talk to each other: what they find is merged on the host, in 64 bits."""

        def on_one(ours: Any, shared: Any) -> Any:
            result = function(*jax.tree.map(lambda x: x[0], ours), *shared)
            return jax.tree.map(lambda x: x[None], result)

        mapped = jax.shard_map(
            on_one, mesh=self._mesh, in_specs=(DEALT, SHARED), out_specs=DEALT, check_vma=False
        )
        return lambda *arguments: mapped(arguments[:dealt], arguments[dealt:])


def report_cuda_failure(reason: str, is_automatic: bool) -> None:
    """Warn that `auto` uses `vmap` instead, or reject a request for `cuda`."""
    if not is_automatic:
        raise InputError(f"the cuda schedule cannot be used: {reason}")
    warnings.warn(f"using the slower vmap schedule, not cuda: {reason}", stacklevel=1)


@functools.lru_cache(maxsize=2)  # starting threads takes as long as a short round
def _pool(threads: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(threads, "jaxmc")


@functools.lru_cache(maxsize=KEPT)
def _remembered[Result](method: Callable[..., Result], *arguments: Any) -> Result:
    return method(*arguments)


def scatter(native: bool, table: Array, index: Array, value: Array) -> Array:
    """Write each lane's value at its index. Lanes may share an index only if it is never read."""
    if not native:
        return table.at[index.astype(jnp.uint32)].set(value, mode="promise_in_bounds")
    for lane in range(len(index)):  # a native function cannot hold XLA's scatter
        table = put(table, index[lane], value[lane])
    return table


def tally(native: bool, counts: Array, index: Array, flags: Array | None = None) -> Array:
    """Add one at each lane's index, or at that of each lane whose flag is set."""
    index = index.astype(jnp.uint32)
    increments = None if flags is None else flags.astype(counts.dtype)
    if not native:
        return counts.at[index].add(
            1 if increments is None else increments, mode="promise_in_bounds"
        )

    def add(counts: Array, lane: tuple[Array, Array | None]) -> tuple[Array, None]:
        at, increment = lane
        return put(counts, at, get(counts, at) + (1 if increment is None else increment)), None

    return lax.scan(add, counts, (index, increments))[0]
