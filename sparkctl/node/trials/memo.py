"""Remembers the trials that went well, until a reboot or a change to a file that they rest on."""

import contextlib
import hashlib
import os
import stat
from collections.abc import Iterable, Sequence
from pathlib import Path

from sparkctl.node import files, host
from sparkctl.wire.codec import decode, encode
from sparkctl.wire.system import Outcome
from sparkctl.wire.trials import Trial

MAX_KEPT = 64


def _folder() -> Path:
    return host.state_dir() / "trials"


def _file(trial: Trial) -> Path:
    return _folder() / f"{trial.content}-{trial.key}"


def stamp(paths: Iterable[str]) -> str:
    return hashlib.sha256(repr([host.boot_id(), *map(_state, paths)]).encode()).hexdigest()


def _state(path: str) -> tuple[int, ...]:
    try:
        status = os.stat(path)
    except OSError:
        return ()
    # A mounted folder's time moves whenever a rank writes in it.
    changed = 0 if stat.S_ISDIR(status.st_mode) else status.st_ctime_ns
    return status.st_ino, status.st_mode, status.st_uid, status.st_gid, changed


def keep(trial: Trial, outcome: Outcome, watched: Sequence[str]) -> None:
    with contextlib.suppress(OSError):  # preflight must work on a full disk
        _folder().mkdir(parents=True, exist_ok=True)
        record = {"watched": watched, "stamp": stamp(watched), "outcome": encode(outcome)}
        files.write_json(_file(trial), record)
        for old in sorted(_folder().iterdir(), key=os.path.getmtime)[:-MAX_KEPT]:
            old.unlink()


def forget(trial: Trial) -> None:
    with contextlib.suppress(OSError):
        _file(trial).unlink()


def recall(contents: Iterable[str]) -> dict[str, Outcome]:
    """Gives the outcomes that still hold for these builds, by their trials' keys."""
    outcomes = {}
    for file in (file for content in contents for file in _folder().glob(f"{content}-*")):
        record = files.read_json(file)
        with contextlib.suppress(TypeError, KeyError, AttributeError, ValueError):  # it is only a cache
            if record["stamp"] == stamp(record["watched"]):
                outcomes[file.name.rpartition("-")[2]] = decode(Outcome, record["outcome"])
    return outcomes
