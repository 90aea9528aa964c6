"""Which copy is right, what travels where, and the connection between two nodes, on loopback."""

import base64
import contextlib
import dataclasses
import hashlib
import socket
import ssl
import threading
from datetime import UTC, datetime

import pytest
from cryptography import x509
from hypothesis import given
from hypothesis import strategies as st

from sparkctl.config.cluster import Cluster
from sparkctl.errors import Refused
from sparkctl.home import Home
from sparkctl.node import artifacts
from sparkctl.node.host import NodeError
from sparkctl.node.weights import destination, examine, receive, serve, tunnel, writer
from sparkctl.weights import selection
from sparkctl.weights.certificate import make_credential
from sparkctl.weights.compare import check_hashes, conflict, doubtful_in
from sparkctl.weights.copy_order import copy_rounds
from sparkctl.weights.items import items_of
from sparkctl.weights.verify import verdict
from sparkctl.wire.artifacts import ArtifactQuery, Flaw
from sparkctl.wire.weights import (
    Announce,
    Append,
    Examine,
    Fetch,
    File,
    MeasureRoom,
    ModelCopy,
    ModelDestination,
    Offer,
    Reach,
)
from tests.support.weights import COMMIT, checkpoint, read, shard, write, write_to_cache

CONTENT = b"secret weights " * 5000
FILE = File("w.bin", len(CONTENT), (hashlib.sha256(CONTENT).hexdigest(),))
GOOD, BAD = "a" * 64, "b" * 64


def holding(digest, recorded=None, commit=None):
    return ModelCopy((File("w.bin", 1, (digest,), recorded),), commit=commit)


@pytest.mark.parametrize(
    ("holdings", "states"),
    [
        ([holding(GOOD, GOOD)], ["verified"]),
        ([holding(GOOD)], ["unrecorded"]),
        ([holding(GOOD), holding(GOOD)], ["same", "same"]),
        ([holding(GOOD), holding(GOOD), holding(BAD)], ["different"] * 3),
        ([holding(BAD, GOOD), holding(BAD, GOOD)], ["damaged", "damaged"]),
        ([holding(GOOD, GOOD, "c1"), holding(BAD, None, "c1")], ["verified", "damaged"]),
        ([holding(GOOD, GOOD), holding(BAD)], ["different", "different"]),  # a folder may hold a newer model
        ([holding(GOOD, GOOD, "c1"), holding(GOOD, GOOD, "c2")], ["different", "different"]),
        ([holding(GOOD), ModelCopy(error="is missing")], ["unrecorded", "missing"]),
    ],
)
def test_verdicts(holdings, states):
    by_node = check_hashes({str(number): one for number, one in enumerate(holdings)})
    assert [verdict(node, by_node, "p", "ops")[0] for node in by_node] == states


def having(*names, lacking=(), **more):
    flaws = tuple(Flaw(name, "missing", "is missing") for name in lacking)
    return ModelCopy(tuple(File(name, 1, (GOOD,)) for name in names), flaws, **more)


@pytest.mark.parametrize(
    ("one", "other", "expected"),
    [
        (having("all.bin"), having("1.bin", "2.bin"), ("all.bin", "1.bin")),
        (having("all.bin", commit="c"), having("1.bin", commit="c"), None),
        (having("1.bin", lacking=["2.bin"]), having("2.bin", lacking=["1.bin"]), None),
        (having("1.bin"), having("1.bin", "2.bin"), None),
        (having("1.bin"), having("notes.txt"), None),
        (having("1.bin"), having("m", is_folder=False), ("a folder", "no folder")),
        (having("m", is_folder=False), ModelCopy(error="is missing"), None),
    ],
)
def test_two_models_under_one_name_are_never_merged(one, other, expected):
    assert conflict(one, other) == expected


NODES = st.sampled_from("abcde")


@given(
    st.dictionaries(NODES, st.sets(st.sampled_from("123"))),
    st.sets(st.frozensets(NODES, min_size=2, max_size=2)),
)
def test_every_file_arrives_once_and_by_cable_where_cables_reach(held, cables):
    files = set().union(*held.values())
    has = {node: set(held.get(node, ())) for node in "abcde"}
    for wave in copy_rounds(held, dict.fromkeys(has, files), lambda *pair: frozenset(pair) in cables):
        assert all(has[move.source] >= set(move.names) for move in wave)
        if any(frozenset(move[:2]) not in cables for move in wave):
            assert all(has[one] == has[other] for one, other in cables)
        for move in wave:
            assert not has[move.target] & set(move.names)
            has[move.target] |= set(move.names)
    assert all(own == files for own in has.values())


