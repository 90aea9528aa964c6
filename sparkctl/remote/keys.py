"""Host keys and the user's own keys, read as leniently as OpenSSH reads them."""

import contextlib
from collections.abc import AsyncIterator
from dataclasses import dataclass, field
from pathlib import Path

import asyncssh

from sparkctl.remote.target import Target

UNREADABLE = (OSError, ValueError, asyncssh.Error)


@dataclass(frozen=True)
class KnownKeys:
    hosts: list[asyncssh.SSHKey]
    authorities: list[asyncssh.SSHKey]
    revoked: list[asyncssh.SSHKey]


def known_name(target: Target) -> str:
    return target.host_key_alias or (target.host if target.port == 22 else f"[{target.host}]:{target.port}")


def known_keys(target: Target) -> KnownKeys:
    known = asyncssh.SSHKnownHosts()
    for file in target.known_hosts_files:
        with contextlib.suppress(OSError):
            for line in file.read_text(errors="replace").splitlines():
                with contextlib.suppress(ValueError):
                    known.load(line)
    hosts, authorities, revoked, *_ = known.match(known_name(target).lower(), "", None)
    return KnownKeys(list(hosts), list(authorities), list(revoked))


def remember(target: Target, key: asyncssh.SSHKey) -> None:
    for file in target.known_hosts_files[:1]:
        file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        unfinished = file.exists() and file.read_bytes()[-1:] not in (b"", b"\n")
        with file.open("a") as known_hosts:
            known_hosts.write(
                f"{chr(10) * unfinished}{known_name(target)} {key.export_public_key().decode()}"
            )


@dataclass
class Identities:
    keys: list[asyncssh.SSHKeyPair] = field(default_factory=list)
    from_agent: list[asyncssh.SSHKeyPair] = field(default_factory=list)
    locked: list[Path] = field(default_factory=list)
    """Keys that need a passphrase."""


@contextlib.asynccontextmanager
async def identities(target: Target, own_key: Path) -> AsyncIterator[Identities]:
    """The configured keys first, because a server hangs up after a few wrong ones."""
    found = Identities()
    certificates = [str(file) for file in target.certificate_files if file.exists()]
    wanted = set()
    for file in filter(Path.is_file, (*target.identity_files, own_key)):
        for public in (file, Path(f"{file}.pub")):
            with contextlib.suppress(*UNREADABLE):
                wanted.add(asyncssh.read_public_key(public).public_data)
        try:
            found.keys += asyncssh.load_keypairs([str(file)], None, certificates)
        except UNREADABLE:
            found.locked += [] if file.suffix == ".pub" else [file]
    async with contextlib.AsyncExitStack() as stack:
        offered: list[asyncssh.SSHKeyPair] = []
        with contextlib.suppress(*UNREADABLE):
            if target.agent:
                agent = await stack.enter_async_context(asyncssh.connect_agent(target.agent))
                offered = list(await agent.get_keys())
        on_disk = {key.public_data for key in found.keys}
        offered = [key for key in offered if key.public_data not in on_disk]
        found.from_agent = [key for key in offered if key.key_public_data in wanted]
        found.from_agent += (
            [] if target.identities_only else [k for k in offered if k not in found.from_agent]
        )
        yield found
