"""What the guard did and why, kept on the node until a daemon reads it.

Each file is named after the offset at which it begins, so an offset stays good when old files are removed.
"""

import contextlib
import json
import os
import threading
from pathlib import Path

from sparkctl.node import host
from sparkctl.wire.codec import decode, encode
from sparkctl.wire.guard import GuardRecord

FILE_SIZE = 2**19
KEPT_FILES = 3

_appending = threading.Lock()


def _folder() -> Path:
    return host.state_dir() / "guard"


def _files() -> list[tuple[int, Path]]:
    return sorted((int(path.stem), path) for path in _folder().glob("*.jsonl") if path.stem.isdecimal())


def paths() -> list[Path]:
    """One of these changes with each record."""
    return [_folder(), *(path for _, path in _files()[-1:])]


def append(record: GuardRecord) -> None:
    with _appending, contextlib.suppress(OSError):  # a full disk must not end the guard
        _folder().mkdir(exist_ok=True)
        found, end = _files(), size()
        start = found[-1][0] if found and end - found[-1][0] < FILE_SIZE else end
        for _, path in found[:-KEPT_FILES]:
            path.unlink()
        with open(_folder() / f"{start}.jsonl", "ab", buffering=0) as file:
            # The newline comes first, in case a power loss cut the last record short.
            file.write(b"\n" + json.dumps(encode(record)).encode())
            os.fdatasync(file)  # the next thing to happen may be a lock-up


def size() -> int:
    try:
        start, path = _files()[-1]
        return start + path.stat().st_size
    except (IndexError, OSError):
        return 0


def since(offset: int) -> tuple[tuple[GuardRecord, ...], int]:
    end = size()
    offset = offset if offset <= end else 0
    found = []
    for start, path in _files() if offset < end else ():
        with contextlib.suppress(OSError), path.open("rb") as file:
            position = file.seek(max(0, offset - start))
            for line in file.read(max(0, end - start - position)).splitlines():
                with contextlib.suppress(ValueError, TypeError):
                    found.append(decode(GuardRecord, json.loads(line)))
    return tuple(found), end
