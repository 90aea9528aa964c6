"""A mod's hash follows its files, and is worked out only when they change."""

import base64
import hashlib
import random

import pytest

from sparkctl.cluster.mod_files import PIECE, UnusableMod, _look_at, read_unchanged
from tests.support.opened import files_opened


@pytest.fixture
def mod(tmp_path):
    (folder := tmp_path / "it's a fix").mkdir()
    (folder / "run.sh").write_text("true\n")
    return folder


@pytest.mark.parametrize("size", [0, 1, PIECE - 1, PIECE, 2 * PIECE + 2])
def test_the_hash_of_a_file_of_any_size_is_that_of_earlier_releases(mod, size):
    (mod / 'a "ü" file').write_bytes(data := random.Random(size).randbytes(size))
    files = [['a "ü" file', base64.b64encode(data).decode(), False], ["run.sh", "dHJ1ZQo=", True]]
    seen = _look_at(str(mod))
    assert seen.content == hashlib.sha256(repr([mod.name, *files]).encode()).hexdigest()
    assert [list(vars(file).values()) for file in read_unchanged(str(mod), seen).files] == files


def test_a_mod_is_not_read_again_until_it_changes(mod, monkeypatch):
    monkeypatch.setattr("sparkctl.cluster.file_stamps.SETTLES_AFTER", 0)
    seen = _look_at(str(mod))
    with files_opened(mod) as opened:
        assert _look_at(str(mod)) == seen
    assert opened == []
    (mod / "run.sh").write_text("false\n")
    assert _look_at(str(mod)) != seen
    with pytest.raises(UnusableMod, match="changed after it was checked"):
        read_unchanged(str(mod), seen)


def test_edits_in_quick_succession_are_each_seen(mod):
    hashes = set()
    for number in range(10):
        (mod / "run.sh").write_text(f"exit {number}\n")
        hashes.add(_look_at(str(mod)).content)
    assert len(hashes) == 10
