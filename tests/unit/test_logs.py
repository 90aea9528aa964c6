"""Reading a rank's log costs what is asked for, whatever the size of the log."""

from pathlib import Path

import pytest

from sparkctl.node import logs
from sparkctl.node.keeper import record_exit
from sparkctl.node.rankdir import RankDir
from sparkctl.wire.ranks import Labels, RankSpec
from sparkctl.wire.requests import ReadLog


@pytest.fixture
def rank(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    rank = RankDir("llm")
    rank.path.mkdir(parents=True)
    rank.save(RankSpec(rank.id, Labels("cluster", "llm", "identity", 1, 0), ("engine",)))
    record_exit(rank.path, 0)
    return rank


def bytes_read():
    return int(Path("/proc/self/io").read_text().split()[1])


@pytest.mark.parametrize("count", [0, 1, 100, 20_000])
def test_the_tail_of_a_gigabyte_reads_little_more_than_it_gives(rank, count):
    lines = [f"{number:060}" for number in range(30_000)]
    with rank.log.open("w") as log:
        log.seek(2**30)
        log.write("\n".join(lines) + "\n")
    before = bytes_read()
    chunk = logs.read(ReadLog(rank.id, tail=count))
    assert bytes_read() - before < 32 * 1024 + 8 * 61 * count
    assert list(chunk.lines) == lines[len(lines) - count :]
    assert chunk.offset == chunk.size == rank.log.stat().st_size


@pytest.mark.parametrize(
    ("text", "tail"),
    [
        (b"", ()),
        (b"one\n\ntwo\r50%\rno end", ("two", "50%", "no end")),
        (b"first\n" + b"x" * 900_000 + b"\nlast\n", ("first", "x" * logs.MAX_LINE_LENGTH, "last")),
        (b"x" * 9_000_000 + b"\nlast\n", ("last",)),
    ],
    ids=["empty", "progress bars", "a long line", "a line beyond reach"],
)
def test_the_last_three_lines(rank, text, tail):
    rank.log.write_bytes(text)
    assert logs.read(ReadLog(rank.id, tail=3)).lines == tail
