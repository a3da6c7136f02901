"""A build hook that puts a copy of XGBoost in the wheel, in a folder of its own.

Neither of XGBoost's distributions is a safe dependency on Linux. `xgboost` and `xgboost-cpu`
overwrite each other's files, and `xgboost` brings an NCCL that can overwrite PyTorch's. The copy
comes after site-packages on the import path, so a user's own XGBoost is untouched, and is used.
"""

import tempfile
from importlib import metadata
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

FOLDER = "tensor_tuner.bundled"


class BundleXgboost(BuildHookInterface):
    """Adds the files of the installed `xgboost-cpu` to the wheel."""

    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        self._scratch = tempfile.TemporaryDirectory()
        try:
            xgboost = metadata.distribution("xgboost-cpu")
        except metadata.PackageNotFoundError:
            return  # Not Linux; or a build without isolation, whose maker provides XGBoost.
        included = build_data["force_include"]
        for file in xgboost.files or ():
            # With its metadata on the path, pip would take the copy for an installed package.
            if not file.parts[0].endswith(".dist-info") and file.suffix != ".pyc":
                included[str(file.locate())] = f"{FOLDER}/{file}"
        written = {
            f"{FOLDER}.pth": f"{FOLDER}\n",
            f"{FOLDER}/METADATA": xgboost.read_text("METADATA") or "",
        }
        for name, text in written.items():
            path = Path(self._scratch.name, Path(name).name)
            path.write_text(text, encoding="utf-8")
            included[str(path)] = name
        # The wheel runs wherever the copy does.
        wheel = (xgboost.read_text("WHEEL") or "").splitlines()
        tag = next(line.removeprefix("Tag: ") for line in wheel if line.startswith("Tag: "))
        build_data.update(pure_python=False, tag=tag)

    def finalize(self, version: str, build_data: dict[str, Any], artifact_path: str) -> None:
        self._scratch.cleanup()
