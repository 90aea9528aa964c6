"""The node's side of `disk`, on real files and real processes. Docker is left to the scenario and the lab."""

import os
import random
import subprocess
import sys
import time

import pytest
from huggingface_hub import scan_cache_dir
from huggingface_hub.utils._shared_blobs import publish_blob_to_shared_store, try_link_from_shared_store

from sparkctl.api.disk import PruneRequest
from sparkctl.node import fetched, files, host
from sparkctl.node.disk import images, inventory, removal
from sparkctl.node.disk.items import ASIDE
from sparkctl.policy.disk import choose, items_of
from sparkctl.wire.artifacts import ArtifactQuery
from sparkctl.wire.disk import Remove, TakeInventory, Use
from sparkctl.wire.services import Service
from tests.support.weights import blob_name, checkpoint, read, shard, write, write_to_cache

OLD, NEW = "a" * 40, "b" * 40
DAY = 86400


class Node:
    def __init__(self, home):
        self.home, self.cache = home, home / ".cache/huggingface/hub"
        self.state, self.uses = home / ".local/state/sparkctl-node", ()
        self.state.mkdir(parents=True)

    def hub(self, name, contents, commit=OLD, ours=True):
        is_new = not (self.cache / f"models--{name.replace('/', '--')}").exists()
        snapshot = write_to_cache(self.cache, name, contents, commit)
        if ours:
            fetched.record("model", str(snapshot.parents[1] if is_new else snapshot), name)
            fetched.note_whole([str(snapshot), str(snapshot.parents[1])])
        return snapshot

    def folder(self, path, contents, ours=True):
        if ours:
            fetched.record("model", str(self.home / path), path)
        write(self.home / path, contents)
        fetched.note_whole([str(self.home / path)])
        return self.home / path

    def needs(self, name):
        kind = ("model", str(name)) if str(name).startswith("/") else ("hub-model", name, str(self.cache))
        self.uses += (Use("profile p", models=(ArtifactQuery(*kind),)),)

    def items(self):
        found = items_of("a", inventory.take(TakeInventory(self.uses)), time.time())
        return {item.name: item for item in found}

    def plan(self, *names, **options):
        found = {"a": inventory.take(TakeInventory(self.uses))}
        return choose(found, PruneRequest(names=names, **options), time.time()).going

    def remove(self, plan):
        return list(removal.remove(Remove(self.uses, tuple(item.id[2:] for item in plan))).left.values())

    def prune(self, *names):
        plan = self.plan(*names)
        assert self.remove(plan) == []
        return {item.name: item.bytes for item in plan}