MANY_FORMS = "config.json model.safetensors voice.pt pytorch_model.bin onnx/model.onnx original/w.safetensors"
GGUFS = "README.md m-Q4.gguf Q8/m-00001-of-00002.gguf Q8/m-00002-of-00002.gguf"


@pytest.mark.parametrize(
    ("offered", "begun", "chosen"),
    [
        (MANY_FORMS, "", "config.json model.safetensors voice.pt"),
        (MANY_FORMS, "pytorch_model.bin", "config.json pytorch_model.bin"),
        ("config.json pytorch_model.bin", "", "config.json pytorch_model.bin"),
        ("m.gguf mmproj-F16.gguf", "", "m.gguf mmproj-F16.gguf"),
        (GGUFS, "m-Q4.gguf", "README.md m-Q4.gguf"),
    ],
)
def test_what_is_downloaded(offered, begun, chosen):
    assert selection.choose("org/name", offered.split(), set(begun.split())) == set(chosen.split())


def test_several_quantisations_need_a_choice():
    with pytest.raises(Refused, match=r"--include: Q8/m-\*.gguf, m-Q4.gguf"):
        selection.choose("org/name", GGUFS.split(), set())
    assert len(selection.matching(GGUFS.split(), ["Q8/m-*.gguf"])) == 2


@pytest.mark.parametrize(
    ("profile", "models"),
    [
        ("glm-tp2", {"nvidia/GLM-5.3-Flash-NVFP4": "ab", "incoai/GLM-5.3-Flash-DFlash2": "ab"}),
        ("deepseek-tp4", {"/models/DeepSeek-V4.1-Flash": "abcd"}),
        ("gpt-oss", {"~/models/gpt-oss-120b-F16.gguf": "a"}),
        ("ltx-batch", {}),
    ],
)
def test_the_models_of_shipped_profiles_include_their_drafts(tmp_path, profile, models):
    items = items_of(Home.find(str(tmp_path)), Cluster(nodes=list("abcd")), profile)
    assert {item.name: "".join(item.nodes) for item in items if item.kind == "model"} == models


@pytest.fixture
def wanted(tmp_path, monkeypatch):
    """A request for a file that a node offers."""
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    (source := tmp_path / "source").write_bytes(CONTENT)
    peer = serve.offer(Offer("127.0.0.1", make_credential(), (str(source),)))
    return Fetch(
        ModelDestination(ArtifactQuery("model", str(tmp_path / "model")), None, True), FILE, peer, str(source)
    )


def leave_part(wanted, content):
    part = destination.destination_of(wanted.target, FILE).part
    part.parent.mkdir()
    part.write_bytes(content)


def test_a_copy_resumes_and_needs_room_only_for_the_rest(wanted, tmp_path):
    leave_part(wanted, CONTENT[:1000])
    assert destination.measure_room(MeasureRoom(wanted.target, (FILE,))).needed == len(CONTENT) - 1000
    assert receive.fetch(wanted).received == len(CONTENT) - 1000
    # As on a disk that another node shares.
    assert destination.measure_room(MeasureRoom(wanted.target, (FILE,))).needed == 0
    assert receive.fetch(wanted).received == 0
    assert read(tmp_path / "model") == {"w.bin": CONTENT}


@pytest.mark.parametrize("there", [0, 1, 4096, 3 * 4096 + 7])
@pytest.mark.parametrize("can_write_directly", [True, False])
def test_blocks_join_up_wherever_a_copy_resumes(wanted, tmp_path, monkeypatch, there, can_write_directly):
    # The kernel refuses a direct write of an odd size, as some file systems refuse all.
    monkeypatch.setattr(writer, "BLOCK", 8192 if can_write_directly else 8191)
    leave_part(wanted, CONTENT[:there])
    receive.fetch(wanted)
    assert read(tmp_path / "model") == {"w.bin": CONTENT}


