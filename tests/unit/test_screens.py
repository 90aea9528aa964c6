"""Tables, `status` and `top` at any size. The snapshots are invented."""

import collections
import string

import click
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sparkctl.api.problems import ProblemCode
from sparkctl.cli.dashboard.frame import frame
from sparkctl.cli.dashboard.gauges import memory_bar, sparkline
from sparkctl.cli.output.layout import GAP, fit_table, width_of
from sparkctl.cli.output.status import status_lines
from sparkctl.engines.metrics import Load
from sparkctl.monitoring.sampler import Traffic, traffic_after
from sparkctl.policy.reasons import Cause, Reason
from sparkctl.units import GIB
from sparkctl.views.problems import note
from sparkctl.wire.codec import encode
from tests.support.statuses import snapshot_of

quickly = settings(max_examples=60, derandomize=True, deadline=None, database=None)
GPU = {
    "error": None,
    "clock_mhz": 2411,
    "watts": 14,
    "utilization": 0,
    "memory": 50 * GIB,
    "clock": {"level": "ok", "message": "2411 MHz", "remedy": None},
}


def node(name, lost=False, **changes):
    memory = {"memory_total": 100 * GIB, "memory_available": 40 * GIB, "memory_free": 30 * GIB}
    seen = {**memory, "gpu": GPU, "rails": 2}
    return {
        "name": name,
        "state": "unreachable" if lost else "up",
        "guard_action": None,
        "rails_expected": 2,
        "reason": f"cannot connect to {name}.example on port 22: no route to host" if lost else None,
        "reserve": 20 * GIB,
        "guard_warn": 8 * GIB,
        "guard_act": 5 * GIB,
        **(dict.fromkeys(seen) if lost else seen),
        **changes,
    }


def cluster(size, lost=""):
    names = [f"spark-{letter}" for letter in string.ascii_lowercase[:size]]
    nodes = [node(name, name[-1] in lost) for name in names]
    states = ["unknown" if one["reason"] else "ready" for one in nodes]
    state = "unknown" if "unknown" in states else "ready"

    def workload(name, endpoints):
        return {
            "name": name,
            "state": state,
            "layer": "profile",
            "displaced_by": None,
            "base": False,
            "external": False,
            "from_kept_copy": False,
            "endpoints": endpoints,
            "endpoint": endpoints[0],
            "kv_tokens": 3_500_000,
            "kv_used": 0.25,
            "requests": 3,
            "tokens_per_second": 61.0,
            "reasons": [
                Reason("it is out of reach", Cause.NODE_UNREACHABLE, one["name"])
                for one in nodes
                if one["reason"]
            ],
            "ranks": [{"rank": rank, "node": names[rank], "state": own} for rank, own in enumerate(states)],
        }

    endpoints = [f"http://192.0.2.{number}:8000" for number in range(size)]
    event = {
        "id": 1,
        "time": 0,
        "kind": "failed",
        "node": "spark-a",
        "workload": "llm",
        "message": "a\r\nb\x1b[2J\t" * 40,
    }
    document = {
        **dict.fromkeys(("known_good", "marked_bad", "paused", "operation", "lease", "job", "gateway")),
        "fallback": None,
        "rejected": None,
        "operations": [],
        "layers": [],
        "profile": "big",
        "state": state,
        "release": 7,
        "notes": [],
        "events": [event] * 40,
        "nodes": nodes,
        "workloads": [workload("llm", endpoints[:1]), workload("comfy", endpoints)],
        "survival": "the daemon does not run as a service, so a reboot would end it; run `sparkctl daemon install`",
    }
    return as_sent(document)


def as_sent(document, notes=()):
    return encode(snapshot_of(document, [note(ProblemCode.DAEMON, text) for text in notes]))


def status(document, columns=80, height=24):
    return list(map(click.unstyle, status_lines(document, columns, height)))


@pytest.mark.parametrize("lost", ["", "c", "cdk", "bdfh", "bdfhjlnp", string.ascii_lowercase])
def test_status_of_sixteen_nodes_fits_one_screen_and_leads_with_what_is_wrong(lost):
    lines = status(cluster(16, lost))
    assert len(lines) <= 22 and max(map(len, lines)) <= 80, "\n".join(lines)
    assert lines[1].startswith(f"! spark-{lost[0]} is unreachable" if lost else "  llm")
    assert any(line.startswith("  next: check") for line in lines) == bool(lost)


