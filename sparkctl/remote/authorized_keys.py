"""Lines in OpenSSH's key files. `setup` runs this on the nodes, so it imports only what the agent may."""

import os
from pathlib import Path

from sparkctl.node.files import write_atomically


def append_line(file: Path, line: str) -> None:
    file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    with open(file, "a+b", opener=lambda path, flags: os.open(path, flags, 0o600)) as lines:
        lines.seek(0)
        unfinished = lines.read()[-1:] not in (b"", b"\n")
        lines.write(b"\n" * unfinished + line.encode() + b"\n")


def is_authorized(key: str) -> bool:
    """Return True if the user's authorized_keys has this public key, given as its base64 text."""
    return any(key.encode() in line.split() for line in _lines() if not line.startswith(b"#"))


def authorize(line: str) -> None:
    append_line(_file(), line)


def withdraw(key: str) -> None:
    """Remove a key in one step, since half a file could lock the owner out."""
    file = _file().resolve()
    kept = b"".join(line for line in _lines() if key.encode() not in line.split())
    write_atomically(file, kept, mode=file.stat().st_mode)


def _file() -> Path:
    return Path.home() / ".ssh/authorized_keys"


def _lines() -> list[bytes]:
    return _file().read_bytes().splitlines(keepends=True) if _file().exists() else []
