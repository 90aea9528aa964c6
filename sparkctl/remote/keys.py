"""Host keys and the user's own keys, read as leniently as OpenSSH reads them."""

import base64
import contextlib
import hmac
import os
from collections.abc import AsyncIterator
from dataclasses import dataclass, field
from pathlib import Path

import asyncssh

from sparkctl.remote.authorized_keys import append_line
from sparkctl.remote.errors import LoginRefused
from sparkctl.remote.target import SshTarget

UNREADABLE = (OSError, ValueError, asyncssh.Error)


@dataclass(frozen=True)
class KnownKeys:
    hosts: list[asyncssh.SSHKey]
    authorities: list[asyncssh.SSHKey]
    revoked: list[asyncssh.SSHKey]
    on_port_22: list[asyncssh.SSHKey]
    """`ssh` takes these on another port too, and does not mind if that port has a key of its own."""


def known_name(target: SshTarget) -> str:
    return target.host_key_alias or (target.host if target.port == 22 else f"[{target.host}]:{target.port}")


def known_keys(target: SshTarget) -> KnownKeys:
    known = asyncssh.SSHKnownHosts()
    for file in target.known_hosts_files:
        with contextlib.suppress(OSError):
            for line in file.read_text(errors="replace").splitlines():
                with contextlib.suppress(ValueError):
                    known.load(line)
    hosts, authorities, revoked, *_ = known.match(known_name(target).lower(), "", None)
    if hosts or target.host_key_alias or target.port == 22:
        return KnownKeys(list(hosts), list(authorities), list(revoked), [])
    usual, more_authorities, more_revoked, *_ = known.match(target.host.lower(), "", None)
    return KnownKeys([], [*authorities, *more_authorities], [*revoked, *more_revoked], list(usual))


def remember(target: SshTarget, key: asyncssh.SSHKey) -> None:
    name = known_name(target).lower()
    if target.hashes_names:
        salt = os.urandom(20)
        parts = (salt, hmac.digest(salt, name.encode(), "sha1"))
        name = "|".join(["|1", *(base64.b64encode(part).decode() for part in parts)])
    for file in target.known_hosts_files[:1]:
        try:
            append_line(file, f"{name} {key.export_public_key().decode().strip()}")
        except OSError as error:
            raise LoginRefused(f"cannot add its host key to {file}: {error.strerror}") from error


@dataclass(frozen=True)
class Identity:
    pair: asyncssh.SSHKeyPair
    file: Path | None
    """None for a key that only an agent holds."""


@dataclass
class Identities:
    usable: list[Identity] = field(default_factory=list)
    locked: list[Path] = field(default_factory=list)
    """Keys that need a passphrase."""


@contextlib.asynccontextmanager
async def identities(target: SshTarget, own_key: Path) -> AsyncIterator[Identities]:
    """Yield the keys to offer, the configured ones first, because a server hangs up after a few wrong ones."""
    found = Identities()
    certificates = [str(file) for file in target.certificate_files if file.exists()]
    wanted = set()
    for file in dict.fromkeys((*target.identity_files, own_key)):
        for public in (file, Path(f"{file}.pub")):
            with contextlib.suppress(*UNREADABLE):
                wanted.add(asyncssh.read_public_key(public).public_data)
        try:
            pairs = asyncssh.load_keypairs([str(file)], None, certificates)
        except UNREADABLE:
            found.locked += [file] if os.path.isfile(file) and file.suffix != ".pub" else []
        else:
            # The file of a hardware key cannot sign by itself.
            found.usable += [Identity(pair, file) for pair in pairs if not pair.algorithm.startswith(b"sk-")]
    async with contextlib.AsyncExitStack() as stack:
        offered: list[asyncssh.SSHKeyPair] = []
        with contextlib.suppress(*UNREADABLE):
            if target.agent:
                agent = await stack.enter_async_context(asyncssh.connect_agent(target.agent))
                offered = list(await agent.get_keys())
        on_disk = {identity.pair.public_data for identity in found.usable}
        for pair in sorted(offered, key=lambda pair: pair.key_public_data not in wanted):
            is_allowed = pair.key_public_data in wanted or not target.identities_only
            if is_allowed and pair.public_data not in on_disk:
                found.usable.append(Identity(pair, None))
        for identity in found.usable:
            _name_as_openssh_does(identity.pair)
        yield found


def _name_as_openssh_does(pair: asyncssh.SSHKeyPair) -> None:
    """Offer an RSA certificate under its SHA-2 name. asyncssh starts with SHA-1, which wastes one try."""
    if pair.algorithm == b"ssh-rsa-cert-v01@openssh.com":
        pair.algorithm, pair.sig_algorithms = b"rsa-sha2-512-cert-v01@openssh.com", (b"rsa-sha2-512",)
