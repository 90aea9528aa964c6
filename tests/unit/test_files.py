"""A file is replaced whole or not at all, and reaches the disk before its name does."""

import errno
import os

import pytest

from sparkctl.node import files


@pytest.fixture
def synced(monkeypatch, tmp_path):
    """For each `fsync`: whether it was of the folder, and what the file held under its name at the time."""
    seen = []

    def fsync(descriptor):
        seen.append(
            (os.path.samestat(os.fstat(descriptor), tmp_path.stat()), files.read_json(tmp_path / "f"))
        )

    monkeypatch.setattr(os, "fsync", fsync)
    return seen


def test_the_content_is_synced_before_the_rename_and_the_folder_after(tmp_path, synced):
    files.write_small_json(tmp_path / "f", "old")
    files.write_json(tmp_path / "f", "old", sync=False)
    assert not synced

    files.write_atomically(tmp_path / "f", b'"new"', mode=0o600)

    assert synced == [(False, "old"), (True, "new")]
    assert [(file.name, file.stat().st_mode & 0o777) for file in tmp_path.iterdir()] == [("f", 0o600)]


def test_a_write_that_fails_leaves_the_old_file_and_nothing_else(tmp_path, monkeypatch):
    def full(descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    files.write_json(tmp_path / "f", "old")
    monkeypatch.setattr(os, "fsync", full)

    with pytest.raises(OSError, match="No space"):
        files.write_json(tmp_path / "f", "new")
    assert os.listdir(tmp_path) == ["f"] and files.read_json(tmp_path / "f") == "old"
