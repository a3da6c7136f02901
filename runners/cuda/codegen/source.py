"""A schedule as CUDA kernels, and those as files that build without this project."""

import hashlib
from dataclasses import dataclass

from runners.codegen.memory import PAGE, round_up
from runners.cuda.codegen.emitter import Launch, emit_cuda
from runners.sources.c_source import Signature, signature_of
from runners.sources.standalone import Standalone, banner, description, filled, notes, pointer
from search_space.ir.workload import Workload
from search_space.schedule.schedule import Schedule
from search_space.target import Target, lower

_HEADER = """\
{banner}
//
{workload}
//
// Build {name}.cu with: nvcc -c {flags}
//
// All pointers are to the GPU's memory. Tensors are row-major and compact, and outputs overlap
// nothing.{notes}

#ifndef TENSOR_TUNER_{name}_H
#define TENSOR_TUNER_{name}_H

#include <stddef.h>

#ifdef __cplusplus
extern "C" {{
#endif

// The memory that it needs, aligned as cudaMalloc aligns.
#define {name}_PREPARED_BYTES ((size_t){prepared})
#define {name}_SCRATCH_BYTES ((size_t){scratch})

// Whether the current GPU can run this build of the kernels. It gives 0 if there is no GPU.
int {name}_supported(void);

// Each queues its kernels on `stream`, a cudaStream_t, and gives a cudaError_t.

// Fills `prepared` from the constants. Call it again only if they change.
int {prepare};

// Calls at the same time may share `prepared`, but not `scratch`.
int {run};

#ifdef __cplusplus
}}
#endif

#endif
"""

_SOURCE = """\
{banner}

#include <cuda_runtime.h>

#include "{name}.h"

#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ < 800
#error "{name}.cu needs sm_80 or later: build it with {flags}"
#endif

namespace {name}_kernels {{

{code}
template <typename Kernel> static cudaError_t reserve(Kernel kernel, int shared) {{
  return cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, shared);
}}

template <typename Kernel>
static cudaError_t launch(Kernel kernel, unsigned blocks, unsigned threads, int shared,
                          void **arguments, void *stream) {{
  cudaError_t error = reserve(kernel, shared);
  if (error) return error;
  return cudaLaunchKernel(kernel, blocks, threads, arguments, shared, (cudaStream_t)stream);
}}

}}  // namespace {name}_kernels

int {name}_supported(void) {{
  // This fails without a device, code for its architecture, or enough shared memory.
  cudaError_t error = cudaSuccess;
{reservations}
#ifdef CUDART_VERSION
  if (error) cudaGetLastError();  // The caller's next check must not find it.
#endif
  return !error;
}}

int {prepare} {{
{prepare_body}
}}

int {run} {{
{run_body}
}}
"""


@dataclass(frozen=True)
class CudaSource:
    """The CUDA of a schedule, with the launches that prepare and run it."""

    code: str
    signature: Signature
    prepare: tuple[Launch, ...]
    run: tuple[Launch, ...]

    @property
    def digest(self) -> str:
        return hashlib.sha256(f"{self.prepare}{self.run}{self.code}".encode()).hexdigest()[:32]


def source_of(workload: Workload, schedule: Schedule, target: Target) -> CudaSource:
    """The CUDA that is built and timed. It is the same for every spelling of the workload."""
    emitted = emit_cuda(
        lower(workload, schedule, target), target.lowering, "kernel", readable=False
    )
    return CudaSource(emitted.code, signature_of(emitted, 1), emitted.prepare, emitted.run)


def standalone(workload: Workload, schedule: Schedule, target: Target, name: str) -> Standalone:
    """A `.cu` file and its header, which define only what starts with `name`."""
    emitted = emit_cuda(lower(workload, schedule, target), target.lowering, name, readable=True)
    parameters, flags = emitted.parameters, (f"-arch={target.name.partition(':')[2]}",)
    pointers = {tensor: pointer(workload, emitted, tensor) for tensor in parameters}
    constants = [declared for tensor, declared in pointers.items() if tensor.const]
    names, space = emitted.names, f"{name}_kernels"

    def body(launches: tuple[Launch, ...], *arguments: str) -> str:
        given = ", ".join(f"(void *)&{argument}" for argument in arguments)
        lines = ["cudaError_t error = cudaSuccess;"]
        if launches:
            if "none" in arguments:
                lines.append("void *none = NULL;")
            lines.append(f"void *arguments[] = {{{given}}};")
        for each in launches:
            shape = f"{each.blocks}u, {each.threads}, {each.shared_bytes}"
            call = f"{space}::launch({space}::{each.kernel}, {shape}, arguments, stream)"
            lines.append(f"if (!error) error = {call};")
        return "\n".join(f"  {line}" for line in [*lines, "return error;"])

    ending = "const void *prepared, void *scratch, void *stream"
    only_constants = (names(t) if t.const else "none" for t in parameters)
    fields = {
        "banner": banner(workload, target),
        "name": name,
        "flags": " ".join(flags),
        "workload": description(workload),
        "notes": notes(workload, emitted),
        "prepared": round_up(emitted.memory.prepared + 1, PAGE),
        "scratch": emitted.memory.shared or PAGE,
        "prepare": f"{name}_prepare({', '.join([*constants, 'void *prepared', 'void *stream'])})",
        "run": f"{name}_run({', '.join(pointers.values())}, {ending})",
        "prepare_body": body(emitted.prepare, *only_constants, "prepared", "none"),
        "run_body": body(emitted.run, *map(names, parameters), "prepared", "scratch"),
        "reservations": "\n".join(
            f"  if (!error) error = {space}::reserve({space}::{each.kernel}, {each.shared_bytes});"
            for each in (*emitted.prepare, *emitted.run)
        ),
        "code": emitted.code,
    }
    files = filled(_HEADER, _SOURCE, fields)
    return Standalone(*files, flags, ("-lcudart",), suffix=".cu", compiler="nvcc")
