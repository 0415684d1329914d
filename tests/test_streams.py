import jax
import numpy as np
import pytest
from support import fits

import jaxmc
from jaxmc.chains.keys import KEYS, philox
from jaxmc.chains.seeds import resolve_seed
from jaxmc.chains.streams import Stream, high_product, streams


def test_the_generator_is_xoshiro128_plus_plus():
    stream, outputs = Stream(*np.arange(1, 5, dtype=np.uint32)[:, None]), []
    for _ in range(6):
        bits, stream = stream.draw()
        outputs.append(int(bits[0]))
    # The authors' implementation from the state (1, 2, 3, 4), as the rand_xoshiro crate records it.
    assert outputs == [641, 1573767, 3222811527, 3517856514, 836907274, 4247214768]


def test_a_stream_depends_on_the_seed_and_the_chain_alone():
    assert np.array_equal(np.array(streams(7, 0, 9))[:, 5:], streams(7, 5, 4))
    starts = [(0, 0), (1, 0), (2**32, 0), (2**64, 0), (0, 2**32)]
    words = np.hstack([streams(seed, first, 100) for seed, first in starts])
    assert np.unique(words, axis=1).shape[1] == 500


def test_seeds():
    assert resolve_seed(jax.random.key(5)) == resolve_seed(jax.random.PRNGKey(5)) == 5
    assert resolve_seed(np.int64(2**40)) == 2**40
    assert len({resolve_seed(key) for key in jax.random.split(jax.random.key(0), 10)}) == 10
    assert resolve_seed(None) != resolve_seed(None)
    for bad in -1, 1.5, "1", jax.random.split(jax.random.key(0)):
        with pytest.raises(jaxmc.InputError, match="seed"):
            resolve_seed(bad)


def test_high_products_with_and_without_shard_map():
    x, y = np.random.default_rng(0).integers(2**32, size=(2, 1000), dtype=np.uint64)
    mesh, spec = jax.sharding.Mesh(jax.devices()[:1], "x"), jax.P("x")
    for way in high_product, jax.shard_map(high_product, mesh=mesh, in_specs=spec, out_specs=spec):
        assert np.array_equal(jax.jit(way)(np.uint32(x), np.uint32(y)), x * y >> 32)


def test_philox_gives_the_published_answers():
    """Those of Random123, as key, counter and result."""
    for given, answer in [
        ((0, 0, 0), (0xFF1DAE59, 0x6CD10DF2)),
        ((0x13198A2E, 0x243F6A88, 0x85A308D3), (0xDD7CE038, 0xF62A4C12)),
    ]:
        assert tuple(map(int, philox(*np.uint32(given)))) == answer


@pytest.mark.parametrize(
    "derive",
    [
        lambda key: jax.random.split(key, 2),
        lambda key: [jax.random.fold_in(key, i) for i in (0, 1)],
    ],
)
def test_derived_keys_give_independent_uniform_draws(derive):
    keys = derive(jax.random.key(0, impl=KEYS))
    first, second = (jax.random.bits(key, (100, 100), np.uint8).ravel() % 4 for key in keys)
    law = dict.fromkeys(range(16), 1)
    assert fits((4 * first + second).tolist(), law)
    assert not fits((4 * first + first).tolist(), law)
