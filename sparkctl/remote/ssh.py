"""One SSH login, with a verified host key, and a line of its own for each way in which it fails."""

import asyncio
import errno
import os
import socket
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import asyncssh

from sparkctl.config.cluster import Node
from sparkctl.remote import keys
from sparkctl.remote.errors import LoginRefused, Unreachable
from sparkctl.remote.target import SshTarget, resolve
from sparkctl.wire.ranks import ControllerPlace

LOGIN_DEADLINE = 10.0
KEEPALIVE_INTERVAL = 5
KEEPALIVES_MISSED = 3
MAX_JUMPS = 8


@dataclass
class Access:
    """What a login needs beyond its destination."""

    own_key: Path
    """The daemon's key, which `setup` makes for owners whose keys live only in an agent."""
    ssh_config: str | None = None
    agent_socket: str | None = None
    cluster: str | None = None
    """The daemon's id, by which a node tells its controller's orders from another's."""
    check_machine: Callable[[Node, str], None] | None = None
    """Hears at each login which machine has answered, and raises `Unreachable` if it is not the node's."""
    place: ControllerPlace | None = None


@dataclass(frozen=True)
class Hop:
    """A login that worked."""

    target: SshTarget
    host_key: asyncssh.SSHKey
    identity: keys.Identity | None
    """None where the server asked for no key, as Tailscale's does."""

    @property
    def needs_agent(self) -> bool:
        return self.identity is not None and self.identity.file is None


def route_of(connection: asyncssh.SSHClientConnection | None) -> tuple[Hop, ...]:
    """Return a connection's jump hosts in order, and then its node."""
    return connection.get_extra_info("route", ()) if connection else ()


class UnknownHostKey(LoginRefused):
    """The host key is not known. An attended command may ask the owner, call `keys.remember`, and try again."""

    def __init__(self, target: SshTarget, key: asyncssh.SSHKey) -> None:
        remedy = "check it, and accept it by logging in once with `ssh`"
        if target.refuses_new_keys:
            remedy = "StrictHostKeyChecking is on, so check it and add it to known_hosts yourself"
        name, fingerprint = keys.known_name(target), key.get_fingerprint()
        super().__init__(f"the host key of {name} ({fingerprint}) is not known; {remedy}")
        self.target, self.key = target, key


class _Client(asyncssh.SSHClient):
    def __init__(
        self, target: SshTarget, known: keys.KnownKeys, jump: asyncssh.SSHClientConnection | None
    ) -> None:
        self.accepts = target.accepts_new_keys and not known.hosts
        self.known, self.jump = known, jump
        self.identities = keys.Identities()
        self.offered: list[keys.Identity] = []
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
        if key in self.known.on_port_22:
            return True
        self.stranger = key
        return self.accepts

    def public_key_auth_requested(self) -> asyncssh.SSHKeyPair | None:
        """Offer one key at a time, so that the last one offered is the one that worked."""
        for identity in self.identities.usable[len(self.offered) :]:
            self.offered.append(identity)
            return identity.pair
        return None


async def connect(
    destination: str, access: Access, earlier: tuple[str, ...] = (), depth: int = 0
) -> asyncssh.SSHClientConnection:
    """Log in to a host. `earlier` are the hosts before it in a ProxyJump list, which replace its own."""
    if depth > MAX_JUMPS:
        raise Unreachable(f"ProxyJump goes through more than {MAX_JUMPS} hosts, or in a circle")
    target = await resolve(destination, access.ssh_config, access.agent_socket)
    jumps = earlier or target.jumps
    jump = await connect(jumps[-1], access, jumps[:-1], depth + 1) if jumps else None
    try:
        return await _log_in(target, access, jump)
    except BaseException as error:
        if jump:
            jump.close()
        if depth and isinstance(error, Unreachable):
            error.args = (f"its jump host: {error}",)
        raise


