"""Builds CUDA source for the host, against `cuda_runtime.h` here. It imports little."""

import re
import subprocess
from pathlib import Path

HERE = Path(__file__).parent
_FLAGS = (
    "-std=c++17 -O1 -shared -fPIC -w -U_FORTIFY_SOURCE -fno-strict-aliasing -ffp-contract=off "
    # A GPU faults on a misaligned vector, and nvcc assumes that signed integers do not overflow.
    "-fsanitize=alignment,signed-integer-overflow -fsanitize-undefined-trap-on-error"
)
_ASM = re.compile(r'\basm(?: volatile)?\("(.*?)"(.*?)\);', re.DOTALL)
_OPERAND = re.compile(r'"([=+]?)[rlnfh]"\((.*?)\)(?=\s*(?:, "|:|$))', re.DOTALL)


def _call(asm):
    """An `asm` statement as a call, with its operands in the order that its text names them."""
    given = [f"emulated::{'out' if mark else 'in'}({x})" for mark, x in _OPERAND.findall(asm[2])]
    named = re.findall(r"(%?)(\d+)", asm[1].partition(" ")[2])
    operands = (given[int(n)] if mark else f"emulated::in({n})" for mark, n in named)
    held = f"emulated::Operand operands[16] = {{{', '.join(operands)}}};"
    return f'({{ {held} emulated::instruction("{asm[1]}", operands); }});'


def build(code, path):
    """Only its assembly and the place of its shared memory are rewritten."""
    code = _ASM.sub(_call, code)
    code = re.sub(
        r"extern __shared__ .*shared\[\];", "char *shared = emulated::shared_memory;", code
    )
    command = ["g++", *_FLAGS.split(), f"-I{HERE}", "-include", "cuda_runtime.h", "-xc++", "-"]
    done = subprocess.run([*command, "-o", path], input=code, capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(done.stderr[:2000])
