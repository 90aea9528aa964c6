"""Between the model, an image burst and video."""

from sparkctl.wire.requests import DropCaches, Unload
from tests.control.engines import GIB
from tests.control.owner import FAILED, REFUSED
from tests.control.spark import Unit
from tests.support.profiles import small


def test_a_burst_comes_and_goes_beside_a_model_that_is_left_alone(owner):
    owner.run("up", "qwen-tp2")
    model = owner.ranks()
    (admission,) = owner.run("up", "image-burst").call.said("admission")
    assert "28.0 GiB available - 12.0 GiB for comfy = 16.0 GiB to spare" in admission["message"]
    assert owner["spark-a"].workloads() == ["comfy", "qwen"]
    owner.run("up", "qwen-tp2")
    assert owner.ranks() == model


def test_a_switch_waits_for_open_requests_and_for_memory_and_drops_the_cache_between(owner):
    a, b = owner.sparks
    owner.run("up", "qwen-tp2")
    head, b.ignores_sigterm, b.keeps_memory = a.rank(), True, True
    head.open_requests = 1
    switch = owner.begin("up", profile="video")
    owner.hears("draining")
    owner.wait(200)
    assert head.running and b.running("qwen")

    head.open_requests = 0
    assert owner.hears("memory")["node"] == "spark-b"
    owner.wait(200)
    assert (b.running(), owner.events("killed")[0]["node"]) == ([], "spark-b")
    b.ignores_sigterm = b.keeps_memory = False
    owner.finish(switch)
    for spark in owner.sparks:
        model, video = spark.history
        assert (video.running, video.beside) == (True, ())
        drops = (time for time, request in spark.requests if isinstance(request, DropCaches))
        assert any(model.ended < time < video.began for time in drops)


def test_a_render_gets_the_whole_drain_time_and_no_more(owner):
    owner.run("up", "video")
    render, began = owner["spark-b"].rank(), owner.now
    render.open_requests = 1
    assert owner.run("up", "qwen-tp2").call.said("draining")
    assert 30 * 60 <= render.ended - began < 31 * 60

    owner["spark-a"].rank().open_requests = 1
    assert not owner.run("down", "--no-drain").call.said("draining")


def test_nothing_starts_on_memory_that_does_not_come_back(owner):
    owner.run("up", "qwen-tp2")
    began = owner.now
    for spark in owner.sparks:
        spark.keeps_memory = True
    assert "`timeouts.memory`" in owner.run("up", "video", exit=FAILED).stderr
    assert owner.now - began >= 5 * 60
    assert owner.starts() == [1, 1] and owner.nothing_runs()
    for spark in owner.sparks:
        spark.keeps_memory = False
    assert owner.until("ready")["profile"] == "qwen-tp2"


def test_a_burst_unloads_before_the_model_sizes_itself(owner):
    kv_tokens = owner.json("up", "image-burst")["workloads"][0]["kv_tokens"]
    comfy = owner["spark-a"].rank("comfy")
    comfy.render(gib=11)
    assert owner.json("restart", "qwen")["workloads"][0]["kv_tokens"] > 0.95 * kv_tokens
    assert owner["spark-a"].asked(Unload) == [Unload(comfy.spec.id)]
    assert comfy.running


def test_base_gives_way_to_an_exclusive_workload_and_an_owners_service_only_with_consent(owner):
    speech = {
        "engine": "external",
        "user_unit": "speech.service",
        "class": "always-on",
        "memory": {"needs": "8GiB"},
    }
    ollama = {"engine": "ollama", "nodes": ["spark-b"]}
    owner.profile("services", speech=speech, ollama=ollama)
    owner.configure(base="services")
    unit = owner["spark-a"].units["user_unit:speech.service"] = Unit(6 * GIB)
    assert "2.0 GiB more for speech" in owner.run("up", "qwen-tp2", "-v").stderr
    assert owner.workloads() == {"qwen": "ready", "speech": "ready", "ollama": "ready"}
    assert "no consent" in owner.run("up", "video", exit=REFUSED).stderr

    owner.profile("services", speech=speech | {"control": True}, ollama=ollama)
    owner["spark-b"].strangers_memory = 10 * GIB
    assert "exclusive on spark-b" in owner.run("up", "video", exit=REFUSED).stderr
    assert unit.running
    owner["spark-b"].strangers_memory = 0
    owner.run("up", "video")
    assert ([spark.workloads() for spark in owner.sparks], unit.running) == ([["ltx"], ["ltx"]], False)

    owner.crash()
    assert owner.json("down")["state"] == "stopped"
    assert owner.workloads() == {"ltx": "stopped", "speech": "ready", "ollama": "ready"}
    owner.run("down", "--all")
    assert owner.nothing_runs() and unit.running
    assert owner.workloads() == {"ltx": "stopped", "speech": "ready", "ollama": "stopped"}

    owner.profile("services", speech=speech | {"user_unit": "speach.service"})
    assert "there is no user unit speach.service on spark-a" in owner.run("up", "gpt-oss").stdout


def test_only_what_differs_is_relaunched(owner):
    flare = small("flare", nodes=["spark-b"], build={"binary": "~/flare/flare"})
    owner.profile("two", a=small("llama.cpp"), b=flare)
    owner.run("up", "two")
    judged = ["--set", "workloads.b.expect.kv_tokens=>=999999999", "--set", "workloads.a.timeouts.stop=9s"]
    assert owner.json("up", *judged)["state"] == "degraded"
    assert "KV tokens, where >=999999999 are expected" in owner.run("status", exit=FAILED).stdout
    assert owner.starts() == [1, 1]

    owner["spark-b"].rebuild()
    assert owner.json("up")["state"] == "ready"
    assert owner.starts() == [1, 2]

    owner.profile("two", "broken: [")
    owner.run("restart", "a")
    assert owner.starts() == [2, 2]
    assert {one["name"]: one["state"] for one in owner.json("down", "a")["workloads"]} == {
        "a": "stopped",
        "b": "ready",
    }
    assert owner.ranks() == [[], owner["spark-b"].history[-1:]] and owner.starts() == [2, 2]
