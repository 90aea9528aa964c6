"""Models whose files lie in more than one folder, and what their `config.json` says."""

import json
import os
from pathlib import Path

import pytest

from sparkctl.node import artifacts
from sparkctl.node.weights import config
from sparkctl.plan.needs import needs_of
from sparkctl.sim.standins.view import View
from sparkctl.wire.artifacts import Artifact, ArtifactQuery, ModelConfig
from sparkctl.wire.codec import decode, encode
from tests.support.compressed import compressed_checkpoint
from tests.support.facts import facts
from tests.support.weights import checkpoint, shard, write, write_to_cache


def find(path, *mounts):
    return artifacts.find(ArtifactQuery("model", str(path), mounts=mounts))


def test_weights_in_a_second_folder_are_checked_counted_and_mounted(tmp_path):
    served, second = compressed_checkpoint(tmp_path)
    model = find(served)

    assert (model.error, model.folders) == (None, (str(served), str(second)))
    assert str(second / "tensors" / shard(1)) in model.files
    assert model.size == sum(file.stat().st_size for file in tmp_path.rglob("*") if file.is_file())
    assert decode(Artifact, json.loads(json.dumps(encode(model)))) == model

    (second / "tensors" / shard(2)).unlink()
    assert find(served).error.endswith(f"{second}, which is damaged: tensors/{shard(2)} is missing")
    assert find(served).content == model.content
    for file in (second / "tensors").iterdir():
        file.unlink()
    assert find(served).error == f"has its weights in {second}, which holds none"
    second.rename(tmp_path / "moved")
    assert find(served).error == f"has its weights in {second}, which is missing"


def test_the_second_folder_is_read_through_the_owners_mounts(tmp_path):
    served, second = compressed_checkpoint(tmp_path, root="/weights/stored")

    model = find(served, "/elsewhere:/", f"{tmp_path}:/weights/")
    assert (model.error, model.second.location, model.folders) == (None, str(second), (str(served),))
    in_a_volume = find(served, "volume:/weights")
    assert (in_a_volume.error, in_a_volume.second) == (None, None)


def in_a_shared_store(tmp_path):
    snapshot = write_to_cache(tmp_path / "hub", "org/name", checkpoint())
    for blob in (snapshot.parents[1] / "blobs").iterdir():
        (folder := tmp_path / "hub/blobs" / blob.name[:2]).mkdir(parents=True, exist_ok=True)
        blob.symlink_to(os.path.relpath(blob.rename(folder / blob.name), blob.parent))
    return snapshot


@pytest.mark.parametrize("way", ["snapshot", "link to the snapshot", "link to the cache", "links to files"])
def test_every_hop_of_a_link_is_mounted(tmp_path, way):
    path = snapshot = in_a_shared_store(tmp_path)
    (models := tmp_path / "home/ops/models").mkdir(parents=True)
    if way == "link to the snapshot":
        (path := models / "it").symlink_to(snapshot)
    elif way == "link to the cache":
        (models / "hub").symlink_to(tmp_path / "hub")
        path = models / snapshot.relative_to(tmp_path)
    elif way == "links to files":
        path = models
        for file in snapshot.iterdir():
            (models / file.name).symlink_to(file)

    model = find(path)

    container = View(mounts={folder: folder for folder in model.folders} | model.also_at)
    assert [container.find(file) for file in model.files] == [Path(file).resolve() for file in model.files]
    assert (len(model.files), bool(model.also_at)) == (6, way == "link to the snapshot")


def test_a_cached_model_that_was_moved_to_another_disk_is_mounted_there(tmp_path):
    root = write_to_cache(tmp_path / "disk", "org/name", checkpoint()).parents[1]
    (cache := tmp_path / "hub").mkdir()
    (cache / root.name).symlink_to(root)
    assert artifacts.find(ArtifactQuery("hub-model", "org/name", str(cache))).folders == (
        str(cache),
        str(root),
    )


@pytest.mark.parametrize(
    ("document", "expected"),
    [
        ({"num_attention_heads": 64, "num_key_value_heads": 8, "num_hidden_layers": 80}, (64, 8, 80)),
        ({"num_attention_heads": 16, "text_config": {"num_attention_heads": 24}}, (24,)),
        ({"thinker_config": {"text_config": {"num_hidden_layers": 48}}}, (None, None, 48)),
        ({"num_attention_heads": 96, "num_key_value_heads": 64, "kv_lora_rank": 512}, (96,)),
        ({"text_config": {"quantization_config": {"checkpoint_root": "/w"}}}, (None, None, None, "/w")),
        ({"num_attention_heads": [8, 4], "num_key_value_heads": True, "num_hidden_layers": 0}, ()),
        ({"quantization_config": {"checkpoint_root": "relative"}, "text_config": None}, ()),
        ({"quantization_config": {"checkpoint_root": "/a\0"}}, ()),
        (["no", "object"], ()),
    ],
)
def test_what_a_config_says(document, expected):
    assert config.parse(document) == ModelConfig(*expected)


@pytest.mark.parametrize("text", [b"{", b"\xff", b"[" * 100_000])
def test_a_config_that_is_no_json_is_noted_and_is_no_damage_for_sync_to_repair(tmp_path, text):
    model = find(write(tmp_path, checkpoint() | {"config.json": text}))
    assert model.error is None and "not valid JSON" in model.config.problem


def test_a_path_comes_from_the_deepest_mount_that_covers_it(release_of):
    docker = "build: {image: it}, docker: {mounts: ['/all:/models', '/fast:/models/hot']}"
    placed = release_of(f"workloads: {{llm: {{engine: vllm, model: /models/hot/m, {docker}}}}}").workloads[0]
    assert needs_of(placed, 0, facts().login).model.name == "/fast/m"
