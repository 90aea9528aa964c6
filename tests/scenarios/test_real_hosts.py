"""Hosts as owners have them: a newer driver, kernel 7.0, little to spare, 64 GB, and another image store."""

import pytest

from sparkctl.sim.standins.docker.images import Images
from tests.support.profiles import small
from tests.support.waiting import wait_until

IMAGE = "lmsysorg/sglang:latest"


def vllm(fraction):
    return small("vllm", args=["--gpu-memory-utilization", str(fraction)])


def test_a_drivers_pool_is_emptied_by_down_and_by_up_and_never_by_a_look(owner):
    spark = owner["spark-a"]
    spark.inject("driver", version="595.58.03")
    owner.profile("llm", llm=vllm(0.8))
    owner.run("up", "llm", "--for", "1s")
    assert "go back" not in owner.hears("operation", "take llm down")
    owner.hears("memory", "gave it back")
    assert not spark.hardware.read()["pooled"]

    owner.run("up", "llm")
    spark.inject("no-sudo")
    owner.run("down")
    assert "only root can take back" in owner.run("up", "llm", exit=3).stderr
    spark.fix("no-sudo")
    drops = len(spark.record("drop_caches"))
    assert "to be freed" in owner.findings("llm", check="memory")["spark-a"]["message"]
    assert len(spark.record("drop_caches")) == drops
    assert "gave it back" in owner.run("up", "llm").stderr

    # Memory that only looks like a pool is found out while the old model still serves.
    owner.run("down")
    spark.inject("memory", available=90)
    owner.profile("smaller", llm=vllm(0.5))
    owner.run("up", "smaller")
    pids = owner.pids()
    assert "nothing was changed" in owner.run("up", "llm", exit=3).stderr
    assert owner.pids() == pids


def test_a_tight_fit_on_a_small_node_is_foretold_and_serves_until_memory_really_falls(owner):
    spark = owner["spark-a"]
    spark.inject("memory-size")
    owner.profile("over", llm=vllm(0.85))
    refusal = owner.run("up", "over", exit=3).stderr
    assert "`guard.act`" in refusal and "lower memory fraction" in refusal and not spark.record("start")

    owner.profile("tight", llm=vllm(0.76))
    assert "after loading" in owner.run("up", "tight").stderr
    owner.hears("guard", "llm keeps running unless memory falls fast")
    assert "simulated" in owner.chat() and len(spark.record("start")) == 1

    # MemAvailable does not move, but these pages were all that was left.
    spark.inject("kho")
    wait_until(lambda: not spark.running(), "the guard to stop the model")
    owner.hears("guard", "stopped llm: 0.0 GiB of memory was available")


@pytest.mark.broad
def test_sync_saves_one_platform_and_pulls_where_even_that_does_not_load(owner):
    source, target = owner.sparks
    owner.profile("llm", llm=small("sglang", in_docker=True, nodes=2, build={"image": IMAGE}))
    for always, origin in ((0, "spark-a"), (1, "its registry")):
        Images(target.hardware.folder).untag(IMAGE)
        source.inject("partial-image", always=always)
        assert [copy["from"] for copy in owner.json("sync", "llm")["copies"]] == [origin]
    Images(target.hardware.folder).untag(IMAGE)
    source.inject("retag", image=IMAGE)
    assert "brought another image than spark-a has" in owner.run("sync", "llm", exit=1).stderr
