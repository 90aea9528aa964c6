"""What the commands print, as an owner reads it."""

import re

from tests.control.owner import FAILED, REFUSED, USAGE
from tests.control.test_notify import INBOX, inbox  # noqa: F401
from tests.control.test_on_demand import Gateway
from tests.support.facts import A0, B0
from tests.support.profiles import small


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

    ranks = owner.ranks()
    owner.run("releases", "keep", 2)
    assert "so `sparkctl up qwen-tp2` ends the trial without a restart" in owner.run("status").stdout
    owner.run("up", "qwen-tp2")
    assert "trial" not in owner.run("status").stdout and owner.ranks() == ranks


def test_a_reason_does_not_repeat_its_workloads_name(owner):
    owner.profile("it", llm=small("vllm", args=["--no-such-flag"]))
    owner.run("up", "it", exit=FAILED)

    assert owner.status()["workloads"][0]["reasons"][0].startswith("it could not start: rank 0 ")


def test_the_advice_after_a_crash_names_the_profile(owner):
    owner.profile("it", llm=small("vllm"))
    owner.run("up", "it")
    owner["spark-a"].rank().say(
        "safetensors_rust.SafetensorError: Error while deserializing header: incomplete metadata"
    )
    owner["spark-a"].rank().exit(1)
    owner.hears("recovered")

    assert "`sparkctl verify it`" in owner.ask("api:incidents", since=0)["incidents"][0]["advice"]


def test_a_dry_run_prints_the_ranks_that_stay_only_if_none_would_start(owner):
    owner.profile("it", llm=small("vllm"))
    owner.profile("more", other=small("flare", nodes=["spark-b"]))
    owner.run("up", "it")

    assert "--port 8000: the profile's `port`" in owner.run("up", "it", "--dry-run").stdout
    said = owner.run("up", "more", "--add", "--dry-run").stdout
    assert "other rank 0 on" in said and "llm rank 0 on" not in said


def test_up_of_a_workloads_name_points_to_restart(owner):
    owner.run("up", "qwen-tp2")
    owner.run("down", "qwen")

    said = owner.run("up", "qwen", exit=USAGE).stderr
    assert '"qwen" is a workload of qwen-tp2' in said and "`sparkctl restart qwen`" in said
    owner.run("restart", "qwen")
    assert owner.workloads() == {"qwen": "ready"}


def test_cancel_during_a_lease_points_to_back(owner):
    owner.run("up", "qwen-tp2")
    assert "nothing to cancel" in owner.run("cancel", exit=REFUSED).stderr

    owner.run("up", "video", "--for", "2h")
    assert "run `sparkctl back`" in owner.run("cancel", exit=REFUSED).stderr


def test_too_few_kv_tokens_point_to_the_reserve_and_to_up(owner):
    owner.profile("prod", "{extends: qwen-tp2, workloads: {qwen: {expect: {kv_tokens: '>=999999999'}}}}")
    owner.run("up", "prod", exit=None)

    (problem,) = owner.status()["problems"]
    assert "`memory.reserve`" in problem["remedy"] and problem["remedy"].endswith("`sparkctl up prod`")


def test_a_stuck_clock_names_its_node_in_status_and_events(owner):
    owner.run("up", "qwen-tp2")
    owner["spark-b"].clock_mhz = 507
    owner.run("restart", "--skip", "gpu-clock", exit=None)

    for said in (owner.run("status", exit=FAILED).stdout, owner.hears("degraded")["message"]):
        assert "`sparkctl play stuck-clock --var node=spark-b`" in said


def test_a_hold_that_is_shorter_than_the_last_start_is_warned_of(owner, monkeypatch):
    monkeypatch.setattr("sparkctl.cluster.gateway_manager.read_state", Gateway(owner).read_state)
    owner["spark-a"].load_seconds = 13
    owner.run("up", "qwen-tp2")
    for hold, is_short in (("5s", True), ("1m", False)):
        owner.configure(gateway={"hold": hold})
        assert ("so clients may get a 503" in owner.run("restart").stderr) == is_short


def test_the_take_over_that_status_advises_names_the_profile(owner):
    owner.run("up", "qwen-tp2")
    owner.cluster.owner().run("up", "qwen-tp2", "--take-over")

    assert "`sparkctl up qwen-tp2 --take-over`" in owner.run("status", exit=FAILED).stdout


def test_a_rollback_that_was_asked_for_is_no_warning_and_is_the_cure_for_a_bad_build(owner, inbox):  # noqa: F811
    owner.configure(notify=[INBOX])
    owner.run("up", "gpt-oss")
    owner.run("releases", "mark", 1, "good")
    owner.run("up", "qwen-tp2")
    owner.run("rollback", 1)

    (message,) = owner.wait_for(lambda: inbox.messages)
    assert (message.title, message.level) == ("sparkctl: `rollback` is done", "success")
    assert "`sparkctl rollback qwen-tp2` afterwards" in owner.run("up", "qwen-tp2").stderr
    owner.run("rollback", "qwen-tp2")
    assert owner.status()["release"] == 1


def test_a_job_says_what_ends_a_hung_item_and_why_a_cancelled_one_stops(owner):
    owner["spark-a"].program_seconds = 9000
    owner.profile("night", "job: {timeouts: {stall: 10s}}")
    assert "add --item-timeout" in owner.run("run", "night", "--no-wait", "--", "render").stderr
    owner.wait_for(lambda: owner["spark-a"].running("job"))

    assert "stopping, because its job has ended" in owner.run("cancel").stderr
    limited = owner.run("run", "night", "--no-wait", "--item-timeout", "1m", "--", "render")
    assert "add --item-timeout" not in limited.stderr
