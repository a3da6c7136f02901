"""Prints constraints for pip that hold each requirement in pyproject.toml at its least version."""

import re
import tomllib
from itertools import chain
from pathlib import Path

settings = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text())
project, build = settings["project"], settings["build-system"]
groups = build["requires"], project["dependencies"], *project["optional-dependencies"].values()
for requirement in chain.from_iterable(groups):
    if bound := re.match(r"([\w.-]+)[^;]*>= *([\w.]+)", requirement):
        print(f"{bound[1]}=={bound[2]}")
