"""Compiling CUDA source with NVRTC, which needs no GPU."""

from pathlib import Path


def release() -> tuple[int, int]:
    from cuda.bindings import nvrtc

    _, major, minor = nvrtc.nvrtcVersion()
    return major, minor


def version() -> str:
    return "NVRTC {}.{}".format(*release())


def compiled(code: str, architecture: str) -> bytes:
    from cuda.core import Program, ProgramOptions

    options = ProgramOptions(name="kernel.cu", arch=architecture, std="c++17")
    return bytes(Program(code, "c++", options).compile("cubin").code)


class Compiler:
    """NVRTC as a sandbox runs it. Each core has its own: in one process, builds take turns."""

    def __init__(self, architecture: str):
        self._architecture = architecture

    def check_seconds(self) -> float:
        return 0.0

    def build(self, code: str, path: Path) -> str | None:
        """Compiles to a cubin file. Gives the compiler's errors, or None if it succeeds."""
        try:
            cubin = compiled(code, self._architecture)
        except Exception as error:  # cuda-core's own kinds are private.
            lines = str(error).splitlines()
            return "\n".join([line for line in lines if "error" in line][:3] or lines)[:900]
        path.write_bytes(cubin)
        return None
