"""Times as people type them."""

import time
from datetime import datetime

import pytest

from sparkctl.cli.times import parse_moment

# The Monday after the clocks went back.
NOW = "2026-10-26 09:30"


@pytest.fixture(autouse=True)
def in_berlin(monkeypatch):
    monkeypatch.setenv("TZ", "CET-1CEST,M3.5.0,M10.5.0/3")
    time.tzset()
    yield
    monkeypatch.undo()
    time.tzset()


def local(text):
    return datetime.fromisoformat(text).timestamp()


@pytest.mark.parametrize(
    ("text", "moment"),
    [
        ("3h", "2026-10-26 06:30"),
        (" 1H 30m  ago", "2026-10-26 08:00"),
        ("1w", "2026-10-19 10:30"),
        ("03:00", "2026-10-26 03:00"),
        ("3am", "2026-10-26 03:00"),
        ("12 am", "2026-10-26 00:00"),
        ("23:15:09", "2026-10-25 23:15:09"),
        ("11:30pm", "2026-10-25 23:30"),
        ("today", "2026-10-26 00:00"),
        ("Yesterday", "2026-10-25 00:00"),
        ("yesterday at 22:00", "2026-10-25 22:00"),
        ("friday", "2026-10-23 00:00"),
        ("monday 10:00", "2026-10-19 10:00"),
        ("2026-10-02", "2026-10-02 00:00"),
        ("2026-10-2 3:00", "2026-10-02 03:00"),
        ("2026-10-02T03:00", "2026-10-02 03:00"),
        ("2026-10-02t03:00:00z", "2026-10-02 05:00"),
        ("2026-10-02 03:00 -07:00", "2026-10-02 12:00"),
        ("1790902800.0", "2026-10-02 03:00"),
        ("now", NOW),
    ],
)
def test_a_time_is_read_in_the_local_zone(text, moment):
    assert parse_moment(text, local(NOW)) == local(moment)


@pytest.mark.parametrize(
    "text",
    [
        "",
        "3",
        "25:00",
        "13pm",
        "3:7",
        "2026-13-01",
        "2026-02-30",
        "12/10/2026",
        "soon",
        "nan",
        "0000-01-01",
        "9" * 400,
    ],
)
def test_what_cannot_be_read_gets_examples(text):
    with pytest.raises(ValueError, match="write it like 3h"):
        parse_moment(text, local(NOW))
