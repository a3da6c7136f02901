"""Files are whole or untouched, and several change together."""

import errno
import os
import resource
import signal
from pathlib import Path

import pytest

from search_space.errors import InputError
from tuner.options.files import replacing, write_together

OLD = {"a": b"old a", "c": b"old c"}


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


@pytest.fixture
def new(tmp_path):
    """New contents for two files that exist, and one that does not."""
    for name, data in OLD.items():
        (tmp_path / name).write_bytes(data)
    return {tmp_path / "a": b"A", tmp_path / "b": b"B", tmp_path / "c": b"C" * 5000}


def test_a_file_that_does_not_fit_is_named_and_nothing_changes(tmp_path, new):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1000, limits[1]))
    try:
        with pytest.raises(InputError, match="/c' cannot be written: File too large"):
            write_together({tmp_path / "x" / "y" / "z": b""} | new)
        with (
            pytest.raises(InputError, match="/a' cannot be written: File too large"),
            replacing(tmp_path / "a", "report", bool) as output,
        ):
            output.write(bytes(5000))
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert contents(tmp_path) == OLD
    write_together(new)
    assert contents(tmp_path) == {path.name: data for path, data in new.items()}


@pytest.mark.parametrize("has_links", [True, False])
@pytest.mark.parametrize("failing", "abc")
@pytest.mark.parametrize("error", [KeyboardInterrupt(), OSError(errno.ENOSPC, "Full")])
def test_a_failed_rename_takes_back_the_others(
    tmp_path, new, monkeypatch, failing, error, has_links
):
    def replace(source, target):
        if target.name == failing and source.suffix == ".new":
            raise error
        os.rename(source, target)  # noqa: PTH104

    def refuse(*_):
        raise PermissionError

    monkeypatch.setattr(Path, "replace", replace)
    if not has_links:
        monkeypatch.setattr(os, "link", refuse)
    with pytest.raises((InputError, KeyboardInterrupt)):
        write_together(new)
    assert contents(tmp_path) == OLD


def test_ctrl_c_waits_for_the_last_rename(tmp_path, new, monkeypatch):
    def replace(source, target):
        signal.raise_signal(signal.SIGINT)
        os.rename(source, target)  # noqa: PTH104

    monkeypatch.setattr(Path, "replace", replace)
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            write_together(new)
    finally:
        signal.signal(signal.SIGINT, handler)
    assert contents(tmp_path) == {path.name: data for path, data in new.items()}


def test_modes_symlinks_and_long_names_are_kept(tmp_path, new):
    (tmp_path / "a").chmod(0o640)
    (tmp_path / "b").symlink_to("d" * 255)
    write_together(new)
    with replacing(tmp_path / "a", "report", bool) as output:
        output.write(b"again")
    assert (tmp_path / "a").stat().st_mode & 0o777 == 0o640
    assert (tmp_path / "b").is_symlink()
    assert (tmp_path / ("d" * 255)).read_bytes() == b"B"
    assert (tmp_path / "b").stat().st_mode == (tmp_path / "c").stat().st_mode
