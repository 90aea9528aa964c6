"""Says whether a node's firewall stands between the ranks, and how to open it."""

import ipaddress
from collections.abc import Collection, Iterable

from sparkctl.roce.rails import rails_of, wired
from sparkctl.wire.facts import Facts
from sparkctl.wire.system import Blocked
from sparkctl.wording import counted

# Where preflight tries TCP. It is above the range from which Linux gives ranks their random ports.
SPARE_PORT = 61913


def suspect(facts: Facts, port: int, since: float = 0.0) -> tuple[str, str] | None:
    """Give a cause and a remedy for ranks that never met at `port`, if this node's firewall may be why.

    Ranks also listen on random ports, where only what was logged from `since` on can have been theirs.
    """
    if not facts.system:
        return None
    rails = {rail.interface: rail.subnet for rail in rails_of(facts)}
    blocked = [
        one
        for one in facts.system.kernel_log.blocked
        if one.port == port or ((one.time or 0) >= since and _is_in(one.source, rails.get(one.interface)))
        if one.port != SPARE_PORT
    ]
    if blocked:
        last = max(blocked, key=lambda one: (one.port == port, one.time or 0))
        return dropped(last, last.source), remedy(facts, last.firewall, [last.interface], [last.source])
    if name := facts.system.firewall:
        cause = f"the firewall {name} is on there, and may keep the other ranks from port {port}"
        return cause, remedy(facts, name, rails or [wired(facts)[0]], ())
    return None


def dropped(blocked: Blocked, sender: str) -> str:
    return (
        f"the firewall {blocked.firewall} turned away {counted(blocked.count, 'connection')} from {sender} "
        f"to port {blocked.port} on {blocked.interface}"
    )


def remedy(facts: Facts, firewall: str | None, interfaces: Iterable[str], peers: Collection[str]) -> str:
    """Advise opening whole interfaces, as ranks use random ports too. A shared network opens only to `peers`."""
    rails = dict.fromkeys(rail.interface for rail in rails_of(facts))
    shared = [name for name in dict.fromkeys(interfaces) if name not in rails]
    rules: list[tuple[str, str | None]] = [(name, None) for name in rails if set(interfaces) & set(rails)]
    sources: list[str | None] = [*peers] or [None]
    rules += [(name, peer) for name in shared for peer in sources]
    commands = [_command(firewall, interface, peer) for interface, peer in rules]
    commands += ["sudo firewall-cmd --reload"] * (firewall == "firewalld")
    run = f"run `{' && '.join(commands)}` there"
    if firewall:
        return run
    return f"find the rule with `sudo nft list ruleset`; to let them in until a reboot, {run}"


def _command(firewall: str | None, interface: str, peer: str | None) -> str:
    if firewall == "ufw":
        return f"sudo ufw allow in on {interface}" + (f" from {peer}" if peer else "")
    if firewall == "firewalld":
        what = f"--add-source={peer}" if peer else f"--change-interface={interface}"
        return f"sudo firewall-cmd --permanent --zone=trusted {what}"
    return f"sudo iptables -I INPUT -i {interface}{f' -s {peer}' if peer else ''} -j ACCEPT"


def _is_in(address: str, subnet: ipaddress.IPv4Network | None) -> bool:
    try:
        return subnet is not None and ipaddress.ip_address(address) in subnet
    except ValueError:
        return False
