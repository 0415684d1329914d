"""Random one-chain programs, which exercise fusion, buffer reuse and barrier placement.

Every value is an int32 array, so results must match JAX's to the bit. A program is a function of
its seed alone: each region has a generator of its own, so tracing it again gives the same code.
"""

import math
import random

import jax
import jax.numpy as jnp
import numpy as np
from cuda_support import CHAIN_COUNT
from jax import lax

# Sizes on both sides of the limits for uniform code (4), local arrays (16) and a block (32, 96).
SHAPES = [(), (1,), (3,), (2, 2), (5,), (12,), (3, 4), (32,), (4, 8), (40,), (5, 8), (8, 1), (100,)]
TOTAL_SIZE = 7
MAX_NESTING = 2


def fit_shape(value, shape):
    """Return `value` in `shape`, after truncating or repeating its elements."""
    size = math.prod(shape)
    return jnp.tile(value.ravel(), -(-size // value.size))[:size].reshape(shape)


class RegionGenerator:
    """Traces random operations on `values`, to which it appends their results."""

    def __init__(self, seed, values, shapes, nesting=0):
        self.random = random.Random(seed)
        self.values = list(values)
        self.shapes = shapes
        self.nesting = nesting

    def add_operations(self, count):
        methods = [
            *[self.add_elementwise] * 4,
            *[self.add_view, self.add_scatter, self.add_slice_update] * 2,
            self.add_conversion,
            self.add_gather,
            self.add_reduction,
            self.add_product,
            self.add_sort,
        ]
        if self.nesting < MAX_NESTING:
            methods += [self.add_while, self.add_while, self.add_scan, self.add_switch]
        for _ in range(count):
            self.values += self.random.choice(methods)()

    def choose_value(self, shape=None):
        """Prefer recent values, and those that already have `shape`, which alias their buffer."""
        candidates = [each for each in self.values if each.shape == shape]
        if not candidates or self.random.random() < 0.3:
            candidates = self.values
        value = self.random.choice(candidates[-3:] if self.random.random() < 0.5 else candidates)
        return value if shape is None else fit_shape(value, shape)

    def choose_array(self):
        value = self.choose_value()
        return value if value.ndim else self.choose_value(self.random.choice(SHAPES[1:]))

    def choose_indices(self, shape, length):
        """Return indices of which some are negative, out of bounds or duplicates."""
        return lax.rem(self.choose_value(shape), jnp.int32(length + 2))

    def add_elementwise(self):
        shape = self.random.choice([self.choose_value().shape, self.random.choice(self.shapes)])
        x, y = self.choose_value(shape), self.choose_value(shape)
        variants = [
            lambda: x * 3 + y,
            lambda: (x >> 3) ^ (y + 1),
            lambda: jnp.where(x & 2 > 0, x - 7, y * 5),
            lambda: x - self.choose_value(()),
            lambda: x + jnp.arange(x.size).reshape(shape) * y,
            lambda: x + np.arange(x.size, dtype=np.int32).reshape(shape) ** 2,
        ]
        return [self.random.choice(variants)()]

    def add_conversion(self):
        """Store an intermediate array of another type, since a stencil reads it twice."""
        x = self.choose_array()
        narrow = (x % 101).astype(self.random.choice([bool, "int8", "uint16", "float32"]))
        squared = narrow * narrow
        return [x + (squared + jnp.roll(squared, 1)).astype(jnp.int32)]

    def add_view(self):
        x = self.choose_array()
        length = self.random.randint(1, len(x))
        variants = [
            lambda: x[::-1],
            lambda: x.T,
            lambda: x.ravel(),
            lambda: x[::2],
            lambda: x[:length],
            lambda: jnp.roll(x, length, 0),
            lambda: jnp.roll(x, self.choose_value(()) % 5),
            lambda: jnp.concatenate([x.ravel()[:50], self.choose_value().ravel()[:50]]),
            lambda: lax.pad(x[:20], self.choose_value(()), [(1, 0, 1)] * x.ndim)[:12],
            lambda: lax.dynamic_slice_in_dim(x, self.choose_indices((), len(x)), length),
            lambda: jnp.broadcast_to(self.choose_value(()), x.shape),
        ]
        return [self.random.choice(variants)()]

    def add_gather(self):
        x = self.choose_array()
        shape = self.random.choice([(), (3,), (9,), x.shape[:1]])
        mode = self.random.choice(["clip", "fill"])
        return [x.at[self.choose_indices(shape, len(x))].get(mode=mode)]

    def add_scatter(self):
        x = self.choose_array()
        method = self.random.choice(["set", "add", "add", "multiply", "min", "max"])
        # The result of `set` with duplicate indices is unspecified.
        shape = () if method == "set" else self.random.choice([(), (3,), (9,), x.shape[:1]])
        if x.ndim == 2 and self.random.random() < 0.4:
            indices = self.choose_indices((len(x), *shape), x.shape[1])
            update_row = jax.vmap(lambda row, index, new: getattr(row.at[index], method)(new))
            return [update_row(x, indices, self.choose_value(indices.shape))]
        selection = x.at[self.choose_indices(shape, len(x))]
        return [getattr(selection, method)(self.choose_value(shape + x.shape[1:]))]

    def add_slice_update(self):
        x = self.choose_array()
        update = self.choose_value(tuple(self.random.randint(1, length) for length in x.shape))
        starts = [self.choose_indices((), length) for length in x.shape]
        return [lax.dynamic_update_slice(x, update, starts)]

    def add_reduction(self):
        x = self.choose_array()
        axis = self.random.choice([None, *range(x.ndim)])
        reduced = self.random.choice([jnp.sum, jnp.sum, jnp.max, jnp.argmin, jnp.cumsum])(x, axis)
        return [reduced] if reduced.ndim else [reduced, x - reduced]

    def add_product(self):
        x = self.choose_array()
        return [x @ self.choose_value((x.shape[-1], *self.random.choice([(), (3,)])))]

    def add_sort(self):
        keys = self.choose_array()
        operands = keys % 5, self.choose_value(keys.shape)
        return list(lax.sort(operands, self.random.randrange(keys.ndim)))

    def make_region(self, result_shapes):
        """Return a function of any arrays. It may also capture the values of this region."""
        seed = self.random.getrandbits(32)
        captured = [self.choose_value() for _ in range(2)]

        def trace_region(*arguments):
            inner = RegionGenerator(seed, [*captured, *arguments], self.shapes, self.nesting + 1)
            inner.add_operations(inner.random.randint(0, 5))
            return [inner.choose_result(shape) for shape in result_shapes]

        return trace_region

    def choose_result(self, shape):
        """Return an existing value, or a sum of two, which keeps more of the operations live."""
        value = self.choose_value(shape)
        return value if self.random.random() < 0.6 else value + fit_shape(self.values[-1], shape)

    def choose_carry(self):
        first = self.choose_value()
        shapes = [self.random.choice([first.shape, None]) for _ in range(self.random.randint(0, 3))]
        return [first, *map(self.choose_value, shapes)]

    def add_while(self):
        carry = self.choose_carry()
        body = self.make_region([each.shape for each in carry])
        stop = self.choose_value(()) % 4
        if self.random.random() < 0.5:
            return lax.fori_loop(0, stop, lambda step, values: body(step, *values), carry)
        return lax.while_loop(
            lambda pair: pair[0] < stop + (pair[1][0].sum() & 1),
            lambda pair: (pair[0] + 1, body(pair[0], *pair[1])),
            (jnp.int32(0), carry),
        )[1]

    def add_scan(self):
        carry = self.choose_carry()
        body = self.make_region([self.random.choice([(), (5,)]), *(each.shape for each in carry)])

        def scan_row(values, row):
            output, *values = body(row, *values)
            return values, output

        rows = self.choose_value((3, *self.random.choice([(), (4,), (12,)])))
        carry, outputs = lax.scan(scan_row, carry, rows, reverse=self.random.random() < 0.5)
        return [outputs, *carry]

    def add_switch(self):
        operands = self.choose_carry()
        shapes = [each.shape for each in operands]
        branches = [self.make_region(shapes) for _ in range(self.random.randint(2, 3))]
        return lax.switch(self.choose_value(()) % len(branches), branches, *operands)


class RandomProgram:
    """A function for `map_chains` of about `operation_count` operations, and data for it."""

    def __init__(self, seed, operation_count=14):
        self.seed = seed
        self.operation_count = operation_count
        # Few distinct shapes, so that loops fuse and buffers alias.
        self.shapes = random.Random(seed).sample(SHAPES, 3)

    def __call__(self, state, totals, inputs, shared):
        generator = RegionGenerator(self.seed, [shared, *inputs, *state], self.shapes)
        generator.add_operations(self.operation_count)
        results = generator.values[1 + len(inputs) + len(state) :]
        outputs = [results[-1], *generator.random.sample(results, 2)]
        checksums = [each.ravel() @ jnp.arange(1, each.size + 1) for each in results[::3]]
        indices = generator.choose_indices(generator.random.choice(SHAPES), TOTAL_SIZE)
        totals = totals.at[indices].add(generator.choose_value(indices.shape))
        state = [generator.choose_result(each.shape) for each in state]
        return state, totals, (outputs, checksums)

    def generate_arguments(self, seed):
        rng = np.random.default_rng(seed)

        def generate_array(*shape):
            return rng.integers(-1000, 1000, shape, np.int32)

        state = [generate_array(CHAIN_COUNT, *shape) for shape in (self.shapes[0], *self.shapes)]
        inputs = [generate_array(CHAIN_COUNT, *shape) for shape in self.shapes]
        return state, generate_array(TOTAL_SIZE), inputs, generate_array(*self.shapes[0])
