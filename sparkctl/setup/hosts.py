"""From the hosts that `init` was given to nodes with names."""

import asyncio
import contextlib
import getpass
import ipaddress
import itertools
import re
import socket
from collections.abc import Sequence

from pydantic import ValidationError

from sparkctl.config.cluster import LOCAL, MAX_NODES, Node
from sparkctl.config.destination import host_of
from sparkctl.errors import ConfigError
from sparkctl.remote import target
from sparkctl.remote.errors import Unreachable
from sparkctl.remote.ssh import Access
from sparkctl.tasks import together


def nodes_for(hosts: Sequence[str], access: Access, known: Sequence[Node] = ()) -> list[Node]:
    """Return the known nodes, and one for each new host. That is named as it was typed, until it can be asked."""
    hosts = [host for host in hosts if not any(host in (node.name, node.destination) for node in known)]
    if (count := len(known) + len(hosts)) > MAX_NODES:
        raise ConfigError(f"a cluster has up to {MAX_NODES} nodes, not {count}")
    for position, host in enumerate(hosts):
        if host in hosts[:position]:
            raise ConfigError(f'"{host}" is given twice')
        try:
            Node(name="any", ssh=host)
        except ValidationError:
            forms = "an alias, user@host or ssh://user@host:port"
            raise ConfigError(f'"{host}" is not a host; give {forms}') from None

    async def node_for(host: str) -> Node:
        return Node.model_construct(name=host, ssh=LOCAL if await _is_own_login(host, access) else host)

    return [*known, *asyncio.run(together(map(node_for, hosts)))]


def names_for(hosts: Sequence[str], hostnames: Sequence[str], taken: Sequence[str] = ()) -> list[str]:
    """Name each node by the short name that was typed, or for an address by its own. Clashes get longer names."""
    typed = [host_of(host) for host in hosts]
    short = [
        (own if _is_address(name) or name in (LOCAL, "localhost") else name).partition(".")[0]
        for name, own in zip(typed, hostnames, strict=True)
    ]
    for choice in (short, typed):
        names = [re.sub(r"[^A-Za-z0-9_.-]", "-", name).strip("-_.")[:63] for name in choice]
        if all(names) and len({*names, *taken}) == len(names) + len(taken):
            return names
    numbered = (f"spark-{number}" for number in itertools.count(len(taken) + 1))
    return list(itertools.islice((name for name in numbered if name not in taken), len(hosts)))


async def _is_own_login(host: str, access: Access) -> bool:
    """Tell whether a host is this user on this machine, without a login: it often has no key for itself."""
    if host == LOCAL:
        return True
    with contextlib.suppress(Unreachable, OSError, ValueError):
        to = await target.resolve(host, access.ssh_config, None)
        # Another port of this machine is most likely a tunnel.
        if to.port != 22 or to.jumps or to.proxy_command or to.user != getpass.getuser():
            return False
        async with asyncio.timeout(target.DEADLINE):
            found = await asyncio.get_running_loop().getaddrinfo(to.host, to.port, type=socket.SOCK_DGRAM)
        for family, kind, _, _, address in found:
            # Connecting sends nothing; it only has the kernel choose the address that it would send from.
            with contextlib.suppress(OSError), socket.socket(family, kind) as probe:
                probe.connect(address)
                source = probe.getsockname()[0]
                if source == address[0] or ipaddress.ip_address(source).is_loopback:
                    return True
    return False


def _is_address(name: str) -> bool:
    return ":" in name or bool(re.fullmatch(r"[\d.]+", name))
