"""`jax.vmap` with the chains last in every array, so that each operation is a vector across them.

JAX's batching rules move the mapped axis to the front as they please, turn a write of one entry
into a scatter, and interleave the two words of keys. XLA:CPU runs all three a number at a time, and
cannot put a scatter in a fused loop. So `lanewise` traces a function for one chain and batches the
common operations itself. Any other goes to `jax.vmap`, which gives the same result more slowly.
"""

import inspect
import math
import re
from collections.abc import Callable, Sequence
from functools import partial
from operator import itemgetter
from typing import Any, NamedTuple, cast

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.extend.core import Jaxpr, JaxprEqn

from jaxmc.chains import keys
from jaxmc.chains.bitwise import fold
from jaxmc.chains.fusing import stored
from jaxmc.chains.jaxprs import interpret

ELEMENTWISE = re.compile(
    "a?(sin|cos|tan)h?|atan2|exp2?|expm1|log(1p|istic)?|erf(c|_inv)?|lgamma|(r?sq|cb)rt|square|"
    "(integer_)?pow|add|sub|mul(hi)?|div|rem|neg|abs|sign|min|max|clamp|floor|ceil|round|is_finite|"
    "eq|ne|[gl][et]|and|x?or|not|shift_.*|population_count|clz|select_n|convert_element_type|copy"
)
COMBINE: dict[str, Callable[[Array, Array], Array]] = {
    "reduce_sum": lax.add,
    "reduce_prod": lax.mul,
    "reduce_min": lax.min,
    "reduce_max": lax.max,
    "reduce_and": lax.bitwise_and,
    "reduce_or": lax.bitwise_or,
    "scatter": lambda old, new: new,
    "scatter-add": jnp.add,
    "scatter-sub": lax.sub,
    "scatter-mul": jnp.multiply,
    "scatter-min": lax.min,
    "scatter-max": lax.max,
}
CALLED = {"jit": "jaxpr", "custom_jvp_call": "call_jaxpr", "custom_vjp_call": "call_jaxpr"}
MOST_WRITES = 8  # in one scatter: each is a comparison at every entry


class Lanes(NamedTuple):
    """A value that differs between chains: one array, or the two words of `keys.KEYS`."""

    parts: tuple[Array, ...]
    flags: Array | None = None  # the booleans that it was converted from, which add up faster

    @classmethod
    def of(cls, array: Array) -> "Lanes":
        if (
            jnp.issubdtype(array.dtype, jax.dtypes.prng_key)
            and jax.random.key_impl(array) == keys.KEYS
        ):
            return cls(tuple(jnp.unstack(jax.random.key_data(array), axis=-1)))
        return cls((array,))

    @property
    def array(self) -> Array:
        if len(self.parts) == 1:
            return self.parts[0]
        return jax.random.wrap_key_data(jnp.stack(self.parts, -1), impl=keys.KEYS)

    def map(self, function: Callable[[Array], Array]) -> "Lanes":
        return Lanes(tuple(map(function, self.parts)))


def lanewise(function: Callable[..., Any]) -> Callable[..., Any]:
    """`jax.vmap(function, in_axes=-1, out_axes=-1)`, but for the order of floating-point sums."""

    def mapped(*arguments: Any) -> Any:
        leaves = jax.tree.leaves(arguments)
        if leaves[0].shape[-1] == 1:  # a CUDA thread's one chain, which gains nothing by the rules
            unbatched = function(*jax.tree.map(lambda x: x.squeeze(-1), arguments))
            return jax.tree.map(lambda x: jnp.expand_dims(x, -1), unbatched)
        one = jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape[:-1], x.dtype), arguments)
        jaxpr, result = jax.make_jaxpr(function, return_shape=True)(*one)
        batch = _Batch(leaves[0].shape[-1])
        values = batch.run(jaxpr, [Lanes.of(leaf) for leaf in leaves])
        return jax.tree.unflatten(jax.tree.structure(result), map(batch.spread, values))

    return mapped


