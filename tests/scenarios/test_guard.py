"""The memory guard beside a model, with and without the daemon."""

import pytest

from sparkctl.node.files import is_locked
from tests.support.profiles import small
from tests.support.waiting import wait_until

pytestmark = pytest.mark.lab_too


def is_guarded(spark):
    return is_locked(spark.home / ".local/state/sparkctl-node/guard.lock")


def guard_said(owner, words):
    return wait_until(lambda: [e for e in owner.events("guard") if words in e["message"]], f"{words!r}")[0]


def test_the_cache_is_dropped_again_when_a_load_refills_it(owner):
    owner.profile("llm", llm=small("llama.cpp"))
    owner["spark-a"].inject("cache-refill", seconds=20)
    owner.run("up", "llm")
    assert len(owner["spark-a"].record("start")) == 1
    assert guard_said(owner, "free during the load")["node"] == "spark-a"


def test_the_guard_outlives_the_daemon_and_ends_with_the_last_rank(owner):
    spark = owner["spark-a"]
    owner.profile("llm", llm=small("llama.cpp"))
    owner.run("up", "llm")
    owner.kill_daemon()
    assert is_guarded(spark)
    spark.inject("memory", available=1)
    wait_until(lambda: not spark.running(), "the guard to stop the model")
    wait_until(lambda: not is_guarded(spark), "the guard to leave")
    spark.fix("memory")
    assert "1.0 GiB of memory was available" in guard_said(owner, "stopped llm")["message"]
