"""One SSH login, with a verified host key, and a line of its own for each way in which it fails."""

import asyncio
import os
import socket
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import asyncssh

from sparkctl.remote import keys
from sparkctl.remote.errors import LoginRefused, Unreachable
from sparkctl.remote.target import Target, resolve

LOGIN_DEADLINE = 10.0
KEEPALIVE_EVERY = 5
KEEPALIVES_MISSED = 3
MOST_JUMPS = 8


@dataclass
class Access:
    """What a login needs beyond its destination."""

    own_key: Path
    """The daemon's key, which `setup` makes for owners whose keys live only in an agent."""
    ssh_config: str | None = None
    agent_socket: str | None = None
    confirm: Callable[[Target, asyncssh.SSHKey], bool] | None = None
    """Asks a person about an unknown host key."""


class UnknownHostKey(LoginRefused):
    def __init__(self, target: Target, key: asyncssh.SSHKey) -> None:
        super().__init__(
            f"the host key of {keys.known_name(target)} ({key.get_fingerprint()}) is not known; "
            "check it and accept it by logging in once with `ssh`"
        )
        self.target, self.key = target, key


class _Client(asyncssh.SSHClient):
    def __init__(
        self, target: Target, known: keys.KnownKeys, jump: asyncssh.SSHClientConnection | None
    ) -> None:
        self.accepts = target.accepts_new_keys and not known.hosts
        self.jump = jump
        self.stranger: asyncssh.SSHKey | None = None
        self.connected = False
        self.banner = ""

    def connection_made(self, conn: asyncssh.SSHClientConnection) -> None:
        self.connected = True

    def connection_lost(self, exc: Exception | None) -> None:
        if self.jump:
            self.jump.close()

    def auth_banner_received(self, msg: str, lang: str) -> None:
        self.banner = " ".join(msg.split())[:300]

    def validate_host_public_key(self, host: str, addr: str, port: int, key: asyncssh.SSHKey) -> bool:
        self.stranger = key
        return self.accepts


async def connect(destination: str, access: Access) -> asyncssh.SSHClientConnection:
    for _ in range(MOST_JUMPS):
        try:
            return await _through_jumps(destination, access, None, 0)
        except UnknownHostKey as unknown:
            # Asked between logins, so that a person's time does not count against the deadline.
            if not access.confirm or not access.confirm(unknown.target, unknown.key):
                raise
            keys.remember(unknown.target, unknown.key)
    raise Unreachable("the accepted host key was not kept; check UserKnownHostsFile")


async def _through_jumps(
    destination: str, access: Access, earlier: tuple[str, ...] | None, depth: int
) -> asyncssh.SSHClientConnection:
    target = await resolve(destination, access.ssh_config, access.agent_socket)
    jumps = earlier or target.jumps
    if depth > MOST_JUMPS:
        raise Unreachable(f"ProxyJump goes through more than {MOST_JUMPS} hosts, or in a circle")
    jump = await _through_jumps(jumps[-1], access, jumps[:-1], depth + 1) if jumps else None
    try:
        return await _log_in(target, access, jump)
    except BaseException:
        if jump:
            jump.close()
        raise


async def _log_in(
    target: Target, access: Access, jump: asyncssh.SSHClientConnection | None
) -> asyncssh.SSHClientConnection:
    known = keys.known_keys(target)
    client = _Client(target, known, jump)
    identities = keys.Identities()
    try:
        async with asyncio.timeout(LOGIN_DEADLINE), keys.identities(target, access.own_key) as identities:
            connection, _ = await asyncssh.create_connection(
                lambda: client,
                target.host,
                target.port,
                username=target.user,
                config=None,
                known_hosts=(known.hosts, known.authorities, known.revoked),
                client_keys=identities.keys + identities.from_agent or None,
                agent_path=None,
                password_auth=False,
                kbdint_auth=False,
                gss_host=None,
                x509_trusted_certs=None,
                tunnel=jump,
                proxy_command=["/bin/sh", "-c", target.proxy_command] if target.proxy_command else None,
                keepalive_interval=KEEPALIVE_EVERY,
                keepalive_count_max=KEEPALIVES_MISSED,
            )
    except (OSError, asyncssh.Error, UnicodeError) as error:
        raise _explain(error, target, client, known, identities) from error
    if client.stranger:
        keys.remember(target, client.stranger)
    return connection


def _explain(
    error: Exception, target: Target, client: _Client, known: keys.KnownKeys, identities: keys.Identities
) -> Unreachable:
    if isinstance(error, asyncssh.HostKeyNotVerifiable) and client.stranger and not known.hosts:
        return UnknownHostKey(target, client.stranger)
    if isinstance(error, asyncssh.HostKeyNotVerifiable) or "matching host key" in str(error):
        name = keys.known_name(target)
        return LoginRefused(
            f"the host key of {name} has changed or is revoked; if the node was reinstalled, "
            f"run `ssh-keygen -R '{name}'` and log in once with `ssh`"
        )
    if isinstance(error, asyncssh.PermissionDenied) or "authentication failures" in str(error):
        count = len(identities.keys + identities.from_agent)
        hint = f"{identities.locked[0]} needs a passphrase, so `ssh-add` it" if identities.locked else None
        return LoginRefused(
            f"{target} refused the login ({count} key(s) offered); {hint or 'use `ssh-copy-id`'}"
        )
    if isinstance(error, socket.gaierror | UnicodeError):
        return Unreachable(f'the name "{target.host}" does not resolve; try its IP address, or a Host entry')
    if isinstance(error, TimeoutError):
        if client.banner:
            return Unreachable(f"{target} did not finish the login in {LOGIN_DEADLINE:g}s: {client.banner}")
        state = (
            "accepts the connection, but SSH is silent: it looks frozen" if client.connected else "is silent"
        )
        return Unreachable(f"{target.host} {state} (waited {LOGIN_DEADLINE:g}s)")
    reason = os.strerror(error.errno) if isinstance(error, OSError) and error.errno else str(error)
    return Unreachable(f"cannot connect to {target}: {reason}")
