"""What a node gives back of an item: its output and its files. And the times and files that `run` reads."""

import time
from datetime import datetime

import pytest

from sparkctl.cli.commands.run import read_lines
from sparkctl.cli.times import parse_deadline
from sparkctl.config.profile import Job
from sparkctl.node import logs
from sparkctl.plan.job import as_workload, outputs_of
from tests.support.facts import facts


def whole(tmp_path, data, grows=False):
    (tmp_path / "log").write_bytes(data)
    lines, offset = [], 0
    with (tmp_path / "log").open("rb", buffering=0) as log:
        while (piece := logs._whole_lines(log, grows, [b"s3cret"], offset, 16))[1] > offset:
            lines, offset = lines + piece[0], piece[1]
    return lines


@pytest.mark.parametrize(
    ("data", "lines"),
    [
        (b"\n\na\n\n", [b"", b"", b"a", b""]),
        (b"x" * 15 + b"\r\nb\r\n\r\nend", [b"x" * 15, b"b", b"", b"end"]),
        (b"\r10%\r20%\n", [b"10%", b"20%"]),
        (b"a\n" + b"x" * 20_000 + b" s3cret\n", [b"a", b"x" * 20_000 + b" <secret>"]),
    ],
    ids=range(4),
)
def test_output_keeps_its_blank_and_long_lines(tmp_path, data, lines):
    assert whole(tmp_path, data) == lines


def test_an_unfinished_line_waits_for_its_end(tmp_path):
    assert whole(tmp_path, b"a\n" + b"x" * 99, grows=True) == [b"a"]


IN_IMAGE = {"build": {"image": "it"}, "cwd": "/work", "docker": {"mounts": ["~/ltx:/work"]}}


@pytest.mark.parametrize(
    ("job", "pattern", "folder", "rest"),
    [
        ({}, "clip-*.mp4", "~", "clip-*.mp4"),
        ({"cwd": "~/ltx"}, "out/${item_number}/*", "~/ltx/out", "7/*"),
        ({"cwd": "~/ltx"}, "~/out/", "~", "out"),
        ({}, "/data/${item}.png", "/data", "a[*].png"),
        (IN_IMAGE, "out/*.mp4", "~/ltx/out", "*.mp4"),
    ],
)
def test_a_pattern_starts_at_the_jobs_folder(job, pattern, folder, rest):
    folder = folder.replace("~", facts().login.home)
    found = outputs_of(
        pattern, as_workload(Job(**job), ["x"], []), facts().login, {"item": "a*", "item_number": "7"}
    )
    assert found == (f"{folder}/{rest}", folder)


@pytest.mark.parametrize(
    ("text", "meant"),
    [
        ("07:00", "2026-10-25 07:00"),
        ("11:30 PM", "2026-10-24 23:30"),
        ("tomorrow 7am", "2026-10-25 07:00"),
        ("saturday 6:00", "2026-10-31 06:00"),
        ("2026-10-26T07:00", "2026-10-26 07:00"),
        ("90m", "2026-10-24 23:30"),
    ],
)
def test_a_deadline_is_the_next_such_time_also_when_the_clocks_change(monkeypatch, text, meant):
    with monkeypatch.context() as zone:
        zone.setenv("TZ", "CET-1CEST,M3.5.0,M10.5.0/3")
        time.tzset()
        found = datetime.fromtimestamp(parse_deadline(text, datetime(2026, 10, 24, 22).timestamp()))
    time.tzset()
    assert f"{found:%F %R}" == meant


def test_a_line_that_only_looks_empty_is_no_item():
    assert read_lines("\ufeffa b \r\n\u200b\r\n \t\r\n#1\r\n\x1a".encode(), "items") == ["a b ", "#1"]
