"""The archive on disk."""

import io
import os
import tarfile
import time
import zlib
from collections.abc import Mapping
from pathlib import Path

from sparkctl.errors import ConfigError, SparkctlError
from sparkctl.text import decode_text

FACTS = "facts.json"
FOLDER = "sparkctl-evidence"
MAX_FACTS_BYTES = 32 * 2**20
MAX_UNPACKED_BYTES = 512 * 2**20
ELSEWHERE = "name another place with --output"


def write(path: Path, files: Mapping[str, str]) -> None:
    """For its owner alone, and never over another file."""
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w:gz", compresslevel=6) as archive:
        for name, text in files.items():
            data = text.removesuffix("\n").encode(errors="backslashreplace") + b"\n"
            member = tarfile.TarInfo(f"{FOLDER}/{name}")
            member.size, member.mtime = len(data), int(time.time())
            archive.addfile(member, io.BytesIO(data))
    try:
        descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
    except OSError as error:
        raise ConfigError(f"cannot write {path}: {error.strerror}; {ELSEWHERE}") from error
    try:
        with open(descriptor, "wb") as file:
            file.write(packed.getvalue())
    except OSError as error:
        path.unlink()
        raise SparkctlError(f"cannot write {path}: {error.strerror}; {ELSEWHERE}") from error


def read_facts(path: Path) -> str:
    """From an archive, the folder that it unpacks to, or the file itself. Nothing is unpacked to disk."""
    path = path / FACTS if path.is_dir() else path
    try:
        if tarfile.is_tarfile(path):
            data = _member(path)
        else:
            with path.open("rb") as file:
                data = file.read(MAX_FACTS_BYTES + 1)
    except (OSError, EOFError, tarfile.TarError, zlib.error) as error:
        raise ConfigError(f"cannot read {path}: {getattr(error, 'strerror', None) or error}") from error
    if len(data) > MAX_FACTS_BYTES:
        raise ConfigError(f"cannot read {path}: its facts are larger than 32 MiB")
    return decode_text(data, str(path))


def _member(path: Path) -> bytes:
    with tarfile.open(path) as archive:
        for member in archive:
            if member.isfile() and Path(member.name).name == FACTS and (file := archive.extractfile(member)):
                return file.read(MAX_FACTS_BYTES + 1)
            if member.offset_data + member.size > MAX_UNPACKED_BYTES:
                break
    raise ConfigError(f"{path} holds no {FACTS}, so `sparkctl collect` did not make it")