class _Batch:
    """Evaluates a jaxpr on `Lanes`, and on plain arrays, which all chains share.

    A method named after a primitive is its rule. It returns None for a case that it leaves to JAX.
    """

    def __init__(self, width: int) -> None:
        self.width = width

    def run(self, closed: Jaxpr, arguments: Sequence[Any]) -> list[Any]:
        return interpret(closed, arguments, self.apply)

    def apply(self, equation: JaxprEqn, values: list[Any]) -> list[Any]:
        primitive, params, name = equation.primitive, equation.params, equation.primitive.name
        if name in CALLED:
            return self.run(params[CALLED[name]], values)

        def bind(*arrays: Any) -> list[Any]:
            result = primitive.bind(*arrays, **params)
            return result if primitive.multiple_results else [result]

        axes = [-1 if isinstance(value, Lanes) else None for value in values]
        if not any(axes):
            return bind(*values)
        result = None
        if name == "convert_element_type" and values[0].array.dtype == bool:
            result = Lanes((bind(values[0].array)[0],), flags=values[0].array)
        elif ELEMENTWISE.fullmatch(name):
            shape = cast(Any, equation.outvars[0].aval).shape
            result = bind(*(self.spread(value, shape) for value in values))[0]
        elif name in ("concatenate", "stack"):
            result = bind(*map(self.spread, values))[0]
        elif name in COMBINE:
            rule: Any = self._reduce if name.startswith("reduce") else self._scatter
            result = rule(COMBINE[name], *values, **params)
        elif hasattr(self, f"on_{name}"):
            result = _by_rule(getattr(self, f"on_{name}"), values, params)
        if isinstance(result, list):
            return result
        if result is not None:
            return [result if isinstance(result, Lanes) else Lanes.of(result)]
        arrays = (value.array if isinstance(value, Lanes) else value for value in values)
        return list(map(Lanes.of, jax.vmap(bind, axes, -1)(*arrays)))

    def spread(self, value: Any, shape: tuple[int, ...] | None = None) -> Array:
        """`value` with an axis for the chains, and broadcast to `shape` before that."""
        array = value.array if isinstance(value, Lanes) else jnp.asarray(value)[..., None]
        full = *(array.shape[:-1] if shape is None else shape), self.width
        return jnp.broadcast_to(_once(array, full) if isinstance(value, Lanes) else array, full)

    # Changes of shape.

    def on_broadcast_in_dim(
        self, x: Lanes, *, shape: Any, broadcast_dimensions: Any, **_: Any
    ) -> Lanes:
        axes = *broadcast_dimensions, len(shape)
        full = *shape, self.width
        return x.map(lambda part: lax.broadcast_in_dim(_once(part, full), full, axes))

    def on_reshape(self, x: Lanes, *, new_sizes: Any, dimensions: Any, **_: Any) -> Lanes | None:
        return None if dimensions else x.map(lambda part: part.reshape(*new_sizes, self.width))

    def on_squeeze(self, x: Lanes, *, dimensions: Any) -> Lanes:
        return x.map(lambda part: lax.squeeze(part, dimensions))

    def on_transpose(self, x: Lanes, *, permutation: Any) -> Lanes:
        return x.map(lambda part: part.transpose(*permutation, len(permutation)))

    def on_slice(self, x: Lanes, *, start_indices: Any, limit_indices: Any, strides: Any) -> Lanes:
        bounds = (*start_indices, 0), (*limit_indices, self.width), strides and (*strides, 1)
        return x.map(lambda part: lax.slice(part, *bounds))

    def _reduce(self, combine: Any, x: Lanes, *, axes: Any, **_: Any) -> Array | None:
        if not x.array.size:
            return None
        flags = x.flags if combine is lax.add else None
        rows = jnp.moveaxis(x.array if flags is None else flags, axes, range(len(axes)))
        rows = rows.reshape(-1, *rows.shape[len(axes) :])
        return stored(fold(combine, rows) if flags is None else _count(rows)).astype(x.array.dtype)

    # Reading and writing entries.

    def on_dynamic_slice(self, x: Any, *starts: Any, slice_sizes: Any) -> Any:
        if not any(isinstance(start, Lanes) for start in starts):
            corner, sizes = [*starts, jnp.zeros_like(starts[0])], (*slice_sizes, self.width)
            return x.map(
                lambda part: lax.dynamic_slice(part, corner, sizes, allow_negative_indices=False)
            )
        axes = tuple(range(len(starts)))
        return self.on_gather(
            x,
            Lanes((jnp.stack(list(map(self.spread, starts))),)),
            dimension_numbers=lax.GatherDimensionNumbers(axes, (), axes),
            slice_sizes=slice_sizes,
            mode="clip",
        )

    def on_gather(
        self, x: Any, at: Any, *, dimension_numbers: Any, slice_sizes: Any, mode: Any, **params: Any
    ) -> Array:
        numbers, own = dimension_numbers, isinstance(x, Lanes)
        table = x.array if own else x
        if not isinstance(at, Lanes):
            last = len(numbers.offset_dims) + np.ndim(at) - 1
            numbers = numbers._replace(offset_dims=(*numbers.offset_dims, last))
            slice_sizes = *slice_sizes, self.width
        else:
            at = jnp.swapaxes(at.array, -1, -2)
            if own:
                numbers = numbers._replace(
                    operand_batching_dims=(*numbers.operand_batching_dims, table.ndim - 1),
                    start_indices_batching_dims=(*numbers.start_indices_batching_dims, at.ndim - 2),
                )
                slice_sizes = *slice_sizes, 1
        fill = params.get("fill_value")
        return lax.gather(table, at, numbers, slice_sizes, mode=mode, fill_value=fill)

    def on_dynamic_update_slice(self, x: Any, new: Any, *starts: Any) -> Array | None:
        old, new = self.spread(x), self.spread(new)
        corner = {axis: i for axis, i in enumerate(starts) if old.shape[axis] > new.shape[axis]}
        return self._write(COMBINE["scatter"], old, corner, new, clip=True)

    def _scatter(
        self,
        combine: Any,
        x: Any,
        at: Any,
        new: Any,
        *,
        dimension_numbers: Any,
        mode: Any,
        **params: Any,
    ) -> Array | None:
        numbers, array, new = dimension_numbers, self.spread(x), self.spread(new)
        rows = [axis for axis in range(new.ndim - 1) if axis not in numbers.update_window_dims]
        count = math.prod(new.shape[axis] for axis in rows)
        applies = combine is COMBINE["scatter"] and params["update_jaxpr"] is not None  # .at.apply
        if numbers.operand_batching_dims or not 0 < count <= MOST_WRITES or applies:
            return None
        new = jnp.moveaxis(new, rows, range(len(rows)))
        for row in np.ndindex(new.shape[: len(rows)]):
            axes = enumerate(numbers.scatter_dims_to_operand_dims)
            corner = {axis: _each(at, itemgetter((*row, k))) for k, axis in axes}
            window = jnp.expand_dims(new[row], numbers.inserted_window_dims)
            written = self._write(
                combine, array, corner, window, mode == lax.GatherScatterMode.CLIP
            )
            if written is None:
                return None
            array = written
        return array

    def _write(
        self, combine: Any, old: Array, corner: dict[int, Any], new: Array, clip: bool
    ) -> Array | None:
        """Combine a window with `new`. One out of bounds is moved back if `clip`, else dropped."""
        room = np.subtract(old.shape, new.shape).tolist()
        corner = {axis: _each(i, lambda i: jnp.asarray(i, int)) for axis, i in corner.items()}
        if clip:
            corner = {k: _each(i, partial(jnp.clip, min=0, max=room[k])) for k, i in corner.items()}
        if not any(isinstance(start, Lanes) for start in corner.values()):
            starts = [corner.get(axis, jnp.asarray(0, int)) for axis in range(old.ndim)]
            inside = jnp.bool(True)
            for axis, start in corner.items():
                inside &= (start >= 0) & (start <= room[axis])
            window = lax.dynamic_slice(old, starts, new.shape, allow_negative_indices=False)
            new = jnp.where(inside, combine(window, new), window)
            return lax.dynamic_update_slice(old, new, starts, allow_negative_indices=False)
        if new.shape != tuple(1 if axis in corner else size for axis, size in enumerate(old.shape)):
            return None
        here = jnp.bool(True)
        for axis, start in corner.items():
            size, index = old.shape[axis], self.spread(start)
            index = jnp.where((index < 0) | (index > size), size, index).astype(
                np.min_scalar_type(size)
            )
            here &= lax.broadcasted_iota(index.dtype, old.shape, axis) == _once(index, old.shape)
        return jnp.where(
            here, combine(old, jnp.broadcast_to(_once(new, old.shape), old.shape)), old
        )

    def on_while(
        self, *values: Any, cond_jaxpr: Any, cond_nconsts: int, body_jaxpr: Any, body_nconsts: int
    ) -> list[Any]:
        """Turn until all chains are done. JAX would first transpose all that the body reads."""
        for_cond, for_body = values[:cond_nconsts], values[cond_nconsts:][:body_nconsts]
        start = values[cond_nconsts + body_nconsts :]
        own = [isinstance(value, Lanes) for value in start]

        def opened(carry: Sequence[Any]) -> list[Any]:
            return [Lanes.of(x) if each else x for x, each in zip(carry, own, strict=True)]

        def closed(carry: Sequence[Any]) -> list[Any]:
            return [self.spread(x) if each else x for x, each in zip(carry, own, strict=True)]

        def turn(carry: list[Any]) -> list[Any]:
            return self.run(body_jaxpr, [*for_body, *opened(carry)])

        def again(carry: list[Any]) -> Any:
            return self.run(cond_jaxpr, [*for_cond, *opened(carry)])[0]

        def step(carry: list[Any]) -> list[Any]:
            after, going = closed(turn(carry)), again(carry)
            if isinstance(going, Lanes):
                return [jnp.where(going.array, *pair) for pair in zip(after, carry, strict=True)]
            return after

        before = None
        while own != before:  # until no more of the carry comes to differ between chains
            before, (going, *after) = (
                own,
                jax.eval_shape(lambda x: [again(x), *turn(x)], closed(start)),
            )
            own = [
                each or isinstance(x, Lanes) or isinstance(going, Lanes)
                for each, x in zip(own, after, strict=True)
            ]
        return opened(lax.while_loop(lambda x: _any(again(x)), step, closed(start)))

    # Keys.

    def on_random_wrap(self, data: Lanes, *, impl: Any) -> Lanes | None:
        ours = impl.name == keys.NAME
        return Lanes(tuple(jnp.unstack(data.array, axis=-2))) if ours else None

    def on_random_split(self, key: Lanes, *, shape: Any) -> Lanes | None:
        return Lanes(_blocks(key, shape)) if len(key.parts) == 2 else None

    def on_random_bits(
        self, key: Lanes, *, bit_width: int, shape: Any, num_streams: int = 1
    ) -> Array | None:
        if len(key.parts) != 2 or num_streams != 1:
            return None
        # In one loop with the arithmetic that follows it, Philox takes twice as long.
        return stored(keys.bits(_blocks(key, shape), bit_width))


