"""An intrinsic's pattern: one statement of the notation, in a form that hardware can have."""

from dataclasses import dataclass

from search_space.errors import InputError
from search_space.intrinsics.mismatch import other_accumulator
from search_space.ir.expr import Call, Cast, Expr, Load, Reduce, cast, loads
from search_space.ir.index import Var
from search_space.ir.printing import show
from search_space.ir.workload import Statement, assign
from search_space.notation.parser import parse_with_declarations


@dataclass(frozen=True)
class Pattern:
    """What an intrinsic computes. It `accumulates` if it had `+=`, which `statement` omits."""

    statement: Statement
    sizes: dict[Var, str]
    accumulates: bool


def read_pattern(text: str, name: str) -> Pattern:
    origin = f"the pattern of '{name}'"

    def refuse(problem: str) -> InputError:
        return InputError(f"The pattern of '{name}' {problem}.")

    workload, declared = parse_with_declarations(text, origin, name, allow_sizes=True)
    if len(workload.statements) > 1:
        raise refuse("must be one statement, with at most one reduction")
    statement = written = workload.statements[0]
    if workload.updated:
        if not (added := _added_to_itself(written)):
            raise refuse("may read its output only as '+=' does")
        statement = assign(written.output, written.spatial, added)
    if statement.reduction:
        whole = statement.addend[0] if statement.addend else statement.reduction
        plain_addend = not statement.addend or isinstance(statement.addend[1], Load)
        if not plain_addend and statement.output.dtype is not whole.dtype:
            raise other_accumulator(workload, statement.output, statement.output, whole.dtype)
        if cast(whole, statement.output.dtype) != statement.value or not plain_addend:
            raise refuse("must be a reduction, or a sum plus one tensor of the sum's type")

    sizes: dict[Var, str] = {}
    for access in (*statement.reads, statement.write):
        for dimension, index in enumerate(access.indices):
            steps = (isinstance(atom, Var) and weight > 0 for atom, weight in index.terms.items())
            if access.fill or index.constant or not all(steps):
                raise refuse(f"reads {show(access)}, but its subscripts may only add up indices")
            if index.bare and (size := declared.sized_dimensions.get((access.tensor, dimension))):
                sizes[index.bare] = size
    return Pattern(statement, sizes, bool(workload.updated))


def _added_to_itself(statement: Statement) -> Expr | None:
    """The `x` of `output += x`, as a sum: over one term, if it is not one already."""
    value = statement.value.value if isinstance(statement.value, Cast) else statement.value
    if not (isinstance(value, Call) and value.op == "+"):
        return None
    for old, added in (value.args, value.args[::-1]):
        if old == cast(statement.write, value.dtype) and statement.write not in loads(added):
            if statement.reduction:
                return added if statement.reduction.op == "sum" else None
            return Reduce("sum", (Var("(term)", 1),), added, added.dtype)
    return None
