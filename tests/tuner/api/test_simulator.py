import re
import runpy
import subprocess

import numpy as np
import pytest

import tuner
from runners.simulator.model.commands import PARAMETERS
from search_space.targets.systolic.description import Design
from tests.commands import rows, run
from tests.support import ROOT
from tests.test_docs import blocks
from tuner.options.settings import choose_setting, simulated

LAYER = "conv2d c=5 o=20 h=9 w=9 kernel=3 padding=1 layout=nhwc dtype=i8 const bias"
SMALL = "matmul m=40 n=50 k=70 dtype=i8"
EXAMPLE = runpy.run_path(str(ROOT / "examples" / "counting_cycles.py"))


@pytest.mark.slow
def test_a_job_needs_no_compiler_and_every_command_reports_cycles():
    sim, bare = ("--target", "sim:gemmini"), {"CC": "nocc"}
    [stock] = rows("tune", SMALL, *sim, "--template", "stock", **bare)
    assert (stock["trials"], stock["target"], stock["threads"]) == (1, "sim:gemmini", 1)
    [tuned] = rows("tune", SMALL, *sim, "--trials", 5)
    assert min(row["cycles"] for row in (stock, *rows("trials", 2))) == tuned["cycles"]
    assert tuned["utilisation"] == 40 * 50 * 70 / 256 / tuned["cycles"]
    assert tuned["profile"]["bytes_written"] == 40 * 50 * 4
    [best] = rows("best")
    assert best.items() <= (tuned | {"job": tuned["found_by"]}).items()
    assert (
        "for operands or a bias to move in"
        in run("best", SMALL, "--hardware", best["hardware"]).stdout
    )
    run("best", SMALL, "--target", "sim", status=1)
    run("best", SMALL, status=1)
    commands = {
        line.split()[0] for line in run("show", SMALL, *sim, "--as", "source").stdout.splitlines()
    }
    assert commands == set(PARAMETERS) - {"move_zeros"}
    assert rows("best", LAYER, *sim, "--nearest")[0]["cycles"] > 0
    assert all(row["fits"] for row in rows("intrinsics", LAYER, *sim))
    assert {"sim", "sim:gemmini"} < {row["target"] for row in rows("targets")}


def test_a_search_always_tries_the_stock_schedule(tmp_path):
    stock = tuner.tune(SMALL, target="sim", template="stock", db=tmp_path / "stock.db")
    tuner.tune(SMALL, target="sim", trials=2)
    assert stock.schedule.to_dict() in [row["schedule"] for row in rows("trials", 1)]


def test_a_loaded_kernel_runs_on_the_simulator_as_a_cpu_kernel_does():
    rng = np.random.default_rng(0)
    x, w = (rng.integers(-128, 128, shape, np.int8) for shape in [(1, 9, 9, 5), (3, 3, 5, 20)])
    bias = rng.integers(-999, 999, 20, np.int32)
    tuner.tune(LAYER, target="sim", trials=3)
    kernel, wanted = tuner.load(LAYER, target="sim"), tuner.load(LAYER, nearest=True)(x, w, bias)
    assert np.array_equal(kernel(np.asfortranarray(x), w, bias), wanted)
    bound, out = kernel.bind(W=w, bias=bias), np.zeros_like(wanted)
    w[...] = 0
    assert bound(x, out=out) is out
    assert np.array_equal(out, wanted)


def test_exported_c_issues_just_the_simulated_commands(tmp_path):
    text = f"{LAYER} out_dtype=i8 activation=relu"
    tuner.tune(text, target="sim", trials=1)
    [exported] = tuner.export(text, tmp_path, name="layer", target="sim")
    header = re.sub(r"//.*", "", (tmp_path / "systolic_driver.h").read_text())
    driver = ['#include <stdio.h>\n#include "layer.h"\n#include "systolic_driver.h"']
    shown = {
        name: [p for p in names if p not in ("memory", "scale")]
        for name, names in PARAMETERS.items()
    }
    for name, parameters in re.findall(r"void array_(\w+)\((.*?)\);", header, re.DOTALL):
        form = "".join(f" {p}=%ld" for p in shown[name])
        values = "".join(f", (long){p}" for p in shown[name])
        driver.append(f'void array_{name}({parameters}) {{ printf("{name}{form}\\n"{values}); }}')
    driver.append("int main(void) { void *x = (int[999]){0}; return layer_once(x, x, x, x); }")
    (tmp_path / "driver.c").write_text("\n".join(driver))
    build = ["cc", "-Wall", "-Werror", *exported.flags, "layer.c", "driver.c", "-o", "trace"]
    subprocess.run(build, cwd=tmp_path, check=True)
    listing = re.sub(
        r" (memory|scale)=\S+", "", run("show", text, "--target", "sim", "--as", "source").stdout
    )
    bases = {"scratchpad": 0, "weights": 1 << 28, "accumulator": 2 << 28}
    listing = re.sub(r"=(\w+)\+(\d+)", lambda m: f"={bases[m[1]] + int(m[2])}", listing)
    assert subprocess.check_output([tmp_path / "trace"], text=True) == listing


