"""In every process that has this folder on its path, kernels are built for the stand-in driver."""

import re
import struct
import tempfile
from pathlib import Path

from runners.cuda import compiler
from tests.runners.cuda import on_host


def _compiled(code, architecture):
    for name, parameters in re.findall(r"^(kernel_\w+)\((.*)\) {", code, re.MULTILINE):
        code += f"""
            static void launch_{name}(unsigned blocks, int threads, int shared, void **given) {{
              emulated::allowed_shared = shared;
              cudaLaunchKernel({name}, blocks, threads, given, shared, 0);
            }}
            extern "C" {{
              void *about_{name}[] = {{(void *)launch_{name}, (void *){parameters.count(",") + 1}}};
            }}
        """
    with tempfile.TemporaryDirectory() as folder:
        on_host.build(code, path := Path(folder, "kernel.so"))
        return struct.pack("Q", path.stat().st_size) + path.read_bytes()


compiler.compiled = _compiled
