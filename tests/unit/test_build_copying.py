"""Which native build is right, and how it takes another's place."""

import os
import shutil
from pathlib import Path

import pytest

from sparkctl.config.cluster import Cluster
from sparkctl.home import Home
from sparkctl.node import builds as kept_builds
from sparkctl.node import fetched
from sparkctl.node.host import NodeError
from sparkctl.node.weights import builds
from sparkctl.weights.builds import choose_source
from sparkctl.weights.items import ANY_LOGIN, items_of
from sparkctl.wire.builds import BuildCopy, BuildPlace, ExamineBuild, InstallBuild
from sparkctl.wire.weights import File
from tests.support.weights import read, write


@pytest.fixture(autouse=True)
def own_home(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    (tmp_path / "home/.local/state/sparkctl-node").mkdir(parents=True)


def copy_of(words):
    """`server1 lib2 synced` has version 1 of one file and version 2 of another, and came from a sync."""
    files = tuple(File(word[:-1], 1, (word[-1],)) for word in words.split() if word != "synced")
    return BuildCopy(files, is_as_synced="synced" in words)


@pytest.mark.parametrize(
    ("copies", "rebuilt", "source"),
    [
        (["server1", "server1"], "", "a"),
        (["rpc1", "server1 rpc1"], "", "b"),
        (["server1", "server2"], "", None),  # built on each node
        (["server1", "server2"], "b", "b"),
        (["server1", "server2"], "ab", None),
        (["server1", "server2", "server2"], "bc", "b"),
        (["server1 lib2", "server1 lib1 synced"], "", "a"),
        (["server3", "server2 synced"], "ab", "a"),  # two rebuilds since the last launch
        (["server1 synced", "server2 synced"], "a", None),
    ],
)
def test_a_build_is_spread_only_on_evidence(copies, rebuilt, source):
    assert choose_source(dict(zip("abc", map(copy_of, copies), strict=False)), rebuilt) == source


@pytest.mark.parametrize(
    ("build", "place"),
    [
        ("{binary: ~/l/bin/llama-server}", ("/~/l/bin", ("llama-server", "ggml-rpc-server"), False)),
        (
            "{binary: ~/l/bin/llama-server, keep: ~/l}",
            ("/~/l", ("bin/llama-server", "bin/ggml-rpc-server"), True),
        ),
        ("{binary: llama-server}", None),
        ("{binary: ~/venv/bin/python}", None),
    ],
)
def test_the_programs_of_all_ranks_are_one_build(tmp_path, build, place):
    text = f"workloads: {{llm: {{engine: llama.cpp, nodes: 2, model: m.gguf, build: {build}}}}}"
    write(tmp_path / "profiles", {"p.yaml": text.encode()})
    items = items_of(Home.find(str(tmp_path)), Cluster(nodes=["a", "b"]), "p")
    found = [(item.nodes, item.build_on(ANY_LOGIN)) for item in items if item.kind == "build"]
    assert found == ([(["a", "b"], BuildPlace(*place))] if place else [])


def spread(source, target, *, is_whole_folder):
    """Stages the files that differ, as a transfer does, and installs them."""
    there, here = (BuildPlace(str(folder), ("server",), is_whole_folder) for folder in (source, target))
    right, old = builds.examine(ExamineBuild(there)), builds.examine(ExamineBuild(here))
    for name in (file.name for file in right.files if old.contents.get(file.name) != file.digests[0]):
        Path(old.staging, name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(source / name, Path(old.staging, name))
    return builds.install(InstallBuild(here, right, "the build"))


def test_a_kept_folder_becomes_equal_and_only_the_owners_own_files_are_set_aside(tmp_path):
    new = {"server": b"2", "same": b"s", "was a folder": b"f", "was a file/x": b"x", ".hidden": b"h"}
    old = {"server": b"1", "was a folder/y": b"y", "was a file": b"f", "only here": b"o"}
    source, target = write(tmp_path / "a/build", new), write(tmp_path / "b/build", old | {"same": b"s"})
    (source / "link").symlink_to("was a file")

    with (target / "server").open("rb") as running:
        aside = Path(spread(source, target, is_whole_folder=True).kept)
        assert running.read() == b"1"

    assert kept_builds.content_of(source / "server", source) == kept_builds.content_of(
        target / "server", target
    )
    assert os.readlink(target / "link") == "was a file" and read(aside) == old and fetched.records() == []
    write(source, {"server": b"3"})
    assert spread(source, target, is_whole_folder=True).kept is None
    assert sorted(os.listdir(target.parent)) == [aside.name, "build"]
    write(target, {"server": b"my patch"})
    assert read(Path(spread(source, target, is_whole_folder=True).kept)) == {"server": b"my patch"}


def test_a_lone_program_takes_the_libraries_beside_it_and_nothing_else(tmp_path):
    source = write(tmp_path / "a", {"real/server": b"2", "libggml.so.0.9": b"lib", "notes.txt": b"a's"})
    (source / "server").symlink_to("real/server")
    (source / "libggml.so").symlink_to("libggml.so.0.9")
    target = write(tmp_path / "b", {"notes.txt": b"b's", "libother.so": b"other"})

    assert spread(source, target, is_whole_folder=False).kept is None

    arrived = {"server": b"2", "libggml.so": b"lib", "libggml.so.0.9": b"lib"}
    assert read(target) == arrived | {"notes.txt": b"b's", "libother.so": b"other"}
    assert (target / "libggml.so").is_symlink() and not (target / "server").is_symlink()
    assert {Path(one.where).name for one in fetched.records()} == set(arrived)


@pytest.mark.skipif(not shutil.which("ldd"), reason="needs ldd")
def test_a_library_that_the_receiving_node_lacks_is_named(tmp_path):
    program = Path(shutil.which("true")).read_bytes()
    for content, missing in ((program, ()), (program.replace(b"libc.so.6", b"libq.so.6"), ("libq.so.6",))):
        source = write(tmp_path / "a", {"server": content})
        (source / "server").chmod(0o755)
        assert spread(source, tmp_path / "b", is_whole_folder=False).missing_libraries == missing


def test_a_home_is_no_build(tmp_path):
    with pytest.raises(NodeError, match="holds more than a build"):
        builds.examine(ExamineBuild(BuildPlace(str(tmp_path / "home"), ("server",), True)))
