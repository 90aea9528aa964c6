"""Whether a workload's ports are free, so that no older server's answer is taken for its own."""

import ipaddress
from collections.abc import Iterator

from sparkctl.checks.input import CheckInput, Result
from sparkctl.plan.ranks import ANY_ADDRESS
from sparkctl.roce.rails import own_addresses


def check_port(inputs: CheckInput) -> Iterator[Result]:
    for placed, rank, node, facts in inputs.ranks(inputs.starting):
        ports = placed.ports_of(rank)
        addresses = own_addresses(facts) | set(ANY_ADDRESS) | {"::1"}
        if _cannot_bind(placed.settings.host, addresses) and not placed.is_worker(rank) and facts.interfaces:
            yield Result(
                node,
                "fail",
                f"{placed.settings.host} is not one of this node's addresses",
                f"correct {placed.name}'s `host`, or remove it",
            )
        elif ports and facts.listeners is None:
            yield Result(node, "unknown", "the list of ports in use could not be read")
        elif taken := [
            listener
            for listener in facts.listeners or ()
            if listener.port in ports
            and listener.address in addresses
            and listener.rank not in inputs.leaving
        ]:
            for listener in taken:
                key = "port" if listener.port == placed.port else "rendezvous_port"
                holder = f"{listener.name} (pid {listener.pid})" if listener.pid else "another user's process"
                if listener.pid is None and listener.port in inputs.leaving_ports.get(node, ()):
                    # A container's sockets belong to root, so only its ports tell whose they are.
                    yield Result(
                        node, "ok", f"port {listener.port} will be free once the workload that has it stops"
                    )
                else:
                    message = f"{placed.name} needs port {listener.port}, on which {holder} listens"
                    yield Result(
                        node, "fail", message, f"stop that program, or give {placed.name} another `{key}`"
                    )
        elif ports:
            yield Result(node, "ok", f"{', '.join(map(str, ports))} free for {placed.name}")


def _cannot_bind(host: str | None, addresses: set[str]) -> bool:
    if host in (None, "localhost", *addresses):
        return False
    address = ipaddress.ip_address(host or "")
    return address.version == 4 and not address.is_loopback
