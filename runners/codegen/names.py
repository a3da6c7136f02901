"""C identifiers for tensors and loops. Users' names reach the source only through here."""

import re
from collections import Counter
from collections.abc import Collection, Iterable
from itertools import chain, count

from search_space.intrinsics.intrinsic import Intrinsic
from search_space.ir.expr import Tensor
from search_space.ir.index import Var

EXPORT_SUFFIXES = (
    "_THREADS",
    "_ALIGNMENT",
    "_PREPARED_BYTES",
    "_SCRATCH_BYTES",
    "_supported",
    "_prepare",
    "_run",
    "_once",
    "_prepare_kernel",
    "_run_kernel",
    "_kernels",
)
"""An export's macros and functions are its prefix and one of these. The prefix may be `T`."""

_ORDINARY = re.compile(r"[A-Za-z][a-z0-9]*(_[a-z0-9]+)*")
"""The form of a name that is neither reserved to the compiler nor written as macros are."""
_RESERVED = re.compile(
    # The keywords of C and C++, and GCC's.
    r"align(as|of)|(and|not|or|xor)(_eq)?|asm|auto|bit(and|or)|bool|break|case|catch|char|class"
    r"|co_\w+|compl|concept|const(eval|expr|init)?|continue|decltype|default|delete|do|double|else"
    r"|enum|explicit|export|extern|false|float|for|friend|goto|if|inline|int|long|mutable|namespace"
    r"|new|noexcept|nullptr|operator|private|protected|public|register|requires|restrict|return"
    r"|short|(un)?signed|sizeof|static(_assert)?|struct|switch|template|this|thread_local|throw|true"
    r"|try|type(def|id|name|of|of_unqual)|union|using|virtual|void|volatile|while|[a-z]\w*_(cast|t)"
    # The macros of compilers and of system headers that are not in capitals, or are very short.
    r"|I|B0|B\d\d+|[LP]_tmp\w+|complex|imaginary|noreturn|errno|std(in|out|err)|linux|unix|i386"
    r"|math_errhandling|(sa|si|sigev|st|sched|h|s6)_\w+"
    # What the generated code, its helpers and the files around it define or call.
    r"|([a-z]\w*_)?(bf|[fiu])\d+x\d+|prepared|scratch|threads|own|lanes|from|to|pairs|kept|free"
    r"|aligned_alloc|shared|stream|error|arguments|none|words|wait_for_copies|commit_copies"
    r"|(omp|array|tensor_tuner|copy|load)_\w+"
)


class Names:
    """The identifiers of one source file.

    In `readable` source, things keep the workload's names where no keyword, macro or helper can
    have them. Otherwise tensors are `T_name`, and loops `name_N`. No identifier is a word of the
    `intrinsics`' code, or could be defined by an export's header. Source that is not `readable` is
    the same whatever the workload's names are.
    """

    def __init__(self, readable: bool, intrinsics: Collection[Intrinsic]):
        self._readable = readable
        self._taken = set(identifiers_in(intrinsics))
        for each in intrinsics if readable else ():
            self._taken.update(_words([each.body, each.reset, each.preload, each.update]))
        # A header that a user's intrinsic includes, or one of its flags, may define any macro.
        has_flags = any(each.flags and not each.built_in for each in intrinsics)
        self._keeps_names = readable and not has_flags and "include" not in self._taken
        self._names: dict[Tensor | Var, str] = {}
        self._open: list[str] = []
        self._numbers: Counter[str] = Counter()

    def __call__(self, item: Tensor | Var) -> str:
        if isinstance(item, Tensor) and item not in self._names:
            self._declare(item)
        return self._names[item]

    def _declare(self, tensor: Tensor) -> None:
        stem = self._stem(tensor.name)
        if not self._is_safe(stem):
            stem = f"T_{stem}"
        options = chain([stem], (f"{stem}{n}" for n in count(2)))
        unused = (option for option in options if option not in self._taken)
        name = self._free(next(option for option in unused if not _RESERVED.fullmatch(option)))
        self._taken.add(name)
        self._names[tensor] = name

    def define(self, variable: Tensor | Var) -> str:
        """Names the variable of a `Let`, by numbering those of the same name."""
        stem = self._stem(variable.name) or "v"
        if self._readable and not self._is_safe(f"{stem}_0"):
            stem = f"T_{stem}"
        name = self._names[variable] = self._free(f"{stem}_{self._numbers[stem]}")
        self._numbers[stem] += 1
        self._taken.add(name)
        return name

    def open(self, var: Var) -> str:
        """Names a loop's variable until `close`. Its depth is added if the name will not do."""
        name = self._stem(var.name).lower().lstrip("_0123456789") or "i"
        if not self._is_safe(name) or name in self._taken:
            name = f"{name}_{len(self._open)}"
        name = self._names[var] = self._free(name)
        self._open.append(name)
        self._taken.add(name)
        return name

    def close(self) -> None:
        """Frees the name of the innermost open loop."""
        self._taken.remove(self._open.pop())

    def _stem(self, name: str) -> str:
        return re.sub(r"\W", "_", name[:32], flags=re.ASCII) if self._readable else ""

    def _is_safe(self, name: str) -> bool:
        is_free = not (_RESERVED.fullmatch(name) or name.startswith("T_"))
        return self._keeps_names and bool(_ORDINARY.fullmatch(name)) and is_free

    def _free(self, name: str) -> str:
        while name in self._taken or name.endswith(EXPORT_SUFFIXES):
            name += "_"
        return name


def identifiers_in(intrinsics: Iterable[Intrinsic]) -> frozenset[str]:
    """The words in the C of users' intrinsics and of their scopes."""
    texts: list[str | None] = []
    for each in intrinsics:
        if not each.built_in:
            texts += [*each.sources, each.body, each.reset, each.preload, each.update, each.hold]
            for scope in each.scopes:
                texts += [scope.copy_in, scope.copy_out, scope.allocate, scope.release]
    return _words(texts)


def _words(texts: Iterable[str | None]) -> frozenset[str]:
    """All but the `$names` that arguments replace."""
    return frozenset(word for text in texts if text for word in re.findall(r"(?<![$\w])\w+", text))
