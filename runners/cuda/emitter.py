"""The emitter's CUDA dialect: a kernel for each nest, in which all is scalar."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from importlib.resources import files

from runners.codegen.emitter import Emitted, Emitter, indent, tensors_of
from runners.codegen.helpers import C_TYPES, definitions
from runners.codegen.values import Lanes, Values
from search_space.intrinsics.fragment import SHARED
from search_space.ir.dtypes import DType
from search_space.ir.expr import MEMORY, Call, Expr, Load
from search_space.lowering.ir import Allocate, Block, For, Program, statements

_ROUNDED = {"+": "add", "-": "sub", "*": "mul", "/": "div"}
_SMALL = 1 << 30
"""Offsets that stay under this, with room for their partial sums, are computed in 32 bits."""


@dataclass(frozen=True)
class Launch:
    kernel: str
    blocks: int
    threads: int
    shared_bytes: int


@dataclass(frozen=True)
class EmittedKernels(Emitted):
    """Every kernel takes the parameters, the prepared constants and the scratch memory."""

    prepare: tuple[Launch, ...]
    run: tuple[Launch, ...]


def emit_cuda(program: Program, prefix: str, *, readable: bool) -> EmittedKernels:
    emitter, kernels = _CudaEmitter(program, readable), list[str]()
    launches: dict[str, list[Launch]] = {"prepare": [], "run": []}
    for phase, block in (("prepare", program.prepare), ("run", program.run)):
        for grid in _grids(block):
            launch, code = emitter.kernel(f"{prefix}_{phase}_{len(launches[phase])}", grid)
            launches[phase].append(launch)
            kernels.append(code)
    code = "\n\n".join(kernels)
    helpers = "\n".join(definitions(code, "cuda"))
    helpers = re.sub(r"(?m)^static (inline )?", "static __device__ inline ", helpers)
    moves = files(__package__).joinpath("helpers.cuh").read_text() if program.intrinsics else ""
    text = f"{helpers}\n\n{moves}\n{code}\n"
    text = text.replace("__builtin_inff()", "__int_as_float(0x7f800000)")
    text = text.replace("__builtin_inf()", "(double)__int_as_float(0x7f800000)")
    text = re.sub(r"\b__builtin_", "", text)  # Not from the middle of a user's name.
    parameters = program.inputs + program.outputs
    used = frozenset(tensors_of(program.run)).intersection(parameters)
    described = parameters, used, emitter.memory, program.alignments, emitter.names
    return EmittedKernels(text, *described, tuple(launches["prepare"]), tuple(launches["run"]))


def _grids(block: Block) -> Iterator[For]:
    for statement in block:
        if isinstance(statement, Allocate):
            yield from _grids(statement.body)
        elif isinstance(statement, For):
            yield statement


class _CudaValues(Values):
    """Whatever nvcc's flags are, products are not fused, and integers wrap."""

    def address(self, load: Load) -> str:
        return f"(&{self.element(load)})"

    def value(self, expr: Expr, lanes: Lanes | None) -> str:
        if not (isinstance(expr, Call) and (expr.op in _ROUNDED or expr.op == "neg")):
            return super().value(expr, lanes)
        *left, right = (self.value(arg, lanes) for arg in expr.args)
        if expr.dtype is DType.I32:
            op = "-" if expr.op == "neg" else expr.op
            return f"(int)((unsigned){''.join(left) or 0} {op} (unsigned){right})"
        if expr.op == "neg":
            return f"(- {right})"
        return (
            f"__{'f' if expr.dtype is DType.F32 else 'd'}{_ROUNDED[expr.op]}_rn({left[0]}, {right})"
        )


class _CudaEmitter(Emitter):
    values_class = _CudaValues

    def kernel(self, name: str, grid: For) -> tuple[Launch, str]:
        [threads] = grid.body
        assert isinstance(threads, For)
        for kind in ("i32x1", "i64x1"):
            self.values.indices.kind, self.values.indices.largest = kind, 0
            lines = self._body(grid, threads)
            if self.values.indices.largest < _SMALL:
                break
        buffers = (s.buffer for s in statements(threads.body) if isinstance(s, Allocate))
        shared = sum(
            {buffer: buffer.nbytes for buffer in buffers if buffer.scope == SHARED}.values()
        )
        lines[:0] = ["extern __shared__ __align__(128) char shared[];"] * bool(shared)
        program = self.program
        parameters = [
            f"{'const ' * (t in program.inputs)}{C_TYPES[t.dtype]} *__restrict__ {self.names(t)}"
            for t in program.inputs + program.outputs
        ]
        head = f'extern "C" __global__ void __launch_bounds__({threads.var.extent})'
        signature = f"{name}({', '.join([*parameters, 'char *prepared', 'char *scratch'])}) {{"
        launch = Launch(name, grid.var.extent, threads.var.extent, shared)
        return launch, "\n".join([head, signature, *indent(lines), "}"])

    def _body(self, grid: For, threads: For) -> list[str]:
        used, prepared = dict.fromkeys(tensors_of(threads.body)), self.program.prepared
        temporaries = (tensor for tensor in used if tensor in self.memory.offsets)
        lines = [self._view(t, "prepared" if t in prepared else "scratch") for t in temporaries]
        self.values.indices.forget()
        block, thread = self.names.open(grid.var), self.names.open(threads.var)
        places = f"{block} = blockIdx.x, {thread} = threadIdx.x"
        lines.append(f"[[maybe_unused]] const {self.values.indices.kind} {places};")
        lines += self._block(threads.body, None)
        for loop in (threads, grid):
            self.names.close(loop.var)
        return lines

    def _unrolled(self, loop: For) -> list[str]:
        return ["#pragma unroll", *self._loops([loop], [])]

    def _allocate(self, statement: Allocate) -> list[str]:
        buffer, kind = statement.buffer, C_TYPES[statement.buffer.dtype]
        assert buffer.scope != MEMORY
        if buffer.scope == SHARED:
            declaration = f"{self._pointer(buffer)} = ({kind} *)(shared + {statement.address});"
        else:
            declaration = (
                f"__align__(16) {kind} {self.names(buffer)}[{buffer.nbytes // buffer.dtype.size}];"
            )
        return ["{", *indent([declaration, *self._block(statement.body, None)]), "}"]