def test_results_belong_to_a_descriptions_contents_and_a_server_needs_no_file(tmp_path):
    (file := tmp_path / "mine.toml").write_text("[array]\nrows = 8\n[host]\nclock_ghz = 2\n")
    tuner.submit(SMALL, target=f"sim:{file}", trials=2)
    file.write_text("[array]\nrows = 4\n")
    [served] = tuner.serve(until_idle=True)
    assert served.latency_us == pytest.approx(served.cycles / 2000)
    with pytest.raises(tuner.NotFoundError):
        tuner.best(SMALL, target=f"sim:{file}")
    (other := tmp_path / "same.toml").write_bytes(
        b"\xef\xbb\xbf# mine\r\n  host.clock_ghz=2.0\r\n  array = {columns = 16, rows = 8}\r\n"
    )
    assert tuner.best(SMALL, target=f"sim:{other}").cycles == served.cycles


def test_the_documented_keys_are_all_that_there_are_with_gemminis_values(tmp_path):
    [(_, text)] = blocks(ROOT / "docs" / "simulator.md")
    (file := tmp_path / "defaults.toml").write_text(text)
    hardware = simulated(f"sim:{file}")
    assert choose_setting(hardware, "sim", None).target == Design().target_name == "sim:gemmini"
    assert len(re.findall(r"(?m)^\w+ =", text)) == len(hardware.features)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("[array]\nrow = 8", r"\[array\] has no key 'row'. Did you mean 'rows'"),
        ("rows = 8", r"'rows' belongs under \[array\]"),
        ("[dma]\nrows = 8", r"belongs under \[array\]"),
        ("[arrays]", "no key or table 'arrays'. Did you mean 'array'"),
        ("array = 16", r"Write its keys under \[array\]"),
        ("[array]\nrows = 0", "array.rows cannot be 0. Expected `int` >= 2"),
        ("[array]\nrows = '16'", "array.rows cannot be '16'"),
        ("[array]\ndataflow = 'weight_stationary'", "Did you mean 'weight-stationary'"),
        ("[types]\ninput = 'bf16'\naccumulator = 'i32'", "types.accumulator must be 'f32'"),
        ("[array]\ncolumns = 128\n[memory]\naccumulator_kib = 4", "accumulator_kib is too small"),
        ("[host]\nclock_ghz = nan", "host.clock_ghz cannot be nan"),
        ("[array\nrows = 8", "line 1, column 7"),
        ("#" * 70000, "64 KiB"),
    ],
    ids=lambda text: text[:30],
)
def test_a_wrong_key_is_named(tmp_path, text, words):
    (file := tmp_path / "mine.toml").write_text(text)
    with pytest.raises(tuner.InputError, match=words):
        tuner.tune(SMALL, target=f"sim:{file}")


@pytest.mark.parametrize(
    ("workload", "options", "words"),
    [
        ("matmul m=8 n=8 k=8", {"target": "sim"}, "Use dtype=i8"),
        (SMALL, {"target": "sim:gemini"}, "Did you mean 'sim:gemmini'"),
        (SMALL, {"target": "sim", "threads": 2}, "one thread"),
        (SMALL, {"template": "stock"}, "for a simulated array"),
    ],
)
def test_what_cannot_run_is_refused_before_anything_is_stored(tmp_path, workload, options, words):
    for start in (tuner.tune, tuner.submit):
        with pytest.raises(tuner.InputError, match=words):
            start(workload, **options, db=tmp_path / "new.db")
    assert not (tmp_path / "new.db").exists()


