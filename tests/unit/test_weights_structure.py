"""The structure check, on files that are whole, cut, garbled and absurd."""

import io
import json
import os
import struct

import gguf as reference
import numpy
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sparkctl.node import artifacts
from sparkctl.node.weights import gguf, layout, records, safetensors
from sparkctl.wire.artifacts import ArtifactQuery
from tests.support import weights
from tests.support.weights import COMMIT, checkpoint, shard, write, write_to_cache

quick = settings(max_examples=150, derandomize=True, database=None, deadline=None)
INDEX = "model.safetensors.index.json"
JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=3),
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.dictionaries(st.sampled_from(["data_offsets", "weight_map", "__metadata__", "a"]), inner)
    ),
)


def parse(parser, data):
    return parser(io.BytesIO(data), len(data))


def write_gguf(path, kind=reference.GGMLQuantizationType.Q8_0, tensors=2, **splitting):
    """By llama.cpp's own writer."""
    writer = reference.GGUFWriter(path, "llama", **splitting)
    writer.add_token_list(["a", "", "ü" * 9])
    writer.add_token_scores([0.5, 1.5, 2.5])
    for number in range(tensors):
        block = numpy.ones((32, reference.GGML_QUANT_SIZES[kind][1]), numpy.uint8)
        writer.add_tensor(f"blk.{number}", block, raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


@pytest.fixture(scope="module")
def whole_gguf(tmp_path_factory):
    return write_gguf(tmp_path_factory.mktemp("gguf") / "m.gguf").read_bytes()


def find(path):
    return artifacts.find(ArtifactQuery("model", str(path)))


@quick
@given(st.lists(st.integers(0, 40), max_size=4), st.data())
def test_only_the_exact_length_of_a_safetensors_file_passes(sizes, data):
    whole = weights.safetensors(*sizes, __metadata__={"format": "pt"})
    parse(safetensors.check, whole)
    length = data.draw(st.integers(0, len(whole) + 9).filter(lambda length: length != len(whole)))
    with pytest.raises(ValueError, match="cut short" if length < len(whole) else "too long"):
        parse(safetensors.check, (whole + bytes(9))[:length])


def test_every_cut_of_a_gguf_file_is_found(whole_gguf):
    parse(gguf.check, whole_gguf)
    for length in range(len(whole_gguf)):
        with pytest.raises(ValueError, match="cut short"):
            parse(gguf.check, whole_gguf[:length])


def test_the_last_byte_of_each_tensor_type_counts(tmp_path):
    for kind in gguf.BLOCKS:
        whole = write_gguf(tmp_path / "m.gguf", reference.GGMLQuantizationType(kind)).read_bytes()
        parse(gguf.check, whole)
        with pytest.raises(ValueError, match="cut short"):
            parse(gguf.check, whole[:-1])


@quick
@given(st.lists(st.tuples(st.integers(0, 330), st.binary(min_size=1, max_size=8)), min_size=1), JSON)
def test_garbage_gives_a_verdict_and_never_another_error(whole_gguf, changes, document):
    def garbled(whole):
        data = bytearray(whole)
        for place, junk in changes:
            data[place : place + len(junk)] = junk
        return bytes(data)

    text = json.dumps(document).encode()
    for parser, data in (
        (gguf.check, garbled(whole_gguf)),
        (safetensors.check, garbled(weights.safetensors(9, 9, 9, 9))),
        (safetensors.check, struct.pack("<Q", len(text)) + text),
        (safetensors.shards_in_index, text),
    ):
        try:
            parse(parser, data)
        except ValueError as error:
            assert str(error).startswith(("is ", "has "))


def gguf_with(value):
    return b"GGUF" + struct.pack("<IQQQ", 3, 0, 1, 1) + b"k" + value


@pytest.mark.parametrize(
    ("parser", "start"),
    [
        (safetensors.check, struct.pack("<Q", 2**63) + b"{"),
        (safetensors.check, struct.pack("<Q", 100_000_001) + b"{"),
        (safetensors.check, struct.pack("<Q", 99_000_000) + b"\xff"),
        (safetensors.check, struct.pack("<Q", 5000) + b'{"a":' * 1000),
        (safetensors.check, b""),
        (safetensors.shards_in_index, b"{"),
        (gguf.check, b"GGUF"),
        (gguf.check, b"GGUF" + struct.pack("<IQQ", 3, 2**60, 0)),
        (gguf.check, b"GGUF" + struct.pack("<IQQ", 3, 0, 2**60)),
        (gguf.check, b"GGUF" + struct.pack("<IQQQ", 3, 0, 1, 2**35)),
        (gguf.check, gguf_with(struct.pack("<IQ", 8, 2**35))),
        (gguf.check, gguf_with(struct.pack("<IIQ", 9, 8, 2**32))),
        (gguf.check, gguf_with(struct.pack("<IIQ", 9, 4, 2**62))),
        (gguf.check, gguf_with(struct.pack("<IIQ", 9, 9, 1))),
    ],
    ids=lambda value: "",
)
def test_an_absurd_header_is_refused_without_reading_on(parser, start):
    file = io.BytesIO(start.ljust(2**20, b"\0"))
    with pytest.raises(ValueError):
        parser(file, 2**40)
    assert file.tell() < 8192


POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n"
OTHER_INDEX = json.dumps({"weight_map": {"a": "other-1.safetensors", "b": "../../etc/passwd"}}).encode()
NO_SHARDS = {shard(1): None, shard(2): None, shard(3): None}


@pytest.mark.parametrize(
    ("changes", "flaws"),
    [
        ({}, {}),
        ({shard(2): None}, {shard(2): "is missing"}),
        ({shard(2): checkpoint()[shard(2)][:-1]}, {shard(2): "is cut short: 4,1"}),
        ({shard(2): bytes(4200)}, {shard(2): "has no safetensors header"}),
        ({shard(2): POINTER}, {shard(2): "is a Git LFS pointer"}),
        ({INDEX: checkpoint()[INDEX][:-9]}, {INDEX: "has broken JSON"}),
        ({INDEX: b"\xef\xbb\xbf" + checkpoint()[INDEX]}, {}),
        ({INDEX: None, shard(3): None}, {shard(3): "is missing"}),
        (NO_SHARDS, dict.fromkeys(NO_SHARDS, "is missing")),
        (NO_SHARDS | {"consolidated.safetensors": weights.safetensors(4)}, {}),
        ({f"original/{INDEX}": OTHER_INDEX}, {}),
        ({"._model.safetensors": b"from a Mac", "x.safetensors.incomplete": b""}, {}),
        ({"vae/model.safetensors": b"short"}, {"vae/model.safetensors": "is cut short"}),
        (
            {
                records.UNFINISHED: json.dumps(
                    dict.fromkeys(["vocab.json", "config.json", "../x"], "a" * 64)
                ).encode()
            },
            {"vocab.json": "is missing"},
        ),
    ],
)
def test_folders_and_caches(tmp_path, changes, flaws):
    files = {name: content for name, content in (checkpoint() | changes).items() if content is not None}
    write_to_cache(tmp_path / "hub", "org/name", files)
    cached = artifacts.find(ArtifactQuery("hub-model", "org/name", str(tmp_path / "hub")))
    for found in (find(write(tmp_path / "plain", files)), cached):
        assert [flaw.file for flaw in found.flaws] == list(flaws)
        assert all(flaw.detail.startswith(flaws[flaw.file]) for flaw in found.flaws), found.flaws
        assert bool(found.error) == bool(flaws)


def test_links_manifests_and_later_damage(tmp_path):
    snapshot = write_to_cache(tmp_path, "org/name", checkpoint() | {"extra.bin": b"123"})
    root, need = snapshot.parents[1], ArtifactQuery("hub-model", "org/name", str(tmp_path))
    (root / "refs/main").unlink()
    assert (artifacts.find(need).content, artifacts.find(need).error) == (COMMIT, None)

    os.truncate(snapshot / shard(1), 100)
    (snapshot / shard(2)).resolve().unlink()
    (snapshot / shard(3)).unlink()
    os.mkfifo(snapshot / shard(3))
    (snapshot / "loop").symlink_to("loop")
    listed = {name: {"size": 4, "lfs_sha256": "0" * 64} for name in ("extra.bin", "not-fetched.bin")}
    write(root, {f"trees/{COMMIT}.json": json.dumps({"format_version": 1, "files": listed}).encode()})
    assert [str(flaw) for flaw in artifacts.find(need).flaws] == [
        "extra.bin has 3 bytes, not 4",
        "loop cannot be read: Too many levels of symbolic links",
        f"{shard(1)} is cut short: 100 bytes, not 4,177",
        f"{shard(2)} is a link to nothing",
        f"{shard(3)} is not a regular file",
    ]


def test_a_linked_folder_is_followed_unless_it_leads_upwards(tmp_path):
    folder = write(tmp_path / "model", checkpoint())
    (folder / "vae").symlink_to(write(tmp_path / "elsewhere", {"vae.safetensors": b""}))
    (folder / "vae/back").symlink_to(folder)
    (folder / "up").symlink_to("..")
    assert [flaw.file for flaw in find(folder).flaws] == ["vae/vae.safetensors"]
    assert find(folder).folders == (str(folder), str(tmp_path / "elsewhere"))


def test_nothing_is_no_model(tmp_path):
    assert find(tmp_path).error == "is an empty folder"
    assert find(tmp_path / "gone").error == "is missing"
    write_to_cache(tmp_path, "org/name", {"config.json": b"{}"})
    assert "no weights" in artifacts.find(ArtifactQuery("hub-model", "org/name", str(tmp_path))).error


def test_gguf_splits(tmp_path):
    write_gguf(tmp_path / "m.gguf", tensors=3, split_max_tensors=1)
    first, second, third = sorted(tmp_path.iterdir())
    assert (find(first).error, len(find(first).files)) == (None, 3)
    third.replace(second)
    for path in (first, tmp_path):
        assert [str(flaw) for flaw in find(path).flaws] == [
            f"{second.name} is split 3 of 3 under another name",
            f"{third.name} is missing",
        ]


def test_where_recorded_hashes_come_from(tmp_path):
    snapshot = write_to_cache(tmp_path, "org/name", {"shared.bin": b"1"})
    blob = (snapshot / "shared.bin").resolve()
    stored = write(tmp_path / "blobs/ab", {"ab" * 32: b"1"}) / ("ab" * 32)
    blob.unlink()
    blob.symlink_to(stored)
    folder = write(tmp_path / "plain", dict.fromkeys(["a b.bin", "fetched.bin", "edited.json", "new"], b"x"))
    (folder / "linked.bin").symlink_to(snapshot / "shared.bin")
    (folder / "SHA256SUMS").write_bytes(b"\xef\xbb\xbf" + b"A" * 64 + b" *./a b.bin\r\nnonsense\r\n")
    for name, digest in (("fetched.bin", "b" * 64), ("edited.json", "c" * 40)):
        records.download_note(folder, name).parent.mkdir(parents=True, exist_ok=True)
        records.download_note(folder, name).write_text(f"{COMMIT}\n{digest}\n1000.5\n")
    assert records.recorded_digests(layout.locate(ArtifactQuery("model", str(folder)))) == {
        "a b.bin": "a" * 64,
        "fetched.bin": "b" * 64,
        "linked.bin": blob.name,
    }
