"""The worker and the kernels, through cuda-core: on a stand-in driver, and by `make gpu`, a GPU."""

import subprocess
import sys

import pytest

from tests.cluster import ADDRESS, Cluster
from tests.commands import assert_whole, finished, rows, run, started, wait_for

SMALL = "matmul m=40 n=24 k=64 dtype=f16 const bias"


def play(scene, *within):
    command = [*within, sys.executable, "-m", "tests.runners.cuda.scenes", scene]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    assert "lacks" not in done.stderr


@pytest.mark.parametrize(
    "scene",
    [
        "arrays_in_main_memory_are_copied",
        "dlpack_tensors_are_used_in_place_on_the_callers_stream",
        "results_and_constants_are_safe_across_streams",
        "memory_outlives_the_stream_that_it_was_made_on",
        "a_result_is_not_freed_under_its_taker",
        "pytorch_is_only_told_of_its_own_streams",
        "a_worker_goes_on_after_each_kind_of_fault",
    ],
)
def test_scene(scene, gpu):
    play(scene)


@pytest.mark.gpu
@pytest.mark.parametrize(
    "scene", ["pytorchs_tensors_and_stream_are_used", "many_schedules_are_right"]
)
def test_scene_on_a_real_gpu(scene):
    play(scene)


@pytest.mark.gpu
def test_compute_sanitizer_finds_nothing():
    play("cached_kernels_run")
    for tool in ("memcheck", "racecheck", "synccheck"):
        # cuda-core learns what the driver can do from calls that fail.
        options = f"--tool={tool}", "--error-exitcode=1", "--report-api-errors=no"
        play("cached_kernels_run", "compute-sanitizer", *options)


def test_the_commands_tune_query_and_export(gpu, tmp_path):
    [tuned] = rows("tune", SMALL, "--target", "cuda", "--trials", 6)
    assert (tuned["trials"], tuned["failed"], tuned["threads"]) == (6, 0, 1)
    assert tuned["hardware"].startswith("nvidia-sm_")
    assert rows("best", SMALL, "--target", "cuda")[0]["schedule"] == tuned["schedule"]
    assert [row["target"] for row in rows("best")] == [tuned["target"]]
    assert tuned["hardware"] in {row["hardware"] for row in rows("targets") if row["local"]}
    run("best", SMALL, status=1)
    assert "__global__" in run("show", SMALL, "--target", "cuda", "--as", "source").stdout
    other = SMALL.replace("40", "100")
    [files] = rows("export", other, "--target", "cuda", "--nearest", "-o", tmp_path)
    assert (files["checked"], files["predicted"], files["compiler"]) == (True, True, "nvcc")
    # With no GPU in reach, the stored hardware still answers.
    hidden = {"CUDA_VISIBLE_DEVICES": ""}
    [files] = rows("export", SMALL, "--hardware", tuned["hardware"], "-o", tmp_path, **hidden)
    assert not files["checked"]


@pytest.mark.slow
def test_ray_has_a_worker_for_each_gpu(stand_in):
    with Cluster() as cluster:
        within = {"within": cluster.within}
        cluster.add_node()
        said = run("tune", SMALL, "--target", "cuda", "--ray", ADDRESS, status=2, **within).stderr
        assert "has no GPU" in said
        node = cluster.add_node(gpus=2, **stand_in)
        [kind] = (r for r in rows("targets", "--ray", ADDRESS, **within) if "cuda" in r["target"])
        assert kind["workers"] == 2
        with started(
            "tune", SMALL, "--target", "cuda", "--trials", 8, "--ray", ADDRESS, **within
        ) as job:
            wait_for(lambda: len(node.processes("sandbox_child")) >= 4)
            assert kind["hardware"] in finished(job)
    assert_whole(1, 8)