def test_a_wrong_part_is_thrown_away_and_never_gets_the_name(wanted, tmp_path):
    leave_part(wanted, bytes(1000))
    with pytest.raises(NodeError, match="does not match its hash"):
        receive.fetch(wanted)
    assert read(tmp_path / "model") == {}
    assert receive.fetch(wanted).received == len(CONTENT)


def test_each_replaced_edit_is_kept_and_so_are_weights_that_may_be_the_owners(wanted, tmp_path):
    config = dataclasses.replace(FILE, name="config.json")
    for file, old, doubtful in (
        (config, b"first edit", ()),
        (config, b"second edit", ()),
        (FILE, b"cut", ()),
        (FILE, b"a fine-tune", ("w.bin",)),
    ):
        write(tmp_path / "model", {file.name: old})
        target = dataclasses.replace(wanted.target, bad=(file.name,), doubtful=doubtful)
        receive.fetch(dataclasses.replace(wanted, target=target, file=file))
    assert read(tmp_path / "model") == {
        "config.json": CONTENT,
        "w.bin": CONTENT,
        ".config.json.before-sync": b"first edit",
        ".config.json.before-sync-2": b"second edit",
        ".w.bin.before-sync": b"a fine-tune",
    }


def test_weights_that_the_owner_saved_during_the_sync_are_kept(wanted, tmp_path):
    write(tmp_path / "model", {"w.bin": b"a fine-tune"})
    receive.fetch(wanted)
    assert read(tmp_path / "model") == {"w.bin": CONTENT, ".w.bin.before-sync": b"a fine-tune"}


@pytest.mark.parametrize("is_a_link", [True, False])
def test_weights_that_the_owner_put_into_a_snapshot_are_kept_and_a_damaged_blob_is_not(
    wanted, tmp_path, is_a_link
):
    snapshot = write_to_cache(tmp_path / "hub", "org/name", {"w.bin": CONTENT})
    if not is_a_link:
        (snapshot / "w.bin").unlink()
    (snapshot / "w.bin").write_bytes(b"other")
    need = ArtifactQuery("hub-model", "org/name", str(tmp_path / "hub"))
    right = holding(FILE.digests[0], FILE.digests[0], COMMIT)
    copy = check_hashes({"a": examine.examine(Examine(need)), "b": right})["a"]
    target = ModelDestination(need, COMMIT, True, ("w.bin",), doubtful_in(copy))
    receive.fetch(dataclasses.replace(wanted, target=target))
    assert read(snapshot) == {"w.bin": CONTENT} | ({} if is_a_link else {".w.bin.before-sync": b"other"})


@pytest.mark.parametrize("is_cached", [True, False])
def test_a_whole_model_can_be_launched_while_a_sync_adds_to_it(wanted, tmp_path, is_cached):
    target, added = wanted.target, {f"fp8/{shard(n)}": checkpoint()[shard(n)] for n in (1, 2, 3)}
    if is_cached:
        folder = write_to_cache(tmp_path / "hub", "org/name", checkpoint())
        target = ModelDestination(ArtifactQuery("hub-model", "org/name", str(tmp_path / "hub")), COMMIT, True)
    else:
        folder = write(tmp_path / "model", checkpoint())
    before, coming = artifacts.find(target.need), [dataclasses.replace(FILE, name=name) for name in added]
    assert before.error is None
    while coming:  # as if the sync were cut off and run again after each file
        destination.announce(Announce(target, tuple(coming)))
        assert artifacts.find(target.need) == before
        name = coming.pop().name
        write(folder, {name: added[name]})
    assert len(artifacts.find(target.need).files) == len(before.files) + 3
    destination.announce(Announce(target, ()))
    assert read(folder) == checkpoint() | added


