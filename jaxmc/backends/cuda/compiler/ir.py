"""StableHLO as plain Python objects, with every call inlined."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

type Shape = tuple[int, ...]


class UnsupportedOperation(Exception):
    """The function has an operation or a type that the compiler cannot translate."""


@dataclass(eq=False)
class Variable:
    """An array that is defined once."""

    shape: Shape
    dtype: np.dtype[Any]

    @cached_property
    def size(self) -> int:
        return math.prod(self.shape)


@dataclass(eq=False)
class Operation:
    """One operation, under its StableHLO name and with its StableHLO attributes."""

    name: str
    inputs: list[Variable]
    outputs: list[Variable]
    attributes: dict[str, Any] = field(default_factory=dict)
    regions: list["Region"] = field(default_factory=list)

    @property
    def output(self) -> Variable:
        """The first output, which for most operations is the only one."""
        return self.outputs[0]

    @cached_property
    def uses(self) -> list[Variable]:
        """The inputs, and the variables that the regions capture."""
        return [*self.inputs, *(each for region in self.regions for each in region.captures)]


@dataclass(eq=False)
class Region:
    """The body of a function, loop, branch, reduction or comparator."""

    arguments: list[Variable]
    operations: list[Operation]
    results: list[Variable]

    @cached_property
    def captures(self) -> list[Variable]:
        """The variables of enclosing regions that this one uses."""
        defined = {*self.arguments, *(x for each in self.operations for x in each.outputs)}
        return [each for each in dict.fromkeys(self.iter_uses()) if each not in defined]

    def iter_uses(self) -> Iterator[Variable]:
        """Yield a variable for each time that an operation or a result uses it."""
        for operation in self.operations:
            yield from operation.uses
        yield from self.results
