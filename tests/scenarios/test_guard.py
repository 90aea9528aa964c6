"""The memory guard beside a model, with and without the daemon."""

import pytest

from sparkctl.node.files import is_locked
from tests.support.comfy import render
from tests.support.profiles import small
from tests.support.waiting import wait_until


def is_guarded(spark):
    return is_locked(spark.home / ".local/state/sparkctl-node/guard.lock")


@pytest.mark.lab_too
def test_the_guard_keeps_a_load_going_stops_a_runaway_render_first_and_ends_with_the_last_rank(owner):
    spark = owner["spark-a"]
    owner.profile("llm", llm=small("llama.cpp"))
    spark.inject("cache-refill", seconds=120)
    owner.run("up", "llm")
    assert len(spark.record("start")) == 1
    owner.hears("guard", "free during the load")
    spark.fix()

    owner.run("up", "image-burst")
    model = [one["pid"] for one in spark.running() if one["engine"] == "flare"]
    endpoint = owner.endpoint("qwen")
    owner.run("pause")  # so that the next daemon only reports what the guard did
    render(owner, gib=5, gib_per_second=8, deaf=True)
    owner.kill_daemon()
    wait_until(lambda: owner.engines("spark-a") == ["flare"], "the guard to stop ComfyUI")
    assert "simulated" in owner.chat_at(endpoint)
    assert (owner.pids()["spark-a"], spark.record("exhausted"), is_guarded(spark)) == (model, [], True)

    spark.inject("memory", available=1)
    wait_until(lambda: not spark.running(), "the guard to stop the model")
    wait_until(lambda: not is_guarded(spark), "the guard to leave")
    spark.fix("memory")
    assert "1.0 GiB of memory was available" in owner.hears("guard", "stopped qwen")
    assert all(event["samples"] for event in owner.events("guard") if "stopped" in event["message"])
    assert "the memory guard stopped qwen" in owner.run("status", exit=1).stdout
    assert owner.workloads() == {"qwen": "failed", "comfy": "failed"}
