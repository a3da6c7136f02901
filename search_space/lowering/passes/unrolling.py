"""The pass that writes out unrolled loops."""

from search_space.ir.expr import Expr
from search_space.ir.index import Atom, Index, Var
from search_space.lowering.ir import (
    Block,
    For,
    If,
    Stmt,
    Unrolled,
    branch,
    map_blocks,
    map_indices,
    map_operands,
)


def unroll_loops(block: Block) -> Block:
    """Replaces each unrolled loop by a copy of its body for each iteration."""
    return _Unroller().block(block)


class _Unroller:
    """Copies statements with each variable of an unrolled loop replaced by its current value."""

    def __init__(self) -> None:
        self._values: dict[Var, int] = {}
        self._splits: dict[int, tuple[Index, dict[Atom, int] | None, list[tuple[Var, int]]]] = {}

    def block(self, block: Block) -> Block:
        copies: list[Stmt] = []
        for statement in block:
            if isinstance(statement, For) and statement.kind == "unrolled":
                copies.append(self._unrolled(statement))
            elif not self._values:
                copies.append(map_blocks(statement, self.block))
            elif isinstance(statement, If):
                then, otherwise = self.block(statement.then), self.block(statement.otherwise)
                copies += branch(map(self._index, statement.conditions), then, otherwise)
            else:
                copy = map_operands(statement, self._expr, self._index)
                copies.append(map_blocks(copy, self.block))
        return tuple(copies)

    def _unrolled(self, loop: For) -> Unrolled:
        count, steps = self._index(loop.count), []
        for n in range(loop.var.extent if count.value is None else count.value):
            self._values[loop.var] = n
            step = self.block(loop.body)
            steps.append(branch([count - n - 1], step) if count.terms else step)
        self._values.pop(loop.var, None)
        return Unrolled(tuple(steps), loop.reduces)

    def _expr(self, expr: Expr) -> Expr:
        return map_indices(expr, self._index)

    def _index(self, index: Index) -> Index:
        # Copies of an index mostly differ in just the constant, so they share the other terms.
        if not (split := self._splits.get(id(index))):
            rest = {atom: w for atom, w in index.terms.items() if atom not in self._values}
            is_affine = Index(rest).variables.isdisjoint(self._values)
            unrolled = [(var, index.terms[var]) for var in self._values if var in index.terms]
            split = self._splits[id(index)] = index, rest if is_affine else None, unrolled
        _, terms, unrolled = split
        if terms is None:
            return index.substitute({var: Index.of(n) for var, n in self._values.items()})
        if not unrolled:
            return index
        constant = index.constant
        for var, weight in unrolled:
            constant += weight * self._values[var]
        return Index(terms, constant)
