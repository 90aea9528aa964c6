"""Between the model, an image burst and video."""

import pytest

from tests.support.comfy import render
from tests.support.profiles import small
from tests.support.timeline import lives, overlap
from tests.support.waiting import wait_until

QUICK_STOP = ("--set", "workloads.qwen.timeouts.stop=300ms")


def flare_pids(owner):
    return [one["pid"] for spark in owner.sparks for one in spark.running() if one["engine"] == "flare"]


@pytest.mark.lab_too
def test_a_burst_leaves_the_model_alone_and_a_runaway_render_is_stopped_without_the_daemon(owner):
    owner.run("up", "qwen-tp2")
    model = flare_pids(owner)

    said = owner.run("up", "image-burst").stderr
    assert "spark-a: 30.6 GiB available - 12.0 GiB for comfy = 18.6 GiB to spare" in said
    assert owner.engines("spark-a") == ["comfyui", "flare"]
    owner.run("up", "qwen-tp2")
    assert owner.engines("spark-a") == ["flare"]

    owner.run("up", "image-burst")
    endpoint = owner.status()["workloads"][0]["endpoint"]
    render(owner, gib=5, gib_per_second=8, deaf=True)
    owner.kill_daemon()
    wait_until(lambda: owner.engines("spark-a") == ["flare"], "the guard to stop ComfyUI")
    assert "simulated" in owner.chat_at(endpoint)
    assert not owner["spark-a"].record("exhausted")

    assert "burst work stays down" in owner.hears("failed", "memory guard")
    assert owner.workloads() == {"qwen": "ready", "comfy": "failed"}
    assert owner.events("guard")[-1]["samples"]
    assert "the memory guard stopped comfy" in owner.run("status", exit=1).stdout
    assert flare_pids(owner) == model


@pytest.mark.lab_too
def test_the_model_and_video_are_never_alive_together_and_neither_is_cut_short(owner):
    a, b = owner.sparks
    a.inject("orphan")
    b.inject("ignore-sigterm")
    owner.run("up", "qwen-tp2", *QUICK_STOP)
    a.fix("orphan")
    b.inject("late-memory", hold=1)
    a.inject("slow-answer")
    answer = owner.in_background(owner.chat)
    wait_until(lambda: owner.metric("flare_active_requests"), "the request to be open")

    switch = owner.start("up", "video")
    owner.hears("draining", "1 open request")
    a.fix("slow-answer")
    assert "simulated" in answer.result()
    owner.hears("memory", "to come back")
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


def test_nothing_starts_on_memory_that_does_not_come_back(owner):
    owner.run("up", "qwen-tp2", "--set", "workloads.qwen.timeouts.memory=3s")
    for spark in owner.sparks:
        spark.inject("late-memory", hold=1)

    failed = owner.run("up", "video", exit=1)

    assert "did not come back within `timeouts.memory` of the stop; no process holds it" in failed.stderr
    assert owner.nothing_runs()
    for spark in owner.sparks:
        spark.fix()
    assert owner.until("ready")["profile"] == "qwen-tp2"


def test_a_burst_unloads_before_the_model_sizes_itself(owner):
    kv_tokens = owner.json("up", "image-burst")["workloads"][0]["kv_tokens"]
    render(owner, gib=11)
    comfy = next(one["pid"] for one in owner["spark-a"].running() if one["engine"] == "comfyui")

    after = owner.json("restart", "qwen")["workloads"][0]["kv_tokens"]

    assert owner["spark-a"].record("free")
    assert after > 0.9 * kv_tokens
    assert comfy in owner.pids()["spark-a"]


def test_base_gives_way_to_an_exclusive_workload_and_an_owners_service_only_with_consent(owner):
    speech = {
        "engine": "external",
        "user_unit": "speech.service",
        "class": "always-on",
        "memory": {"needs": "8G"},
    }
    owner.profile("services", speech=speech, ollama={"engine": "ollama", "nodes": ["spark-b"]})
    owner.configure(base="services")
    owner.shell("spark-a", "systemctl --user start speech")

    said = owner.run("up", "qwen-tp2").stderr
    assert "2.0 GiB more for speech" in said
    assert owner.workloads() == {"qwen": "ready", "speech": "ready", "ollama": "ready"}
    assert "has no consent to stop it" in owner.run("up", "video", exit=3).stderr

    owner.profile(
        "services", speech=speech | {"control": True}, ollama={"engine": "ollama", "nodes": ["spark-b"]}
    )
    owner["spark-b"].inject("gpu-busy", gib=10)
    assert "ltx must have the node to itself" in owner.run("up", "video", exit=3).stderr
    owner["spark-b"].fix()
    owner.run("up", "video")
    assert [owner.engines(spark.name) for spark in owner.sparks] == [["comfyui"], ["comfyui"]]

    assert owner.json("down")["state"] == "stopped"
    assert owner.workloads() == {"ltx": "stopped", "speech": "ready", "ollama": "ready"}
    owner.run("down", "--all")
    assert [len(spark.running()) for spark in owner.sparks] == [1, 0]
    assert owner.workloads() == {"ltx": "stopped", "speech": "ready", "ollama": "stopped"}
    owner.profile("services", speech=speech | {"user_unit": "speach.service"})
    assert "there is no user unit speach.service on spark-a" in owner.run("up", "gpt-oss").stdout


def test_two_models_share_four_sparks_and_one_recovers_while_the_other_loads(sparks):
    owner = sparks(4)
    left, right = small("vllm", nodes=2), small("sglang", nodes=["spark-c", "spark-d"])
    owner.profile("both", left=left, right=right)
    owner.run("up", "both")
    assert all("on 2 simulated" in owner.chat(name) for name in ("left", "right"))

    owner["spark-d"].inject("hold-load")
    restart = owner.start("restart", "right")
    wait_until(lambda: len(owner["spark-d"].record("start")) == 2, "the long load to begin")
    owner["spark-b"].inject("kill-rank")

    owner.hears("recovered")
    assert owner.workloads() == {"left": "ready", "right": "starting"}
    owner["spark-d"].fix()
    owner.finish(restart)


def test_leases_outlast_the_daemon_wait_out_a_pause_and_see_use(owner):
    owner.run("up", "qwen-tp2")
    owner.run("pause")
    assert owner.json("up", "image-burst", "--for", "100ms")["lease"]["back_to"] == "qwen-tp2"
    owner.kill_daemon()
    assert (owner.status()["profile"], owner.status()["paused"]) == ("image-burst", True)
    owner.run("resume")
    owner.hears("operation", "return: done")
    assert (owner.engines("spark-a"), owner.status()["lease"]) == (["flare"], None)

    owner.run("pause")
    owner.run("up", "video", "--until-idle", "1s")
    render(owner, until="finished")
    wait_until(lambda: owner.status()["lease"]["idle_for"] < 0.5, "the render to be seen")
    owner.run("resume")
    owner.stays(lambda status: status["profile"] == "video", looks=8)
    owner.shell("spark-a", "touch ComfyUI/finished")
    assert "it has been idle for 1s" in owner.hears("operation", "go back to qwen-tp2", count=2)
    assert owner.until("ready")["profile"] == "qwen-tp2"

    owner.run("up", "image-burst", "--for", "1h")
    assert owner.json("up", "image-burst")["lease"] is None


def test_its_own_probes_do_not_keep_a_model_from_being_idle(owner):
    owner.profile("it", llm=small("vllm", timeouts={"stall": "300ms"}))

    owner.run("up", "it", "--until-idle", "2s")

    owner.hears("operation", "return: done")
    assert owner.status()["state"] == "stopped"
    assert owner.nothing_runs()
