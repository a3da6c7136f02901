"""Declarations of tensors, ranges and bounded sizes, and the extents that they give indices."""

import ast
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NoReturn

from search_space.errors import suggest
from search_space.ir.dtypes import DType
from search_space.ir.expr import Tensor
from search_space.ir.index import Var
from search_space.notation.hints import name_hint, type_hint
from search_space.notation.source import SourceText
from search_space.notation.subscripts import items, read_index

MAX_INDICES = 16


@dataclass
class Declarations:
    """What a text has declared so far, by name."""

    source: SourceText
    allow_sizes: bool
    tensors: dict[str, Tensor] = field(default_factory=dict)
    ranges: dict[str, int] = field(default_factory=dict)
    sizes: dict[str, int] = field(default_factory=dict)
    sized_dimensions: dict[tuple[Tensor, int], str] = field(default_factory=dict)
    nodes: dict[str, ast.AnnAssign] = field(default_factory=dict)

    def add(self, node: ast.AnnAssign) -> None:
        if not isinstance(node.target, ast.Name) or node.value:
            fix = "Write 'A: f32[64, 32]', and assign it in a statement of its own."
            raise self.source.error(node, "a declaration is a name and a type", fix)
        name = node.target.id
        if first := self.nodes.get(name):
            cause = f"'{name}' is already declared on line {first.lineno}"
            raise self.source.error(node, cause, "Rename or remove one of them.")
        self.nodes[name] = node
        match node.annotation:
            case ast.Call(func=ast.Name(id="range"), args=[extent], keywords=[]):
                self.ranges[name] = self._extent(extent)
            case ast.Call(func=ast.Name(id="range")):
                fix = f"Write '{name}: range(3)', and add any offset in the subscript."
                raise self.source.error(node.annotation, "range takes one extent", fix)
            case ast.Call(
                func=ast.Name(id="size"), args=[], keywords=[ast.keyword(arg="max", value=most)]
            ) if self.allow_sizes:
                self.sizes[name] = self._extent(most)
            case ast.Subscript(value=ast.Name(id="const"), slice=inner):
                self.tensors[name] = self._tensor(name, inner, const=True)
            case other:
                self.tensors[name] = self._tensor(name, other, const=False)

    def tensor(self, node: ast.Name) -> Tensor:
        if node.id not in self.tensors:
            declare = f"Declare it first, as in '{node.id}: f32[64, 32]'."
            cause = f"'{node.id}' is not a declared tensor"
            raise self.source.error(node, cause, suggest(node.id, self.tensors, declare))
        return self.tensors[node.id]

    def access(self, node: ast.expr) -> tuple[Tensor, list[ast.expr]]:
        """The tensor that `node` reads or assigns, and one subscript for each of its dimensions."""
        match node:
            case ast.Name():
                tensor, subscripts = self.tensor(node), []
            case ast.Subscript(value=ast.Name() as name):
                tensor, subscripts = self.tensor(name), items(node.slice)
            case _:
                cause = f"'{ast.unparse(node)}' is not an element of a tensor"
                raise self.source.error(node, cause, "Write one as A[i, j].")
        if (rank := len(tensor.shape)) != len(subscripts):
            cause = f"'{tensor.name}' has {rank} dimension(s) but {len(subscripts)} subscript(s)"
            example = f"[{', '.join('ijklmnopqrstuvwx'[:rank])}]" if rank else " alone"
            raise self.source.error(node, cause, f"Write {tensor.name}{example}.")
        return tensor, subscripts

    def _tensor(self, name: str, node: ast.expr, const: bool) -> Tensor:
        kind = node.value if isinstance(node, ast.Subscript) else node
        extents = items(node.slice) if isinstance(node, ast.Subscript) else []
        if not isinstance(kind, ast.Name):
            fix = f"Write '{name}: f32[64, 32]', '{name}: const[f32[64]]' or '{name}: range(3)'."
            raise self.source.error(node, f"'{ast.unparse(node)}' is not a type", fix)
        if kind.id not in list(DType):
            fix = name_hint(kind.id, ["const"], type_hint(kind.id))
            raise self.source.error(kind, f"'{kind.id}' is not a type", fix)
        if len(extents) > MAX_INDICES:
            cause = f"'{name}' has more than the limit of {MAX_INDICES} indices"
            raise self.source.error(node, cause, "Merge dimensions that are always used together.")
        named = {d: e.id for d, e in enumerate(extents) if isinstance(e, ast.Name)}
        shape = (self.sizes.get(named.get(d, "")) or self._extent(e) for d, e in enumerate(extents))
        tensor = Tensor(name, DType(kind.id), tuple(shape), const)
        self.sized_dimensions |= {(tensor, d): size for d, size in named.items()}
        return tensor

    def _extent(self, node: ast.expr) -> int:
        def refuse(part: ast.expr) -> NoReturn:
            cause = f"'{ast.unparse(part)}' is not an extent"
            raise self.source.error(part, cause, "An extent is a whole number of at least 1.")

        if not isinstance(node, ast.BinOp) and type(getattr(node, "value", None)) is not int:
            refuse(node)
        extent = read_index(node, self.source, refuse).constant
        if extent < 1:
            refuse(node)
        return extent


def _accesses(node: ast.AST) -> Iterator[ast.Subscript]:
    """Every subscripted tensor, from left to right."""
    if isinstance(node, ast.Subscript):
        yield node
    else:
        for child in ast.iter_child_nodes(node):
            yield from _accesses(child)


def index_names(node: ast.AST) -> list[ast.Name]:
    """Every use of an index, from left to right."""
    uses = [n for a in _accesses(node) for n in ast.walk(a.slice) if isinstance(n, ast.Name)]
    return sorted(uses, key=lambda name: (name.lineno, name.col_offset))


def find_axes(statement: ast.stmt, declared: Declarations) -> dict[str, Var]:
    """The statement's indices by name.

    A declared range wins. Otherwise all dimensions that an index subscripts alone must agree,
    except inside `pad`, where a dimension gives the extent only if nothing else does.
    """
    source = declared.source
    calls = (node for node in ast.walk(statement) if isinstance(node, ast.Call))
    padded = {call.args[0] for call in calls if getattr(call.func, "id", "") == "pad" and call.args}
    found: dict[str, tuple[int, str, bool]] = {}
    for access in sorted(_accesses(statement), key=padded.__contains__):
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
