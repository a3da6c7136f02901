"""This project's kernel, with its constants bound."""

from functools import partial

import tuner
from benchmarks.inputs import arrays_for
from benchmarks.race import Ways
from search_space.notation import parse
from search_space.schedule.schedule import Schedule


def ways(text: str, schedule: str, target: str = "cpu", threads: int | None = None) -> Ways:
    workload = parse(text)
    draft = tuner.draft(workload, Schedule.from_json(schedule), target=target, threads=threads)
    arrays = arrays_for(workload)
    kernel = tuner.build(draft).bind(**{t.name: arrays[t] for t in workload.inputs if t.const})
    inputs = [arrays[tensor] for tensor in workload.inputs if not tensor.const]
    return {"tuned": partial(kernel, *inputs, out=arrays[workload.outputs[0]])}
