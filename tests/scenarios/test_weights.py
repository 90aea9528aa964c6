"""From an empty node to a launch, with the commands that the refusals name. tests/commands has the rest."""

import os
import shlex

import pytest

from sparkctl.sim.standins.docker.images import Images
from tests.support.model_hub import ModelHub
from tests.support.profiles import IMAGES
from tests.support.waiting import wait_until
from tests.support.weights import COMMIT, checkpoint, read, shard

MIB = 2**20
IMAGE = IMAGES["vllm"]


def test_up_sync_downloads_while_the_old_profile_serves_and_outlives_the_daemon(owner, tmp_path):
    files = checkpoint(size=3 * MIB)
    snapshots = [
        spark.home / f".cache/huggingface/hub/models--org--name/snapshots/{COMMIT}" for spark in owner.sparks
    ]
    owner.profile("p", llm={"engine": "vllm", "nodes": "all", "model": "org/name"})
    owner.profile("old", llm={"engine": "llama.cpp", "model": "~/models/small.gguf"})
    owner.run("up", "old")  # so the daemon has neither the Hub's address nor the token of its own
    with ModelHub("org/name", files, "hf_secret") as hub:
        usual, hub.faults = owner.env, {shard(2): ["hold"]}
        owner.env = hub.in_place_of_the_real_one(usual, tmp_path) | {"HF_TOKEN": hub.token}
        owner.run("up", "p", "--sync", "--no-wait")
        wait_until(hub.is_holding.is_set)
        assert owner.chat()

        owner.kill_daemon()
        hub.release.set()
        wait_until(
            lambda: files.items() <= read(snapshots[0]).items(), "the node to finish the download alone"
        )
        owner.env = usual
        status = owner.json("wait")

    assert (status["profile"], status["state"]) == ("p", "ready") and read(snapshots[1]) == files
    assert sorted(hub.sent) == [(name, 0) for name in sorted(files)] and hub.tokens_at_the_cdn == []
    states = [owner.home / "state", *(spark.home / ".local/state" for spark in owner.sparks)]
    assert not any(hub.token.encode() in content for folder in states for content in read(folder).values())


@pytest.mark.broad
def test_missing_or_damaged_weights_stop_nothing_and_the_remedy_repairs_them(owner, tmp_path):
    files = checkpoint(size=3 * MIB)
    snapshot = f".cache/huggingface/hub/models--org--name/snapshots/{COMMIT}"
    owner.profile("p", llm={"engine": "vllm", "nodes": "all", "model": "org/name", "build": {"image": IMAGE}})
    owner.profile("old", llm={"engine": "llama.cpp", "model": "~/models/small.gguf"})
    owner.run("up", "old")
    before = owner.pids()
    with ModelHub("org/name", files, "hf_secret") as hub:
        owner.env = hub.in_place_of_the_real_one(owner.env, tmp_path) | {"HF_TOKEN": hub.token}
        hub.faults = {shard(2): ["cut", 403]}
        owner.run("sync", "p", exit=1)
        assert "is missing" in owner.findings("p", check="model", exit=3)["spark-a"]["message"]
        owner.run("sync", "p")

        os.truncate(owner["spark-b"].home / snapshot / shard(2), MIB)
        refusal = owner.run("up", "p", exit=3).stderr
        assert f"model on spark-b: org/name is damaged: {shard(2)} is cut short: 1,048,576 bytes" in refusal
        assert owner.pids() == before
        owner.run(*shlex.split(refusal.split("`")[1])[1:])
    assert [read(spark.home / snapshot) for spark in owner.sparks] == [files, files]
    assert owner.json("verify", "p")["ok"]

    # An image is known by its content, whatever another image store calls it.
    theirs = Images(owner["spark-b"].hardware.folder)
    theirs.load(theirs.save(IMAGE) | {"Id": "sha256:" + "0" * 64})
    plan = owner.json("up", "p", "--dry-run")
    assert {one["level"] for one in plan["findings"] if one["check"] == "image"} == {"ok"}
    owner.run("up", "p")
    owner["spark-b"].inject("retag", image=IMAGE)
    assert owner.findings("p", check="image", exit=3)["spark-b"]["level"] == "fail"

    # The weights are mounted so that the container's root cannot take them over.
    plan = owner.json("up", "p", "--set", "workloads.llm.model=~/models/small", "--dry-run", exit=3)
    (mount,) = (word for word in plan["ranks"][0]["docker"] if "source=" in word and "models/small" in word)
    assert mount.endswith(",readonly")
