"""Printing a `program` as C++. The headers in `include/` define what it uses."""

from collections.abc import Iterable, Iterator

from jaxmc.backends.cuda.compiler.expressions import get_c_type
from jaxmc.backends.cuda.compiler.program import Block, Buffer, Loop, Statement, Storage

DECLARATIONS = {
    Storage.LOCAL: "{type} {name}[{size}];",
    Storage.REGISTER: "Register<{type}> {name};",
    Storage.DISTRIBUTED: "Distributed<{type}, {size}> {name};",
    Storage.SHARED: "{type} *{name} = ({type} *)(shared + {offset});",
    Storage.WORKSPACE: "{type} *{name} = ({type} *)(workspace + {offset});",
}


def format_parameter(buffer: Buffer) -> str:
    c_type = get_c_type(buffer.dtype)
    if buffer.storage == Storage.INPUT:
        return f"const {c_type} *__restrict__ {buffer.name}"
    return f"{c_type} *{buffer.name}"


def format_block(block: Block) -> Iterator[str]:
    """Yield the lines of a block, without its braces."""
    for buffer in block.buffers:
        if buffer.size and buffer.storage in DECLARATIONS:
            yield DECLARATIONS[buffer.storage].format(
                type=get_c_type(buffer.dtype),
                name=buffer.name,
                size=buffer.size,
                offset=buffer.offset,
            )
    for node in block.nodes:
        if isinstance(node, Statement):
            yield from _format_statement(node)
        elif isinstance(node, Loop):
            exit_test = f"if (!{node.predicate.name}[0]) break;"
            lines = [*format_block(node.condition), exit_test, *format_block(node.body)]
            yield from format_scope("while (true)", lines)
        else:
            *arms, last = node.blocks
            for number, arm in enumerate(arms):
                test = f"if ({node.selector.name}[0] == {number})"
                yield from format_scope(f"else {test}" if number else test, format_block(arm))
            yield from format_scope("else", format_block(last))


def format_scope(header: str, lines: Iterable[str]) -> Iterator[str]:
    yield header + " {"
    yield from ("  " + line for line in lines)
    yield "}"


def _format_statement(statement: Statement) -> Iterator[str]:
    if statement.needs_barrier:
        yield "__syncthreads();"
    if statement.extent is None:
        yield from statement.lines
    else:
        yield from format_scope(f"PARALLEL_FOR(i, {statement.extent})", statement.lines)
