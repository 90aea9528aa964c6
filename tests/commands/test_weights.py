"""`verify` and `sync`, on simulated Sparks with real files."""

import contextlib
import ctypes
import json
import mmap
import os
import shutil
import signal

import psutil
import pytest
from huggingface_hub import constants

from sparkctl.node.files import is_locked
from sparkctl.sim.standins.docker.images import Images
from tests.support.compressed import compressed_checkpoint
from tests.support.model_hub import ModelHub
from tests.support.profiles import small
from tests.support.waiting import wait_until
from tests.support.weights import (
    COMMIT,
    checkpoint,
    flip_last_byte,
    read,
    safetensors,
    shard,
    write,
    write_to_cache,
)

MIB = 2**20
HUB = ".cache/huggingface/hub"
IMAGE = "ghcr.io/jmni-labs/qwen38-spark-vllm:kk1007-csf"


def use(owner, model, nodes="all", **settings):
    owner.profile("p", llm={"engine": "vllm", "nodes": nodes, "model": model, **settings})


def copies(document):
    return [(copy["from"], copy["node"], copy["files"]) for copy in document["copies"]]


def states(owner, exit):
    return [row["state"] for row in owner.json("verify", "p", exit=exit)["models"]]


def is_cached(file):
    """Look at a page past the header, which every check reads. Even a read that does not wait would fetch it."""
    with open(file, "rb") as opened, mmap.mmap(opened.fileno(), 0, access=mmap.ACCESS_COPY) as pages:
        page = ctypes.c_void_p(ctypes.addressof(ctypes.c_char.from_buffer(pages, MIB // 2)))
        state = ctypes.create_string_buffer(1)
        assert ctypes.CDLL(None).mincore(page, ctypes.c_size_t(1), state) == 0
    return bool(state.raw[0] & 1)


@pytest.fixture
def hub_for(owner, tmp_path, monkeypatch):
    """`hub_for(files)` serves them as org/name, to a client of the Hub that has no token."""
    with contextlib.ExitStack() as cleanup:

        def serve(files):
            hub = cleanup.enter_context(ModelHub("org/name", files, "hf_secret"))
            owner.env = hub.in_place_of_the_real_one(owner.env, tmp_path)
            # The library has read its environment already, when it was imported.
            monkeypatch.setattr(constants, "HF_TOKEN_PATH", str(tmp_path / "hf/token"))
            return hub

        yield serve


def test_each_node_gives_the_other_the_shard_that_is_damaged_there(owner):
    files = checkpoint(size=3 * MIB)
    ours, theirs = (write_to_cache(spark.home / HUB, "org/name", files) for spark in owner.sparks)
    use(owner, "org/name")
    os.truncate(theirs / shard(2), MIB)
    flip_last_byte(ours / shard(3))  # which only a hash finds
    assert states(owner, exit=1) == ["damaged", "damaged"]

    repair = owner.json("sync", "p")

    assert sorted(copies(repair)) == [("spark-a", "spark-b", [shard(2)]), ("spark-b", "spark-a", [shard(3)])]
    assert read(ours.parents[1]) == read(theirs.parents[1]) and read(ours) == files
    assert (theirs / shard(2)).is_symlink()
    assert states(owner, exit=0) == ["verified", "verified"]


def test_copying_and_hashing_leave_nothing_in_the_page_cache(owner):
    folders = [spark.home / "models/new" for spark in owner.sparks]
    write(folders[0], checkpoint(shards=1, size=4 * MIB))
    shards = [str(folder / shard(1, 1)) for folder in folders]
    use(owner, "~/models/new")
    for command in ("sync", "verify"):
        for folder in filter(os.path.exists, folders):
            read(folder)
        assert is_cached(shards[0])
        owner.run(command, "p")
        assert not any(map(is_cached, shards))


@pytest.mark.broad
def test_a_folder_spreads_round_a_ring_and_nothing_is_overwritten_unasked(sparks):
    owner = sparks(4, topology="ring")
    folders = [spark.home / "my models/it's" for spark in owner.sparks]
    files = checkpoint() | {"sub folder/$(é).txt": b"text", "empty": b""}
    use(owner, "~/my models/it's", nodes=["spark-b", "spark-c", "spark-d"], group=False)
    assert "no node has ~/my models/it's" in owner.run("sync", "p", exit=3).stderr

    write(folders[0], files)  # on a node that the profile does not use
    spread = owner.run("sync", "p", "--json")
    routes = [copy[:2] for copy in copies(json.loads(spread.stdout))]
    assert sorted(routes) == [("spark-a", "spark-b"), ("spark-a", "spark-d"), ("spark-b", "spark-c")]
    assert "warning" not in spread.stderr
    assert all(read(folder) == files for folder in folders)

    write(folders[2], {"config.json": b'{"edited": true}'})
    assert states(owner, exit=1) == ["different"] * 3
    assert "`sparkctl sync p --from spark-c`" in owner.run("sync", "p", exit=3).stderr
    assert 'did you mean "spark-c"' in owner.run("sync", "p", "--from", "sparkc", exit=2).stderr
    owner["spark-c"].inject("rail-down")
    assert "using the slower" in owner.run("sync", "p", "--from", "spark-c").stderr
    edited = {"config.json": b'{"edited": true}', ".config.json.before-sync": files["config.json"]}
    assert read(folders[1]) == files | edited and read(folders[0]) == files

    owner["spark-d"].inject("unplug")
    assert states(owner, exit=1) == ["same", "same", "unknown"]


def test_a_download_happens_once_resumes_and_never_shows_half_a_file(owner, hub_for, golden):
    files = checkpoint(size=4 * MIB)
    first, second = (spark.home / HUB / "models--org--name/snapshots" / COMMIT for spark in owner.sparks)
    hub = hub_for(files | {"pytorch_model.bin": b"the same again"})
    use(owner, "org/other")
    unknown = owner.json("sync", "p", exit=3)["error"]
    use(owner, "org/name")
    gated = owner.json("sync", "p", exit=1)["error"]

    owner.env["HF_TOKEN"] = hub.token
    hub.faults = {shard(2): ["cut", 503, 403]}
    forbidden = owner.json("sync", "p", exit=1)["error"]
    assert shard(2) not in read(first)

    hub.sent.clear()
    hub.faults = {shard(2): ["whole"]}
    done = owner.json("sync", "p")
    assert (shard(2), len(files[shard(2)]) // 2) in hub.sent and len(dict(hub.sent)) == len(hub.sent)
    assert copies(done)[-1] == ("spark-a", "spark-b", sorted(files))
    assert read(first) == read(second) == files
    assert read(first.parents[1]) == read(second.parents[1])
    assert (second.parents[1] / "refs/main").read_text() == COMMIT

    hub.sent.clear()
    hub.faults = {shard(1): ["garble"]}
    for snapshot in (first, second):
        flip_last_byte(snapshot / shard(1))
    garbled = owner.json("sync", "p", exit=1)["error"]
    owner.run("sync", "p")
    assert hub.sent == [(shard(1), 0)] * 2 and read(first) == read(second) == files
    # Which file is the first to be refused is a matter of chance.
    assert "set HF_TOKEN" in gated
    golden("sync-from-the-hub", unknown, forbidden, garbled)


@pytest.mark.broad
def test_the_quantisation_that_is_named_is_downloaded_beside_another(owner, hub_for):
    gguf = (owner["spark-a"].home / "models/small.gguf").read_bytes()
    files = {f"m-{name}.gguf": gguf + name.encode() for name in ("Q4_K", "Q4_K_M", "Q8_0")}
    write_to_cache(owner["spark-a"].home / HUB, "org/name", {"m-Q8_0.gguf": files["m-Q8_0.gguf"]})
    owner.profile("p", llm={"engine": "llama.cpp", "model": "org/name:q4_k"})
    token = hub_for(files).token
    owner.env["HF_TOKEN"] = token

    assert copies(owner.json("sync", "p")) == [("the Hub", "spark-a", ["m-Q4_K.gguf"])]


@pytest.mark.broad
def test_a_disk_that_fills_up_is_named_and_leaves_no_half_file(owner):
    ours, theirs = (spark.home / "models/new.safetensors" for spark in owner.sparks)
    ours.write_bytes(safetensors(MIB))
    use(owner, "~/models/new.safetensors")
    assert states(owner, exit=1) == ["unrecorded", "missing"]
    owner["spark-b"].inject("full-disk")
    assert "to spark-b: new.safetensors: the disk is full" in owner.run("sync", "p", exit=1).stderr
    assert not theirs.exists()
    write(ours.with_name("folder"), checkpoint())
    use(owner, "~/models/folder")
    assert "on spark-b: the disk is full" in owner.run("sync", "p", exit=1).stderr


def test_an_image_is_known_by_its_content_whatever_its_id(owner):
    ours, theirs = (Images(spark.hardware.folder) for spark in owner.sparks)
    use(owner, "~/models/small", build={"image": IMAGE})
    theirs.load(theirs.save(IMAGE) | {"Id": "sha256:" + "0" * 64})  # as another image store names it
    assert owner.json("sync", "p")["copies"] == []

    owner["spark-b"].inject("retag", image=IMAGE)
    assert "--from spark-b" in owner.run("sync", "p", exit=3).stderr
    assert copies(owner.json("sync", "p", "--from", "spark-b")) == [("spark-b", "spark-a", [])]
    assert ours.find(IMAGE)["RootFS"] == theirs.find(IMAGE)["RootFS"]

    for images in (ours, theirs):
        images.untag(IMAGE)
    pulled_once = [("its registry", "spark-a", []), ("spark-a", "spark-b", [])]
    assert copies(owner.json("sync", "p")) == pulled_once
    use(owner, "~/models/small", build={"image": "nobody/nothing:1"})
    assert "cannot pull nobody/nothing:1 on spark-a: Error" in owner.run("sync", "p", exit=1).stderr


@pytest.mark.broad
def test_weights_in_a_second_folder_are_synced_and_verified(owner):
    a, b = owner.sparks
    compressed_checkpoint(a.home / "it", root="/weights/stored")
    (b.home / "it").mkdir()
    owner.profile(
        "it", llm=small("vllm", True, nodes=2, model="~/it/served", docker={"mounts": ["~/it:/weights"]})
    )

    made = owner.json("sync", "it")["copies"]
    assert [(copy["name"], len(copy["files"])) for copy in made] == [
        ("~/it/served", 3),
        ("/weights/stored", 6),
    ]

    flip_last_byte(b.home / "it/stored/tensors" / shard(2))
    rows = [(row["model"], row["state"]) for row in owner.json("verify", "it", exit=1)["models"]]
    assert rows == [("~/it/served", "same")] * 2 + [("/weights/stored", "different")] * 2


def test_a_rebuild_is_spread_and_a_launch_finds_the_ranks_alike(owner):
    ours, theirs = (spark.home / "build/vllm" for spark in owner.sparks)
    ours.parent.mkdir()
    # A copy of the stand-in would name this Python, and sync leaves a program of conda's alone.
    ours.write_text('#!/bin/sh\nexec vllm "$@"\n')
    ours.chmod(0o755)
    use(owner, "~/models/small", build={"binary": "~/build/vllm"})
    assert copies(owner.json("sync", "p")) == [("spark-a", "spark-b", ["vllm"])]
    assert os.access(theirs, os.X_OK)

    ours.write_text(ours.read_text() + "# rebuilt\n")
    assert "sparkctl sync p --from spark-a" in owner.findings("p", check="binary")["spark-b"]["remedy"]
    assert copies(owner.json("sync", "p")) == [("spark-a", "spark-b", ["vllm"])]
    assert read(theirs.parent) == read(ours.parent)

    theirs.write_text(theirs.read_text() + "# patched\n")
    undecided = owner.run("sync", "p")
    assert (
        "`sparkctl sync p --from spark-b`" in undecided.stderr and "Nothing to copy" not in undecided.stdout
    )
    assert "the old build is kept" in owner.run("sync", "p", "--from", "spark-a").stderr


@pytest.mark.broad
def test_a_download_takes_the_best_way_that_is_open_and_a_missing_tokenizer_is_fetched(owner, hub_for):
    files = checkpoint(size=MIB)
    hub, (first, second) = hub_for(files), owner.sparks
    owner.env["HF_TOKEN"] = hub.token
    roots = [spark.home / HUB / "models--org--name" for spark in owner.sparks]

    def way_with_a_firewall(*sparks, nodes, before=("main", "cdn")):
        def admits(handler):
            # By both addresses, since a closed connection to somewhere else may still have the same port.
            pair = handler.client_address, handler.connection.getsockname()
            ends = (one for one in psutil.net_connections() if (one.laddr, one.raddr) == pair)
            is_walled = handler.server in [getattr(hub, name) for name in before]
            return not (is_walled and any(spark.owns(one.pid) for one in ends for spark in sparks))

        hub.admits = admits
        for root in roots:
            shutil.rmtree(root, ignore_errors=True)
        use(owner, "org/name", nodes=nodes)
        copy = owner.json("sync", "p")["copies"][0]
        assert read(roots[0] / "snapshots" / COMMIT) == files and roots[1].exists() == (nodes == 2)
        return copy["node"], copy["through"]

    assert way_with_a_firewall(first, nodes=1) == ("spark-a", "spark-b")
    assert way_with_a_firewall(first, second, nodes=2) == ("spark-a", "the controller")
    assert way_with_a_firewall(first, nodes=2) == ("spark-b", None)
    assert way_with_a_firewall(first, nodes=2, before=["cdn"]) == ("spark-b", None)
    assert hub.tokens_at_the_cdn == []

    for root in roots:
        (root / "snapshots" / COMMIT / "tokenizer.json").unlink()
    hub.admits = lambda _: True
    owner.env["HF_HUB_OFFLINE"] = "1"
    assert "org/name has no tokenizer" in owner.run("sync", "p").stderr
    del owner.env["HF_HUB_OFFLINE"]
    assert [copy[2] for copy in copies(owner.json("sync", "p"))] == [["tokenizer.json"]] * 2


@pytest.mark.broad
def test_a_cancel_ends_a_download_that_the_last_daemon_began(owner, hub_for):
    hub, spark = hub_for(checkpoint(size=MIB)), owner["spark-a"]
    owner.env["HF_TOKEN"], hub.faults = hub.token, {shard(2): ["hold", "hold"]}
    use(owner, "org/name")
    sync = owner.start("sync", "p")
    assert any("from the Hub" in line for line in sync.stderr)
    wait_until(hub.is_holding.is_set)
    sync.send_signal(signal.SIGINT)
    assert "The operation goes on" in owner.finish(sync, exit=130).stderr
    owner.kill_daemon()
    owner.run("cancel")
    assert not any(map(is_locked, spark.home.glob(f"{HUB}/*/blobs/.*.part")))
    assert not (spark.home / HUB / "models--org--name/snapshots" / COMMIT / shard(2)).exists()


@pytest.mark.broad
def test_a_copy_waits_while_a_node_has_almost_no_memory(owner):
    files, target = checkpoint(shards=1, size=12 * MIB), owner["spark-b"]
    write(owner["spark-a"].home / "models/new", files)
    use(owner, "~/models/new")
    target.inject("memory", available=1.3)
    sync = owner.start("sync", "p")
    assert any("spark-b has almost no memory" in line for line in sync.stderr)
    assert not (target.home / "models/new" / shard(1, 1)).exists()
    target.fix("memory")
    owner.finish(sync)
    assert read(target.home / "models/new") == files
