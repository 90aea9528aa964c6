"""Records what `sync` brought to this node, so that `disk prune` can tell it from the owner's own files.

Only what was absent is recorded. Something that was there already, and was only repaired, stays the owner's.
"""

import hashlib
import os
import time
from collections.abc import Collection
from pathlib import Path
from typing import Literal, NamedTuple, get_args

from sparkctl.node import files, host

Kind = Literal["model", "file", "image", "build"]


class Fetched(NamedTuple):
    kind: Kind
    where: str
    """By kind:

    - model: a plain folder, or a cache's `models--ORG--NAME`. In a cache that held other revisions of the
      model already, it is the new `models--ORG--NAME/snapshots/COMMIT` alone.
    - file: a model that is one file, or one split of a GGUF.
    - image: its name, as the profile has it.
    - build: a program, or the folder that `build.keep` names.
    """
    name: str
    """What the profile calls it."""
    at: float
    """When it came, in Unix time."""
    image_id: str | None = None
    """An image's ID when it came. The owner may since have given its name to another."""
    whole_at: float | None = None
    """When a model's last file had come. What is written there later is the owner's."""


def _folder() -> Path:
    return host.state_dir() / "fetched"


def _file_of(kind: Kind, where: str) -> Path:
    return _folder() / f"{kind}-{hashlib.sha256(os.fsencode(where)).hexdigest()[:32]}.json"


def record(kind: Kind, where: str, name: str, image_id: str | None = None) -> None:
    """Write a record that survives a power cut. Files get theirs before the first byte, so half of one counts."""
    _folder().mkdir(parents=True, exist_ok=True)
    files.write_json(_file_of(kind, where), Fetched(kind, where, name, time.time(), image_id)._asdict())


def note_whole(places: Collection[str]) -> None:
    """Note that the sync which brought a model has ended. A later repair changes nothing."""
    for one in records():
        if one.where in places and one.whole_at is None:
            files.write_json(_file_of(one.kind, one.where), one._replace(whole_at=time.time())._asdict())


def forget(kind: Kind, where: str) -> None:
    """Drop the record of something that has been removed, so that what the owner puts there later is theirs."""
    _file_of(kind, where).unlink(missing_ok=True)


def records() -> list[Fetched]:
    """List the records, oldest first. What one names may be gone. One that cannot be read is left out."""
    found = (_parsed(files.read_json(file)) for file in _folder().glob("[!.]*.json"))
    return sorted(filter(None, found), key=lambda one: one.at)


def _parsed(stored: object) -> Fetched | None:
    if not isinstance(stored, dict) or stored.get("kind") not in get_args(Kind):
        return None
    types = {"where": str, "name": str, "at": float, "image_id": str | None, "whole_at": float | None}
    if not all(isinstance(stored.get(key), kind) for key, kind in types.items()):
        return None
    return Fetched(*map(stored.get, Fetched._fields))  # type: ignore[arg-type]
