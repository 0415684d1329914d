"""The CUDA compiler as a whole: random programs, state and totals, memory use and rejections."""

import functools
import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from cuda_programs import RandomProgram
from cuda_support import (
    CHAIN_COUNT,
    Configuration,
    build_kernel,
    find_mismatches,
    make_launcher,
    make_reference,
    wrap_stateless,
)
from jax import lax

from jaxmc.backends.cuda.compiler import kernel as kernel_module
from jaxmc.backends.cuda.compiler.ir import UnsupportedOperation
from jaxmc.backends.cuda.compiler.reductions import MAX_SORT_LENGTH
from jaxmc.backends.cuda.launch import map_chains
from jaxmc.backends.cuda.target import H100

CONFIGURATIONS = [
    Configuration(1),
    Configuration(1, shared_limit=0),
    Configuration(32, "REVERSE"),
    Configuration(32, "SHUFFLED", shared_limit=0),
    Configuration(64, "SERIAL", shared_limit=400),
    Configuration(96, "FORWARD", shared_limit=100),
]


def generate_integers(*shape):
    return np.random.default_rng(shape).integers(-1000, 1000, shape, np.int32)


@pytest.mark.parametrize(("seed", "configuration"), list(enumerate(CONFIGURATIONS)), ids=str)
def test_random_programs_match_jax(cuda_target, seed, configuration):
    program = RandomProgram(seed)
    launch = make_launcher(program, cuda_target, configuration)
    reference = make_reference(program)
    for data_seed in range(5):
        arguments = program.generate_arguments(data_seed)
        assert not find_mismatches(launch(*arguments), reference(*arguments))


def update_state(state, totals, inputs, shared):
    """Read each part of the state after it is overwritten, and add to totals in every context."""
    lattice, left, right, counter, empty = state

    def run_step(step, carry):
        lattice, (histogram, count) = carry
        site = (lattice[step] + shared[step]) % len(lattice)
        lattice = lattice.at[site].add(lattice[site - 1] + inputs)
        histogram = histogram.at[lattice % 11 - 1].add(lattice)
        count = lax.cond(site % 2, lambda x: x, lambda x: x.at[0].add(site.astype(x.dtype)), count)
        return lattice, (histogram, count)

    lattice, totals = lax.fori_loop(0, inputs % 8, run_step, (lattice, totals))
    outputs = lattice, lattice, left[::-1], counter, state[0][:3], inputs, shared
    return (lattice, right[::-1], left, counter + lattice.sum(), empty), totals, outputs


UPDATE_STATE_REFERENCE = make_reference(update_state)


def generate_state_arguments():
    shapes = (100,), (40,), (40,), (), (0,)
    state = tuple(generate_integers(CHAIN_COUNT, *shape) + n for n, shape in enumerate(shapes))
    totals = generate_integers(9), np.array([2**32 - 5], np.uint32)
    return state, totals, generate_integers(CHAIN_COUNT), generate_integers(8)


@pytest.mark.parametrize("configuration", CONFIGURATIONS, ids=str)
def test_state_and_totals_match_jax(cuda_target, configuration):
    arguments = generate_state_arguments()
    actual = make_launcher(update_state, cuda_target, configuration)(*arguments)
    assert not find_mismatches(actual, UPDATE_STATE_REFERENCE(*arguments))


@pytest.mark.parametrize("configuration", CONFIGURATIONS[::3], ids=str)
def test_state_and_totals_compile_with_nvrtc(configuration):
    """Tracing a launch for a real card compiles its source, and needs no card."""
    pytest.importorskip("cuda.bindings")
    arguments = generate_state_arguments()
    lowered = make_launcher(update_state, H100, configuration).lower(*arguments)
    assert ".entry run_chains" in lowered.as_text()


def apply_stencils(x, count):
    for _ in range(count):
        x = 3 * jnp.roll(x, 1) + jnp.roll(x, -1)
    return x


