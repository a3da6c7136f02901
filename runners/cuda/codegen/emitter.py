"""The emitter's CUDA dialect: a kernel for each nest, in which all is scalar."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from importlib.resources import files

from runners.codegen.emitter import Emitted, Emitter, indent, tensors_of
from runners.codegen.helpers import C_TYPES
from runners.codegen.values import Lanes, Values
from search_space.intrinsics.fragment import SHARED
from search_space.ir.dtypes import DType
from search_space.ir.expr import MEMORY, Call, Expr, Load, Tensor
from search_space.lowering.ir import Allocate, Block, For, Program, statements
from search_space.lowering.program import Lowering

_ROUNDED = {"+": "add", "-": "sub", "*": "mul", "/": "div"}


@dataclass(frozen=True)
class Launch:
    """A kernel's name, with the grid and the shared memory that it is started with."""

    kernel: str
    blocks: int
    threads: int
    shared_bytes: int


@dataclass(frozen=True)
class EmittedKernels(Emitted):
    """CUDA kernels, each of which takes the parameters, prepared constants and scratch memory."""

    prepare: tuple[Launch, ...]
    run: tuple[Launch, ...]


def emit_cuda(
    program: Program, lowering: type[Lowering], prefix: str, *, readable: bool
) -> EmittedKernels:
    """Runs the passes of a `lowering`, and prints each nest as a kernel named with `prefix`."""
    emitter, kernels = _CudaEmitter(program, "cuda", readable), list[str]()
    final = lowering.run_passes(program, readable=readable)
    launches: dict[str, list[Launch]] = {"prepare": [], "run": []}
    for phase, block in (("prepare", final.prepare), ("run", final.run)):
        for grid in _grids(block):
            launch, code = emitter.kernel(f"{prefix}_{phase}_{len(launches[phase])}", grid)
            launches[phase].append(launch)
            kernels.append(code)
    code, helpers = "\n\n".join(kernels), "\n".join(emitter.helpers.definitions())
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
    """Prints values so that, whatever nvcc's flags, products are not fused and integers wrap."""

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
    """Prints statements as the code of one thread."""

    values_class = _CudaValues
    barrier = "__syncthreads();"

    def kernel(self, name: str, grid: For) -> tuple[Launch, str]:
        [threads] = grid.body
        assert isinstance(threads, For)
        self.values.indices.dtype = f"i{grid.index_bits}"
        lines = self._body(grid, threads)
        buffers = {s.buffer for s in statements(threads.body) if isinstance(s, Allocate)}
        if shared := sum(buffer.nbytes for buffer in buffers if buffer.scope == SHARED):
            lines.insert(0, "extern __shared__ __align__(128) char shared[];")
        program = self.program
        parameters = [f"const {self._restricted(tensor)}" for tensor in program.inputs]
        parameters += map(self._restricted, program.outputs)
        head = f'extern "C" __global__ void __launch_bounds__({threads.var.extent})'
        signature = f"{name}({', '.join([*parameters, 'char *prepared', 'char *scratch'])}) {{"
        launch = Launch(name, grid.var.extent, threads.var.extent, shared)
        return launch, "\n".join([head, signature, *indent(lines), "}"])

    def _restricted(self, tensor: Tensor) -> str:
        return f"{C_TYPES[tensor.dtype]} *__restrict__ {self.names(tensor)}"

    def _body(self, grid: For, threads: For) -> list[str]:
        used, prepared = dict.fromkeys(tensors_of(threads.body)), self.program.prepared
        temporaries = (tensor for tensor in used if tensor in self.memory.offsets)
        lines = [self._view(t, "prepared" if t in prepared else "scratch") for t in temporaries]
        self.values.indices.forget()
        block, thread = self.names.open(grid.var), self.names.open(threads.var)
        places = f"{block} = blockIdx.x, {thread} = threadIdx.x"
        lines.append(f"[[maybe_unused]] const {self._index_type()} {places};")
        lines += self._scope(threads.body)
        self.names.close()
        self.names.close()
        return lines

    def _loop(self, loop: For) -> list[str]:
        lines = super()._loop(loop)
        return ["#pragma unroll", *lines] if loop.kind == "unrolled" else lines

    def _declaration(self, statement: Allocate) -> str:
        buffer, kind = statement.buffer, C_TYPES[statement.buffer.dtype]
        assert buffer.scope != MEMORY
        if buffer.scope == SHARED:
            return f"{self._pointer(buffer)} = ({kind} *)(shared + {statement.address});"
        return f"__align__(16) {kind} {self.names(buffer)}[{buffer.nbytes // buffer.dtype.size}];"
