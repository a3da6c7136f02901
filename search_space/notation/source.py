"""Text as people save it, turned into a syntax tree whose nodes can be pointed at."""

import ast
import re
import warnings

from search_space.errors import InputError, WorkloadError

MAX_TEXT_BYTES = 64 * 1024
MAX_DEPTH = 100

_EXAMPLE = (
    "A line is a declaration, like 'A: f32[64, 32]', or a statement, like 'B[i] = sum(A[i, k])'."
)
_TOO_DEEP = f"statement is nested deeper than the limit of {MAX_DEPTH} operations"
_SPLIT_IT = "Split it with a temporary tensor."
# Pasted text brings spaces that Python does not know. Each becomes one plain space.
_SPACES = re.compile("[\u00a0\u2000-\u200b\u202f\u2060\u3000\ufeff]")


class SourceText:
    """A text's lines, with the `origin` by which errors call it."""

    def __init__(self, text: str, origin: str):
        if len(text.encode(errors="replace")) > MAX_TEXT_BYTES:
            raise InputError(f"{origin} is longer than the limit of 64 KiB of text.")
        self.origin = origin
        self.lines = re.split(r"\r\n|\r|\n", _SPACES.sub(" ", text.removeprefix("\ufeff")))

    def statements(self) -> list[ast.stmt]:
        """The parsed lines. Indentation means nothing in the notation."""
        try:
            with warnings.catch_warnings(action="ignore"):
                tree = ast.parse("\n".join(line.lstrip() for line in self.lines))
        except SyntaxError as error:
            line = min(error.lineno or 1, len(self.lines))
            raise self._syntax_error(error.msg, line, max(0, (error.offset or 1) - 1)) from None
        except (RecursionError, MemoryError):
            raise self.error_at(1, 0, f"a {_TOO_DEEP}", _SPLIT_IT) from None
        except ValueError as error:
            raise self.error_at(1, 0, f"this cannot be parsed: {error}", _EXAMPLE) from None
        for statement in tree.body:
            if _depth(statement) > MAX_DEPTH:
                raise self.error(statement, f"this {_TOO_DEEP}", _SPLIT_IT)
        return tree.body

    def error(self, node: ast.stmt | ast.expr, cause: str, fix: str) -> WorkloadError:
        before = self.lines[node.lineno - 1].lstrip().encode()[: node.col_offset].decode()
        return self.error_at(node.lineno, len(before), cause, fix)

    def error_at(self, line: int, offset: int, cause: str, fix: str) -> WorkloadError:
        """An error `offset` characters after the line's indentation."""
        text = self.lines[line - 1]
        indentation = len(text) - len(text.lstrip())
        return WorkloadError(cause, fix, self.origin, line, indentation + offset + 1, text)

    def _syntax_error(self, cause: str, line: int, offset: int) -> WorkloadError:
        fix = _EXAMPLE
        if "never closed" in cause or "unmatched" in cause or "does not match" in cause:
            fix = "Make the brackets pair up."
        elif "too many nested" in cause:
            cause, fix = f"this {_TOO_DEEP}", _SPLIT_IT
        elif "invalid character" in cause:
            fix = "Retype it with plain characters: + - * / ( ) [ ]."
        elif "decimal literal" in cause:
            fix = "Write a product with '*', as in 2*h."
        return self.error_at(line, offset, cause, fix)


def _depth(statement: ast.stmt) -> int:
    """The levels of nested operations in a statement, with those in its subscripts."""
    deepest = 0
    pending: list[tuple[ast.AST, int]] = [(statement, 0)]
    while pending:
        node, depth = pending.pop()
        children = list(ast.iter_child_nodes(node))
        match node:
            case ast.Name() | ast.Constant() | ast.UnaryOp(operand=ast.Constant()):
                continue
            case ast.Subscript(value=ast.Name(), slice=ast.Tuple(elts=subscripts)):
                children = list(subscripts)
            case ast.Subscript(value=ast.Name()):
                pass
            case ast.expr():
                depth += 1
        deepest = max(deepest, depth)
        pending += [(child, depth) for child in children]
    return deepest
