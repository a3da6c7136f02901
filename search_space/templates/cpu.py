"""The CPU template: rewrites first, then a nest for each statement."""

import math
from functools import lru_cache

from search_space.expr import loads
from search_space.matcher import match
from search_space.mismatch import Mismatch
from search_space.rewrites import rewritten
from search_space.schedule import Binding, Nest, Rewrite, Schedule, SplitReduction, Widen
from search_space.target import Target
from search_space.templates.adapting import Adaptation, adapt, refusal
from search_space.templates.blocking import cpu_nest
from search_space.templates.choices import Choices, Picker
from search_space.templates.plain import inlined
from search_space.templates.register_tile import register_core
from search_space.templates.rows import fusable_rows, row_nests
from search_space.templates.tensorized import largest_fit, tensorized_nest
from search_space.workload import Statement, Workload

_FEW_OUTPUTS_PER_THREAD = 2048
_LONG_REDUCTION = 1024
_BUILT_IN = "(built in)"


def tiled(workload: Workload, target: Target, choices: Choices) -> Schedule:
    """Register tiles or a user's intrinsic inside cache tiles, with packing and fusion."""
    rewrites: list[Rewrite] = []
    # For each statement after rewriting: the prefix of its choices, and the user's intrinsic.
    parts: list[tuple[str, str | None]] = []
    # From the last statement to the first, so that no rewrite moves one that is still to come.
    for number in reversed(range(len(workload.statements))):
        pick, custom = Picker(choices, f"{number}."), None
        if (name := pick("through", _routes(workload, number, target))) == _BUILT_IN:
            chosen = _rewrites(workload, number, target, pick)
        else:
            adaptation, custom = adapt(workload, number, target.intrinsics[name]), name
            assert isinstance(adaptation, Adaptation)
            chosen = list(adaptation.rewrites)
        rewrites += chosen
        added = len(rewritten(workload, tuple(chosen)).statements) - len(workload.statements)
        # Rewriting changes a statement's options, so each variant has names of its own.
        variant = "".join(type(rewrite).__name__[0].lower() for rewrite in chosen)
        prefixes = [f"{number}{variant}{n if chosen else ''}." for n in range(added + 1)]
        parts[:0] = zip(prefixes, [*[None] * added, custom], strict=True)
    workload = rewritten(workload, tuple(rewrites))

    nests = dict.fromkeys(inlined(workload), Nest(place="inline"))
    pick, plain = Picker(choices, "fused."), not rewrites and not any(name for _, name in parts)
    if plain and not target.required and fusable_rows(workload)[1] and pick.flag("by_row"):
        nests = row_nests(workload, target, pick) | nests
    for number, (prefix, custom) in enumerate(parts):
        pick, statement = Picker(choices, prefix), workload.statements[number]
        if custom:
            mappings = _mappings(statement, target, custom)
            binding = mappings[pick(f"{custom}.mapping", tuple(mappings))]
            nests[number] = tensorized_nest(largest_fit(workload, number, target, binding), pick)
        elif number not in nests:
            core = register_core(statement, target, number in workload.ordered_sums, pick)
            nests[number] = cpu_nest(workload, number, core, target, pick)
    return Schedule(tuple(nests[number] for number in range(len(parts))), tuple(rewrites))


@lru_cache(maxsize=1024)
def _routes(workload: Workload, number: int, target: Target) -> tuple[str, ...]:
    """The users' intrinsics that can serve a statement, and the built-in way unless one must."""
    custom = (name for name, intrinsic in target.intrinsics.items() if not intrinsic.built_in)
    fitting = [name for name in custom if not refusal(workload, number, target, name)]
    return (target.required,) if target.required in fitting else (_BUILT_IN, *fitting)


@lru_cache(maxsize=1024)
def _mappings(statement: Statement, target: Target, name: str) -> dict[str, Binding]:
    bindings = match(statement, target.intrinsics[name])
    assert not isinstance(bindings, Mismatch)
    return {f"{binding.operands}{binding.axes}".replace(" ", ""): binding for binding in bindings}


def _rewrites(workload: Workload, position: int, target: Target, pick: Picker) -> list[Rewrite]:
    """Rewrites of the statement at `position`. Each adds one statement ahead of it."""
    statement = workload.statements[position]
    if not (reduction := statement.reduction):
        return []
    chosen: list[Rewrite] = []
    reads = loads(reduction.term)
    narrow = [n for n, read in enumerate(reads) if read.dtype is not read.dtype.compute]
    if narrow and len(reads) == 2 and pick.flag("widen"):
        for n in narrow:
            chosen.append(Widen(position + len(chosen), n, reads[n].dtype.compute))
    outputs = math.prod(statement.output.shape)
    longest = max(reduction.axes, key=lambda axis: axis.extent)
    starved = outputs < _FEW_OUTPUTS_PER_THREAD * target.threads and target.threads > 1
    splits = longest.extent >= _LONG_REDUCTION and position not in workload.ordered_sums
    if starved and splits and pick.flag("split_reduction"):
        dividing = (n for n in range(target.threads, 4 * target.threads) if longest.extent % n == 0)
        parts = next(dividing, target.threads)
        chosen.append(SplitReduction(position + len(chosen), statement.axes.index(longest), parts))
    return chosen
