"""Adds and removes the clients' keys. Every other line of the file stays as it is."""

import contextlib
import os
import re
import secrets
import shlex
from collections.abc import Iterator

from sparkctl.errors import ConfigError, suggest
from sparkctl.gateway.keys import entry_in, lines_of
from sparkctl.home import Home
from sparkctl.node import files

_NAME = re.compile(r"\w([\w .@-]{0,62}\w)?")


def add_key(home: Home, file: str, name: str) -> str:
    if not _NAME.fullmatch(name):
        raise ConfigError(f'"{name}" cannot name a key; use up to 64 letters, digits, spaces and . @ - _')
    key = secrets.token_hex(32)
    with _editing(home, file) as lines:
        if name in _names(file, lines):
            raise ConfigError(
                f"{name} has a key already; to replace it, first run `sparkctl "
                f"gateway keys remove {shlex.quote(name)}`"
            )
        lines.append(f"{name}: {key}")
    return key


def remove_key(home: Home, file: str, name: str) -> bool:
    """Return whether any key is left."""
    with _editing(home, file) as lines:
        if name not in (names := _names(file, lines)):
            raise ConfigError(f'{file} has no key named "{name}"; {suggest(name, filter(None, names))}')
        lines[:] = [line for line, own in zip(lines, names, strict=True) if own != name]
        return any(entry_in(line, file) for line in lines)


def key_names(file: str) -> list[str | None]:
    """Name each key, or give None for one without a name."""
    entries = (entry_in(line, f"{file}:{number}") for number, line in enumerate(_read(file), 1))
    return [entry[1] for entry in entries if entry]


def _names(file: str, lines: list[str]) -> list[str | None]:
    entries = (entry_in(line, f"{file}:{number}") for number, line in enumerate(lines, 1))
    return [entry[1] if entry else None for entry in entries]


def _read(file: str) -> list[str]:
    return "\n".join(lines_of(file)).rstrip("\n").splitlines() if os.path.exists(file) else []


@contextlib.contextmanager
def _editing(home: Home, file: str) -> Iterator[list[str]]:
    try:
        home.make_state()
        with files.locked(home.state / "keys.lock"):
            yield (lines := _read(file))
            text = "".join(f"{line}\n" for line in lines)
            files.write_atomically(os.path.realpath(file), text.encode(), mode=0o600)
    except OSError as error:
        raise ConfigError(f"cannot write the key file {file}: {error.strerror}") from error
