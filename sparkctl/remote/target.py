"""What `ssh` would do for a destination.

OpenSSH itself reads the configuration (`ssh -G`), because asyncssh rejects much that it accepts.
"""

import asyncio
import collections
import getpass
import os
import re
import shutil
import socket
import subprocess
import urllib.parse
from dataclasses import dataclass
from pathlib import Path

import asyncssh.config

from sparkctl.remote.errors import Unreachable

DEADLINE = 5.0
FAMILIES = {"inet": socket.AF_INET, "inet6": socket.AF_INET6}
DEFAULT_KEYS = ("~/.ssh/id_ed25519", "~/.ssh/id_ecdsa", "~/.ssh/id_rsa")
DEFAULT_KNOWN_HOSTS = "~/.ssh/known_hosts"


@dataclass(frozen=True)
class SshTarget:
    host: str
    port: int
    user: str
    identity_files: tuple[Path, ...]
    certificate_files: tuple[Path, ...]
    identities_only: bool
    agent: str | None
    known_hosts_files: tuple[Path, ...]
    """The first is the one that new keys go to."""
    host_key_alias: str | None
    accepts_new_keys: bool
    refuses_new_keys: bool
    """`StrictHostKeyChecking yes`, under which `ssh` does not even ask."""
    hashes_names: bool
    family: int
    jumps: tuple[str, ...]
    proxy_command: str | None

    def __str__(self) -> str:
        return f"{self.user}@{self.host}" + (f":{self.port}" if self.port != 22 else "")


async def resolve(destination: str, ssh_config: str | None, agent_socket: str | None) -> SshTarget:
    read = _ask_openssh if shutil.which("ssh") else _read_without_openssh
    options = await asyncio.to_thread(read, destination, ssh_config)

    def first(name: str) -> str | None:
        return next((value for value in options.get(name, ()) if value != "none"), None)

    host, port, user = options["hostname"][0], options["port"][0], options["user"][0]
    tokens = {"%": "%", "h": host, "p": port, "r": user, "u": getpass.getuser(), "d": str(Path.home())}
    tokens |= {"n": _split(destination)[0], "l": socket.gethostname(), "i": str(os.getuid())}
    tokens |= {"L": socket.gethostname().partition(".")[0], "k": first("hostkeyalias") or tokens["n"]}

    def expand(text: str) -> str:
        return re.sub(r"%(.)", lambda match: tokens.get(match[1], match[0]), text)

    def paths(values: list[str]) -> tuple[Path, ...]:
        expanded = (os.path.expandvars(expand(value)) for value in values if value != "none")
        return tuple(Path(path).expanduser() for path in expanded)

    # Several files share one line, without quotes around those that have spaces.
    lines = options.get("userknownhostsfile", []) + options.get("globalknownhostsfile", [])
    known = [file for line in lines for file in re.split(r" (?=[/~%])", line)]
    agent = options.get("identityagent", ["SSH_AUTH_SOCK"])[0]
    if not re.fullmatch(r"\$?\{?SSH_AUTH_SOCK\}?", agent):
        agent_socket = next(map(str, paths([agent])), None)
    proxy = first("proxycommand")
    return SshTarget(
        host=host,
        port=int(port),
        user=user,
        identity_files=paths(options.get("identityfile", list(DEFAULT_KEYS))),
        certificate_files=paths(options.get("certificatefile", [])),
        identities_only=first("identitiesonly") in ("yes", "true"),
        agent=agent_socket,
        known_hosts_files=paths(known),
        host_key_alias=first("hostkeyalias"),
        accepts_new_keys=first("stricthostkeychecking") in ("accept-new", "false", "no", "off"),
        refuses_new_keys=first("stricthostkeychecking") in ("true", "yes"),
        hashes_names=first("hashknownhosts") in ("true", "yes"),
        family=FAMILIES.get(first("addressfamily") or "", socket.AF_UNSPEC),
        jumps=tuple(_as_destination(hop) for hop in (first("proxyjump") or "").split(",") if hop),
        proxy_command=proxy and expand(proxy),
    )


def _as_destination(hop: str) -> str:
    """Turn a ProxyJump entry into a destination, since `ssh` takes `host:port` only as a URL."""
    hop = re.sub(r"\[([\w.-]+)\]", r"\1", hop)
    return f"ssh://{hop}" if re.search(r":\d+$", hop) and not hop.startswith("ssh://") else hop


def _ask_openssh(destination: str, ssh_config: str | None) -> dict[str, list[str]]:
    argv = ["ssh", "-G", "-T", *(["-F", ssh_config] if ssh_config else []), "--", destination]
    try:
        done = subprocess.run(
            argv, stdin=subprocess.DEVNULL, capture_output=True, text=True, errors="replace", timeout=DEADLINE
        )
    except subprocess.TimeoutExpired:
        raise Unreachable(f"`ssh -G {destination}` did not finish within {DEADLINE:g}s") from None
    if done.returncode:
        raise Unreachable(f"ssh rejects its configuration: {' '.join(done.stderr.split())}")
    options = collections.defaultdict(list)
    for line in done.stdout.splitlines():
        name, _, value = line.partition(" ")
        options[name.lower()].append(value)
    return dict(options)


def _read_without_openssh(destination: str, ssh_config: str | None) -> dict[str, list[str]]:
    host, user, port = _split(destination)
    files = [file for file in [Path(ssh_config or "~/.ssh/config").expanduser()] if file.exists()]
    try:
        config = asyncssh.config.SSHClientConfig.load(
            None, files, False, False, False, getpass.getuser(), user or (), host, port or ()
        )
    except (OSError, ValueError) as error:
        raise Unreachable(f"cannot read the SSH configuration without OpenSSH: {error}") from error
    defaults = {
        "Hostname": host,
        "Port": 22,
        "User": getpass.getuser(),
        "UserKnownHostsFile": DEFAULT_KNOWN_HOSTS,
    }
    options = {}
    for name in (*defaults, "IdentityFile", "IdentitiesOnly", "IdentityAgent", "HostKeyAlias", "ProxyJump"):
        if value := config.get(name, defaults.get(name)):
            values = value if isinstance(value, list) else ["yes" if value is True else value]
            options[name.lower()] = list(map(str, values))
    return options


def _split(destination: str) -> tuple[str, str | None, int | None]:
    if destination.startswith("ssh://"):
        url = urllib.parse.urlsplit(destination)
        return url.hostname or "", url.username, url.port
    user, _, host = destination.rpartition("@")
    return host, user or None, None
