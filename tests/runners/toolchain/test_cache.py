import os
import shutil

import pytest

from runners.toolchain import cache

NOBODY = 65534
as_root = pytest.mark.skipif(os.geteuid() != 0, reason="only root can give a file away")


def kept(identity, content=b"code", builder="gcc"):
    before = set(cache.root().rglob("*-*"))
    cache.keep(identity, content, builder)
    [file] = (path for path in set(cache.root().rglob("*-*")) - before if path.is_file())
    return file


def test_a_build_is_found_for_its_compiler_or_for_none():
    kept("kernel")
    found = [cache.find("kernel", builder) for builder in ("gcc", "clang", None)]
    assert (found, cache.find("another")) == ([b"code", None, b"code"], None)


@pytest.mark.parametrize(
    "spoil",
    [
        lambda file: file.write_bytes(b"other"),
        lambda file: file.chmod(0o620),
        lambda file: file.chmod(0o606),
        lambda file: (file.unlink(), os.mkfifo(file, 0o600)),
        lambda file: (file.unlink(), file.symlink_to("nowhere")),
        pytest.param(lambda file: os.chown(file, NOBODY, NOBODY), marks=as_root),
    ],
)
def test_what_another_user_could_have_changed_is_built_again(spoil):
    spoil(kept("kernel"))
    assert cache.find("kernel") is None
    cache.keep("kernel", b"code", "gcc")
    assert cache.find("kernel") == b"code"


def test_a_build_that_is_moved_to_another_kernels_folder_is_not_used():
    first, second = kept("first", b"one"), kept("second", b"two")
    second.unlink()
    shutil.move(first, second.parent)
    assert cache.find("second") is None


def test_a_cache_that_cannot_be_used_holds_nothing(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("TUNER_CACHE", str(tmp_path / "file" / "cache"))
    cache.keep("kernel", b"code")
    assert cache.find("kernel") is None


def test_plugins_files_never_lie_where_others_can_swap_them():
    assert cache.private_folder("plugins").parent == cache.root()
    cache.root().chmod(0o777)
    elsewhere = cache.private_folder("plugins")
    assert not elsewhere.is_relative_to(cache.root())
    assert elsewhere.stat().st_mode & 0o777 == 0o700
