import os
import re
import signal
import subprocess
import sys
from pathlib import Path

import pytest

import tuner
from runners.host.hardware import detect
from tests.cluster import ADDRESS, CLIENT_ADDRESS, Cluster, closed_network
from tests.commands import (
    assert_whole,
    finished,
    more_trials,
    processes_using,
    rows,
    run,
    started,
    trials_of,
    wait_for,
)

pytestmark = pytest.mark.slow

SMALL = "matmul m=24 n=40 k=16"
PLUGIN = """
import tuner
from pathlib import Path

dot = tuner.Intrinsic(
    "dot",
    "a: f32[4]; b: f32[4]; c: f32; c = sum(a[k] * b[k])",
    body="*$c = FIRST($a, $b) + second($a, $b) + third($a, $b) + fourth($a, $b)",
    source='#include "dot.h"',
    flags=[f"-I{Path(__file__).parent}/include"],
    link=["second.c", "lib/libthird.so", "-L", "more", "-lfourth"],
)
"""


@pytest.fixture(scope="module")
def cluster():
    with Cluster() as running:
        running.nodes = [running.add_node() for _ in range(2)]
        running.odd = running.add_node(model=77)
        running.add_node(model=88, CC="nocc")
        yield running


def assert_idle(cluster):
    for node in cluster.nodes:
        wait_for(lambda node=node: not node.processes("sandbox_child|ray::Actor"))
        wait_for(lambda node=node: not list(node.disk.glob("tensor-tuner-*")))
    wait_for(lambda: not processes_using(f"\0{ADDRESS}\0/"))


def test_kinds_of_hardware_are_listed_and_never_mixed(cluster):
    within = {"within": cluster.within}
    listed = run("targets", "--ray", ADDRESS, **within)
    assert "'nocc'" in listed.stderr
    found = rows("targets", "--ray", ADDRESS, **within)
    kinds = {row["model"]: row for row in found if row["workers"]}
    assert {model: row["workers"] for model, row in kinds.items()} == {detect().model: 2, "77": 1}
    odd = kinds["77"]["hardware"]
    with started(
        "tune", SMALL, "--trials", 20, "--ray", ADDRESS, "--hardware", odd, **within
    ) as job:
        wait_for(lambda: cluster.odd.processes("sandbox_child"))
        assert not any(node.processes("sandbox_child") for node in cluster.nodes)
        assert f"hardware='{odd}'" in finished(job)
    run("best", SMALL, "--threads", 1, status=1)
    assert [(r["hardware"], r["threads"]) for r in rows("best", SMALL, "--hardware", odd)] == [
        (odd, 1)
    ]
    assert rows("export", SMALL, "--hardware", odd, "-o", cluster.folder / "kernels")


@pytest.mark.parametrize(
    ("options", "words"),
    [
        (["--hardware", "z80"], "no hardware 'z80'. It has "),
        (["--threads", 64], "64 threads cannot be timed on the 1 core"),
        (
            ["--target", "cpu:neon" if "avx2" in detect().features else "cpu:avx2"],
            "cannot run cpu:",
        ),
        (["--ray", "127.0.0.1:1"], "No Ray cluster answers"),
        (["--ray", "head"], "HOST:PORT"),
    ],
)
def test_a_request_that_no_node_can_serve_names_what_is_missing(cluster, options, words):
    done = run("tune", SMALL, "--ray", ADDRESS, *options, status=2, within=cluster.within)
    assert words in done.stderr
    assert not Path(os.environ["TUNER_DB"]).exists()


def test_the_clusters_token_is_required(cluster):
    done = run(
        "tune", SMALL, "--ray", ADDRESS, status=2, within=[*cluster.within, "RAY_AUTH_TOKEN=no"]
    )
    assert "token" in done.stderr


def test_a_client_outside_the_cluster_tunes_on_it(cluster):
    run("tune", SMALL, "--trials", 6, "--ray", CLIENT_ADDRESS, within=cluster.within)
    assert_whole(1, 6)


def test_any_node_simulates_and_gives_the_same_cycles(cluster, tmp_path):
    text, file = "matmul m=40 n=50 k=70 dtype=i8", cluster.folder / "mine.toml"
    file.write_text("[array]\nrows = 8")
    run(
        "tune",
        text,
        "--target",
        f"sim:{file}",
        "--trials",
        8,
        "--ray",
        ADDRESS,
        within=cluster.within,
    )
    for record in trials_of(1):
        here = tuner.draft(text, record.trial.schedule, target=f"sim:{file}")
        assert tuner.measure(here, db=tmp_path / "here.db").profile == record.trial.outcome.details


