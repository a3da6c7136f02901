"""A nest of innermost loops as one operation on tiles."""

from collections.abc import Iterator

from search_space.ir.expr import Call, Cast, Expr, Load, Select, loads, walk
from search_space.ir.index import ZERO, Index, Var
from search_space.ir.printing import Printer
from search_space.lowering.ir import For, Stmt, Store


class _TilePrinter(Printer):
    """Prints a subscript as the slice that it covers while `counts` run."""

    def __init__(self, counts: dict[Var, Index]):
        super().__init__()
        self._counts, self._scalars = counts, Printer()

    def extent(self, index: Index) -> Index:
        return next((self._counts[v] for v in self._counts if v in index.variables), Index.of(1))

    def index(self, index: Index) -> str:
        start = index.substitute(dict.fromkeys(self._counts, ZERO))
        return f"{self._scalars.index(start)}:{self._scalars.index(start + self.extent(index))}"

    def shape(self, load: Load) -> str:
        return " x ".join(str(self.extent(index).bounds[1]) for index in load.indices)


def tile_operations(loop: For) -> list[str] | None:
    """A line for each store, if these are innermost loops that work on one element at a time."""
    found = list(_stores(loop, {}))
    stores = [(store, counts) for store, counts in found if isinstance(store, Store)]
    if len(stores) < len(found) or len({store.element for store, _ in stores}) > 1:
        return None
    lines = [line for store, counts in stores if (line := _operation(store, counts))]
    return lines if len(lines) == len(stores) else None


def _stores(statement: Stmt, counts: dict[Var, Index]) -> Iterator[tuple[Stmt, dict[Var, Index]]]:
    """What stands inside loops by element, each with the counts of those around it."""
    if (
        isinstance(statement, For)
        and statement.by_element
        and statement.count.variables.isdisjoint(counts)
    ):
        for inner in statement.body:
            yield from _stores(inner, {**counts, statement.var: statement.count})
    else:
        yield statement, counts


def _operation(inner: Store, counts: dict[Var, Index]) -> str | None:
    """None unless each subscript moves with at most one of the loops."""
    target, value = inner.element, inner.value
    for load in (target, *loads(value)):
        for index in load.indices:
            if [index.stride(var) for var in counts if var in index.variables] not in ([], [1]):
                return None
    if any(isinstance(node, Select) for node in walk(value)):
        return None

    printer, summed = _TilePrinter(counts), [var for var in counts if var not in target.variables]
    if not (isinstance(value, Call) and value.op == "+" and value.args[0] == target):
        return None if summed else f"{printer.expr(target)} = {printer.stored(value)}"
    term = value.args[1]
    if factors := _matrix_product(target, term, counts):
        a, b = factors
        kind = "batched matmul" if len(a.indices) > 2 else "matmul"
        note = f"{kind} of {printer.shape(a)} by {printer.shape(b)}"
        return f"{printer.expr(target)} += {printer.expr(a)} @ {printer.expr(b)}  # {note}"
    if not summed:
        return f"{printer.expr(target)} += {printer.expr(term)}"
    if len(loads(term)) > 1:
        return None
    over = ", ".join(var.name for var in summed)
    return f"{printer.expr(target)} += sum({printer.expr(term)})  # over {over}"


def _matrix_product(target: Load, term: Expr, counts: dict[Var, Index]) -> tuple[Load, Load] | None:
    """The factors, if `target += term` is what NumPy's `@` does with their tiles."""
    if not (isinstance(term, Call) and term.op == "*"):
        return None

    def moving(load: Load) -> list[Var | None]:
        return [next((v for v in counts if v in index.variables), None) for index in load.indices]

    factors = [arg.value if isinstance(arg, Cast) else arg for arg in term.args]
    for a, b in (factors, factors[::-1]):
        if isinstance(a, Load) and isinstance(b, Load) and len(a.indices) == len(b.indices) >= 2:
            (*batch, i, k), rank = moving(a), len(a.indices)
            j, result = moving(b)[-1], moving(target)
            distinct = (
                len(used := [v for v in (*batch, i, j, k) if v]) == len(set(used)) == len(counts)
            )
            if (
                distinct
                and moving(b) == [*batch, k, j]
                and result[-rank:] == [*batch, i, j]
                and not any(result[:-rank])
            ):
                return a, b
    return None
