"""Index arithmetic: syntax trees to `Index` expressions."""

import ast
from collections.abc import Callable

from search_space.ir.index import Index, Var, apply
from search_space.notation.source import SourceText

MAX_MAGNITUDE = 2**48

_AFFINE = {ast.Mult: "*", ast.FloorDiv: "//", ast.Mod: "%"}
_BITWISE = {ast.BitXor: "^", ast.BitAnd: "&", ast.BitOr: "|", ast.LShift: "<<", ast.RShift: ">>"}
_FIX = "A subscript adds indices and whole numbers, with *, // and % by constants: 2*h + r - 1."


def items(node: ast.expr) -> list[ast.expr]:
    """What stands between the commas of a subscript."""
    return node.elts if isinstance(node, ast.Tuple) else [node]


def read_index(
    node: ast.expr, source: SourceText, lookup: Callable[[ast.Name], Var], *, affine: bool = True
) -> Index:
    """The index that `node` spells. Without `affine`, products and bit operations are allowed."""
    operators = _AFFINE if affine else _AFFINE | _BITWISE

    def read(node: ast.expr) -> Index:
        index = combine(node)
        if max(map(abs, (*index.bounds, *index.terms.values()))) > MAX_MAGNITUDE:
            raise source.error(node, "this index is beyond the limit of 2^48", "Use less.")
        return index

    def combine(node: ast.expr) -> Index:
        match node:
            case ast.Constant(value=int(value)) if not isinstance(value, bool):
                return Index.of(value)
            case ast.Name():
                return Index.of(lookup(node))
            case ast.UnaryOp(op=ast.USub()):
                return -read(node.operand)
            case ast.UnaryOp(op=ast.UAdd()):
                return read(node.operand)
            case ast.BinOp(op=ast.Add()):
                return read(node.left) + read(node.right)
            case ast.BinOp(op=ast.Sub()):
                return read(node.left) - read(node.right)
            case ast.BinOp() if op := operators.get(type(node.op)):
                return binary(node, op, read(node.left), read(node.right))
            case ast.BinOp(op=ast.Div()):
                raise source.error(node, "'/' does not give a whole number", "Use '//'.")
        raise source.error(node, f"'{ast.unparse(node)}' cannot be a subscript", _FIX)

    def binary(node: ast.expr, op: str, left: Index, right: Index) -> Index:
        if affine and op == "*" and left.terms and right.terms:
            raise source.error(node, "two indices are multiplied", _FIX)
        if affine and op in ("//", "%") and not right.value:
            raise source.error(node, f"'{op}' needs a constant other than 0 on its right", _FIX)
        if op in ("//", "%") and (right.value or 0) < 0:
            return -left // -right if op == "//" else -(-left % -right)
        try:
            return apply(op, left, right)
        except ValueError as error:
            raise source.error(node, str(error), "Change what stands on its right.") from None

    return read(node)
