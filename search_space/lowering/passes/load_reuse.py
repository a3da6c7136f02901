"""The pass that loads each operand of a register tile once."""

from search_space.ir.expr import REGISTER, Expr, Load, loads
from search_space.ir.index import Index
from search_space.lowering.ir import (
    Address,
    Barrier,
    Block,
    For,
    Invoke,
    Let,
    Stmt,
    Unrolled,
    Value,
    is_straight_line,
    local,
    map_blocks,
    statements,
)


def reuse_loads(block: Block) -> Block:
    """In straight-line calls that write no memory, gives each distinct operand a `Let`."""
    if _only_register_calls(block):
        return _Reuse().block(block)
    return tuple(map(_inside, block))


def _inside(statement: Stmt) -> Stmt:
    if isinstance(statement, For) and statement.kind == "vectorized":
        return statement  # Its one call has nothing to share with.
    if isinstance(statement, Unrolled) and _only_register_calls((statement,)):
        return _Reuse().steps(statement)
    return map_blocks(statement, reuse_loads)


def _only_register_calls(block: Block) -> bool:
    for statement in statements(block):
        if isinstance(statement, Invoke):
            for _, argument in statement.arguments:
                if isinstance(argument, Address):
                    return False
        elif not is_straight_line(statement):
            return False
    return True


class _Reuse:
    """The operands that one stretch of calls has loaded, and those that it has let go again."""

    def __init__(self) -> None:
        self._loaded: dict[tuple[Expr, Index | None], Value] = {}
        self._dropped: set[tuple[Expr, Index | None]] = set()

    def block(self, block: Block, vector: For | None = None) -> Block:
        result: list[Stmt] = []
        for statement in block:
            if isinstance(statement, Invoke):
                arguments = [(n, self._operand(a, vector, result)) for n, a in statement.arguments]
                result.append(Invoke(statement.label, statement.code, tuple(arguments)))
            elif isinstance(statement, Unrolled):
                result.append(self.steps(statement))
            elif isinstance(statement, For):
                result.append(statement.with_body(self.block(statement.body, statement)))
        return tuple(result)

    def steps(self, loop: Unrolled) -> Unrolled:
        # Loads kept from one step of a sum over a whole tile to the next would spill the tile.
        inner = statements(loop.steps[0] if loop.reduces and loop.steps else ())
        afresh = any(isinstance(each, Unrolled) and not each.reduces for each in inner)
        steps = []
        for step in loop.steps:
            if afresh:
                self._dropped.update(self._loaded)
                self._loaded.clear()
            steps.append(self.block(step))
        return Unrolled(tuple(steps), loop.reduces)

    def _operand(
        self, argument: Address | Value | Index, vector: For | None, before: list[Stmt]
    ) -> Address | Value | Index:
        """The argument as a variable. Whatever must run first is added to `before`."""
        if not isinstance(argument, Value):
            return argument
        value, vector = argument.value, vector if argument.per_lane else None
        if isinstance(value, Load) and value.tensor.scope == REGISTER:
            return argument
        key = value, vector.count if vector else None
        if known := self._loaded.get(key):
            return known
        if key in self._dropped:
            self._dropped.clear()
            before.append(Barrier())
        reads = (value,) if isinstance(value, Load) else loads(value)
        variable = local(reads[0].tensor.name if reads else "value", value.dtype, vector)
        before.append(Let(variable.tensor, value))
        known = self._loaded[key] = Value(variable, argument.per_lane)
        return known
