"""The emitter, which prints the loop IR as a C file once the passes have run."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from string import Template
from textwrap import dedent

from runners.codegen.guards import guards, locked
from runners.codegen.helpers import C_TYPES, Helpers
from runners.codegen.memory import MemoryPlan, plan_memory
from runners.codegen.names import Names
from runners.codegen.values import Lanes, Values
from runners.codegen.wrapping import wrapped
from search_space.ir.expr import REGISTER, Tensor, loads
from search_space.ir.index import ZERO, Index, Var
from search_space.lowering.ir import (
    Address,
    Allocate,
    Barrier,
    Block,
    For,
    If,
    Invoke,
    Let,
    Program,
    Store,
    StoreLanes,
    Unrolled,
    Value,
    statements,
)
from search_space.lowering.program import Lowering


@dataclass(frozen=True)
class Emitted:
    """A kernel's C, with what its callers need to know.

    `code` defines a function that prepares and one that runs. Both take `parameters`, then the
    prepared constants, the scratch memory and the number of threads. `read_by_run` are the
    parameters that the second touches, and `names` has their identifiers.
    """

    code: str
    parameters: tuple[Tensor, ...]
    read_by_run: frozenset[Tensor]
    memory: MemoryPlan
    alignments: dict[Tensor, int]
    names: Names


def emit(
    program: Program,
    lowering: type[Lowering],
    dialect: str,
    names: tuple[str, str],
    *,
    readable: bool,
) -> Emitted:
    """Runs the passes of a `lowering`, and prints the result as two functions of these `names`."""
    emitter, final = (
        Emitter(program, dialect, readable),
        lowering.run_passes(program, readable=readable),
    )
    sources = list(dict.fromkeys(text for each in program.intrinsics for text in each.sources))
    emitter.helpers.note("\n".join(sources))
    used = frozenset(tensors_of(program.run))
    prepare = emitter.function(names[0], final.prepare, frozenset(tensors_of(program.prepare)))
    functions = f"{prepare}\n\n{emitter.function(names[1], final.run, used)}\n"
    helpers = "\n".join(emitter.helpers.definitions())
    if readable:
        helpers, functions = wrapped(helpers), wrapped(functions)
    code = "\n".join([*guards(emitter.is_exclusive), helpers, *sources, "", functions])
    parameters = program.inputs + program.outputs
    read = used.intersection(parameters)
    return Emitted(code, parameters, read, emitter.memory, program.alignments, emitter.names)


def tensors_of(block: Block) -> Iterator[Tensor]:
    """The tensors that a block's stores and calls touch, with repeats."""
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
    """Prints statements as C for a processor. CUDA overrides how values and buffers are written."""

    values_class = Values
    barrier = '__asm__("" ::: "memory");  // Load again; keep nothing.'

    def __init__(self, program: Program, dialect: str, readable: bool):
        self.program = program
        self.memory = plan_memory(program)
        self.names, self.helpers = Names(readable, program.intrinsics), Helpers(dialect)
        for parameter in program.inputs + program.outputs:
            self.names(parameter)  # They get the first choice of names.
        self.is_exclusive = any(intrinsic.is_exclusive for intrinsic in program.intrinsics)
        self.values = self.values_class(self.names, self.helpers, program.exact)
        self.values.slack.update(self.memory.offsets)
        self.arena = "scratch"

    def function(self, name: str, body: Block, used: frozenset[Tensor]) -> str:
        """A function's definition. Of the prepared buffers, it declares those that are `used`."""
        program = self.program
        parameters = [f"const {self._pointer(tensor)}" for tensor in program.inputs]
        parameters += map(self._pointer, program.outputs)
        parameters += ["char *prepared", "char *scratch", "int threads"]
        lines = [self._view(buffer, "prepared") for buffer in program.prepared if buffer in used]
        lines += self._scope(body)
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

    def _scope(self, block: Block) -> list[str]:
        """A block in braces. A buffer that lives to its end needs no braces of its own."""
        if block and isinstance(last := block[-1], Allocate):
            return self._block(block[:-1], None) + self._allocate(last)
        return self._block(block, None)

    def _block(self, block: Block, lanes: Lanes | None) -> list[str]:
        lines: list[str] = []
        for statement in block:
            match statement:
                case For(kind="vectorized"):
                    vector = Lanes(statement.var, statement.lanes, ZERO, statement.count)
                    lines += self._block(statement.body, vector)
                case Invoke():
                    lines += self._invoke(statement, lanes)
                case Store():
                    lines += self.values.store(statement.element, statement.value, lanes)
                case Let():
                    lines.append(self._let(statement, lanes))
                case Unrolled():
                    for step in statement.steps:
                        lines += self._block(step, None)
                case For():
                    lines += self._loop(statement)
                case If():
                    lines += self._branch(statement, lanes)
                case Allocate():
                    lines += ["{", *indent(self._allocate(statement)), "}"]
                case StoreLanes():
                    lines.append(self.values.store_lanes(statement))
                case Barrier():
                    lines.append(self.barrier)
        return lines

    def _let(self, statement: Let, lanes: Lanes | None) -> str:
        variable, value = statement.variable, statement.value
        if isinstance(value, Index):
            kind, text = f"const {self._index_type()}", self.values.indices.index(value)
        else:
            assert not isinstance(variable, Var)
            kind = self.helpers.type(variable.dtype, *variable.shape)
            text = self.values.value(value, lanes if variable.shape else None)
        return f"{kind} {self.names.define(variable)} = {text};"

    def _index_type(self) -> str:
        return self.helpers.type(self.values.indices.dtype)

    def _loop(self, loop: For) -> list[str]:
        if loop.kind == "parallel" and self.arena == "scratch":
            return self._parallel(loop)
        return self._loops([loop], [])

    def _loops(self, loops: list[For], prologue: list[str]) -> list[str]:
        """Perfectly nested loops, with `prologue` ahead of the innermost body."""
        loop, *inner = loops
        name = self.names.open(loop.var)
        self.values.indices.forget()
        count = self.values.indices.operand(loop.count)
        header = f"for ({self._index_type()} {name} = 0; {name} < {count}; {name}++) {{"
        body = self._loops(inner, prologue) if inner else prologue + self._scope(loop.body)
        self.names.close()
        return [header, *indent(body), "}"]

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
        return [self._declaration(statement), *self._scope(statement.body)]

    def _declaration(self, statement: Allocate) -> str:
        buffer, lanes = statement.buffer, statement.lanes
        if buffer.scope == REGISTER:
            self.values.registers[buffer] = lanes
            count = buffer.nbytes // buffer.dtype.size // lanes
            return f"{self.helpers.type(buffer.dtype, lanes)} {self.names(buffer)}[{count}];"
        if statement.address:
            self.helpers.note(statement.address)
            return f"__auto_type {self.names(buffer)} = ({statement.address});"
        return self._view(buffer, self.arena)

    def _invoke(self, statement: Invoke, lanes: Lanes | None) -> list[str]:
        texts = {}
        for name, argument in statement.arguments:
            if isinstance(argument, Value):
                texts[name] = self.values.value(
                    argument.value, lanes if argument.per_lane else None
                )
            elif isinstance(argument, Address):
                texts[name] = self.values.address(argument.element)
            else:
                texts[name] = self.values.indices.operand(argument)
        self.helpers.note(statement.code)
        code, is_one_call = _pattern(statement.code)
        if is_one_call:
            return [code.format_map(texts)]
        return ["{", *indent(code.format_map(texts).splitlines()), "  ;", "}"]


@lru_cache(maxsize=256)
def _pattern(code: str) -> tuple[str, bool]:
    """An intrinsic's code as a format string, and whether it is just a call."""
    template = Template(dedent(code).strip())
    is_one_call = bool(re.fullmatch(r"[\w<>$]+\([^;\n]*\);?", template.template))
    marked = template.substitute({name: f"\0{name}\1" for name in template.get_identifiers()})
    text = marked.translate({0: "{", 1: "}", ord("{"): "{{", ord("}"): "}}"})
    return (text.rstrip(";") + ";" if is_one_call else text), is_one_call


def indent(lines: list[str]) -> list[str]:
    return [f"  {line}" for line in lines]
