"""Between the model and video, with real requests, renders, orphans and signals."""

import pytest

from tests.support.comfy import render
from tests.support.timeline import lives, overlap
from tests.support.waiting import wait_until


@pytest.mark.lab_too
def test_the_model_and_video_are_never_alive_together_and_neither_is_cut_short(owner):
    a, b = owner.sparks
    a.inject("orphan")
    b.inject("ignore-sigterm")
    owner.run("up", "qwen-tp2", "--set", "workloads.qwen.timeouts.stop=10s")
    a.fix("orphan")
    b.inject("late-memory", hold=1)
    a.inject("slow-answer")
    answer = owner.in_background(owner.chat)
    wait_until(lambda: owner.metric("flare_active_requests"), "the request to be open")

    switch = owner.start("up", "video")
    owner.hears("draining")
    a.fix("slow-answer")
    assert "simulated" in answer.result()
    owner.hears("memory")
    assert owner.engines("spark-b") == []
    b.fix()
    owner.finish(switch)
    assert [owner.engines(spark.name) for spark in owner.sparks] == [["comfyui"], ["comfyui"]]

    render(owner, "spark-b", gib=25, until="finished")
    back = owner.start("up", "qwen-tp2")
    owner.hears("draining", count=2)
    owner.shell("spark-b", "touch ComfyUI/finished")
    owner.finish(back)

    assert not b.record("interrupt")
    for spark in owner.sparks:
        assert not overlap(lives(spark, "flare"), lives(spark, "comfyui"))
        (model_ended, video_began) = lives(spark, "flare")[0][1], lives(spark, "comfyui")[0][0]
        assert any(model_ended < drop["time"] < video_began for drop in spark.record("drop_caches"))
