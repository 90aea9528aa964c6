"""The keys that clients present."""

import hashlib
import hmac
import os
import re
from collections.abc import Iterable

from sparkctl.errors import ConfigError
from sparkctl.text import decode_text

LARGEST = 64 * 1024


def read_lines(file: str) -> list[str]:
    try:
        with open(file, "rb") as opened:
            text = decode_text(opened.read(LARGEST), file)
    except OSError as error:
        raise ConfigError(f"cannot read the key file {file}: {error.strerror}") from error
    return [line.strip() for line in text.splitlines() if line.strip()]


def read_keys(file: str) -> dict[str, str | None]:
    """Each key, with its client's name if the line is `name: KEY`."""
    lines = (re.fullmatch(r"(?:(.+?):\s+)?(.+)", line) for line in read_lines(file) if line[0] != "#")
    keys: dict[str, str | None] = {line[2]: line[1] for line in lines if line and line[2][-1] != ":"}
    if not keys:
        raise ConfigError(f"there is no key in {file}; make one with `openssl rand -hex 32`")
    return keys


class Keys:
    """Follows the file, so that a key is added or withdrawn by saving it."""

    def __init__(self) -> None:
        self._stamp: object = None
        self._names: list[tuple[bytes, str]] = []
        self.problem: str | None = None

    def follow(self, file: str | None) -> None:
        try:
            found = os.stat(file) if file else None
        except OSError:
            found = None
        stamp = (file, found and (found.st_ino, found.st_ctime_ns, found.st_size))
        if stamp != self._stamp or self.problem:
            self._stamp, self._names, self.problem = stamp, [], None
            try:
                keys = read_keys(file) if file else {}
                self._names = [(_digest(key), name or "") for key, name in keys.items()]
            except ConfigError as error:
                self.problem = f"{error}; every request is refused until then"

    def owner_of(self, presented: Iterable[str]) -> str | None:
        """Empty for a key without a name. Digests have one length, and every one is compared."""
        digests = [_digest(key) for key in presented]
        names = [name for known, name in self._names for one in digests if hmac.compare_digest(known, one)]
        return names[0] if names else None


def _digest(key: str) -> bytes:
    return hashlib.sha256(key.encode(errors="surrogateescape")).digest()
