"""The nodes' client of the Hub, against a stand-in on loopback that Hugging Face's own client accepts too."""

import dataclasses
import os
from pathlib import Path

import huggingface_hub
import pytest

from sparkctl.api.requests import Sync
from sparkctl.node import fetched
from sparkctl.node.host import NodeError
from sparkctl.node.weights import destination, download, hub, receive, serve
from sparkctl.plan.tokenizer import lacks_tokenizer
from sparkctl.weights.certificate import make_credential
from sparkctl.weights.hub_login import read_hub_login
from sparkctl.wire.artifacts import ArtifactQuery
from sparkctl.wire.hub import Download, ListRepository, ReachHub
from sparkctl.wire.weights import Announce, Fetch, Hub, ModelDestination, Offer
from tests.support.model_hub import SIGNATURE, ModelHub
from tests.support.weights import COMMIT, checkpoint, read, shard, write_to_cache

TOKEN = "hf_secret"
FILES = checkpoint() | {"sub folder/é #1?.txt": b"text", "empty": b""}


@pytest.fixture(scope="module")
def running_hub():
    with ModelHub("org/name", {}, TOKEN) as server:
        yield server


@pytest.fixture
def server(running_hub, monkeypatch, tmp_path):
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.setattr(hub, "RETRY_DELAYS", (0, 0))
    running_hub.files, running_hub.faults = FILES | {".gitattributes": b"*"}, {}
    running_hub.sent, running_hub.tokens_at_the_cdn, running_hub.admits = [], [], lambda _: True
    return running_hub


@pytest.fixture
def order(server, tmp_path):
    login = Hub(server.url, TOKEN)
    listing = hub.list_repository(ListRepository(login, "org/name"))
    target = ModelDestination(
        ArtifactQuery("hub-model", "org/name", str(tmp_path / "hub")), listing.commit, True
    )
    return Download(login, target, listing.files)


def only(order, name):
    return dataclasses.replace(order, files=tuple(file for file in order.files if file.name == name))


def test_it_stores_what_the_hubs_own_client_stores_and_shows_the_token_only_to_the_hub(
    server, order, tmp_path
):
    api = huggingface_hub.HfApi(endpoint=server.url, token=TOKEN)
    names = [one.path for one in api.list_repo_tree("org/name", recursive=True, revision=COMMIT)]
    assert set(names) == {*server.files, "sub folder"}
    for name in FILES:
        theirs = Path(api.hf_hub_download("org/name", name, revision=COMMIT, cache_dir=tmp_path / "theirs"))

    assert download.download(order).failure is None

    snapshot = destination.folder_of(order.target)
    assert read(snapshot) == FILES
    assert read(snapshot.parents[1] / "blobs") == read(theirs.parents[2] / "blobs")
    assert server.tokens_at_the_cdn == [] and TOKEN not in repr(order)


@pytest.mark.parametrize(
    ("faults", "offsets"),
    [
        (["cut", "cut", "cut", "cut"], [0, 1 / 2, 3 / 4, 7 / 8, 15 / 16]),  # progress costs no attempt
        (["cut", "whole"], [0, 1 / 2]),
        ([503, 429], [0]),
    ],
)
def test_a_download_goes_on_where_it_broke_off(server, order, faults, offsets):
    server.faults, size = {shard(1): faults}, len(FILES[shard(1)])
    assert download.download(only(order, shard(1))).written[shard(1)].received == size
    assert [offset / size for _, offset in server.sent] == pytest.approx(offsets, abs=0.001)
    assert read(destination.folder_of(order.target)) == {shard(1): FILES[shard(1)]}


def test_a_large_file_is_asked_for_in_ranges(server, order, monkeypatch):
    monkeypatch.setattr(hub, "MAX_RANGE_BYTES", 2000)
    assert download.download(only(order, shard(1))).failure is None
    assert [offset for _, offset in server.sent] == [0, 2000, 4000]


@pytest.mark.parametrize(
    ("token", "faults", "words", "is_final"),
    [
        (None, [], "it is gated", True),
        ("hf_revoked", [], "does not accept your token", True),
        (TOKEN, [403], "the Hub answered 403 Forbidden", True),
        (TOKEN, ["garble"], "does not match its hash", True),
        (TOKEN, [502] * 3, "the Hub answered 502", False),
    ],
)
def test_a_failure_says_whether_another_way_could_help(server, order, token, faults, words, is_final):
    server.faults = {shard(1): faults}
    failure = download.download(
        dataclasses.replace(only(order, shard(1)), hub=Hub(server.url, token))
    ).failure
    assert words in failure.message and failure.is_final == is_final
    assert not (destination.folder_of(order.target) / shard(1)).exists()


def test_a_firewall_before_the_file_server_is_named_without_the_signed_address(server, order):
    server.admits = lambda handler: handler.server is server.main
    failure = download.download(only(order, shard(1))).failure
    assert "the connection to 127.0.0.1 failed" in failure.message and not failure.is_final
    assert SIGNATURE not in failure.message


