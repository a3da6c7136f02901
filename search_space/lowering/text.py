"""The loop IR as plain loops, for people to read."""

from collections.abc import Iterator

from search_space.ir.expr import MEMORY, Call, Tensor
from search_space.ir.index import Index
from search_space.ir.printing import Printer
from search_space.lowering.ir import (
    Address,
    Allocate,
    Barrier,
    Block,
    For,
    If,
    Invoke,
    Program,
    Store,
    Value,
)
from search_space.lowering.tile_text import tile_operations

_PRINTER = Printer()


def format_loops(program: Program, tiles: bool = False) -> str:
    """A program as text. With `tiles`, innermost loops are shown as operations on tiles."""
    lines = []
    if program.prepare:
        lines += ["once, when constants are bound:"]
        lines += [f"  {_declaration(buffer)}" for buffer in program.prepared]
        lines += _block(program.prepare, "  ", tiles)
    return "\n".join([*lines, *_block(program.run, "", tiles)]) + "\n"


def _declaration(buffer: Tensor) -> str:
    return _PRINTER.declaration(buffer) + ("" if buffer.scope == MEMORY else f" in {buffer.scope}")


def _block(block: Block, indent: str, tiles: bool) -> Iterator[str]:
    for statement in block:
        match statement:
            case For() if tiles and (operations := tile_operations(statement)):
                yield from (indent + operation for operation in operations)
            case For(var, count, body, kind):
                style = "" if kind == "serial" else f"{statement.level or kind} "
                yield f"{indent}{style}for {var.name} in range({_PRINTER.index(count)}):"
                yield from _block(body, indent + "  ", tiles)
            case If(conditions, then, otherwise):
                yield f"{indent}if {_PRINTER.conditions(conditions)}:"
                yield from _block(then, indent + "  ", tiles) if then else [f"{indent}  pass"]
                if otherwise:
                    yield f"{indent}else:"
                    yield from _block(otherwise, indent + "  ", tiles)
            case Allocate(buffer, body):
                yield indent + _declaration(buffer)
                yield from _block(body, indent, tiles)
            case Store(element, Call(op="+", args=(old, term))) if old == element:
                yield f"{indent}{_PRINTER.expr(element)} += {_PRINTER.expr(term)}"
            case Store(element, value):
                yield f"{indent}{_PRINTER.expr(element)} = {_PRINTER.stored(value)}"
            case Barrier():
                yield f"{indent}barrier()"
            case Invoke(label, _, arguments):
                passed = ", ".join(f"{name}={_argument(value)}" for name, value in arguments)
                yield f"{indent}{label}({passed})"


def _argument(argument: Address | Value | Index) -> str:
    match argument:
        case Address(element):
            return f"&{_PRINTER.expr(element)}"
        case Value(value):
            return _PRINTER.expr(value)
    return _PRINTER.index(argument)
