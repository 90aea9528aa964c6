"""`sync` between real hosts: the controller has no route to the fabric, and the users are not root."""

import os
import shutil

import pytest
from huggingface_hub import try_to_load_from_cache

from tests.lab.pieces import snapshot as real
from tests.support.model_hub import ModelHub
from tests.support.weights import checkpoint, flip_last_byte, read, shard, write, write_to_cache

pytestmark = pytest.mark.second_hub

MIB = 2**20
HUB = ".cache/huggingface/hub"
IMAGE = "lmsysorg/sglang:latest"


def received(node, interface):
    line = next(line for line in node.run(["cat", "/proc/net/dev"]).stdout.splitlines() if interface in line)
    return int(line.partition(":")[2].split()[0])


def give_to_the_user(node, path):
    node.root(["chown", "-R", f"{node.user}:", node.home_path / path])


def test_a_truncated_shard_is_repaired_over_the_fabric_by_copying_only_that_shard(lab, owner):
    files, worker = checkpoint(size=8 * MIB), lab["spark-b"]
    _, theirs = (write_to_cache(node.home / HUB, "org/name", files) for node in lab.sparks)
    for node in lab.sparks:
        give_to_the_user(node, HUB)
    owner.profile("p", llm={"engine": "vllm", "nodes": 2, "model": "org/name"})
    os.truncate(theirs / shard(2), 5 * MIB)
    assert "`sparkctl sync p`" in owner.run("up", "p", exit=3).stderr
    others = {name: (theirs / name).stat().st_ctime_ns for name in files if name != shard(2)}
    rail, management = received(worker, "enp1s0f0np0"), received(worker, "enP7s7")

    (copy,) = owner.json("sync", "p")["copies"]

    assert (copy["files"], copy["bytes"]) == ([shard(2)], len(files[shard(2)]))
    assert 8 * MIB < received(worker, "enp1s0f0np0") - rail < 9 * MIB
    assert received(worker, "enP7s7") - management < MIB
    assert read(theirs) == files and others == {name: (theirs / name).stat().st_ctime_ns for name in others}
    for node in lab.sparks:
        assert node.run(["grep", "-rl", "PRIVATE KEY", node.home_path / ".ssh"], check=False).stdout == ""
        assert "10.77.1." not in node.run(["ss", "-Hltn"]).stdout
    assert owner.json("up", "p")["state"] == "ready"


def test_a_real_model_is_stored_as_the_hubs_own_client_stores_it(lab, owner, tmp_path):
    (original,) = real.PIECE.path.glob("models--*")
    (files,) = map(read, original.glob("snapshots/*"))
    ours, theirs = (node.home / HUB / original.name for node in lab.sparks)
    owner.profile("p", llm={"engine": "vllm", "nodes": 2, "model": real.REPOSITORY})

    def sync():
        return [(copy["from"], copy["files"]) for copy in owner.json("sync", "p")["copies"]]

    def states(exit):
        return [row["state"] for row in owner.json("verify", "p", exit=exit)["models"]]

    with ModelHub(real.REPOSITORY, files, "hf_secret") as hub:
        owner.env = hub.in_place_of_the_real_one(owner.env, tmp_path) | {"HF_TOKEN": hub.token}
        assert sync() == [("the Hub", sorted(files)), ("spark-a", sorted(files))]
    assert read(theirs / "blobs") == read(original / "blobs")
    assert try_to_load_from_cache(real.REPOSITORY, "model.safetensors", cache_dir=theirs.parent)

    # The client's own cache, with no Hub in reach.
    for node, root in zip(lab.sparks, (ours, theirs), strict=True):
        shutil.rmtree(root.parent)
        shutil.copytree(real.PIECE.path, root.parent, symlinks=True)
        give_to_the_user(node, HUB)
    flip_last_byte(next(theirs.glob("snapshots/*/model.safetensors")))
    assert states(exit=1) == ["verified", "damaged"]
    assert sync() == [("spark-a", ["model.safetensors"])]
    assert states(exit=0) == ["verified", "verified"]


def test_what_a_root_container_took_over_is_unreadable_with_its_owner_and_the_fix(lab, owner):
    node = lab["spark-a"]
    snapshot = write_to_cache(node.home / HUB, "org/name", checkpoint())
    give_to_the_user(node, HUB)
    owner.profile("p", llm={"engine": "vllm", "model": "org/name"})
    owner.profile("boxed", llm={"engine": "sglang", "model": "org/name", "build": {"image": IMAGE}})

    def finding(profile, exit):
        return owner.findings(profile, check="model", exit=exit)["spark-a"]

    def follow(remedy):
        node.root(["sh", "-c", remedy.split("`")[1].removeprefix("sudo ")])
        assert finding("p", exit=0)["level"] == "ok"

    (node.home / HUB / ".locks/models--org--name").mkdir(parents=True)
    locks = finding("p", exit=0)
    assert locks["level"] == "warn" and ".locks belongs to root" in locks["message"]
    follow(locks["remedy"])

    os.chown(snapshot / shard(1), 65534, 65534)
    (snapshot / shard(1)).chmod(0o600)
    blob = finding("p", exit=3)
    assert "is unreadable for spark" in blob["message"] and "belongs to nobody" in blob["message"]
    assert finding("boxed", exit=0)["level"] == "unknown"
    assert owner.json("verify", "p", exit=1)["models"][0]["state"] == "unreadable"
    assert blob["remedy"] in owner.run("sync", "p", exit=3).stderr
    follow(blob["remedy"])

    os.chown(snapshot.parents[1], 0, 0)
    snapshot.parents[1].chmod(0o700)
    folder = finding("p", exit=3)
    assert "unreadable" in folder["message"] and "models--org--name belongs to root" in folder["message"]
    follow(folder["remedy"])


def test_disk_space_counts_only_what_is_missing_and_an_image_travels_between_real_dockers(lab, owner):
    head, worker = lab.sparks
    files, folder = checkpoint(size=8 * MIB), worker.home_path / "models/new"
    write(head.home / "models/new", files)
    worker.run(["mkdir", folder])
    worker.root(["mount", "-t", "tmpfs", "-o", f"size=20m,uid={worker.uid}", "tmpfs", folder])
    worker.run(["docker", "rmi", IMAGE])
    owner.profile(
        "p", llm={"engine": "sglang", "nodes": 2, "model": "~/models/new", "build": {"image": IMAGE}}
    )

    refusal = owner.run("sync", "p", exit=3).stderr
    assert f"spark-b, at {folder}: needs 26.4 MiB, has 20.0 MiB" in refusal
    assert worker.run(["ls", "-A", folder]).stdout == ""

    worker.root(["mount", "-o", "remount,size=28m", folder])
    assert [copy["kind"] for copy in owner.json("sync", "p")["copies"]] == ["model", "image"]
    assert owner.findings("p", check="image")["spark-b"]["level"] == "ok"

    # With 4 MiB free, a model of 24 MiB is no obstacle, nor is a shard that needs 8 of 12.
    assert owner.json("sync", "p")["copies"] == []
    worker.run(["rm", folder / shard(3)])
    assert owner.json("sync", "p")["copies"][0]["files"] == [shard(3)]