def test_status_shares_rows_only_when_room_is_short():
    rows = [" ".join(line.split()) for line in status(cluster(16, "b"))]
    assert "spark-a, spark-c to spark-p up 40.0 GiB llm ready, comfy ready" in rows
    assert sum(line.startswith("spark-") for line in status(cluster(16, "c"), None, None)) == 16


@quickly
@given(st.integers(1, 16), st.text("abcdefghijklmnop"), st.integers(1, 200), st.integers(1, 60))
def test_a_frame_of_top_fits_any_terminal_and_holds_no_control_character(size, lost, width, height):
    lines = frame(cluster(size, lost), {"llm": [None, 0, 5.5] * 90}, width, height)
    assert 0 < len(lines) <= height
    assert all(line.cell_len <= width and line.plain.isprintable() for line in lines)


def test_top_shows_sixteen_nodes_at_80_by_24_and_else_keeps_those_in_trouble():
    def shown(height):
        return [line.plain.partition(" ")[0] for line in frame(cluster(16, "p"), {}, 80, height)]

    assert sum(word.startswith("spark-") for word in shown(24)) == 16
    assert {"spark-p", "+12", "llm", "comfy"} <= set(shown(12) + shown(11))


def test_a_short_top_puts_hardware_before_notes_and_counts_the_problems_that_it_hides():
    document = cluster(2)
    document["nodes"][1]["rails"] = 1
    lines = [line.plain for line in frame(as_sent(document, ["one " * 40, "two " * 40]), {}, 80, 11)]
    assert lines[1] == "! spark-b: 1 of 2 rails are usable (+2 more)"


@pytest.mark.parametrize(
    ("changes", "bar"),
    [
        ({}, "██████████▒▒░░··│··┃"),
        ({"memory_free": 0}, "██████████▒▒░░░░│░░┃"),
        ({"memory_available": 10 * GIB, "reserve": None}, "██████████▒▒▒▒▒▒▒▒·┃"),
        ({"gpu": GPU | {"memory": 99 * GIB}}, "████████████░░··│··┃"),
        ({"gpu": GPU | {"memory": None}}, "▓▓▓▓▓▓▓▓▓▓▓▓░░··│··┃"),
    ],
)
def test_the_memory_bar(changes, bar):
    assert memory_bar(node("a", **changes), 20).plain == bar


def test_the_sparkline_tells_no_reading_from_no_tokens_and_few_from_none():
    assert sparkline([900, None, 0, 1, 40, 70], 5).plain == " ▁▂▅█"


@pytest.mark.parametrize(
    ("tokens", "seconds", "rate"), [(160, 2, 30), (100, 2, 0), (4, 2, None), (160, 900, None)]
)
def test_a_rate_is_never_taken_across_a_reset_or_a_long_gap(tokens, seconds, rate):
    before = Traffic(Load(1, generated=100), 0, None)
    assert traffic_after(before, Load(1, generated=tokens), seconds).tokens_per_second == rate


@quickly
@given(st.data(), st.integers(1, 17), st.integers(20, 120))
def test_a_table_fits_its_width_and_loses_no_letter(data, columns, width):
    cell = st.text("ab 漢", max_size=40)
    rows = data.draw(st.lists(st.lists(cell, min_size=columns, max_size=columns), max_size=3))
    lines = [GAP.join(cells) for cells in fit_table(rows, width)]
    assert all(width_of(line) <= width for line in lines)
    letters = collections.Counter("".join(map("".join, rows)).replace(" ", ""))
    assert letters <= collections.Counter("".join(lines))


def test_columns_that_do_not_fit_go_below_with_the_first_again():
    rows = [["", *(f"spark-{letter}" for letter in "abcd")], ["clock", "ok", "ok", "fail", "ok"]]
    assert [GAP.join(cells).rstrip() for cells in fit_table(rows, 25)] == [
        "       spark-a  spark-b",
        "clock  ok       ok",
        "",
        "       spark-c  spark-d",
        "clock  fail     ok",
    ]
