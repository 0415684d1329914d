"""Speed on CPU rests on a tag that is internal to XLA, which a new version might quietly ignore."""

from functools import partial

import jax
import jax.numpy as jnp
import pytest

from jaxmc.chains.fusing import COMPILER_OPTIONS, as_one_function
from jaxmc.chains.indexing import get


def kernel(fused, values, turns):
    """Two loops, since XLA may make one function of a single loop unasked."""
    values = jax.lax.fori_loop(0, turns, lambda i, x: 3 * jnp.roll(x, 1) + i, values)
    return jax.lax.fori_loop(0, values[0], lambda i, x: x[::-1] ^ i, values)


def walks(fused, table, turns):
    """Many independent reads of a large table, which XLA would like to share among threads."""

    def step(_, places):
        return [get(table, place) for place in places]

    ends = jax.lax.fori_loop(0, turns, step, list(table[:12]))
    return jax.lax.fori_loop(0, sum(ends), step, ends)


def object_files(function, size, folder):
    options = COMPILER_OPTIONS["cpu"] | {"xla_dump_to": str(folder)}
    jax.jit(function).lower(jnp.arange(size), 3).compile(options)
    return len(list(folder.glob("*.o")))


@pytest.mark.parametrize(("function", "size"), [(kernel, 2**12), (walks, 2**20)])
def test_the_tag_makes_one_machine_code_function_of_what_would_be_several(function, size, tmp_path):
    assert object_files(as_one_function(function), size, tmp_path / "tagged") == 1
    assert object_files(partial(function, False), size, tmp_path / "plain") > 1
