"""The loop IR as a C file."""

import itertools
import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from string import Template
from textwrap import dedent

from runners.codegen.guards import guards, locked
from runners.codegen.helpers import C_TYPES, definitions, type_name
from runners.codegen.memory import MemoryPlan, plan_memory
from runners.codegen.names import Names, identifiers_in
from runners.codegen.transposing import Rows
from runners.codegen.values import Lanes, Values
from search_space.ir.expr import REGISTER, Load, Tensor, loads
from search_space.ir.index import ZERO, Index
from search_space.lowering.ir import (
    Address,
    Allocate,
    Block,
    For,
    If,
    Invoke,
    Program,
    Stmt,
    Store,
    Value,
    branch,
    statements,
)


@dataclass(frozen=True)
class Emitted:
    """`code` defines a function that prepares and one that runs. Both take `parameters`, then the
    prepared constants, the scratch memory and the number of threads. `read_by_run` are the
    parameters that the second touches, and `names` has their identifiers.
    """

    code: str
    parameters: tuple[Tensor, ...]
    read_by_run: frozenset[Tensor]
    memory: MemoryPlan
    alignments: dict[Tensor, int]
    names: Names


def emit(program: Program, dialect: str, names: tuple[str, str], *, readable: bool) -> Emitted:
    emitter = Emitter(program, readable)
    prepare = emitter.function(names[0], program.prepare)
    functions = f"{prepare}\n\n{emitter.function(names[1], program.run)}\n"
    sources = list(dict.fromkeys(text for each in program.intrinsics for text in each.sources))
    helpers = definitions("\n".join([*sources, functions]), dialect)
    parts = [*guards(emitter.is_exclusive), *helpers, *sources, "", functions]
    parameters = program.inputs + program.outputs
    used = frozenset(tensors_of(program.run)).intersection(parameters)
    code = "\n".join(parts)
    return Emitted(code, parameters, used, emitter.memory, program.alignments, emitter.names)


def tensors_of(block: Block) -> Iterator[Tensor]:
    for statement in statements(block):
        values = []
        if isinstance(statement, Store):
            values = [statement.element, statement.value]
        elif isinstance(statement, Invoke):
            passed = (argument for _, argument in statement.arguments)
            values = [
                a.element if isinstance(a, Address) else a.value
                for a in passed
                if not isinstance(a, Index)
            ]
        yield from (load.tensor for value in values for load in loads(value))