def test_a_plugin_and_its_files_travel(cluster):
    folder = cluster.folder / "my plugin"
    for name in ("include", "lib", "more"):
        (folder / name).mkdir(parents=True)
    (folder / "include" / "first.h").write_text("#define FIRST(a, b) (a)[0] * (b)[0]\n")
    declared = '#include "first.h"\n'
    for n, name in enumerate(["second", "third", "fourth"], 1):
        declared += f"float {name}(const float *a, const float *b);\n"
        (folder / f"{name}.c").write_text(
            f"{declared.splitlines()[-1][:-1]} {{ return a[{n}] * b[{n}]; }}"
        )
    (folder / "include" / "dot.h").write_text(declared)
    build = """
        cc -shared third.c -o lib/libthird.so
        cc -shared fourth.c -Wl,-soname,libfourth.so.1 -o more/libfourth.so.1
        ln -s libfourth.so.1 more/libfourth.so
    """
    subprocess.run(["bash", "-ec", build], cwd=folder, check=True)
    (plugin := folder / "mine.py").write_text(PLUGIN)
    tune = [
        "tune",
        SMALL,
        "--plugin",
        plugin,
        "--intrinsic",
        "dot",
        "--trials",
        6,
        "--ray",
        ADDRESS,
    ]
    assert not (cluster.nodes[0].disk / folder.name).exists()
    assert [row["intrinsic"] for row in rows(*tune, within=cluster.within)] == ["dot"]
    assert_whole(1, 6)
    (folder / "include" / "first.h").write_text("#define FIRST(a, b) 0\n")
    assert "disagrees with its pattern" in run(*tune, status=2, within=cluster.within).stderr


def test_a_job_outlasts_killed_workers_and_lost_nodes_and_takes_in_a_new_one(cluster):
    kind = {"model": 55}
    first, second = cluster.add_node(**kind), cluster.add_node(**kind)
    listed = rows("targets", "--ray", ADDRESS, within=cluster.within)
    [name] = {row["hardware"] for row in listed if row["model"] == "55"}
    tune = "tune", SMALL, "--trials", 150, "--ray", ADDRESS, "--hardware", name
    with started(*tune, within=cluster.within) as job:
        for node, victim in [(first, "sandbox_child"), (second, "ray::Actor")]:
            more_trials(4)
            [pid] = wait_for(lambda node=node, victim=victim: node.processes(victim))
            os.kill(pid, signal.SIGKILL)
            wait_for(lambda node=node, pid=pid: set(node.processes("sandbox_child")) - {pid})
        first.lose()
        earlier = more_trials(4)
        second.lose()
        last = cluster.add_node(**kind)
        finished(job)
    assert_whole(1, 150, earlier)
    assert list(last.disk.glob("cache/libraries-*/*/*"))
    last.lose()


@pytest.mark.parametrize(("sent", "status"), [(signal.SIGINT, 130), (signal.SIGKILL, -9)])
def test_a_stopped_driver_leaves_nothing_on_the_cluster_and_resumes(cluster, sent, status):
    with started("tune", SMALL, "--trials", 50, "--ray", ADDRESS, within=cluster.within) as job:
        earlier = more_trials(6)
        assert all(node.processes("sandbox_child") for node in cluster.nodes)
        job.send_signal(sent)
        finished(job, status)
    assert_idle(cluster)
    assert [
        row["trials"] for row in rows("resume", 1, "--ray", ADDRESS, within=cluster.within)
    ] == [50]
    assert_whole(1, 50, earlier)


def test_a_server_runs_the_queue_on_the_cluster_which_never_sees_its_command_line(cluster):
    db = cluster.folder / "telltale.db"
    for size in (8, 16):
        run("submit", f"matmul m={size} n=40 k=16", "--trials", 5, "--db", db)
    run("serve", "--until-idle", "--ray", ADDRESS, "--db", db, within=cluster.within)
    for job in (1, 2):
        assert_whole(job, 5, db=db)
    program = f"import ray; ray.init('{ADDRESS}'); print(ray._private.state.jobs())"
    drivers = subprocess.check_output([*cluster.within, sys.executable, "-c", program], text=True)
    assert "runners.workers.ray.gateway" in drivers
    assert "telltale" not in drivers
    assert_idle(cluster)


def test_a_local_ray_listens_on_loopback_contacts_nothing_and_leaves_nothing(tmp_path):
    home, log, mark = tmp_path / "home", tmp_path / "calls", {"TUNER_TEST_MARK": str(tmp_path)}
    home.mkdir()
    trace = [
        "strace",
        "-f",
        "--seccomp-bpf",
        "-qq",
        "-o",
        log,
        "-e",
        "trace=connect,sendto,sendmmsg",
    ]
    with closed_network() as within:
        tune = "tune", SMALL, "--trials", 30, "--ray", "local"
        with started(*tune, within=[*within, *trace], HOME=str(home), **mark) as job:
            more_trials()
            listening = subprocess.check_output([*within, "ss", "-Hltun"], text=True).splitlines()
            finished(job)
        assert listening
        assert all("127.0.0.1" in line.split()[4] for line in listening)
        reached = re.findall(r'inet_(?:addr\(|pton\(AF_INET6, )"([^"]*)"', log.read_text())
        assert {address.removeprefix("::ffff:") for address in reached} == {"127.0.0.1"}
        assert_whole(1, 30)
        assert not list(home.iterdir())

        with started(*tune, within=within, **mark) as job:
            wait_for(lambda: trials_of(2))
            [gateway] = Path(f"/proc/{job.pid}/task/{job.pid}/children").read_text().split()
            folder = Path(f"/proc/{gateway}/cwd").readlink()
            job.kill()
        wait_for(lambda: not processes_using(f"TUNER_TEST_MARK={tmp_path}", "environ"))
        assert not processes_using(folder)
        assert not folder.exists()
