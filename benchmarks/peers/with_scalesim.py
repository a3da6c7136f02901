"""SCALE-Sim's compute cycles for M N K on ROWS COLUMNS, and its time, as JSON.

It runs in an environment of its own, since it needs an older NumPy.
"""

import json
import sys
import tempfile
import time
from pathlib import Path

from scalesim.scale_sim import scalesim

_CONFIGURATION = """
[general]
run_name = run
[architecture_presets]
ArrayHeight: {rows}
ArrayWidth: {columns}
IfmapSramSzkB: 128
FilterSramSzkB: 128
OfmapSramSzkB: 64
IfmapOffset: 0
FilterOffset: 10000000
OfmapOffset: 20000000
Dataflow: {dataflow}
ReadRequestBuffer: 32
WriteRequestBuffer: 32
[layout]
IfmapCustomLayout: False
FilterCustomLayout: False
IfmapSRAMBankBandwidth: 10
IfmapSRAMBankNum: 10
IfmapSRAMBankPort: 2
FilterSRAMBankBandwidth: 10
FilterSRAMBankNum: 10
FilterSRAMBankPort: 2
[sparsity]
SparsitySupport: false
[run_presets]
InterfaceBandwidth: CALC
UseRamulatorTrace: False
"""


def main() -> None:
    m, n, k, rows, columns, dataflow = sys.argv[1:]
    with tempfile.TemporaryDirectory() as folder:
        files = {
            "config": _CONFIGURATION.format(rows=rows, columns=columns, dataflow=dataflow),
            "topology": f"Layer, M, N, K,\nproduct, {m}, {n}, {k},\n",
            "layout": "Layer,\n",
        }
        for name, text in files.items():
            Path(folder, name).write_text(text)
        paths, start = {name: f"{folder}/{name}" for name in files}, time.perf_counter()
        run = scalesim(save_disk_space=True, verbose=False, input_type_gemm=True, **paths)
        run.run_scale(top_path=folder)
        seconds, [layer] = time.perf_counter() - start, run.runner.single_layer_sim_object_list
    print(json.dumps({"cycles": int(layer.total_cycles - layer.stall_cycles), "seconds": seconds}))


if __name__ == "__main__":
    main()