class Emitter:
    """For a processor. A dialect overrides how values, buffers and unrolled loops are written."""

    values_class = Values

    def __init__(self, program: Program, readable: bool):
        self.program = program
        self.memory = plan_memory(program)
        self.names = Names(readable, identifiers_in(program.intrinsics))
        self.is_exclusive = any(intrinsic.is_exclusive for intrinsic in program.intrinsics)
        self.values = self.values_class(self.names, program.exact)
        self.values.slack.update(self.memory.offsets)
        self.arena = "scratch"
        self.loaded: dict[str, str] | None = None
        self.dropped: set[str] = set()
        self.rows: Rows | None = None
        self.numbers = itertools.count()

    def function(self, name: str, body: Block) -> str:
        program = self.program
        parameters = [f"const {self._pointer(tensor)}" for tensor in program.inputs]
        parameters += map(self._pointer, program.outputs)
        parameters += ["char *prepared", "char *scratch", "int threads"]
        used = set(tensors_of(body))
        lines = [self._view(buffer, "prepared") for buffer in program.prepared if buffer in used]
        lines += self._block(body, None)
        if lines and self.is_exclusive:
            lines = locked(lines)
        return "\n".join(
            [f"KERNEL_API void {name}({', '.join(parameters)}) {{", *indent(lines), "}"]
        )

    def _pointer(self, tensor: Tensor) -> str:
        return f"{C_TYPES[tensor.dtype]} *{self.names(tensor)}"

    def _view(self, buffer: Tensor, arena: str) -> str:
        address = f"({C_TYPES[buffer.dtype]} *)({arena} + {self.memory.offsets[buffer]})"
        return f"{self._pointer(buffer)} = {address};  // {list(buffer.shape)}"

    def _block(self, block: Block, lanes: Lanes | None) -> list[str]:
        if self.loaded is None and lanes is None and _only_register_calls(block):
            self.loaded, self.dropped = {}, set()
            calls = self._block(block, None)
            self.loaded = None
            return calls
        lines: list[str] = []
        for statement in block:
            match statement:
                case For(kind="vectorized"):
                    vector = Lanes(statement.var, statement.lanes, ZERO, statement.count)
                    lines += self._block(statement.body, vector)
                case For(kind="unrolled") if self.loaded is None and _only_register_calls(
                    (statement,)
                ):
                    lines += self._block((statement,), None)
                case For(kind="unrolled") if self.rows is None and _only_stores(statement):
                    self.rows = Rows(self.values, self.numbers)
                    lines += self._unrolled(statement) + self.rows.stores()
                    self.rows = None
                case For(kind="unrolled"):
                    lines += self._unrolled(statement)
                case For(kind="parallel") if self.arena == "scratch":
                    lines += self._parallel(statement)
                case For():
                    lines += self._loops([statement], [])
                case If():
                    lines += self._branch(statement, lanes)
                case Allocate():
                    lines += self._allocate(statement)
                case Store(element, value):
                    held = self.rows and lanes and self.rows.hold(element, value, lanes)
                    lines.append(held or self.values.store(element, value, lanes))
                case Invoke():
                    lines += self._invoke(statement, lanes)
        return lines

    def _loops(self, loops: list[For], prologue: list[str]) -> list[str]:
        """Perfectly nested loops, with `prologue` ahead of the innermost body."""
        loop = loops[0]
        name = self.names.open(loop.var)
        self.values.indices.forget()
        count = self.values.indices.operand(loop.count)
        header = f"for ({self.values.indices.kind} {name} = 0; {name} < {count}; {name}++) {{"
        inner = (
            self._loops(loops[1:], prologue)
            if loops[1:]
            else prologue + self._block(loop.body, None)
        )
        self.names.close(loop.var)
        return [header, *indent(inner), "}"]

    def _unrolled(self, loop: For) -> list[str]:
        lines, indices = [], self.values.indices
        # Loads kept from one step of a sum over a whole tile to the next would spill the tile.
        inner = (each for each in statements(loop.body) if isinstance(each, For))
        afresh = loop.reduces and any(f.kind == "unrolled" and not f.reduces for f in inner)
        for n in range(loop.count.value or loop.var.extent * bool(loop.count.terms)):
            if afresh and self.loaded:
                self.dropped.update(self.loaded)
                self.loaded.clear()
            indices.unrolled[loop.var] = Index.of(n)
            guarded = branch([loop.count - n - 1], loop.body) if loop.count.terms else loop.body
            lines += self._block(guarded, None)
        del indices.unrolled[loop.var]
        return lines

    def _parallel(self, first: For) -> list[str]:
        loops = [first]
        while (
            len(body := loops[-1].body) == 1
            and isinstance(body[0], For)
            and body[0].kind == "parallel"
        ):
            loops.append(body[0])
        inside = (s.buffer for s in statements(body) if isinstance(s, Allocate))
        prologue = []
        if any(buffer in self.memory.offsets for buffer in inside):
            start = f"{self.memory.shared} + omp_get_thread_num() * {self.memory.per_thread}LL"
            prologue.append(f"char *own = scratch + {start};")
        collapse = f" collapse({len(loops)})" if len(loops) > 1 else ""
        self.arena = "own"
        lines = self._loops(loops, prologue)
        self.arena = "scratch"
        return [f"#pragma omp parallel for{collapse} schedule(static) num_threads(threads)", *lines]

    def _branch(self, statement: If, lanes: Lanes | None) -> list[str]:
        conditions, inner = list(statement.conditions), lanes
        if lanes:
            # In a vector, a branch is the guard of a store against padding, and so is affine.
            narrowed = lanes.narrow(statement.conditions)
            assert narrowed and not statement.otherwise
            conditions, inner = narrowed
        then = self._block(statement.then, inner)
        if not conditions:
            return then
        lines = [f"if ({self.values.test(conditions)}) {{", *indent(then)]
        if statement.otherwise:
            lines += ["} else {", *indent(self._block(statement.otherwise, lanes))]
        return [*lines, "}"]

    def _allocate(self, statement: Allocate) -> list[str]:
        buffer, lanes = statement.buffer, statement.lanes
        if buffer.scope == REGISTER:
            self.values.registers[buffer] = lanes
            count = buffer.nbytes // buffer.dtype.size // lanes
            declaration = f"{buffer.dtype}x{lanes} {self.names(buffer)}[{count}];"
        elif statement.address:
            declaration = f"__auto_type {self.names(buffer)} = ({statement.address});"
        else:
            declaration = self._view(buffer, self.arena)
        return ["{", *indent([declaration, *self._block(statement.body, None)]), "}"]

    def _invoke(self, statement: Invoke, lanes: Lanes | None) -> list[str]:
        lines, texts = [], {}
        for name, argument in statement.arguments:
            match argument:
                case Address(element):
                    texts[name] = self.values.address(element)
                case Value(value, per_lane):
                    texts[name] = text = self.values.value(value, lanes if per_lane else None)
                    if self.loaded is None or (
                        isinstance(value, Load) and value.tensor.scope == REGISTER
                    ):
                        continue
                    if text in self.dropped:
                        self.dropped.clear()
                        lines.append('__asm__("" ::: "memory");  // Load again; keep nothing.')
                    if text not in self.loaded:
                        self.loaded[text] = f"v{next(self.numbers)}"
                        kind = type_name(value.dtype, lanes.width if lanes and per_lane else 1)
                        lines.append(f"{kind} {self.loaded[text]} = {text};")
                    texts[name] = self.loaded[text]
                case _:
                    texts[name] = self.values.indices.operand(argument)
        code, is_one_call = _pattern(statement.code)
        if is_one_call:
            return [*lines, code.format_map(texts)]
        return [*lines, "{", *indent(code.format_map(texts).splitlines()), "  ;", "}"]