@pytest.mark.parametrize(
    ("repository", "revision", "token", "extra", "words"),
    [
        ("org/other", None, None, {}, "no such model"),
        ("org/other", None, TOKEN, {}, "no such model"),
        ("org/name", "refs/pr/9", TOKEN, {}, "no such revision"),
        ("org/name", None, TOKEN, {"/outside": b""}, "makes no sense"),
    ],
)
def test_what_the_hub_cannot_list(server, repository, revision, token, extra, words):
    server.files |= extra
    failure = hub.list_repository(ListRepository(Hub(server.url, token), repository, revision)).failure
    assert words in failure.message and failure.is_final


def test_only_a_hub_counts_as_reached(server):
    assert hub.reach(ReachHub(server.url, "org/name")) and hub.reach(ReachHub(server.url, "org/private"))
    with pytest.raises(NodeError, match="answered 403"):
        hub.reach(ReachHub(server.cdn.url, "org/name"))


@pytest.mark.parametrize(
    ("url", "is_the_hub"),
    [
        ("https://HuggingFace.co:443/a", True),
        ("http://huggingface.co/a", False),
        ("https://huggingface.co:8443/a", False),
        ("https://cdn.huggingface.co/a", False),
        ("https://huggingface.co@example.org/a", False),
    ],
)
def test_which_addresses_get_the_token(url, is_the_hub):
    assert (hub.origin_of(url) == hub.origin_of("https://huggingface.co")) == is_the_hub


@pytest.mark.parametrize(
    ("env", "token", "proxy"),
    [
        ({}, TOKEN, None),
        ({"HF_HUB_DISABLE_IMPLICIT_TOKEN": "1"}, None, None),
        ({"https_proxy": "http://one:1", "ALL_PROXY": "http://all:1"}, TOKEN, "http://one:1"),
        ({"http_proxy": "http://one:1", "ALL_PROXY": "http://all:1"}, TOKEN, "http://all:1"),
        ({"https_proxy": "http://one:1", "no_proxy": "mirror.test"}, TOKEN, None),
    ],
)
def test_the_terminals_settings_count(monkeypatch, env, token, proxy):
    for name in [name for name in os.environ if name.startswith("HF_") or name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    for name, value in (env | {"HF_ENDPOINT": "https://mirror.test/", "HF_TOKEN": TOKEN}).items():
        monkeypatch.setenv(name, value)
    assert read_hub_login() == Hub("https://mirror.test", token, proxy)


def test_a_hub_that_only_a_proxy_reaches_is_listed(server, order):
    """The stand-in answers for any host, as a proxy in front of it would."""
    login = Hub("http://127.0.0.2:9", TOKEN, server.url)
    assert hub.list_repository(ListRepository(login, "org/name")).files == order.files


def test_a_token_that_would_break_a_header_is_refused_without_being_shown():
    with pytest.raises(ValueError, match="HF_TOKEN") as refusal:
        Sync(profile="p", hub_token=f"{TOKEN}\r\nX: y")
    assert TOKEN not in str(refusal.value)


def test_a_node_passes_a_download_on_without_storing_it(server, order):
    (file,) = only(order, shard(2)).files
    url = hub.url_of(order.hub, order.target, file)
    peer = serve.offer(Offer("127.0.0.1", make_credential(), hub=order.hub, downloads={url: file.size}))
    receive.fetch(Fetch(order.target, file, peer, url))
    assert read(destination.folder_of(order.target)) == {shard(2): FILES[shard(2)]}
    with pytest.raises(NodeError, match="was not offered"):
        receive.fetch(
            Fetch(order.target, only(order, shard(1)).files[0], peer, url.replace("00002", "00001"))
        )


@pytest.mark.parametrize(
    ("there", "recorded"), [(None, ["."]), ("a" * 40, [f"snapshots/{COMMIT}"]), (COMMIT, [])]
)
def test_only_what_was_absent_is_recorded_as_fetched(order, tmp_path, there, recorded):
    if there:
        write_to_cache(tmp_path / "hub", "org/name", {"config.json": b"{}"}, there)
    destination.announce(Announce(order.target, order.files))
    root = tmp_path / "hub/models--org--name"
    assert [(one.kind, Path(one.where)) for one in fetched.records()] == [
        ("model", root / at) for at in recorded
    ]
    for one in fetched.records():
        fetched.forget(one.kind, one.where)
    assert fetched.records() == []


@pytest.mark.parametrize(
    ("files", "lacks"),
    [
        ("config.json model.safetensors", True),
        ("config.json tokenizer_config.json special_tokens_map.json", True),
        ("config.json tokenizer.json", False),
        ("config.json tokenizer.model.v3", False),
        ("config.json tiktoken.model", False),
        ("config.json vocab.json merges.txt", False),
        ("config.json m.gguf", False),
        ("model_index.json unet/config.json", False),
        ("model.safetensors", False),
    ],
)
def test_a_missing_tokenizer(files, lacks):
    assert lacks_tokenizer(files.split()) == lacks