@pytest.mark.parametrize("thread_order", ["FORWARD", "REVERSE", "SHUFFLED"])
def test_removing_barriers_changes_results(cuda_target, monkeypatch, thread_order):
    if not cuda_target.thread_order:
        pytest.skip("only emulation controls the order of threads")
    function = wrap_stateless(functools.partial(apply_stencils, count=3))
    arguments = (), (), [generate_integers(CHAIN_COUNT, 64)], ()
    expected = make_reference(function)(*arguments)
    configuration = Configuration(64, thread_order)
    assert not find_mismatches(
        make_launcher(function, cuda_target, configuration)(*arguments), expected
    )
    monkeypatch.setattr(kernel_module, "insert_barriers", lambda block: None)
    assert find_mismatches(
        make_launcher(function, cuda_target, configuration)(*arguments), expected
    )


def read_in_one_branch(x):
    """Only one branch reads other threads' elements, which are overwritten after it."""

    def run_step(step, carry):
        a, b = carry
        b = lax.switch(step % 3, [lambda: b + 1, lambda: b + a[::-1], lambda: b - 1])
        return 3 * a + b, b

    return [each + 1 for each in lax.fori_loop(0, 6, run_step, (x, x))]


def read_captured_array_first(x):
    """The array is live after its last read in the body, since the next iteration reads it."""
    captured = 3 * x
    return lax.fori_loop(0, 3, lambda step, y: apply_stencils(y + captured[::-1], 4), x)


@pytest.mark.parametrize("function", [read_in_one_branch, read_captured_array_first])
def test_hazards_across_control_flow_are_respected(cuda_target, function):
    arguments = (), (), [generate_integers(CHAIN_COUNT, 64)], ()
    launch = make_launcher(wrap_stateless(function), cuda_target, Configuration(64, "SHUFFLED"))
    expected = make_reference(wrap_stateless(function))(*arguments)
    assert not find_mismatches(launch(*arguments), expected)


def test_long_expressions_do_not_exhaust_the_stack(cuda_target):
    def apply_chain(x):
        for _ in range(150):
            x = jnp.concatenate([(3 * x)[::-1], x[:0] + 1]) + 1
        return x

    arguments = (), (), [generate_integers(CHAIN_COUNT, 40)], ()
    launch = make_launcher(wrap_stateless(apply_chain), cuda_target, Configuration(32, "REVERSE"))
    expected = arguments[2][0]
    for _ in range(150):
        expected = 3 * expected[:, ::-1] + 1
    np.testing.assert_array_equal(launch(*arguments)[2], expected)


def test_stored_stencils_reuse_shared_memory():
    x = generate_integers(1000)
    kernel = build_kernel(functools.partial(apply_stencils, count=30), x, thread_count=128)
    assert x.nbytes <= kernel.shared_bytes < 3 * x.nbytes
    assert kernel.workspace_bytes == 0


def test_arrays_beyond_shared_limit_use_the_workspace():
    x = generate_integers(1000)
    function = functools.partial(apply_stencils, count=30)
    kernel = build_kernel(function, x, thread_count=128, shared_limit=x.nbytes)
    assert x.nbytes <= kernel.shared_bytes < 2 * x.nbytes
    assert x.nbytes <= kernel.workspace_bytes < 2 * x.nbytes


def test_elementwise_code_needs_no_memory_or_barriers():
    def iterate_map(x):
        return lax.fori_loop(0, x[0], lambda step, y: (y * y + step) ^ (y * y >> 3), x) + 1

    kernel = build_kernel(iterate_map, generate_integers(64), thread_count=64)
    assert kernel.shared_bytes == kernel.workspace_bytes == 0
    assert "__syncthreads" not in kernel.source


@pytest.mark.parametrize("thread_count", [1, 32])
@pytest.mark.parametrize(
    "update",
    [
        lambda x, site: x.at[site].set(x[site - 1] + x[site]),
        lambda x, site: x.at[site].add(x[site - 1]),
        lambda x, site: lax.dynamic_update_slice(x, x[:1], [site]),
    ],
    ids=["set", "add", "dynamic_update_slice"],
)
def test_updating_one_element_in_a_loop_does_not_copy_the_array(update, thread_count):
    def run_loop(x):
        return lax.fori_loop(0, x[0], lambda step, y: update(y, y[step]), x) + 1

    x = generate_integers(1000)
    kernel = build_kernel(run_loop, x, thread_count=thread_count)
    assert kernel.shared_bytes + kernel.workspace_bytes < 2 * x.nbytes
    assert len(re.findall(r"PARALLEL_FOR\(i, 1000\)", kernel.source)) == 2  # the input and output


