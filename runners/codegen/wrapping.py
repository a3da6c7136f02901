"""Line breaks for C that people read."""

import re

WIDTH = 100
_SHORTEST = 16
_TOKEN = re.compile(r'"(?:\\.|[^"\\])*"|\'(?:\\.|[^\'\\])*\'|[()\[\]{}]| ')
_LEFT_ALONE = re.compile(
    r"^\s*#(?!define)|//|/\*|\*/|\\$"  # Directives, comments and continued lines.
    r'|\basm\b|^\s*: "'  # Assembly and its operands.
    # A statement after a branch or a loop: compilers warn if its indentation misleads.
    r"|\b(if|while|for\b.*;.*;).*; [^}]"
)
_OPERATORS = ("+ ", "- ", "* ", "/ ", "? ", ": ", "&& ", "= ", "{ ")


def wrapped(code: str) -> str:
    """The code with its long statements and macros broken into lines of ordinary length."""
    lines = []
    for line in code.split("\n"):
        margin = " " * (len(line) - len(line.lstrip()) + 4)
        can_break = not _LEFT_ALONE.search(line)
        ending = " \\" if line.startswith("#define") else ""
        while can_break and len(line) > WIDTH and (at := _best_break(line, len(margin))):
            lines.append(line[:at] + ending)
            line = margin + line[at + 1 :]
        lines.append(line)
    return "\n".join(lines)


def _best_break(line: str, margin: int) -> int | None:
    """The last space that fits, of those between operands that lie in the fewest brackets."""
    depth, options = 0, []
    for token in _TOKEN.finditer(line):
        at = token.start()
        if token[0] in "([{":
            depth += 1
        elif token[0] in ")]}":
            depth -= 1
        elif token[0] == " " and at > margin:
            after_item = line[at - 1] in ",;"
            if after_item or line.startswith(_OPERATORS, at + 1):
                leaves_a_stub = min(at - margin, len(line) - at) < _SHORTEST
                excess = max(0, at + 2 - WIDTH)
                options.append((excess, leaves_a_stub, depth, not after_item, -at))
    return -min(options)[-1] if options else None