@pytest.fixture
def node(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    for variable in ("HF_HOME", "HF_HUB_CACHE", "XDG_CACHE_HOME"):
        monkeypatch.delenv(variable, raising=False)
    monkeypatch.setattr(images, "is_installed", lambda: False)  # never this machine's own Docker
    return Node(tmp_path / "home")


@pytest.fixture
def process():
    started = []

    def start(*words, code="", **options):
        script = f"import sys\n{code}\nprint(flush=True); sys.stdin.read()"
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        started.append(subprocess.Popen([sys.executable, "-IS", "-c", script, *words], **pipes, **options))
        started[-1].stdout.readline()
        return started[-1].pid

    yield start
    for one in started:
        one.communicate()


def size(contents):
    return sum(map(len, contents.values()))


def test_an_old_revision_goes_and_the_blobs_that_the_needed_one_shares_stay(node):
    old = checkpoint()
    new = old | {shard(1): b"tuned" * 1000}
    node.hub("org/name", old)
    snapshot = node.hub("org/name", new, NEW)
    node.needs("org/name")
    assert sum(item.bytes for item in node.items().values()) == size(new) + len(old[shard(1)]) + len(NEW)

    assert node.prune() == {f"org/name@{OLD[:12]}": len(old[shard(1)])}

    scan = scan_cache_dir(node.cache)
    assert read(snapshot) == new and not scan.warnings and scan.size_on_disk == size(new)


def test_a_pinned_revision_and_one_in_the_arguments_are_needed(node):
    node.hub("org/name", checkpoint())
    node.hub("org/name", checkpoint(seed=1), NEW)
    node.needs(f"org/name@{OLD}")
    assert [item.name for item in node.plan()] == [f"org/name@{NEW[:12]}"]
    node.uses = (Use("p", (ArtifactQuery("hub-model", "org/name", str(node.cache)),), words=(OLD[:8],)),)
    assert not node.plan()


def test_a_blob_of_the_whole_cache_goes_with_the_last_repository_that_links_to_it(node):
    contents, xet = checkpoint(shards=1), "ab" * 32
    weights = contents[shard(1, 1)]
    snapshots = [node.hub(name, contents) for name in ("org/one", "org/two")]
    blobs = [one.parents[1] / "blobs" / blob_name(shard(1, 1), weights) for one in snapshots]
    blobs.append(write(node.cache / "datasets--org--set/blobs", {"x": b""}) / "x")
    where = {"xet_hash": xet, "cache_dir": node.cache, "expected_size": len(weights)}
    publish_blob_to_shared_store(blob_path=str(blobs[0]), **where)
    assert all(try_link_from_shared_store(blob_path=str(blob), **where) for blob in blobs[1:])
    shared = node.cache / "blobs/ab" / xet

    assert node.prune("org/one")["org/one"] < len(weights) and read(snapshots[1]) == contents
    assert not snapshots[0].parents[1].exists()
    node.prune("org/two")
    assert blobs[2].read_bytes() == weights

    blobs[2].unlink()
    node.hub("org/one", contents)
    try_link_from_shared_store(blob_path=str(blobs[0]), **where)
    assert node.prune()["org/one"] > len(weights) and not shared.exists()


def test_hard_links_count_once_and_free_nothing_while_one_is_left(node):
    contents = {"config.json": b"{}", "a.safetensors": b"a" * 5000, "b.safetensors": b"b" * 300}
    one, two = node.folder("models/one", contents), write(node.home / "models/two", {"config.json": b"{}"})
    os.link(one / "a.safetensors", two / "a.safetensors")
    os.link(one / "b.safetensors", node.home / "backup")
    assert sum(item.bytes for item in node.items().values()) == 5304
    assert sum(item.bytes for item in node.plan("~/models/one", "~/models/two")) == 5004
    assert node.prune() == {"~/models/one": 2}
    assert (two / "a.safetensors").stat().st_size == 5000 and (node.home / "backup").exists()


@pytest.mark.parametrize(
    "part", ["", "blobs", "snapshots", "refs", f"snapshots/{OLD}", f"snapshots/{OLD}/config.json"]
)
def test_no_link_is_followed_out_of_a_cache(node, tmp_path, part):
    link = node.hub("org/name", checkpoint()).parents[1] / part
    (tmp_path / "outside").mkdir()
    os.rename(link.resolve(), tmp_path / "outside/it")
    link.unlink(missing_ok=True)
    link.symlink_to(tmp_path / "outside/it")

    def outside():
        return sorted((folder, sorted(names)) for folder, _, names in os.walk(tmp_path / "outside"))

    before = outside()
    node.prune("org/name")
    assert outside() == before and os.listdir(node.cache) == []


def test_what_a_link_or_a_config_leads_to_is_needed_as_long_as_that_is_there(node):
    snapshot, second = node.hub("org/name", checkpoint()), node.folder("data/tensors", checkpoint())
    config = b'{"quantization_config": {"checkpoint_root": "%s"}}' % bytes(second)
    mine = node.folder("models/mine", {"config.json": config}, ours=False)
    (mine / shard(1)).symlink_to((snapshot / shard(1)).resolve())
    assert not node.plan() and node.items()["org/name"].needed_by == ("~/models/mine, which links to it",)
    node.prune("~/models/mine")
    assert node.prune().keys() == {"org/name", "~/data/tensors"}


def test_a_profile_needs_each_link_on_the_way_and_a_cache_may_itself_be_a_link(node, tmp_path):
    (tmp_path / "big").mkdir()
    (node.home / ".cache").symlink_to(tmp_path / "big")
    snapshot = node.hub("org/name", checkpoint())
    (node.home / "models").mkdir()
    (node.home / "models/current").symlink_to(snapshot)
    node.needs(node.home / "models/current")
    assert [item.needed_by[0] for item in node.items().values()] == ["profile p"] * 2


def test_only_what_sync_brought_goes_without_being_named(node):
    node.hub("org/theirs", checkpoint(), ours=False)
    node.hub("org/both", checkpoint())
    time.sleep(0.02)  # file times move in steps
    node.hub("org/both", checkpoint(seed=1), NEW, ours=False)
    node.folder("models/theirs", checkpoint(), ours=False)
    node.folder("models/ours", checkpoint())
    tuned = node.folder("models/tuned", checkpoint())
    splits = write(node.home / "models", {f"q-0000{n}-of-00002.gguf": b"GGUF" for n in (1, 2)})
    time.sleep(0.02)
    (tuned / shard(1)).write_bytes(b"a week of training")

    assert node.prune().keys() == {f"org/both@{OLD[:12]}", "~/models/ours"}
    assert not node.plan()
    assert node.prune(str(splits / "q-00002-of-00002.gguf")) == {"~/models/q-00001-of-00002.gguf": 8}
    node.folder("models/ours", checkpoint(), ours=False)
    assert not node.plan()


@pytest.mark.parametrize("in_cache", [False, True])
@pytest.mark.parametrize("change", ["edited", "added", "linked", "moved in", "swapped", "loaded"])
def test_what_the_owner_put_into_a_synced_model_makes_it_theirs(node, in_cache, change):
    older = write(node.home / "work/lora", checkpoint(seed=1))
    time.sleep(0.02)
    model = node.hub("org/name", checkpoint()) if in_cache else node.folder("models/one", checkpoint())
    assert node.plan()
    time.sleep(0.02)
    {
        "edited": lambda: (model / "config.json").write_text("{}"),
        "added": lambda: write(model, {"chat_template.jinja": b"mine"}),
        "linked": lambda: (model / "Q8_0.gguf").symlink_to(older / shard(1)),
        "moved in": lambda: older.rename(model / "lora"),
        "swapped": lambda: (model.rename(node.home / "work/base"), older.rename(model)),
        "loaded": lambda: (
            write(model, {"__pycache__/modeling.pyc": b""}),
            in_cache and write(model.parents[1], {"refs/main": OLD.encode(), f".no_exist/{OLD}/x": b""}),
        ),
    }[change]()
    assert bool(node.plan()) == (change == "loaded")


def test_where_a_sync_never_ended_only_what_it_set_out_to_write_is_its_own(node):
    folder, lone = node.home / "models/one", node.home / "models/q.gguf"
    fetched.record("model", str(folder), str(folder))
    fetched.record("file", str(lone), str(lone))
    write(folder, checkpoint())
    lone.write_bytes(b"GGUF")
    assert not node.plan()
    files.write_json(folder / ".sparkctl-unfinished", dict.fromkeys(checkpoint(), OLD))
    assert [item.name for item in node.plan()] == ["~/models/one"]
    write(folder, {"lora/adapter.safetensors": b"mine"})
    assert not node.plan()


@pytest.mark.parametrize(
    ("mount", "why"),
    [
        ("nas:/all {home}/my\\040disk nfs4", "it is on a network file system"),
        ("//nas/all {home}/my\\040disk/one cifs", "it is on a network file system"),
        ("/dev/sdb1 {home}/my\\040disk/one/more ext4", "a file system is mounted at"),
        ("nas:/all {home}/my nfs4", None),
        ("nas:/all {home} nfs4 rw 0 0\n/dev/sdb1 {home}/my\\040disk ext4", None),
    ],
)
def test_what_is_on_a_network_file_system_or_has_one_inside_stays(node, monkeypatch, mount, why):
    folder = node.folder("my disk/one", checkpoint())
    plan, real = node.plan(), host.read
    table = f"/dev/sda1 / ext4 rw 0 0\n{mount.format(home=node.home)} rw 0 0\n"
    monkeypatch.setattr(host, "read", lambda path: table if path == "/proc/self/mounts" else real(path))
    assert bool(node.plan()) == (why is None)
    assert [left[: len(why)] for left in node.remove(plan)] == ([why] if why else [])
    assert folder.exists() == bool(why)


@pytest.mark.parametrize(
    ("arguments", "more", "code", "going"),
    [
        ("{home}/models/one", "", 0, ["~/models/two"]),
        ("models/one", "WorkingDirectory=!{home}", 0, ["~/models/two"]),
        ("$MODEL", "Environment=MODEL={home}/models/one", 0, ["~/models/two"]),
        ("$MODEL", "EnvironmentFiles={home}/llm.env (ignore_errors=no)", 0, ["~/models/two"]),
        ("-v {home}/models:/models", "", 0, []),
        ("--port 80", "WorkingDirectory={home}", 0, ["~/models/one", "~/models/two"]),
        ("", "", 1, []),
    ],
)
def test_a_stopped_unit_keeps_what_it_would_start_with(node, monkeypatch, arguments, more, code, going):
    one, _ = node.folder("models/one", checkpoint()), node.folder("models/two", checkpoint())
    command = (
        f"ExecStart={{{{ path=/bin/serve ; argv[]=/bin/serve {arguments} ; ignore_errors=no ; pid=0 }}}}"
    )
    shown = f"{command}\n{more}\n".format(home=node.home)
    script = f"#!/bin/sh\ncat <<'END'\n{shown}END\nexit {code}\n"
    write(node.home, {"llm.env": f'MODEL="{one}"\n'.encode(), "bin/systemctl": script.encode()})
    (node.home / "bin/systemctl").chmod(0o755)
    monkeypatch.setenv("PATH", f"{node.home}/bin:{os.environ['PATH']}")
    node.uses = (Use("profile base", services=(Service("unit", "llm.service"),)),)
    assert sorted(item.name for item in node.plan()) == going


def test_the_home_is_never_an_item_whatever_a_release_called_its_model(node):
    write(node.home, checkpoint())
    node.uses = (Use("old", (ArtifactQuery("model", str(node.home)),), holds=False),)
    assert not node.items()


@pytest.mark.parametrize("how", ["open", "mapped", "cwd", "path", "relative", "id", "json"])
def test_someone_elses_process_keeps_what_it_uses_also_if_it_starts_after_the_plan(node, process, how):
    contents, name = checkpoint(), f"org/{node.home.parent.name}"
    snapshot = node.hub(name, contents)
    plan, opening = node.plan(), f"file = open(bytes.fromhex('{bytes(snapshot / shard(1)).hex()}'))"
    mapping = (
        "import ctypes; ctypes.CDLL(None).mmap(0, 9, 1, 1, file.fileno(), ctypes.c_long(0)); file.close()"
    )
    pid = {
        "open": lambda: process(code=opening),
        "mapped": lambda: process(code=f"{opening}; {mapping}"),
        "cwd": lambda: process(cwd=snapshot),
        "path": lambda: process(f"--model={snapshot}"),
        "relative": lambda: process(str(snapshot.relative_to(node.home)), cwd=node.home),
        "id": lambda: process("serve", name),
        "json": lambda: process(f'{{"model":"{name}"}}'),
    }[how]()

    (why,) = node.remove(plan)

    assert why.startswith(f"process {pid} ") and read(snapshot) == contents and not node.plan()


def test_a_process_that_starts_after_the_last_look_gets_its_model_back(node, process):
    folder = node.folder("models/one", contents := checkpoint())
    survey = inventory.Survey(())
    pid = process(cwd=folder)
    work = removal.Work(survey, list(survey.items))
    work.run()
    assert [why.split(" (")[0] for why in work.left.values()] == [f"process {pid}"] and read(
        folder
    ) == contents


def test_the_command_that_names_a_model_and_a_process_with_another_cache_do_not_keep_it(node, process):
    node.hub(name := f"org/{node.home.parent.name}", checkpoint())
    process(f"sparkctl disk prune {name}")
    process(name, env=os.environ | {"HF_HOME": "/elsewhere"})
    assert node.prune().keys() == {name}


def test_a_sync_or_a_change_after_the_plan_keeps_it(node):
    folder = node.folder("models/one", checkpoint())
    plan = node.plan()
    (node.state / "syncs").mkdir()
    with files.locked(node.state / "syncs/1.lock"):
        assert node.remove(plan) == ["perhaps the sync that is running needs it"]
    (folder / "notes.txt").write_text("mine")
    assert node.remove(plan) == [removal.CHANGED] and (folder / shard(1)).exists()


@pytest.mark.parametrize("steps", [0, 1, 4, 8, 12])
def test_a_removal_that_is_cut_short_leaves_no_half_model_and_the_next_finishes_it(node, monkeypatch, steps):
    contents = checkpoint()
    places = [node.hub("org/name", contents), node.folder("models/one", contents)]
    plan, unlink, left = node.plan(), os.unlink, iter(range(steps))

    def dying(*path, **options):
        if next(left, None) is None:
            raise SystemExit
        unlink(*path, **options)

    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        patch.setattr(os, "unlink", dying)
        node.remove(plan)

    assert not any(place.exists() for place in places)
    assert all(name.endswith("(partly removed)") for name in node.prune())
    assert not node.items() and not list(node.home.rglob(f"{ASIDE}*")) and not list(node.cache.iterdir())
    assert not fetched.records()


def test_unused_for_goes_by_reads_and_by_launches_and_listing_is_no_use(node):
    for name in ("idle", "read", "launched"):
        for file in node.folder(f"models/{name}", checkpoint(), ours=False).iterdir():
            os.utime(file, (time.time() - (2 if name == "read" else 40) * DAY, time.time() - 50 * DAY))
    node.uses = (Use("old", paths=(str(node.home / "models/launched"),), idle=DAY, holds=False),)
    assert [item.name for item in node.plan(*node.items(), unused_for=30 * DAY)] == ["~/models/idle"]


def test_a_folder_is_needed_whole_only_by_what_names_no_model(node):
    one, _ = node.folder("models/one", checkpoint()), node.folder("models/two", checkpoint())
    node.uses = (Use("comfy", folders=(str(one.parent),)),)
    assert not node.plan()
    mounts = (str(node.folder("data/vae", checkpoint())), str(one.parent))
    node.uses = (Use("comfy", paths=mounts, folders=mounts),)
    assert not node.plan()
    node.uses = ()
    node.prune("~/data/vae")
    node.uses = (Use("vllm", paths=(str(one),), folders=(str(one.parent),)),)
    assert [item.name for item in node.plan()] == ["~/models/two"]


def test_kept_builds_caches_and_spread_libraries_go_unless_something_runs_from_them(node):
    for content in ("1" * 64, "2" * 64):
        write(node.state, {f"builds/{content}/flare": b"elf", f"caches/{content}/key/kernel": b"cubin"})
    for file in write(node.home / "bin", {"server": b"elf", "libggml.so": b"elf"}).iterdir():
        fetched.record("build", str(file), "~/bin/server")
    node.uses = (Use("release 1", paths=(str(node.home / "bin/server"),), builds=("1" * 64,)),)
    assert node.prune() == {"flare@222222222222": 3, "kernels@222222222222": 5}
    node.uses = ()
    assert len(node.prune()) == 4


@pytest.mark.parametrize("seed", range(8))
def test_the_layers_of_images_count_once(seed):
    dice, chains = random.Random(seed), set()
    while len(chains) < 6:
        start = dice.choice([(), *sorted(chains)])[: dice.randint(0, 5)]
        chains.add((*start, *(str(dice.randint(1, 10**6)) for _ in range(dice.randint(1, 3)))))
    chains = sorted(chains)
    histories = {n: [(f"step {layer}", int(layer)) for layer in chain] for n, chain in enumerate(chains)}

    parts = images.split(chains, sizes := [sum(map(int, chain)) for chain in chains], histories)

    assert [sum(part.size for part in own.values()) for own in parts] == sizes
    distinct = {part for own in parts for part in own.values()}
    assert sum(part.size for part in distinct) == sum({int(layer) for chain in chains for layer in chain})
