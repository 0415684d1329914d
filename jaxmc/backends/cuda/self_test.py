"""Checking generated kernels against `jax.vmap` on a card, before `auto` relies on them."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

import jaxmc
from jaxmc.backends.cuda import nvrtc
from jaxmc.backends.cuda.cache import compute_digest, load_or_compute
from jaxmc.backends.cuda.launch import map_chains
from jaxmc.backends.cuda.target import DEFAULT_SHARED_BYTES, CudaUnavailable, Target

CHAIN_COUNT = 256
BIN_COUNT = 16
STEP_COUNT = 24
# By threads for each chain, the words of its state. A block of either needs more shared memory
# than a launch gets by default, if the card has that much.
STATE_SIZES = {1: DEFAULT_SHARED_BYTES // 100, 96: DEFAULT_SHARED_BYTES // 7}


@functools.cache
def find_self_test_failure(target: Target, device: Any) -> str | None:
    """Return why the kernels cannot be trusted on this device, or None if they can.

    A pass is kept on disk for the card, its driver and the versions of the software.
    """
    toolchain = None if target.thread_order else nvrtc.get_toolchain_digest()
    name = compute_digest(target, toolchain, jax.__version__, jaxmc.__version__)
    try:
        load_or_compute(f"{name}.passed", functools.partial(_run_self_test, target, device))
    except Exception as error:  # whatever the driver, NVRTC or XLA raises, `vmap` may still work
        cause = str(error).strip().partition("\n")[0]
        return f"the self-test failed on {target.name}: {cause:.300}"
    return None


def _run_self_test(target: Target, device: Any) -> bytes:
    generator = np.random.default_rng(0)
    for thread_count, size in STATE_SIZES.items():
        words = generator.integers(2**32, size=(CHAIN_COUNT, size), dtype=np.uint32)
        compare = jax.jit(functools.partial(_compare_schedules, target, thread_count))
        if not compare(jax.device_put(words, device)):
            raise CudaUnavailable(f"with {thread_count} threads a chain, its result is not vmap's")
    return b"passed"


def _compare_schedules(target: Target, thread_count: int, words: Array) -> Array:
    zeros = jnp.zeros(BIN_COUNT, jnp.int32)
    actual = map_chains(_mix_words, words, zeros, target=target, thread_count=thread_count)
    state, counts, output = jax.vmap(lambda row: _mix_words(row, zeros, (), ()))(words)
    expected = state, counts.sum(0, dtype=jnp.int32), output
    return jnp.stack(jax.tree.map(jnp.array_equal, actual, expected)).all()


def _mix_words(words: Array, counts: Array, inputs: Any, shared: Any) -> tuple[Array, Array, Array]:
    """A loop with a stencil, a reduction, an update at a computed index and a histogram."""

    def take_step(_: Array, carry: tuple[Array, Array]) -> tuple[Array, Array]:
        words, counts = carry
        words = words * 5 + (jnp.roll(words, 37) >> 3)
        total = words.sum(dtype=jnp.uint32)
        return words.at[total % len(words)].set(total), counts.at[total % BIN_COUNT].add(1)

    words, counts = lax.fori_loop(0, STEP_COUNT, take_step, (words, counts))
    return words, counts, words.max().astype(jnp.float32) * 0.3
