"""The options that several commands share."""

from typing import Annotated

from typer import Argument, Option

WORKLOAD_HELP = "A .tune file, notation, or a shorthand such as 'matmul m=128 n=768 k=768'."

OneWorkload = Annotated[str, Argument(metavar="WORKLOAD", help=WORKLOAD_HELP)]
Target = Annotated[
    str | None,
    Option(
        metavar="NAME", help="cpu (the best that it runs), cpu:avx512, cpu:avx2 or cpu:portable."
    ),
]
Threads = Annotated[
    int | None, Option(metavar="N", help="Threads for the kernel. [default: the usable cores]")
]
Hardware = Annotated[
    str | None, Option(metavar="NAME", help="Stored hardware, in place of this machine's.")
]
Db = Annotated[
    str | None,
    Option(metavar="PATH|URL", help="The database. [default: TUNER_DB, or your data folder]"),
]
Json = Annotated[bool, Option("--json", help="Print one JSON object a line, and nothing else.")]
