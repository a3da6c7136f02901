"""Which indices a statement has, and the extent that each takes."""

import ast
from collections.abc import Iterator

from search_space.errors import suggest
from search_space.ir.index import Var
from search_space.notation.declarations import MAX_INDICES, Declarations


def accesses(node: ast.AST) -> Iterator[ast.Subscript]:
    """Every subscripted tensor, from left to right."""
    if isinstance(node, ast.Subscript):
        yield node
    else:
        for child in ast.iter_child_nodes(node):
            yield from accesses(child)


def index_names(node: ast.AST) -> list[ast.Name]:
    """Every use of an index, from left to right."""
    uses = [n for a in accesses(node) for n in ast.walk(a.slice) if isinstance(n, ast.Name)]
    return sorted(uses, key=lambda name: (name.lineno, name.col_offset))


def find_axes(statement: ast.stmt, declared: Declarations) -> dict[str, Var]:
    """The statement's indices by name.

    A declared range wins. Otherwise all dimensions that an index subscripts alone must agree,
    except inside `pad`, where a dimension gives the extent only if nothing else does.
    """
    source = declared.source
    padded = {
        call.args[0]
        for call in ast.walk(statement)
        if isinstance(call, ast.Call) and getattr(call.func, "id", "") == "pad" and call.args
    }
    found: dict[str, tuple[int, str, bool]] = {}
    for access in sorted(accesses(statement), key=padded.__contains__):
        tensor, subscripts = declared.access(access)
        for dimension, (node, extent) in enumerate(zip(subscripts, tensor.shape, strict=True)):
            for part in ast.walk(node):
                if isinstance(part, ast.Name) and part.id in declared.tensors:
                    cause = f"the tensor '{part.id}' is used as an index"
                    raise source.error(part, cause, "Subscripts cannot depend on data; rename one.")
            if not isinstance(node, ast.Name) or node.id in declared.ranges:
                continue
            place = f"dimension {dimension + 1} of '{tensor.name}'"
            known, first, weak = found.setdefault(node.id, (extent, place, access in padded))
            if known != extent and weak == (access in padded):
                cause = f"'{node.id}' has extent {known} in {first} but {extent} in {place}"
                fix = "Make the extents agree, or check the order of the subscripts."
                raise source.error(node, cause, fix)

    extents = {name: extent for name, (extent, _, _) in found.items()} | declared.ranges
    axes: dict[str, Var] = {}
    for use in index_names(statement):
        if use.id not in extents:
            declare = f"Declare it, as in '{use.id}: range(3)'."
            cause = f"'{use.id}' indexes no dimension alone, so its extent is unknown"
            raise source.error(use, cause, suggest(use.id, extents, declare))
        axes.setdefault(use.id, Var(use.id, extents[use.id]))
        if len(axes) > MAX_INDICES:
            cause = f"this statement has more than the limit of {MAX_INDICES} indices"
            raise source.error(use, cause, "Merge indices, or split it with a temporary tensor.")
    return axes
