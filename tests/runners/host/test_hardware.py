import pytest

from runners.host import cgroups, hardware

GIB = 1 << 30


def mount(tmp_path, monkeypatch, groups, mounts, files):
    """`mounts` gives each tree's top, folder, type and options."""
    lines = (
        f"3 2 0:1 {top} {tmp_path}/{at} rw - {kind} x rw,{own}\n" for top, at, kind, own in mounts
    )
    for name, text in {"cgroup": groups, "mountinfo": "".join(lines), **files}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    monkeypatch.setattr(cgroups, "_PROCESS", tmp_path)
    monkeypatch.setattr(hardware, "allowed_processors", lambda: set(range(64)))


def test_limits_of_version_1_count_at_every_level(tmp_path, monkeypatch):
    files = {
        "cpu,cpuacct/cpu.cfs_quota_us": "-1\n",
        "cpu,cpuacct/cpu.cfs_period_us": "100000\n",
        "cpu,cpuacct/slurm/job/cpu.cfs_quota_us": "350000\n",
        "cpu,cpuacct/slurm/job/cpu.cfs_period_us": "100000\n",
        "the memory/memory.limit_in_bytes": "9223372036854771712\n",
        "the memory/slurm/memory.limit_in_bytes": f"{GIB}\n",
        "the memory/slurm/other/memory.limit_in_bytes": "1\n",
    }
    groups = "5:memory:/slurm/job/step\n4:cpu,cpuacct:/slurm/job/step\n3:cpuset:/\n"
    mounts = [
        ("/", "cpu,cpuacct", "cgroup", "cpu,cpuacct"),
        ("/", r"the\040memory", "cgroup", "memory"),
    ]
    mount(tmp_path, monkeypatch, groups, mounts, files)
    assert (hardware.usable_cores(), hardware.usable_memory()) == (3, GIB)


def test_a_container_mounts_only_its_own_group(tmp_path, monkeypatch):
    files = {"m/memory.limit_in_bytes": f"{GIB}", "m/inner/memory.limit_in_bytes": f"{GIB // 2}"}
    mounts = [("/docker/a", "m", "cgroup", "memory")]
    mount(tmp_path, monkeypatch, "1:memory:/docker/a/inner\n", mounts, files)
    assert (hardware.usable_cores(), hardware.usable_memory()) == (64, GIB // 2)


def test_limits_of_version_2(tmp_path, monkeypatch):
    files = {"v/a/cpu.max": "50000 100000", "v/a/b/cpu.max": "max 100000", "v/a/memory.max": "max"}
    files["v/a/b/memory.max"] = f"{GIB}"
    mount(tmp_path, monkeypatch, "0::/a/b\n", [("/", "v", "cgroup2", "nsdelegate")], files)
    assert (hardware.usable_cores(), hardware.usable_memory()) == (1, GIB)


@pytest.mark.parametrize(
    ("name", "value", "threads"),
    [
        ("OMP_THREAD_LIMIT", " 3", 3),
        ("OMP_THREAD_LIMIT", "99", 8),
        ("OMP_THREAD_LIMIT", "0", 8),
        ("OMP_THREAD_LIMIT", "many", 8),
        ("OMP_MAX_ACTIVE_LEVELS", "0", 1),
        ("OMP_NUM_THREADS", "1", 8),
    ],
)
def test_openmp_limits_a_team(name, value, threads, monkeypatch):
    monkeypatch.setattr(hardware, "usable_cores", lambda: 8)
    monkeypatch.setenv(name, value)
    assert hardware.usable_threads() == threads
