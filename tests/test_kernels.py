"""What the compiler makes of the hot loops. All of this can be checked without an accelerator."""

import re
from functools import partial

import jax
import numpy as np
import pytest
from support import walkers_of
from user_models import loaded_dice

import jaxmc
from jaxmc import models
from jaxmc.chains import walks
from jaxmc.chains.schedule import Schedule
from jaxmc.chains.streams import streams
from jaxmc.multicanonical.kernels.calls import Call, begin
from jaxmc.multicanonical.kernels.packed import Packed
from jaxmc.paths.cycles import cycles
from jaxmc.paths.routes import routes
from jaxmc.trees.aldous_broder import AldousBroder
from jaxmc.trees.law import tree_law
from jaxmc.trees.network import as_network
from jaxmc.trees.random_walk import RandomWalk
from jaxmc.trees.wilson import Wilson

GRAPH = jaxmc.grid(4)


def walk_kernels(rule, weight=None):
    walk = rule(RandomWalk.on(as_network(tree_law(GRAPH, weight))), np.int32(25), np.int32(0))
    seeds, allowed = streams(0, 0, 128), np.zeros(128, np.int32)
    start, arguments = partial(walks.fresh_pool, width=48), (np.zeros(7777, np.int32), seeds, walk)
    job = jax.eval_shape(start, *arguments)
    step = job, seeds, np.int32(9), allowed, walk
    return (start, arguments), (walks.advance, step), "s32[7777]"


def model_kernels(model, state, kernel=None):
    """A whole call, with its measurements. The kernel's loop in it is fused if `fused` is true."""
    walkers, weights = walkers_of(model, "vmap", kernel=kernel)
    walkers.start(0)
    cells, block = walkers.cells(weights), walkers.gather()
    call = Call(
        *np.int32([9, 4, 4]),
        np.uint32(0),
        walkers.kernel.cursor(0),
        np.int32(128),
        np.int32([0, 1, 2]),
    )
    step = (
        block,
        np.arange(128, dtype=np.int32),
        call,
        walkers.kernel.tables(weights, cells),
        model.params,
    )

    def program(fused, *arguments):
        walkers.schedule = Schedule.choose("native" if fused else "vmap")
        return walkers.program(walkers.kernel, cells, 4)(False, *arguments)

    start = jax.vmap(partial(begin, model), (0, None))
    return (start, (streams(0, 0, 128), model.params)), (program, step), state


def packed_kernels(model):
    return model_kernels(model, None, Packed.if_faster(model))


KERNELS = {
    "wilson": lambda: walk_kernels(Wilson),
    "weighted wilson": lambda: walk_kernels(Wilson, np.arange(1, 41)),
    "aldous-broder": lambda: walk_kernels(AldousBroder),
    "faces": lambda: model_kernels(models.faces(4), "s8[36,128]"),
    "edges": lambda: model_kernels(models.edges(GRAPH, 0, 24), "pred[41,128]"),
    "cycles": lambda: model_kernels(cycles(GRAPH, 0, 24), "pred[41,128]"),
    "routes": lambda: model_kernels(routes(GRAPH, 0, 24), None),  # which rewrites its state
    "ising": lambda: model_kernels(models.ising(5), "s8[25,128]"),
    "queens": lambda: model_kernels(models.queens(7), "s16[7,128]"),
    "sudoku": lambda: model_kernels(models.sudoku(6), "s8[36,128]"),
    "magic": lambda: model_kernels(models.magic(3), "s8[9,128]"),
    "potts": lambda: model_kernels(models.potts(5, q=3), "[25,128]"),
    "packed faces": lambda: packed_kernels(models.faces(16)),
    "packed couplings": lambda: packed_kernels(models.ising(17, np.ones((2, 17, 17)))),
    "own model": lambda: model_kernels(loaded_dice(), None),
}
each_kernel = pytest.mark.parametrize("name", KERNELS)


@each_kernel
@pytest.mark.parametrize("platform", ["cuda", "tpu"])
def test_lowers_for_accelerators_in_32_bits(name, platform):
    start, (kernel, arguments), _ = KERNELS[name]()
    for function, given in start, (partial(kernel, False), arguments):
        leaves, structure = jax.tree.flatten(given)
        flat = jax.jit(lambda *x, f=function, s=structure: jax.tree.leaves(f(*s.unflatten(x))))
        exported = jax.export.export(flat, platforms=[platform])(*leaves)
        assert exported.platforms == (platform,)
        assert all(output.dtype.itemsize <= 4 for output in exported.out_avals)
        assert "f64" not in exported.mlir_module()


@pytest.mark.parametrize("name", [name for name in KERNELS if name != "own model"])
def test_native_loops_are_one_function_and_never_copy_the_state(name):
    _, (kernel, arguments), state = KERNELS[name]()
    schedule, whole = Schedule.choose("native"), kernel.__name__ == "program"
    compiled = (
        schedule.jit(lambda _, *x: kernel(True, *x), False) if whole else schedule.jit(kernel)
    )
    text = compiled.lower(*arguments).compile().as_text()
    loops, entry = text.split("\nENTRY")
    # A model's call has one loop round that function, with a turn for each measurement.
    outer = [x for x in text.split("\n\n") if "to_apply=%whole" in x]
    assert ['xla_cpu_small_call="true"' in x and " while(" not in x for x in outer] == [True]
    assert entry.count(" while(") <= 1
    if state is None:
        return
    assert state in loops
    bodies = [block for block in loops.split("\n\n") if re.match(r"%\S*region", block)]
    assert bodies
    assert not any(re.search(re.escape(state) + r"\S* copy\(", body) for body in bodies)