async def _log_in(
    target: SshTarget, access: Access, jump: asyncssh.SSHClientConnection | None
) -> asyncssh.SSHClientConnection:
    known = keys.known_keys(target)
    client = _Client(target, known, jump)
    try:
        async with asyncio.timeout(LOGIN_DEADLINE), keys.identities(target, access.own_key) as identities:
            client.identities = identities
            connection, _ = await asyncssh.create_connection(
                lambda: client,
                target.host,
                target.port,
                family=target.family,
                username=target.user,
                config=None,
                known_hosts=(known.hosts, known.authorities, known.revoked),
                client_keys=None,
                agent_path=None,
                preferred_auth="publickey",
                gss_host=None,
                x509_trusted_certs=None,
                tunnel=jump,
                proxy_command=["/bin/sh", "-c", target.proxy_command] if target.proxy_command else None,
                # asyncssh's first choice sets up four ciphers for each packet.
                encryption_algs="^aes256-gcm@openssh.com",
                keepalive_interval=KEEPALIVE_INTERVAL,
                keepalive_count_max=KEEPALIVES_MISSED,
            )
    except (OSError, asyncssh.Error, ValueError) as error:
        raise _explain(error, target, client) from error
    try:
        if client.stranger:
            keys.remember(target, client.stranger)
    except LoginRefused:
        connection.close()
        raise
    host_key = connection.get_server_host_key()
    assert host_key  # only Kerberos does without one
    hop = Hop(target, host_key, client.offered[-1] if client.offered else None)
    connection.set_extra_info(route=(*route_of(jump), hop))
    return connection


def _explain(error: Exception, target: SshTarget, client: _Client) -> Unreachable:
    if isinstance(error, asyncssh.HostKeyNotVerifiable) and client.stranger and not client.known.hosts:
        return UnknownHostKey(target, client.stranger)
    if isinstance(error, asyncssh.HostKeyNotVerifiable) or "matching host key" in str(error):
        name = keys.known_name(target)
        return LoginRefused(
            f"the host key of {name} has changed or is revoked; if the node was reinstalled, "
            f"run `ssh-keygen -R '{name}'` and log in once with `ssh`"
        )
    if isinstance(error, asyncssh.PermissionDenied) or "authentication failures" in str(error).lower():
        locked, port = client.identities.locked, f"-p {target.port} " if target.port != 22 else ""
        hint = (
            f"{locked[0]} needs a passphrase, so run `ssh-add {locked[0]}`"
            if locked
            else f"run `ssh-copy-id {port}{target.user}@{target.host}`"
        )
        return LoginRefused(f"{target} refused the login ({len(client.offered)} key(s) offered); {hint}")
    if isinstance(error, socket.gaierror | UnicodeError):
        return Unreachable(
            f'the name "{target.host}" does not resolve; use its IP address, '
            "or give it a Host entry in ~/.ssh/config"
        )
    if isinstance(error, TimeoutError):
        if client.banner:
            return Unreachable(f"{target} did not finish the login in {LOGIN_DEADLINE:g}s: {client.banner}")
        if client.offered and client.offered[-1].file is None:
            return Unreachable(f"the SSH agent did not sign within {LOGIN_DEADLINE:g}s; unlock or approve it")
        if client.connected:
            state, hint = (
                "accepts the connection, but SSH is silent: it looks frozen",
                "switch its power off and on",
            )
        else:
            state, hint = "is silent", "check its power and its cable"
        return Unreachable(f"{target.host} {state} (waited {LOGIN_DEADLINE:g}s); {hint}")
    reason = os.strerror(error.errno) if isinstance(error, OSError) and error.errno else str(error)
    way = f" through `{target.proxy_command}`" if target.proxy_command else ""
    return Unreachable(f"cannot connect to {target}{way}: {reason}{local_network_hint(error, sys.platform)}")


def local_network_hint(error: Exception, platform: str) -> str:
    """Point at the Local Network permission of macOS 15, which our process needs and Apple's `ssh` does not."""
    # asyncio folds the errors of a name's several addresses into one text.
    if platform != "darwin" or f"[Errno {errno.EHOSTUNREACH}]" not in str(error):
        return ""
    return (
        "; if `ssh` works, allow your terminal under System Settings, Privacy & Security, Local Network, "
        "and run `sparkctl daemon stop` from it, outside tmux"
    )