@lru_cache(maxsize=256)
def _pattern(code: str) -> tuple[str, bool]:
    """An intrinsic's code as a format string, and whether it is just a call."""
    template = Template(dedent(code).strip())
    is_one_call = bool(re.fullmatch(r"[\w<>$]+\([^;\n]*\);?", template.template))
    marked = template.substitute({name: f"\0{name}\1" for name in template.get_identifiers()})
    text = marked.translate({0: "{", 1: "}", ord("{"): "{{", ord("}"): "}}"})
    return (text.rstrip(";") + ";" if is_one_call else text), is_one_call


def _is_straight(statement: Stmt) -> bool:
    return isinstance(statement, For) and (
        statement.kind == "vectorized"
        or (statement.kind == "unrolled" and not statement.count.terms)
    )


def _only_register_calls(block: Block) -> bool:
    """Whether a block is straight-line code that writes no memory, so that it can share loads."""
    return all(
        not any(isinstance(argument, Address) for _, argument in statement.arguments)
        if isinstance(statement, Invoke)
        else _is_straight(statement)
        for statement in statements(block)
    )


def _only_stores(loop: For) -> bool:
    """Whether a loop is straight-line stores that can wait: none of its reads needs them."""
    stores = [statement for statement in statements((loop,)) if not _is_straight(statement)]
    written = {store.element.tensor for store in stores if isinstance(store, Store)}
    return all(
        isinstance(store, Store) and written.isdisjoint(read.tensor for read in loads(store.value))
        for store in stores
    )


def indent(lines: list[str]) -> list[str]:
    return [f"  {line}" for line in lines]
