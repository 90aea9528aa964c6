"""The daemon's own SSH key, for owners whose keys end with their login."""

import os
import socket

import asyncssh

from sparkctl.errors import SparkctlError
from sparkctl.home import Home


def public_key(home: Home) -> str | None:
    """Return the base64 text of the daemon's public key, if it has one."""
    return _public(home).split()[1] if home.daemon_key.exists() else None


def authorized_line(home: Home) -> str:
    """Makes the key if there is none. Forwarding stays allowed, since one node may be another's jump host."""
    if not home.daemon_key.exists():
        home.make_state()
        key = asyncssh.generate_private_key("ssh-ed25519", f"sparkctl@{socket.gethostname()}")
        with open(home.daemon_key, "xb", opener=lambda path, flags: os.open(path, flags, 0o600)) as file:
            file.write(key.export_private_key())
    return f"restrict,port-forwarding {_public(home)}"


def _public(home: Home) -> str:
    try:
        return asyncssh.read_private_key(home.daemon_key).export_public_key().decode().strip()
    except (OSError, ValueError) as error:
        raise SparkctlError(f"cannot read {home.daemon_key}: {error}; delete it to get a new key") from error
