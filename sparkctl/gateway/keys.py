"""Reads key files, and checks the keys that clients present."""

import hashlib
import hmac
import os
import re
from collections.abc import Iterable

from sparkctl.errors import ConfigError
from sparkctl.text import INVISIBLE, decode_text

MAX_FILE_BYTES = 64 * 1024
_COMMENT = re.compile(r"(?:^|\s)#.*")
# Lines that were pasted along from YAML or Markdown. As keys, anybody could guess them.
_DECORATION = re.compile(r"(?:```|~~~).*|[\W_]*|.*:")
_ENTRY = re.compile(
    r"""(?:-\s+)?  (?: (?P<name>.+?):\s+ | (?:export\s+)?(?P<variable>[A-Z_][A-Z\d_]*)=(?!=) )?
        ["'\u201c\u2018]?  (?P<key>[!-~]+?)  ["'\u201d\u2019]?""",
    re.VERBOSE,
)


def lines_of(file: str) -> list[str]:
    try:
        with open(file, "rb") as opened:
            data = opened.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        raise ConfigError(f"cannot read the key file {file}: {error.strerror}") from error
    if len(data) > MAX_FILE_BYTES:
        raise ConfigError(f"the key file {file} is larger than {MAX_FILE_BYTES // 1024} KiB")
    return [line.strip() for line in re.sub(f"[{INVISIBLE}]", "", decode_text(data, file)).split("\n")]


def engines_key(file: str) -> str | None:
    """Return the first line of an engine's key file unparsed, since the engine has its own rules for it."""
    return next(filter(None, lines_of(file)), None)


def entry_in(written: str, place: str) -> tuple[str, str | None] | None:
    """Return a line's key, with its client's name if the line is `name: KEY`."""
    if _DECORATION.fullmatch(line := _COMMENT.sub("", written).strip()):
        return None
    if (entry := _ENTRY.fullmatch(line)) is None:
        expected = "`KEY`, `name: KEY` or a `#` comment, where a key is ASCII without spaces"
        raise ConfigError(f"{place}: expected {expected}")
    return entry["key"], entry["name"] or entry["variable"]


def read_keys(file: str) -> dict[str, str | None]:
    entries = (entry_in(line, f"{file}:{number}") for number, line in enumerate(lines_of(file), 1))
    keys = dict(filter(None, entries))
    if not keys:
        raise ConfigError(
            f"there is no key in {file}; make one with `sparkctl gateway keys add laptop`, or any other name"
        )
    return keys


class Keys:
    """The clients' keys. Saving the file adds or withdraws one."""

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
                self.problem = f"{error}; every request is refused until the file is mended"

    def owner_of(self, presented: Iterable[str]) -> str | None:
        """Return the name of a valid key ("" if it has none), or None. The comparison takes constant time."""
        digests = [_digest(key) for key in presented]
        names = [name for known, name in self._names for one in digests if hmac.compare_digest(known, one)]
        return names[0] if names else None


def _digest(key: str) -> bytes:
    return hashlib.sha256(key.encode(errors="surrogateescape")).digest()
