"""Reads secrets from their files on the controller, at the moment that they are needed."""

import hashlib
import re
from collections.abc import Iterable
from pathlib import Path

from sparkctl.errors import ConfigError
from sparkctl.plan.release import PlacedWorkload
from sparkctl.text import INVISIBLE, decode_text

MAX_BYTES = 64 * 1024


def secrets_of(placed: PlacedWorkload, rank: int) -> dict[str, str]:
    return {name: read_secret(placed.name, file) for name, file in placed.secret_files(rank).items()}


def digest(placed: PlacedWorkload) -> str:
    """Hash a secret, so that a changed key relaunches the workload without the key being stored."""
    secrets = [secrets_of(placed, rank) for rank in range(len(placed.nodes))]
    return hashlib.sha256(f"sparkctl {secrets}".encode()).hexdigest()[:16] if any(secrets) else ""


def unreadable(workloads: Iterable[PlacedWorkload]) -> dict[str, str]:
    """Say, by workload, why its secrets cannot be read."""
    problems = {}
    for placed in workloads:
        try:
            digest(placed)
        except ConfigError as error:
            problems[placed.name] = str(error)
    return problems


def read_url(owner: str, file: str) -> str:
    if not re.fullmatch(r"https?://\S+", url := read_secret(owner, file)):
        raise ConfigError(f"{owner}'s file {file} must hold one URL that begins with http:// or https://")
    return url


def read_secret(owner: str, file: str) -> str:
    try:
        with Path(file).open("rb") as opened:
            data = opened.read(MAX_BYTES + 1)
    except OSError as error:
        raise ConfigError(f"cannot read {owner}'s secret {file}: {error.strerror}") from error
    secret = decode_text(data, file).strip().strip(INVISIBLE).strip()
    # To Flare an empty key file means that no key is needed.
    if not secret or "\0" in secret or len(data) > MAX_BYTES:
        raise ConfigError(f"{owner}'s secret {file} must hold text, and at most 64 KiB of it")
    return secret