def test_batched_updates_of_one_element_are_not_atomic():
    """Their target may be in a register, which `atomicAdd` cannot address on a GPU."""

    def add_elements(x):
        return jax.vmap(lambda row, index: row.at[index].add(1))(x[:, None], x) + 1

    kernel = build_kernel(add_elements, generate_integers(32), thread_count=32)
    assert "atomicAdd" not in kernel.source


UNSUPPORTED_FUNCTIONS = {
    "eigh": jnp.linalg.eigvalsh,
    "cholesky": jnp.linalg.cholesky,
    "fft": lambda x: jnp.fft.fft(x).real,
    "complex": lambda x: abs(lax.complex(x, x)),
    "f16": lambda x: x.astype("float16"),
    "bf16": lambda x: x.astype("bfloat16"),
    "pure_callback": lambda x: jax.pure_callback(np.sin, jax.typeof(x), x),
    "debug_print": lambda x: lax.fori_loop(0, 2, lambda *_: jax.debug.print("{}", x) or x, x),
    "ApproxTopK": lambda x: lax.approx_max_k(x, 1),
    "rng_bit_generator": lambda x: jax.random.bits(jax.random.key(0, impl="rbg")),
    "sort, on 1,025 elements": lambda x: jnp.sort(jnp.resize(x, MAX_SORT_LENGTH + 1)),
}


@pytest.mark.parametrize("name", UNSUPPORTED_FUNCTIONS)
def test_unsupported_operations_are_named(name):
    with pytest.raises(UnsupportedOperation, match=name):
        build_kernel(UNSUPPORTED_FUNCTIONS[name], np.eye(3, dtype=np.float32), thread_count=32)


def discard_additions(total, x):
    def run_step(step, carry):
        return carry[0].at[step].add(1), carry[1] + step

    return total, lax.fori_loop(0, x[0], run_step, (total, x))[1]


MISUSES_OF_TOTALS = {
    "read": lambda total, x: (total, total[x]),
    "output": lambda total, x: (total, total),
    "arithmetic": lambda total, x: (total + x, x),
    "set": lambda total, x: (total.at[x].set(1), x),
    "max": lambda total, x: (total.at[x].max(1), x),
    "dynamic_update_slice": lambda total, x: (lax.dynamic_update_slice(total, x[:2], x[:1]), x),
    "replace": lambda total, x: (x, x),
    "replace_in_loop": lambda total, x: (lax.fori_loop(0, x[0], lambda *_: x, total), x),
    "replace_in_first_branch": lambda total, x: (lax.cond(x[0], lambda: total, lambda: x), x),
    "replace_in_last_branch": lambda total, x: (lax.cond(x[0], lambda: x, lambda: total), x),
    "discard_additions": discard_additions,
}


@pytest.mark.parametrize("name", MISUSES_OF_TOTALS)
def test_totals_allow_only_additions(name):
    def misuse_total(state, total, x, shared):
        return state, *MISUSES_OF_TOTALS[name](total, x)

    with pytest.raises(UnsupportedOperation, match="an operation on a total"):
        map_chains(misuse_total, (), generate_integers(8), generate_integers(2, 8), target=H100)


def test_float_totals_are_rejected():
    def add_to_total(state, total, x, shared):
        return state, total.at[x].add(1), ()

    with pytest.raises(UnsupportedOperation, match="a total"):
        map_chains(add_to_total, (), np.zeros(8, np.float32), generate_integers(2, 8), target=H100)


@pytest.mark.parametrize("change", [lambda x: jnp.tile(x, 2), jnp.sin], ids=["shape", "dtype"])
def test_state_must_keep_its_shape_and_type(change):
    with pytest.raises(TypeError, match=r"expected \['int32\[8\]'\]"):
        map_chains(lambda x, *_: (change(x), (), ()), generate_integers(2, 8), target=H100)
