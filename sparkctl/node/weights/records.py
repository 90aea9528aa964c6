"""What a model's files should hash to, by what lies beside them. None of it needs the network."""

import os
import re
from pathlib import Path
from typing import NamedTuple

from sparkctl.node import files, host
from sparkctl.node.weights.layout import Model, is_inside

# SHA-256, or git's SHA-1 for the Hub's small files.
DIGEST = re.compile(r"[0-9a-f]{64}|[0-9a-f]{40}")
SUMS = "SHA256SUMS"
# Names the files that a sync has yet to write, so that neither a part of a model nor a mix of two passes for one.
UNFINISHED = ".sparkctl-unfinished"
# Names the files that a sync is adding to a whole model, such as a second quantisation. That model may be serving.
ADDITIONS = ".sparkctl-additions"
MAX_LINKS = 8


class LfsFile(NamedTuple):
    size: int
    digest: str


def tree_of(model: Model) -> Path:
    return model.root / "trees" / f"{model.commit}.json"


def large_files(model: Model) -> dict[str, LfsFile]:
    """Read the manifest that recent Hub clients keep. It also lists files that nobody downloaded."""
    tree = files.read_json(tree_of(model)) if model.commit else None
    if not isinstance(tree, dict) or tree.get("format_version") != 1 or type(tree.get("files")) is not dict:
        return {}
    return {
        name: LfsFile(entry["size"], entry["lfs_sha256"])
        for name, entry in tree["files"].items()
        if isinstance(entry, dict)
        and type(entry.get("size")) is int
        and DIGEST.fullmatch(str(entry.get("lfs_sha256")))
    }


def list_of_unfinished(folder: Path, model: Path) -> Path:
    """Return the path of a model's list. For a lone file it lies in a folder that other models share."""
    return folder / (UNFINISHED if model == folder else f"{UNFINISHED}-{model.name}")


def unfinished(model: Model) -> dict[str, str]:
    """Return the digest of each file that a sync set out to write."""
    listed = files.read_json(list_of_unfinished(model.folder, model.path))
    pairs = listed.items() if isinstance(listed, dict) else ()
    return {
        name: digest
        for name, digest in pairs
        if is_inside(name) and isinstance(digest, str) and DIGEST.fullmatch(digest)
    }


def additions(folder: Path) -> set[str]:
    listed = files.read_json(folder / ADDITIONS)
    return {name for name in listed if isinstance(name, str)} if isinstance(listed, list) else set()


def before_additions(model: Model) -> Model:
    """Leave out the files that a sync is adding, until all of them have arrived."""
    added = additions(model.folder) if model.path == model.folder else set()
    if added.issubset(model.names):
        return model
    return model._replace(names=tuple(name for name in model.names if name not in added))


def recorded_digests(model: Model) -> dict[str, str]:
    listed = _sums(model.folder) | {name: large.digest for name, large in large_files(model).items()}
    found = {}
    for name in model.names:
        blob = blob_behind(model.folder / name)
        if digest := blob.name if blob else _downloaded(model.folder, name) or listed.get(name):
            found[name] = digest
    return found | unfinished(model)


def blob_behind(file: Path) -> Path | None:
    """Follow links one by one to a blob, since it may itself lead to a store that uses another kind of hash."""
    for _ in range(MAX_LINKS):
        if not os.path.islink(file):
            break
        target = file.parent / os.readlink(file)
        file = Path(os.path.realpath(target.parent), target.name)
        if file.parent.name == "blobs" and DIGEST.fullmatch(file.name):
            return file
    return None


def download_note(folder: Path, name: str) -> Path:
    """Return the file in which `hf download --local-dir` records the commit, the hash and the time."""
    return folder / ".cache/huggingface/download" / f"{name}.metadata"


def _downloaded(folder: Path, name: str) -> str | None:
    try:
        _, digest, time = (host.read(download_note(folder, name)) or "").split()
        # Owners edit a config or a chat template, and never the weights.
        edited = len(digest) == 40 and (folder / name).stat().st_mtime > float(time) + 1
    except (ValueError, OSError):
        return None
    return digest if DIGEST.fullmatch(digest) and not edited else None


def _sums(folder: Path) -> dict[str, str]:
    text = (host.read(folder / SUMS) or "").removeprefix("\ufeff")
    lines = re.findall(r"^([0-9a-fA-F]{64}) [ *]?(?:\./)?(.+)$", text, re.MULTILINE)
    return {name: digest.lower() for digest, name in lines if name != SUMS}