def _by_rule(rule: Callable[..., Any], values: list[Any], params: dict[str, Any]) -> Any:
    """Releases of JAX add parameters. If one is set that the rule does not take, this is None."""
    signature = inspect.signature(rule)
    given = {k: x for k, x in params.items() if x is not None or k in signature.parameters}
    try:
        signature.bind(*values, **given)
    except TypeError:
        return None
    return rule(*values, **given)


def _count(flags: Array) -> Array:
    """Add up rows of booleans in the narrowest type. Converting them in pieces saves a pass."""
    size, kind = math.ceil(len(flags) / 8), np.min_scalar_type(len(flags))
    *pieces, last = (flags[i : i + size].astype(kind) for i in range(0, len(flags), size))
    if len(last) == size:
        return fold(lax.add, sum(pieces, last))
    return fold(lax.add, sum(pieces[1:], pieces[0])) + fold(lax.add, last)


def _blocks(key: Lanes, shape: tuple[int, ...]) -> tuple[Array, Array]:
    words = (_once(word, (*shape, word.size)) for word in key.parts)
    first, second = (jnp.expand_dims(word, range(-1 - len(shape), -1)) for word in words)
    return keys.philox(first, second, keys.counters(shape)[..., None])


def _any(flag: Any) -> Array:
    return flag.array.any() if isinstance(flag, Lanes) else flag


def _each(value: Any, function: Callable[[Any], Any]) -> Any:
    return value.map(function) if isinstance(value, Lanes) else function(value)


def _once(array: Array, shape: Sequence[int]) -> Array:
    """`array`, which is about to be broadcast. XLA:CPU would compute it again for every copy."""
    return stored(array) if math.prod(shape) > array.size else array
