"""What the commands print, as an owner reads it."""

import re

from tests.control.owner import FAILED
from tests.support.facts import A0, B0


def lines_of(ran):
    """The lines of progress, without their times."""
    return [re.sub(r"\b\d[\d.hm]*[hms]\b", "T", line).strip() for line in ran.stderr.splitlines()]


def test_a_healthy_up_prints_a_few_lines_and_leaves_few_events(owner):
    up = owner.run("up", "qwen-tp2", "--set", "qwen.host=127.0.0.1")

    checked, starting, *_, ready = lines = lines_of(up)
    assert (checked, starting) == (
        "T  the checks passed on spark-a and spark-b",
        "T  qwen: starting on spark-a and spark-b",
    )
    assert ready.startswith("T  qwen: ready in T") and len(lines) <= 4
    assert re.search(r"qwen +ready +http://", up.stdout)
    assert owner.kinds() == ["operation", "starting", "ready", "operation"]


def test_verbose_adds_the_routine_steps_also_afterwards(owner):
    for words in (["up", "qwen-tp2", "--verbose"], ["wait", "-v"]):
        said = owner.run(*words).stderr
        for step in ("to spare", "dropped the page cache", "at GID index 3", "rank 1: ready", "memory left"):
            assert step in said


def test_gid_indexes_are_an_event_only_when_they_differ(owner):
    owner["spark-b"].gid_indexes = {A0: 5, B0: 5}
    owner.run("up", "qwen-tp2")

    (event,) = owner.events("roce")
    assert "GID index 3 on spark-a, GID index 5 on spark-b" in event["message"]


def test_status_names_the_workload_that_failed_while_the_model_serves(owner):
    owner.run("up", "image-burst")
    owner.run("pause")
    owner["spark-a"].kill("comfy")
    owner.until("failed")

    said = owner.run("status", exit=FAILED).stdout
    assert said.startswith("image-burst is partly up: qwen is ready, but comfy has failed (")


def test_status_says_what_a_trial_has_set(owner):
    owner.run("up", "qwen-tp2")
    assert "trial" not in owner.run("status").stdout

    owner.run("up", "qwen-tp2", "--set", "workloads.qwen.memory.reserve=16GiB")
    said = owner.run("status").stdout
    assert "runs as a trial, with workloads.qwen.memory.reserve=16GiB. `sparkctl releases keep 2`" in said
