from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from jaxmc.chains.keys import KEYS
from jaxmc.chains.lanes import lanewise
from jaxmc.chains.schedule import Schedule
from jaxmc.local import get, put

TABLE = np.arange(35.0, dtype=np.float32).reshape(7, 5)


def writes(key, x, i):
    pair = jnp.stack([i, i % 2])
    return [
        x.at[i].set(1),
        x.at[i, 2].add(x[0, 0]),
        x.at[:, i].multiply(2),
        x.at[i].set(1, mode="clip"),
        x.at[pair].add(x[:2]),
        x.at[pair, 1].min(0),
        x.at[i, 1:3].max(0),
        x.at[2:4].set(x[0]),
        x.at[jnp.int32(9)].set(0),
        x.at[i].apply(jnp.negative),
        (x > 0).at[i, i].set(True),
        jnp.asarray(TABLE).at[i].set(0),
        jnp.bincount((x.ravel() > 0) + i % 2, length=3),
        lax.dynamic_update_slice(x, -x[:1], (i, i)),
        lax.dynamic_update_slice(x, -x[:2, :2], (i, jnp.int32(1))),
        lax.dynamic_update_slice(x, -x[:2, :2], (9, 1)),
        put(x, jnp.int32(3), x[0]),
    ]


def reads(key, x, i):
    pair = jnp.stack([i, i + 1])
    return [
        x[i],
        x[i, i],
        x[:, pair],
        x[pair, pair],
        x[np.array([[1, 2], [0, 6]])],
        x.at[pair].get(mode="fill", fill_value=7),
        jnp.take_along_axis(x, (x > 0) + i % 2, 1),
        jnp.asarray(TABLE)[i],
        jnp.asarray(TABLE)[pair],
        get(x, jnp.int32(3)),
        lax.dynamic_slice(x, (i, jnp.int32(1)), (2, 3)),
    ]


def arithmetic(key, x, i):
    many = jnp.tile(x.ravel() > -9, 9)  # more than a byte can count
    return [
        *(x.sum(0), x.max(), x.prod(1), x[:0].sum(), jnp.argmin(x), x.cumsum(1)),
        *((x > 0).sum(), (x > 0).sum(1), (x > 0).any(0), (x > 0).mean(), many.sum()),
        *(x.T[::2, ::-1] * i, x[:, None] - x + TABLE, jnp.roll(x, 1), jnp.append(x[0], 1.0)),
        *(jnp.where(i > 0, x, 0), jnp.clip(x, 0, i), jax.nn.relu(x), x @ TABLE.T, jnp.sort(x)),
        lax.cond(i > 0, jnp.sin, jnp.cos, x),
        lax.fori_loop(0, i, lambda _, y: y + 1, x),
        lax.while_loop(lambda c: c[0] < 3, lambda c: (c[0] + 1, c[2], x[c[0], 0]), (0, 0.0, 0.0))[
            1
        ],
        3.0,
    ]


def draws(key, x, i):
    keys = jax.random.split(jax.random.wrap_key_data(jax.random.key_data(key), impl=KEYS), 3)
    return [
        jax.random.randint(keys[0], (2,), 0, 200),
        jax.random.normal(keys[i % 3], (2, 3)),
        jax.vmap(partial(jax.random.bits, shape=(2,)))(keys),
        jax.random.uniform(jax.random.fold_in(key, i)),
        jax.random.permutation(key, 5),
        jax.random.bits(jax.random.key(i)),
    ]


def arguments():
    x = np.random.default_rng(0).normal(size=(7, 5, 19)).astype(np.float32)
    return jax.random.split(jax.random.key(0, impl=KEYS), 19), x, np.arange(-9, 10, dtype=np.int32)


@pytest.mark.parametrize("function", [writes, reads, arithmetic, draws])
def test_lanewise_equals_vmap(function):
    ours, jaxs = (
        jax.jit(each)(*arguments()) for each in (lanewise(function), jax.vmap(function, -1, -1))
    )
    for number, (one, other) in enumerate(zip(ours, jaxs, strict=True)):
        assert (one.shape, one.dtype) == (other.shape, other.dtype), number
        np.testing.assert_allclose(one, other, rtol=1e-5, atol=1e-5, err_msg=str(number))


def test_a_move_at_a_random_place_runs_in_a_fused_loop():
    def nudge(key, x, i):
        return x.at[jax.random.randint(key, (), 0, 7), i].add(1)

    def kernel(fused, x, keys, i):
        return lax.fori_loop(0, 3, lambda _, x: lanewise(nudge)(keys, x, i), x), fused

    keys, x, i = arguments()
    moved, fused = Schedule.choose("native").compile(kernel)(x, keys, i % 5)
    assert fused
    np.testing.assert_allclose((moved - x).sum((0, 1)), 3, rtol=1e-5)
