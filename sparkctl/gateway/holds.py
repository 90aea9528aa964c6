"""The holds on the gateway's clients: one that the owner has paused, or all of them while a model is measured.

Each is a file that says when it ends, so that none outlasts a daemon that is killed.
"""

import hashlib
import os
import time
from dataclasses import dataclass
from pathlib import Path

from sparkctl.home import Home
from sparkctl.node import files
from sparkctl.wire.codec import decode, encode

OWN_CLIENT = "sparkctl test"


@dataclass(frozen=True)
class Hold:
    until: float
    client: str | None = None
    """The client that is paused. Without it, every client but sparkctl's own is held."""
    workloads: tuple[str, ...] = ()
    """The workloads whose requests are held."""


def _file(home: Home, name: str) -> Path:
    return home.gateway / "holds" / f"{hashlib.sha256(os.fsencode(name)).hexdigest()[:16]}.json"


def pause_name(client: str) -> str:
    return f"client {client}"


def put_hold(home: Home, name: str, hold: Hold) -> None:
    file = _file(home, name)
    for folder in (home.gateway, file.parent):
        folder.mkdir(0o700, exist_ok=True)
    files.write_json(file, encode(hold), sync=False)


def lift_hold(home: Home, name: str) -> None:
    _file(home, name).unlink(missing_ok=True)


def current_holds(home: Home) -> list[Hold]:
    folder = os.path.join(home.gateway, "holds")
    names = os.listdir(folder) if os.path.isdir(folder) else ()
    stored = (files.read_json(os.path.join(folder, name)) for name in names if name.endswith(".json"))
    holds = (decode(Hold, one) for one in stored if isinstance(one, dict) and "until" in one)
    return [hold for hold in holds if hold.until > time.time()]
