"""Declarations of tensors, of index ranges and, in patterns, of bounded sizes."""

import ast
from dataclasses import dataclass, field
from typing import NoReturn

from search_space.errors import suggest
from search_space.ir.dtypes import DType
from search_space.ir.expr import Tensor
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
        shape = tuple(
            self.sizes.get(named.get(d, "")) or self._extent(e) for d, e in enumerate(extents)
        )
        tensor = Tensor(name, DType(kind.id), shape, const)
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