def test_a_sync_cut_off_between_two_versions_passes_for_neither(wanted, tmp_path):
    write(tmp_path / "model", {"w.bin": b"old", "x.bin": b"old"})
    need, other = wanted.target.need, dataclasses.replace(FILE, name="x.bin")
    destination.announce(Announce(wanted.target, (FILE, other)))
    receive.fetch(wanted)
    assert "half written" in artifacts.find(need).error
    assert [flaw.file for flaw in check_hashes({"a": examine.examine(Examine(need))})["a"].flaws] == ["x.bin"]
    receive.fetch(dataclasses.replace(wanted, file=other))
    destination.announce(Announce(wanted.target, ()))
    assert artifacts.find(need).error is None


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda model: (model / "w.bin").mkdir(parents=True), "is a folder, where a file belongs"),
        (lambda model: model.touch(), "is not a folder"),
        (lambda model: model.symlink_to("unmounted"), "mount the disk that it links to"),
    ],
)
def test_what_is_in_the_way_is_named_before_anything_is_copied(wanted, tmp_path, make, words):
    make(tmp_path / "model")
    with pytest.raises(NodeError, match=words):
        destination.measure_room(MeasureRoom(wanted.target, (FILE,)))


def test_two_syncs_do_not_write_one_file(wanted):
    receive.append(Append(wanted.target, FILE))
    with pytest.raises(NodeError, match="another sync"):
        receive.fetch(wanted)
    assert receive.append(Append(wanted.target, FILE, base64.b64encode(CONTENT).decode())).written


@pytest.mark.parametrize("name", ["../outside", "/outside", "a/../../outside", ""])
def test_a_name_cannot_leave_the_folder(wanted, name):
    with pytest.raises(NodeError, match="not a valid name for a file"):
        receive.fetch(dataclasses.replace(wanted, file=dataclasses.replace(FILE, name=name)))


def test_only_what_was_offered_is_served(wanted, tmp_path):
    (tmp_path / "private").write_bytes(CONTENT)
    with pytest.raises(NodeError, match="was not offered"):
        receive.fetch(dataclasses.replace(wanted, path=str(tmp_path / "private")))


def test_a_node_does_not_take_files_from_the_server_of_another_sync(wanted):
    with pytest.raises(ssl.SSLCertVerificationError):
        tunnel.reach(Reach(dataclasses.replace(wanted.peer, credential=make_credential())))


@pytest.mark.parametrize(
    ("certificate", "version", "refusal"),
    [
        ("none", ssl.TLSVersion.TLSv1_3, "CERTIFICATE_REQUIRED"),
        ("another", ssl.TLSVersion.TLSv1_3, "ALERT"),
        ("ours", ssl.TLSVersion.TLSv1_2, "PROTOCOL_VERSION"),
    ],
)
def test_the_server_refuses_a_peer_without_the_certificate(wanted, tmp_path, certificate, version, refusal):
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    tls.check_hostname, tls.verify_mode, tls.maximum_version = False, ssl.CERT_NONE, version
    if certificate != "none":
        (pem := tmp_path / "pem").write_text(
            wanted.peer.credential if certificate == "ours" else make_credential()
        )
        tls.load_cert_chain(pem)
    connection = socket.create_connection((wanted.peer.address, wanted.peer.port), 30)

    with pytest.raises(ssl.SSLError, match=refusal), tls.wrap_socket(connection) as client:
        client.recv(1)
    assert tunnel.reach(Reach(wanted.peer))


def test_the_tunnel_works_in_a_python_that_was_built_without_memfd_create(wanted, monkeypatch):
    monkeypatch.delattr("os.memfd_create", raising=False)  # `ssh: local` runs the agent in the owner's Python
    assert tunnel.reach(Reach(wanted.peer))


def test_the_certificate_is_valid_whatever_a_nodes_clock_says():
    certificate = x509.load_pem_x509_certificate(make_credential().encode())
    assert certificate.not_valid_before_utc < datetime.fromtimestamp(0, UTC)
    assert certificate.not_valid_after_utc.year == 9999


def test_what_is_between_two_nodes_sees_nothing(wanted):
    peer, passed = wanted.peer, []

    def pump(source, sink):
        with contextlib.suppress(OSError):
            while data := source.recv(65536):
                passed.append(data)
                sink.sendall(data)

    def relay():
        with listener.accept()[0] as near, socket.create_connection((peer.address, peer.port), 30) as far:
            threading.Thread(target=pump, args=(near, far), daemon=True).start()
            pump(far, near)

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=relay, daemon=True).start()
        receive.fetch(
            dataclasses.replace(wanted, peer=dataclasses.replace(peer, port=listener.getsockname()[1]))
        )
    seen = b"".join(passed)
    assert len(seen) > len(CONTENT) and b"secret weights" not in seen
