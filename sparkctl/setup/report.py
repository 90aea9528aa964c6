"""What `init` found, as a document and in words."""

from collections.abc import Iterator, Sequence
from typing import Any

from sparkctl.roce.rails import is_second_twin
from sparkctl.setup.discovery import DiscoveredNode
from sparkctl.units import GIB, show_size


def document_of(one: DiscoveredNode) -> dict[str, Any]:
    facts, inventory = one.facts, one.inventory
    return {
        "name": one.node.name,
        "ssh": one.node.destination,
        "user": one.account.user,
        "gpu": facts.gpu.name,
        "driver": facts.driver,
        "kernel": facts.kernel,
        "memory_total": facts.memory and facts.memory.total,
        "memory_available": facts.memory and facts.memory.available,
        "rails": [
            {"hca": rail.hca, "address": rail.address, "mtu": rail.mtu, "cabled_to": _answering(peers)}
            for rail, peers in one.peers.items()
        ],
        "docker": inventory.docker_problem is None,
        "sudo": "helper" if one.account.sudo != "full" and one.account.may_run_helper else one.account.sudo,
        "linger": one.account.lingers,
        "needs_agent": one.needs_agent,
        "gpu_users": [
            {"pid": p.pid, "name": p.name, "memory": p.memory, "service": inventory.services.get(str(p.pid))}
            for p in facts.gpu.processes or ()
        ],
        "programs": inventory.programs,
        "images": inventory.images,
        "models": [model.name for model in inventory.models],
    }


def rows_of(one: DiscoveredNode) -> Iterator[tuple[str, str]]:
    facts, inventory, memory, gpu = one.facts, one.inventory, one.facts.memory, one.facts.gpu
    yield "GPU", f"unknown: {gpu.error}" if gpu.error else f"{gpu.name}, driver {facts.driver}"
    sizes = memory and f"{show_size(memory.available)} available of {show_size(memory.total)}"
    yield "memory", sizes or "unknown"
    yield from _labelled("rails", list(_rails(one)) or ["none has a cable"])
    yield "Docker", inventory.docker_problem or inventory.docker or "works"
    yield "sudo", _sudo(one)
    if one.needs_agent:
        yield "key", "only in your SSH agent, which ends with your login"
    yield "engines", ", ".join(inventory.programs.values()) or "no native one found"
    unused = "unknown" if facts.gpu.processes is None else "nothing"
    yield from _labelled("on the GPU", list(gpu_users(one)) or [unused])


def gpu_users(one: DiscoveredNode) -> Iterator[str]:
    for process in one.facts.gpu.processes or ():
        service = "a rank of sparkctl" if process.rank else one.inventory.services.get(str(process.pid))
        memory = process.memory or 0
        size = f" holds {show_size(memory)}" if memory >= GIB // 10 else ""
        yield f"{process.name} ({service or f'pid {process.pid}'}){size}"


def _rails(one: DiscoveredNode) -> Iterator[str]:
    for rail, peers in one.peers.items():
        if cabled := _answering(peers):
            far = f"cabled to {', '.join(cabled)}"
        elif peers:
            far = f"no answer from {', '.join(peers)}; check the cable and the MTUs"
        else:
            far = "no other node is on its subnet"
        yield f"{rail.hca} {rail.address}, MTU {rail.mtu}: {far}"
    usable = {rail.hca for rail in one.peers}
    idle = [hca for hca in one.facts.hcas if hca.active and hca.name not in usable]
    for hca in sorted(idle, key=lambda hca: is_second_twin(hca.name)):
        yield f"{hca.name} has a cable, but no IPv4 address"


def _sudo(one: DiscoveredNode) -> str:
    if one.account.sudo == "full":
        return "needs no password"
    if one.account.may_run_helper:
        return "runs the helper without a password"
    return "wants a password" if one.account.sudo == "password" else "not installed"


def _answering(peers: dict[str, bool]) -> list[str]:
    return [name for name in peers if peers[name]]


def _labelled(label: str, lines: Sequence[str]) -> Iterator[tuple[str, str]]:
    return ((label if number == 0 else "", line) for number, line in enumerate(lines))
