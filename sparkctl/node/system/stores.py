"""Reads what engines keep on a node between starts: the keys that Flare trusts, and caches of weights."""

import glob
import os
import shutil
import tomllib
from pathlib import Path

from sparkctl.node.weights.layout import size_of
from sparkctl.wire.system import Cache, Signer

ROOM_FOR_ANY = 512 * 2**30


def trusted(file: str) -> tuple[Signer, ...] | None:
    """Gives None where the file cannot be read."""
    try:
        with open(file, "rb") as opened:
            entries = tomllib.load(opened).get("trusted", ())
        return tuple(Signer(str(entry["namespace"]), str(entry["fingerprint"])) for entry in entries)
    except FileNotFoundError:
        return ()
    except (OSError, ValueError, LookupError, TypeError):
        return None


def cache(folder: str) -> Cache | None:
    """`folder` is a pattern. The files are added up only where the disk may be too small for any share of a model."""
    try:
        there = next(path for path in (Path(folder), *Path(folder).parents) if os.path.exists(path))
        free = shutil.disk_usage(there).free
    except OSError:
        return None
    return Cache(free, {found: _size(found) for found in (glob.glob(folder) if free < ROOM_FOR_ANY else ())})


def _size(folder: str) -> int:
    return sum(size_of(Path(parent, name)) for parent, _, names in os.walk(folder) for name in names)
