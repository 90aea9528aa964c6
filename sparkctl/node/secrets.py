"""A rank's secrets: 0600 files in its folder for as long as it runs."""

import os

from sparkctl.node import logfile
from sparkctl.node.files import StrPath
from sparkctl.node.masking import masked
from sparkctl.wire import SECRET

MASK = b"<secret>"


def deliver(folder: StrPath, secrets: dict[str, str]) -> None:
    for name, value in secrets.items():
        os.makedirs(f"{folder}/secrets", mode=0o700, exist_ok=True)
        descriptor = os.open(f"{folder}/secrets/{name}", os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600)
        with open(descriptor, "w", encoding="utf-8") as file:
            file.write(value)


def reveal(folder: StrPath, text: str) -> str:
    if not text.startswith(SECRET):
        return text
    with open(f"{folder}/secrets/{text.removeprefix(SECRET)}", encoding="utf-8") as file:
        return file.read()


def values(folder: StrPath) -> list[bytes]:
    """Return the secrets line by line and longest first, as a log would show them."""
    try:
        texts = [reveal(folder, SECRET + name) for name in os.listdir(f"{folder}/secrets")]
    except OSError:
        return []
    lines = {line.strip().encode() for text in texts for line in text.splitlines()}
    return sorted(lines - {b""}, key=len, reverse=True)


def mask(text: bytes, secrets: list[bytes]) -> bytes:
    for secret in secrets:
        text = masked(text, secret, MASK)
    return text


def withdraw(folder: StrPath) -> None:
    """Mask the log for good, and then remove the secrets. Engines print their keys."""
    if not (secrets := values(folder)):
        return
    with open(f"{folder}/log.new", "wb") as new:
        new.writelines(mask(piece, secrets) for piece in logfile.pieces(f"{folder}/log"))
    os.replace(f"{folder}/log.new", f"{folder}/log")
    for name in os.listdir(f"{folder}/secrets"):
        os.unlink(f"{folder}/secrets/{name}")
