"""Ready means usable: servers that run and are of no use, and servers that complete nothing and are fine."""

import textwrap

import pytest

from tests.support.gateway import call, free_address
from tests.support.owner import http
from tests.support.profiles import small
from tests.support.waiting import wait_until

OFTEN = {"stall": "10s"}


def build(traits, port, node="spark-a", engine="vllm", **settings):
    own = {"env": {"SIMULATED_BUILD": traits}, "port": port, "nodes": [node], "timeouts": OFTEN}
    return small(engine, **own | settings)


def reasons(status):
    return {one["name"]: " ".join(one["reasons"]) for one in status["workloads"]}


def hold_gpu(spark, holds):
    with spark.hardware.edit() as state:
        for holder in state["holders"].values():
            holder["gpu"] = holds


def test_an_unusable_server_is_degraded_and_left_running_until_it_works(sparks, tmp_path):
    owner, vocabulary = sparks(3), tmp_path / "vocabulary"
    workloads = {
        "mute": build(f"vocabulary={vocabulary}", 8000),
        "slow": build("", 8000, "spark-b", "llama.cpp"),
    }
    owner.profile("p", **workloads, loop=build("repeats=!", 8000, "spark-c"))
    owner["spark-b"].inject("hold-load")
    up = owner.start("up", "p")
    wait_until(lambda: any(one["memory"] for one in owner["spark-b"].running()), "its load")
    hold_gpu(owner["spark-b"], False)
    owner["spark-b"].fix("hold-load")
    owner.finish(up)
    pids, said = owner.pids(), reasons(owner.sees(lambda status: all(reasons(status).values())))

    assert owner.status()["state"] == "degraded"
    assert "its chat route fails" in said["mute"] and "vocab file" in said["mute"]
    assert "runs on the CPU of spark-b" in said["slow"]
    assert 'one token over and over (" !")' in said["loop"]

    hold_gpu(owner["spark-b"], True)
    vocabulary.touch()

    owner.hears("cleared", count=2)
    assert owner.workloads() == {"mute": "ready", "slow": "ready", "loop": "degraded"}
    assert owner.pids() == pids and not owner.events("recovering")


@pytest.mark.broad
def test_base_speech_and_rerank_models_are_ready_watched_and_served_by_their_own_routes(sparks):
    owner, listen = sparks(3), free_address()
    owner.configure(gateway={"listen": listen})
    owner.profile(
        "p",
        base=build("no-template", 8000),
        whisper=build("task=transcribe", 8000, "spark-b"),
        ranker=build("task=rerank", 8000, "spark-c"),
    )

    said = owner.run("up", "p").stderr

    assert owner.status()["state"] == "ready" and said.count("takes it for a base model") == 1
    asked = {"model": "ranker", "query": "a spark", "documents": ["a pear", "a spark"]}
    ranked = http(f"http://{listen}/v1/rerank", asked)
    assert (ranked["model"], ranked["results"][0]["index"]) == ("ranker", 1)
    form = textwrap.dedent("""\
        --b
        Content-Disposition: form-data; name="model"

        whisper
        --b
        Content-Disposition: form-data; name="file"; filename="a.wav"

        RIFF....WAVE
        --b--
    """).replace("\n", "\r\n")
    kind = {"Content-Type": "multipart/form-data; boundary=b"}
    assert (
        "simulated" in call(f"http://{listen}", "/v1/audio/transcriptions", form.encode(), kind).json["text"]
    )

    owner["spark-b"].inject("hang-rank")
    (owner["spark-a"].home / "models/small/chat_template.jinja").write_text("{{ messages }}")

    assert "/v1/audio/transcriptions" in owner.hears("recovering")
    owner.run("restart", "base")
    assert "although the model has a chat template" in reasons(owner.status())["base"]
