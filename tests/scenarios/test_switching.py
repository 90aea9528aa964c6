"""Between the model and video, with real requests, renders, orphans and signals."""

import pytest

from tests.support.comfy import render
from tests.support.profiles import small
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


def test_a_profile_is_added_in_its_turn_and_a_fallback_answers_for_a_lost_model(owner):
    owner.configure(gateway={"listen": f"{owner['spark-a'].address}:4000", "allow_no_key": True})
    model = small("flare", nodes=2, memory={"reserve": "40GiB"}, recovery={"limit": 0})
    owner.profile("big", f"fallback: little\nworkloads: {{llm: {model}}}")
    owner.profile("little", spare=small("llama.cpp", nodes=["spark-b"]))
    owner.run("up", "big", "--no-wait")
    owner.run("up", "comfy", "--add", "--queue", "--no-wait")
    assert {one["name"]: one["state"] for one in owner.json("wait")["workloads"]} == {
        "llm": "ready",
        "comfy": "ready",
    }

    owner["spark-b"].inject("kill-rank")
    status = owner.sees(lambda now: now["fallback"] and not now["operation"] and now, "the fallback")
    assert "simulated" in owner.chat_at(status["gateway"]["url"], model="llm")
    assert owner.json("back")["profile"] == "big"
    assert (sorted(owner.engines("spark-a")), owner.engines("spark-b")) == (["comfyui", "flare"], ["flare"])


def test_a_node_with_a_new_name_and_address_is_known_as_the_same_machine(owner):
    owner.profile("it", llm=small("vllm", nodes=2))
    owner.run("up", "it")
    pids, ssh_config = owner.pids(), owner.home / "ssh_config"
    ssh_config.write_text(ssh_config.read_text().replace("Host spark-b", "Host elsewhere spark-b"))
    owner.configure(nodes=["spark-a", {"name": "worker", "ssh": "elsewhere"}])
    assert owner.hears("renamed") == "was called spark-b"
    again = owner.json("up")
    assert [rank["node"] for rank in again["workloads"][0]["ranks"]] == ["spark-a", "worker"]
    assert (again["changed"], owner.pids()) == (False, pids)
