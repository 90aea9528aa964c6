"""Stand-ins for sudo, last and ping. Nothing runs as root, and no packet is sent."""

import sys
from pathlib import Path

from .hardware import Hardware
from .state import INTERFACES, MANAGEMENT_INTERFACE, State, live_addresses, ports, subnet

HEADER_BYTES = 28
VM_VALUES = {"drop_caches": range(1, 4), "compact_memory": range(1, 2), "min_free_kbytes": range(2**31)}


def sudo(hardware: Hardware, words: list[str]) -> int:
    if words[:1] != ["-n"]:
        return _fail("sudo: a terminal is required to read the password")
    if "no-sudo" in hardware.read()["faults"]:
        return _fail("sudo: a password is required")
    command = words[2:] if words[1:2] == ["--"] else words[1:]
    if command in (["true"], ["/usr/bin/true"]):
        return 0
    if command[:1] in (["systemctl"], ["nvidia-smi"]):
        from . import nvidia_smi, systemctl

        tool = systemctl if command[0] == "systemctl" else nvidia_smi
        return int(tool.main(hardware, command[1:], as_root=True))
    writable = [(hardware.root / "proc/sys/vm" / name).resolve() for name in VM_VALUES]
    if len(command) != 2 or command[0] not in ("tee", "/usr/bin/tee"):
        return _fail(f"sudo: a simulated Spark does not run this: {' '.join(command)}")
    target = Path(command[1]).resolve()
    if target not in writable:
        return _fail(f"sudo: a simulated Spark does not write to {command[1]}")
    value = sys.stdin.read()
    sys.stdout.write(value)
    if not value:
        return 0
    if not value.strip().isdecimal() or int(value) not in VM_VALUES[target.name]:
        return _fail(f"tee: {command[1]}: Invalid argument")
    with hardware.edit():  # under the lock, so that a tick cannot take half of the write
        target.write_text(value)
    hardware.tick()
    return 0


def last(hardware: Hardware, words: list[str]) -> int:
    """The boots and shutdowns, newest first, without their times."""
    lines = ["reboot   system boot"]
    for boot in hardware.record("boot"):
        lines += ["shutdown system down"] * boot["clean"] + ["reboot   system boot"]
    print(*lines[::-1][: int(words[words.index("-n") + 1]) if "-n" in words else None], sep="\n")
    return 0


def ping(hardware: Hardware, words: list[str]) -> int:
    from getopt import GetoptError, gnu_getopt

    try:
        pairs, (address,) = gnu_getopt(words, "c:W:w:M:s:I:qn4")
        options = dict(pairs)
        size = int(options.get("-s", 56))
    except (GetoptError, ValueError):
        return _fail("ping: usage error: Destination address required", 2)
    state = hardware.read()
    code, message = _send(state, address, options.get("-I"), size, options.get("-M") == "do")
    hardware.note("ping", argv=["ping", *words], address=address, size=size, answered=code == 0)
    if code == 2:
        return _fail(message, code)
    print(f"PING {address} ({address}) {size}({size + HEADER_BYTES}) bytes of data.")
    if message:
        print(message, file=sys.stderr if code else sys.stdout)
    outcome = "0 received, 100% packet loss" if code else "1 received, 0% packet loss"
    print(f"\n--- {address} ping statistics ---\n1 packets transmitted, {outcome}, time 0ms")
    return code


def _send(state: State, address: str, interface: str | None, size: int, whole: bool) -> tuple[int, str]:
    if interface is not None and interface not in _mtus(state):
        return 2, f"ping: SO_BINDTODEVICE {interface}: No such device"
    routes = [name for name, own in live_addresses(state).items() if subnet(own) == subnet(address)]
    if not routes or interface not in (None, routes[0]):
        return 1, ""
    packet, mtu = size + HEADER_BYTES, _mtus(state)[routes[0]]
    if whole and packet > mtu:
        return 1, f"ping: local error: message too long, mtu={mtu}"
    for other in (state, *(Hardware(Path(folder)).read() for folder in state["neighbours"])):
        for name, own in live_addresses(other).items():
            if (
                own == address
                and not _is_cut(state, routes[0])
                and not _is_cut(other, name)
                and min(packet, mtu) <= _mtus(other)[name]
            ):
                return 0, f"{size + 8} bytes from {address}: icmp_seq=1 ttl=64 time=0.2 ms"
    return 1, ""


def _is_cut(state: State, interface: str) -> bool:
    return any(INTERFACES[hca] == interface for hca in state["faults"].get("rail-cut", ()))


def _mtus(state: State) -> dict[str, int]:
    return {MANAGEMENT_INTERFACE: 1500} | {port["interface"]: port["mtu"] for port in ports(state)}


def _fail(message: str, code: int = 1) -> int:
    print(message, file=sys.stderr)
    return code
