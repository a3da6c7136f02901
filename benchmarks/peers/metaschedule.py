"""TVM MetaSchedule as a rival. It runs in an environment of its own: see `make metaschedule`.

Run as a program, it tunes the held-out shapes and the twelve, or just `held-out`, and keeps each
database and its best time against the wall clock. What has been tuned is skipped.
"""

import json
import operator
import os
import sys
import time
from pathlib import Path

import numpy as np
import tvm
from tvm import te, tirx
from tvm.ir.utils import derived_object
from tvm.s_tir import meta_schedule as ms
from tvm.s_tir.transform import RemoveWeightLayoutRewriteBlock

from benchmarks.inputs import arrays_for
from benchmarks.race import Ways
from benchmarks.workloads import TWELVE, held_out, metaschedule_folder, text_of
from search_space.ir.expr import Call, Const, Expr, Load, Reduce, replace_node
from search_space.ir.expr import Tensor as Declared
from search_space.ir.workload import Statement, Workload
from search_space.notation import parse

TRIALS = 256
_CALLS = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "maximum": te.max,
    "minimum": te.min,
}


def _target() -> tvm.target.Target:
    cpu, cores = tvm.target.codegen.llvm_get_system_cpu(), len(os.sched_getaffinity(0))
    os.environ["TVM_NUM_THREADS"] = str(cores)  # Its default is half of the cores.
    return tvm.target.Target({"kind": "llvm", "mcpu": cpu, "num-cores": cores})


def _padded(tensor: te.Tensor, read: Load) -> tuple[te.Tensor, list[int]]:
    """A padding stage, as TVM's own operators have, and where the tensor starts in it."""
    ends = [(index.bounds, n) for index, n in zip(read.indices, read.tensor.shape, strict=True)]
    before = [max(0, -low) for (low, _), _ in ends]
    shape = [start + max(n, high + 1) for start, ((_, high), n) in zip(before, ends, strict=True)]

    def element(*at: tirx.Var) -> object:
        inner = [i - start for i, start in zip(at, before, strict=True)]
        sides = zip(inner, read.tensor.shape, shape, strict=True)
        inside = [te.all(i >= 0, i < n) for i, n, grown in sides if grown > n]
        fill = tirx.const(read.fill.value, "float32")
        return te.if_then_else(te.all(*inside), tensor(*inner), fill)

    return te.compute(shape, element, name=f"{read.tensor.name}_padded"), before


def _compute(statement: Statement, tensors: dict[Declared, te.Tensor]) -> te.Tensor:
    padded = {r: _padded(tensors[r.tensor], r) for r in statement.reads if r.fill}

    def value(expr: Expr, axes: dict) -> object:
        match expr:
            case Const():
                return tirx.const(expr.value, "float32")
            case Load():
                plain = tensors[expr.tensor], [0] * len(expr.indices)
                source, before = padded.get(expr, plain)
                at = zip(expr.indices, before, strict=True)
                return source(*((index + start).evaluate(axes) for index, start in at))
            case Call():
                return _CALLS[expr.op](*(value(arg, axes) for arg in expr.args))
            case Reduce(op="sum"):
                reduced = {a: te.reduce_axis((0, a.extent), a.name) for a in expr.axes}
                return te.sum(value(expr.term, axes | reduced), axis=list(reduced.values()))
        raise NotImplementedError(expr)

    def stage(expr: Expr, name: str) -> te.Tensor:
        def element(*at: tirx.Var) -> object:
            return value(expr, dict(zip(statement.spatial, at, strict=True)))

        return te.compute(statement.output.shape, element, name=name)

    rest = statement.value
    if statement.reduction and rest is not statement.reduction:
        sums = Declared("sums", statement.output.dtype, statement.output.shape)
        tensors[sums] = stage(statement.reduction, sums.name)
        rest = replace_node(rest, statement.reduction, Load(sums, statement.write.indices))
    return stage(rest, statement.output.name)


def _function(workload: Workload) -> object:
    """An f32 workload of one statement in TVM's terms. Its constants may be repacked."""
    tensors = {t: te.placeholder(t.shape, "float32", t.name) for t in workload.inputs}
    arguments = [*tensors.values(), _compute(*workload.statements, tensors)]
    free = [n for n, tensor in enumerate(workload.inputs) if tensor.const]
    function = te.create_prim_func(arguments)
    return function.with_attr("layout_free_buffers", free) if free else function


def _build(module: tvm.IRModule, target: tvm.target.Target, _: object = None) -> object:
    """MetaSchedule's own build, less an import that takes longer than its timeout."""
    module = RemoveWeightLayoutRewriteBlock(skip_tensor_rewrite=True)(module)
    return tvm.driver.build(module, target=target)


def tune(text: str, folder: Path) -> None:
    import tvm.s_tir.tensor_intrin  # noqa: F401  It takes 40 s, which are not counted.

    curve, start = [], time.perf_counter()

    @derived_object
    class Progress(ms.measure_callback.PyMeasureCallback):
        def apply(self, scheduler, task, candidates, built, results) -> None:
            times = [np.mean([float(s) for s in r.run_secs]) for r in results if r.run_secs]
            curve.extend([[time.perf_counter() - start, min(times)]] if times else [])

    database = ms.tune_tir(
        _function(parse(text)),
        _target(),
        str(folder),
        TRIALS,
        builder=ms.builder.LocalBuilder(f_build=_build),
        measure_callbacks=[*ms.MeasureCallback.create("default"), Progress()],
        num_tuning_cores="logical",
        seed=1,
    )
    # Its time ends with its last trial: once a space is exhausted, it idles for a while.
    summary = {"seconds": curve[-1][0], "trials": len(database), "curve": curve}
    (folder / "summary.json").write_text(json.dumps(summary))


def ways(text: str, folder: Path) -> Ways:
    """The winner that is stored in `folder`, with the constants in the layouts that it chose."""
    workload, target = parse(text), _target()
    database = ms.database.JSONDatabase(work_dir=str(folder))
    schedule = ms.tir_integration.compile_tir(database, _function(workload), target)
    arrays = {t.name: tvm.runtime.tensor(array) for t, array in arrays_for(workload).items()}
    for block in map(schedule.get, schedule.get_child_blocks(schedule.get_sblock("root"))):
        if "meta_schedule.layout_rewrite_preproc" in block.annotations:
            name, axes = block.reads[0].source.name, [axis.var for axis in block.iter_vars]
            arrays[name] = tirx.IndexMap(axes, block.body.indices, None).map_tensor(arrays[name])
    kernel, arguments = _build(schedule.mod, target)["main"], list(arrays.values())
    return {"winner": lambda: kernel(*arguments) or arguments[-1]}


if __name__ == "__main__":
    for name in held_out() if "held-out" in sys.argv else [*held_out(), *TWELVE]:
        if not (metaschedule_folder(name) / "summary.json").exists():
            tune(text_of(name), metaschedule_folder(name))
