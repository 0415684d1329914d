"""Lowering a JAX function to StableHLO, and reading that into the compiler's `ir`."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
from jax.extend.core import Jaxpr, jaxprs_in_params
from jax.interpreters.mlir import make_ir_context
from jaxlib.mlir import ir as mlir
from jaxlib.mlir.dialects import stablehlo

from jaxmc.backends.cuda.compiler.ir import Operation, Region, UnsupportedOperation, Variable

DTYPES = {
    "i1": np.dtype(bool),
    **{f"f{bits}": np.dtype(f"float{bits}") for bits in (32, 64)},
    **{f"i{bits}": np.dtype(f"int{bits}") for bits in (8, 16, 32, 64)},
    **{f"ui{bits}": np.dtype(f"uint{bits}") for bits in (8, 16, 32, 64)},
}
IDENTITIES = {"optimization_barrier", "sharding_constraint"}
REARRANGEMENTS = {"broadcast_in_dim": "broadcast_dimensions", "transpose": "permutation"}
STRUCTURED_ATTRIBUTES = (
    stablehlo.ComparisonDirectionAttr,
    stablehlo.ComparisonTypeAttr,
    stablehlo.ConvDimensionNumbers,
    stablehlo.DotDimensionNumbers,
    stablehlo.GatherDimensionNumbers,
    stablehlo.ScatterDimensionNumbers,
)

type Scope = dict[mlir.Value[Any], Variable]


def lower_function(
    function: Callable[..., Sequence[jax.Array]], arguments: Sequence[jax.ShapeDtypeStruct]
) -> Region:
    """Return the body of a function from arrays to arrays, without its unused operations.

    It goes through `jax.export`, which gives the stable operation set: constants stay in the
    module, and special functions come with a decomposition into arithmetic.
    """
    # The function is for one chain, even if the launch is traced under `shard_map`.
    with jax.sharding.use_abstract_mesh(jax.sharding.AbstractMesh((), ())):
        jitted = jax.jit(function, keep_unused=True)
        _reject_library_calls(jitted.trace(*arguments).jaxpr.jaxpr)
        try:
            exported = jax.export.export(jitted, platforms=["cuda"])(*arguments)
        except (NotImplementedError, ValueError) as error:
            raise UnsupportedOperation(str(error).strip().partition("\n")[0]) from error
    with make_ir_context():
        module = exported.mlir_module(serialized=False)
        functions = {x.name.value: x.regions[0].blocks[0] for x in module.body.operations}
        return _Parser(functions).parse_region(functions["main"], {})


def keep_results(region: Region, count: int) -> Region:
    """Return the part of a region that computes its first `count` results."""
    results = region.results[:count]
    return Region(region.arguments, _drop_dead_operations(region.operations, results), results)


def _reject_library_calls(jaxpr: Jaxpr) -> None:
    """Name the JAX operation that would call the host or a library, and not what it lowers to."""
    for equation in jaxpr.eqns:
        name = equation.primitive.name
        is_linear_algebra = getattr(jax.lax.linalg, f"{name}_p", None) is equation.primitive
        if is_linear_algebra or name.endswith("callback") or name in {"debug_print", "fft"}:
            raise UnsupportedOperation(f"the operation {name}")
        for inner in jaxprs_in_params(equation.params):
            _reject_library_calls(inner)


class _Parser:
    """Converts the blocks of one module, whose `functions` are by name."""

    def __init__(self, functions: dict[str, mlir.Block]) -> None:
        self.functions = functions

    def parse_region(self, block: mlir.Block, outer: Scope) -> Region:
        arguments = [_make_variable(each) for each in block.arguments]
        operations: list[Operation] = []
        results = self._inline_block(block, arguments, outer, operations)
        return Region(arguments, _drop_dead_operations(operations, results), results)

    def _inline_block(
        self, block: mlir.Block, arguments: list[Variable], scope: Scope, into: list[Operation]
    ) -> list[Variable]:
        """Append the operations of `block` to `into`, and return its results."""
        scope.update(zip(block.arguments, arguments, strict=True))
        *body, terminator = (each.operation for each in block.operations)
        for operation in body:
            outputs = self._inline_operation(operation, scope, into)
            scope.update(zip(operation.results, outputs, strict=True))
        return [scope[each] for each in terminator.operands]

    def _inline_operation(
        self, source: mlir.Operation, scope: Scope, into: list[Operation]
    ) -> list[Variable]:
        name = source.name.partition(".")[2]
        inputs = [scope[each] for each in source.operands]
        outputs = [_make_variable(each) for each in source.results]  # which checks their types
        attributes = {key: _convert_attribute(source.attributes[key]) for key in source.attributes}
        if name in IDENTITIES or attributes.get("call_target_name") == "Sharding":
            return inputs
        if callee := attributes.get("callee") or attributes.get("decomposition"):
            return self._inline_block(self.functions[callee], inputs, {}, into)
        if name == "case" and len(source.regions) == 1:  # from `lax.platform_dependent`
            return self._inline_block(source.regions[0].blocks[0], [], scope, into)
        if attributes.get("call_target_name") == "AllocateBuffer":  # from `jnp.empty`
            name = "constant"
            attributes = {"value": np.zeros((), outputs[0].dtype)}
        if name == "custom_call":
            raise UnsupportedOperation(f"the operation {attributes['call_target_name']}")

        regions = [self.parse_region(each.blocks[0], scope) for each in source.regions]
        into.append(_canonicalize(Operation(name, inputs, outputs, attributes, regions)))
        if name == "while":  # an invariant of the loop is still its input afterwards
            body = regions[1]
            carries = zip(inputs, outputs, body.arguments, body.results, strict=True)
            return [first if old is new else last for first, last, old, new in carries]
        return outputs


def _make_variable(value: "mlir.Value[Any]") -> Variable:
    tensor = mlir.RankedTensorType(value.type)
    if (dtype := DTYPES.get(str(tensor.element_type))) is None:
        raise UnsupportedOperation(f"the type {tensor.element_type}")
    return Variable(tuple(tensor.shape), dtype)


def _convert_attribute(attribute: mlir.Attribute) -> Any:
    """Return an attribute as a Python value, or None if it is of a kind that no stage reads."""
    match attribute:
        case mlir.BoolAttr() | mlir.IntegerAttr() | mlir.StringAttr() | mlir.FlatSymbolRefAttr():
            return attribute.value
        case mlir.DenseI64ArrayAttr() | mlir.DenseBoolArrayAttr():
            return tuple(attribute)
        case mlir.DenseElementsAttr():
            element_type = mlir.RankedTensorType(attribute.type).element_type
            return np.array(attribute) if str(element_type) in DTYPES else None
    return next(
        (kind(attribute) for kind in STRUCTURED_ATTRIBUTES if kind.isinstance(attribute)), None
    )


def _canonicalize(operation: Operation) -> Operation:
    """Rewrite an operation that keeps all elements in their order as a reshape."""
    name, outputs = operation.name, operation.outputs
    if name == "get_dimension_size":
        size = operation.inputs[0].shape[operation.attributes["dimension"]]
        return Operation("constant", [], outputs, {"value": np.int32(size)})
    if name not in {*REARRANGEMENTS, "slice"} or operation.inputs[0].size != operation.output.size:
        return operation
    if name in REARRANGEMENTS:
        shape = (operation.output if name == "transpose" else operation.inputs[0]).shape
        axes = operation.attributes[REARRANGEMENTS[name]]
        moved = [axis for axis, length in zip(axes, shape, strict=True) if length > 1]
        if moved != sorted(moved):
            return operation
    return Operation("reshape", operation.inputs, outputs)


def _drop_dead_operations(operations: list[Operation], results: list[Variable]) -> list[Operation]:
    live, kept = set(results), []
    for operation in reversed(operations):
        if not live.isdisjoint(operation.outputs):
            live.update(operation.uses)
            kept.append(operation)
    return kept[::-1]
