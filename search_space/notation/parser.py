"""A whole text to a `Workload`, with the rules that span statements."""

import ast
from collections.abc import Iterator

from search_space.ir.expr import Reduce, Tensor, replace_node, variables, walk
from search_space.ir.workload import Statement, Workload, temporary
from search_space.notation.declarations import Declarations, find_axes
from search_space.notation.source import SourceText
from search_space.notation.values import ValueReader

MAX_STATEMENTS = 64
_Assignment = ast.Assign | ast.AugAssign


def parse(text: str, origin: str = "workload", name: str = "") -> Workload:
    """Reads a workload. `origin` is what errors call the text."""
    return parse_with_declarations(text, origin, name, allow_sizes=False)[0]


def parse_with_declarations(
    text: str, origin: str, name: str, *, allow_sizes: bool
) -> tuple[Workload, Declarations]:
    source = SourceText(text, origin)
    declared = Declarations(source, allow_sizes)
    assignments: list[_Assignment] = []
    for node in source.statements():
        if isinstance(node, ast.AnnAssign):
            declared.add(node)
        elif isinstance(node, _Assignment):
            assignments.append(node)
        else:
            fix = "Declare with 'A: f32[64, 32]'; assign with 'B[i] = sum(A[i, k])'."
            raise source.error(node, "this is neither a declaration nor an assignment", fix)
    if not assignments:
        fix = "Add one, as in 'C[i, j] = sum(A[i, k] * B[k, j])'."
        raise source.error_at(len(source.lines), 0, "there is no statement", fix)
    if len(assignments) > MAX_STATEMENTS:
        cause = f"there are more than the limit of {MAX_STATEMENTS} statements"
        raise source.error(assignments[MAX_STATEMENTS], cause, "Split the workload.")

    written = [(node, _statement(node, declared)) for node in assignments]
    _check_order(written, source)
    statements = tuple(part for _, whole in written for part in _one_reduction_each(whole))
    tensors = dict.fromkeys([*declared.tensors.values(), *(s.output for s in statements)])
    return Workload(tuple(tensors), statements, "\n".join(source.lines), name), declared


def _statement(node: _Assignment, declared: Declarations) -> Statement:
    error = declared.source.error
    if isinstance(node, ast.Assign) and len(node.targets) > 1:
        raise error(node.targets[1], "a statement assigns one tensor", "Write one for each.")
    if isinstance(node, ast.AugAssign) and not isinstance(node.op, ast.Add):
        raise error(node, "only '=' and '+=' assign", "Spell it out, as in Y[i] = Y[i] * X[i].")
    target = node.targets[0] if isinstance(node, ast.Assign) else node.target
    output, subscripts = declared.access(target)
    if output.const:
        raise error(target, f"'{output.name}' is const but is assigned", "Remove its 'const'.")

    names: list[str] = []
    for subscript, extent in zip(subscripts, output.shape, strict=True):
        if not isinstance(subscript, ast.Name) or subscript.id in names:
            cause = "a tensor is assigned at distinct bare indices"
            raise error(subscript, cause, "Use a new index here, and do arithmetic in the reads.")
        if (stated := declared.ranges.get(subscript.id, extent)) != extent:
            cause = f"'{subscript.id}' is declared with extent {stated}, but here it has {extent}"
            raise error(subscript, cause, "Make them agree: every element must be assigned.")
        names.append(subscript.id)

    axes = find_axes(node, declared)
    spatial = tuple(axes[name] for name in names)
    reader = ValueReader(declared, axes, spatial)
    value = reader.read(node.value)
    if isinstance(node, ast.AugAssign):
        value = reader.call(node.value, "+", reader.read(target), value)
    statement = Statement(output, spatial, reader.convert(node.value, value, output.dtype))
    if any(r.tensor is output and r.indices != statement.write.indices for r in statement.reads):
        cause = f"'{output.name}' reads its old value at another element"
        raise error(node.value, cause, "Read from a separate input tensor.")
    return statement


def _check_order(written: list[tuple[_Assignment, Statement]], source: SourceText) -> None:
    assigned: dict[Tensor, int] = {}
    for n, (node, statement) in enumerate(written):
        if (first := assigned.setdefault(statement.output, n)) != n:
            line = written[first][0].lineno
            cause = f"'{statement.output.name}' is already assigned on line {line}"
            raise source.error(node, cause, "Assign a new tensor, or join the two statements.")
    for n, (node, statement) in enumerate(written):
        for tensor in (read.tensor for read in statement.reads if read.tensor in assigned):
            producer_node, producer = written[assigned[tensor]]
            if assigned[tensor] > n:
                cause = f"'{tensor.name}' is read before line {producer_node.lineno} assigns it"
                raise source.error(node, cause, "Put that statement first.")
            if assigned[tensor] < n and any(r.tensor is tensor for r in producer.reads):
                cause = f"'{tensor.name}' is a temporary, since line {node.lineno} reads it, "
                cause += "so it has no old value to read"
                raise source.error(producer_node, cause, "Use '=', and add a separate input.")


def _one_reduction_each(statement: Statement) -> Iterator[Statement]:
    """Moves all reductions but the last into temporaries, which change no result."""
    value = statement.value
    reductions = dict.fromkeys(node for node in walk(value) if isinstance(node, Reduce))
    for n, reduction in enumerate(list(reductions)[:-1]):
        kept = tuple(a for a in statement.spatial if a in variables(reduction))
        name = f"{statement.output.name}_{reduction.op}{n}"
        yield (part := temporary(name, kept, reduction, reduction.dtype))
        value = replace_node(value, reduction, part.write)
    yield Statement(statement.output, statement.spatial, value)