def test_the_bias_starts_the_sum_and_slips_get_their_messages():
    assert "tile_product.preload(bias=&bias[16*i0, 16*j0]" in str(EXAMPLE["layer"]())

    def tiled(text=EXAMPLE["LAYER"]):
        draft = tuner.draft(text, target="sim").split("i", 16).split("j", 16).split("k", 16)
        return draft.reorder("i0", "j0", "k0", "i1", "j1", "k1")

    def staged(draft, a="scratchpad"):
        draft = draft.stage("A", scope=a).stage("B", at="j0", scope="weights")
        return draft.stage("C", at="j0", scope="accumulator")

    for words, draft in {
        "scope 'scratchpad'": staged(tiled(), a="weights"),
        "free bytes of 'scratchpad'": staged(tiled(EXAMPLE["LAYER"].replace("128", "1024"))),
        "added 256 times": staged(
            tiled(EXAMPLE["LAYER"].replace(") + bias[i, j]", " + bias[i, j])"))
        ),
    }.items():
        with pytest.raises(tuner.ScheduleError, match=words):
            draft.tensorize("tile_product")
    with pytest.raises(tuner.ScheduleError, match="The host would have to compute"):
        tuner.build(tiled())


@pytest.mark.slow
@pytest.mark.parametrize("pixels", [32, 36, 72])
def test_a_convolutions_block_may_cross_rows(pixels):
    assert (
        tuner.measure(EXAMPLE["convolution"](pixels)).profile["multiply_adds"]
        == 64 * 36 * 36 * 1152
    )


def test_stock_gives_its_own_cycles_beside_a_better_stored_result():
    layer, options = "matmul m=100 n=200 k=150 dtype=i8", {"target": "sim:gemmini"}
    tuned = tuner.tune(layer, trials=2, **options)
    stock = tuner.tune(layer, template="stock", **options)
    assert tuned.cycles < tuned.stock_cycles == stock.cycles
    assert tuner.best(layer, **options).cycles == tuned.cycles


@pytest.mark.slow
def test_a_design_is_shown_by_its_keys_and_its_exports_refuse_another(tmp_path):
    (file := tmp_path / "half.toml").write_text('[types]\ninput = "f16"')
    layer = "matmul m=8 n=8 k=8 dtype="
    tuner.tune(f"{layer}f16", target=f"sim:{file}", trials=1)
    assert 'sim:custom (input="f16", accumulator="f32")' in run("best").stdout
    [first] = tuner.export(f"{layer}f16", tmp_path, target=f"sim:{file}")
    with pytest.raises(tuner.InputError, match="is for another array"):
        tuner.export(f"{layer}i8", tmp_path, target="sim", nearest=True)
    tuner.export(f"{layer}i8", tmp_path, target="sim", nearest=True, force=True)
    built = subprocess.run(["cc", "-fsyntax-only", first.source], capture_output=True, text=True)
    assert "is for another array" in built.stderr


@pytest.mark.parametrize("trials", [0, pytest.param(14, marks=pytest.mark.slow)])
def test_a_prediction_has_the_same_cycles_at_any_clock(tmp_path, trials):
    cycles = set()
    for clock in (0.1, 1.0, 7.3):
        (file := tmp_path / f"{clock}.toml").write_text(f"[host]\nclock_ghz = {clock}\n")
        if trials:
            tuner.tune(SMALL, target=f"sim:{file}", trials=trials, seed=1, sampler="random")
        found = tuner.best("matmul m=64 n=64 k=64 dtype=i8", target=f"sim:{file}", nearest=True)
        assert found.latency_us == pytest.approx(found.cycles / clock / 1e3, rel=1e-3)
        cycles.add(found.cycles)
    assert len(cycles) == 1
    assert min(cycles) >= Design().host.call_cycles + 64**3 / 256


@pytest.mark.parametrize("flags", ["transpose_b", "transpose_b const", "transpose_a transpose_b"])
def test_an_output_stationary_array_never_transposes_b(tmp_path, flags):
    (file := tmp_path / "os.toml").write_text('[array]\ndataflow = "output-stationary"\n')
    text, target = f"{SMALL} {flags}", f"sim:{file}"
    offered = [each.intrinsic for each in tuner.intrinsics(target=target)]
    assert offered == ["tile_product", "tile_product_a_transposed"]
    assert tuner.build(
        tuner.draft(text, tuner.best(text, target=target, nearest=True).schedule, target=target)
    )
