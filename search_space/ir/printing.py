"""Expressions as text in the workload notation."""

from collections.abc import Callable, Iterable

from search_space.ir.expr import Call, Cast, Const, Expr, Load, Reduce, Select, Tensor
from search_space.ir.index import Atom, Index, Op, Var

_PRECEDENCE = {"+": 1, "-": 1, "*": 2, "/": 2}


class IndexPrinter:
    """Prints indices in Python's syntax. A subclass for C changes only `operation`."""

    def __init__(self, name: Callable[[Tensor | Var], str] = lambda item: item.name):
        self.name = name

    def index(self, index: Index) -> str:
        parts = []
        for atom, weight in sorted(index.terms.items(), key=lambda term: term[1] < 0):
            text = self._atom(atom, alone=weight == len(index.terms) == 1 and not index.constant)
            parts.append((weight < 0, text if abs(weight) == 1 else f"{abs(weight)}*{text}"))
        if index.constant or not parts:
            leads = index.constant > 0 and all(negative for negative, _ in parts)
            parts.insert(0 if leads else len(parts), (index.constant < 0, str(abs(index.constant))))
        text = "".join(f" {'-' if negative else '+'} {part}" for negative, part in parts)
        return ("-" if parts[0][0] else "") + text[3:]

    def operand(self, index: Index) -> str:
        """`index`, in brackets unless it is a single word."""
        text = self.index(index)
        return text if text.isidentifier() or text.isdigit() else f"({text})"

    def operation(self, op: Op) -> str:
        if op.op in ("min", "max"):
            return f"{op.op}({self.index(op.left)}, {self.index(op.right)})"
        return f"{self.operand(op.left)} {op.op} {self.operand(op.right)}"

    def conditions(self, conditions: Iterable[Index], conjunction: str = " and ") -> str:
        """Each `x >= 0` as a comparison with the negative terms moved across."""
        texts = []
        for condition in conditions:
            left = Index({atom: w for atom, w in condition.terms.items() if w > 0})
            if left.terms:
                texts.append(f"{self.operand(left)} >= {self.operand(left - condition)}")
            else:
                right = condition.constant
                texts.append(f"{self.operand(right - condition)} <= {right}")
        return conjunction.join(texts)

    def _atom(self, atom: Atom, alone: bool) -> str:
        if isinstance(atom, Var):
            return self.name(atom)
        text = self.operation(atom)
        return text if alone or atom.op in ("min", "max") else f"({text})"


class Printer(IndexPrinter):
    """Prints values. Widening that the notation does by itself is left out."""

    def declaration(self, tensor: Tensor) -> str:
        return f"{self.name(tensor)}: {type_text(tensor)}"

    def stored(self, value: Expr) -> str:
        """`value` without the conversion that a store implies."""
        return self.expr(value.value if isinstance(value, Cast) else value)

    def expr(self, expr: Expr, precedence: int = 0) -> str:
        match expr:
            case Const():
                return repr(expr.value)
            case Load():
                subscripts = ", ".join(map(self.index, expr.indices))
                text = self.name(expr.tensor) + (f"[{subscripts}]" if subscripts else "")
                return f"pad({text}, {self.expr(expr.fill)})" if expr.fill else text
            case Cast() if expr.dtype is expr.value.dtype.compute:
                return self.expr(expr.value, precedence)
            case Cast():
                return f"{expr.dtype}({self.expr(expr.value)})"
            case Reduce():
                return f"{expr.op}({self.expr(expr.term)})"
            case Select():
                test = self.conditions(expr.conditions)
                return f"({self.expr(expr.value)} if {test} else {self.expr(expr.otherwise)})"
            case Call(op="neg"):
                return f"-{self.expr(expr.args[0], 3)}"
            case Call() if level := _PRECEDENCE.get(expr.op):
                left, right = self.expr(expr.args[0], level), self.expr(expr.args[1], level + 1)
                text = f"{left} {expr.op} {right}"
                return f"({text})" if level < precedence else text
            case _:
                return f"{expr.op}({', '.join(map(self.expr, expr.args))})"


def type_text(tensor: Tensor) -> str:
    text = f"{tensor.dtype}{list(tensor.shape) or ''}"
    return f"const[{text}]" if tensor.const else text


def show(expr: Expr) -> str:
    return Printer().expr(expr)
