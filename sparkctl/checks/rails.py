"""Whether the rails carry what they should: equal packets, that arrive, at full speed."""

from collections.abc import Iterator

from sparkctl.checks.input import CheckInput, Result
from sparkctl.roce.fabric import plan_fabric
from sparkctl.roce.paths import Hop, hops
from sparkctl.wire.system import PingResult

# A healthy rail carries 92 to 111 Gb/s, one at half its PCIe width about 50, and one plugged in while running 13.
HEALTHY_GIGABITS = 75
HOT_PLUGGED_GIGABITS = (8, 25)


def hops_of(inputs: CheckInput) -> list[Hop]:
    """Those within each group, or among all the hosts."""
    sets = [group.workload.nodes for group in inputs.spanning()] if inputs.groups else [inputs.nodes]
    fabrics = (
        plan_fabric(reached)
        for nodes in sets
        if (reached := [(node, inputs.facts[node.name]) for node in nodes if node.name in inputs.facts])
    )
    found = dict.fromkeys(hop for fabric in fabrics for hop in hops(fabric.links))
    return [hop.ending_at(ping.instead) if (ping := _ping(hop, inputs)) else hop for hop in found]


def is_unanswered(address: str, inputs: CheckInput) -> bool:
    pings = (ping for _, _, system in inputs.inspected() for ping in system.echoes)
    return any(ping.answer == "none" and ping.path.address == address for ping in pings)


def _level(hop: Hop, inputs: CheckInput) -> str:
    return "fail" if inputs.over_roce(hop.node, hop.peer) else "warn"


def _ping(hop: Hop, inputs: CheckInput) -> PingResult | None:
    system = inputs.facts[hop.node].system
    return next((ping for ping in (system.echoes if system else ()) if ping.path == hop.path), None)


def check_reach(inputs: CheckInput) -> Iterator[Result]:
    for hop in hops_of(inputs):
        ping, to = _ping(hop, inputs), f"{hop.peer} at {hop.far.address}"
        if ping and ping.answer == "none":
            remedy = f"check the cable until `ping -I {hop.rail.interface} {hop.far.address}` works there"
            message = f"{hop.rail.interface} is up, but gets no answer from {to}"
            yield Result(hop.node, _level(hop, inputs), message, remedy)
        elif ping and ping.answer == "unknown":
            yield Result(
                hop.node, "unknown", f"cannot tell whether its rails reach their peers: {ping.error}"
            )


def check_nccl_conf(inputs: CheckInput) -> Iterator[Result]:
    for node, _, system in inputs.inspected():
        for file, index in system.nccl_pins.items():
            message = (
                f"{file} pins NCCL_IB_GID_INDEX={index}, which can move at a reboot; "
                "sparkctl overrides it for vLLM and SGLang, and for nothing else"
            )
            remedy = f"run `{'sudo ' * file.startswith('/')}sed -i /NCCL_IB_GID_INDEX/d {file}` there"
            yield Result(node, "warn", message, remedy)


def check_mtu(inputs: CheckInput) -> Iterator[Result]:
    for hop in hops_of(inputs):
        ping = _ping(hop, inputs)
        if hop.rail.mtu != hop.far.mtu:
            ends = sorted([(hop.node, hop.rail), (hop.peer, hop.far)], key=lambda end: end[1].mtu)
            (node, low), (peer, high) = ends
            remedy = (
                f"run `sudo ip link set {low.interface} mtu {high.mtu}` there, "
                "or see `sparkctl fabric plan` for a netplan file that outlasts a reboot"
            )
            message = f"{low.interface} has MTU {low.mtu}, and its peer on {peer} has {high.mtu}"
            yield Result(node, _level(hop, inputs), message, remedy)
        elif ping and ping.answer == "small":
            message = f"{hop.rail.interface} has MTU {hop.rail.mtu}, but only small packets reach {hop.peer}"
            yield Result(
                hop.node, _level(hop, inputs), message, f"allow frames of {hop.rail.mtu} bytes on the switch"
            )
        else:
            yield Result(hop.node, "ok", f"{hop.rail.interface} has MTU {hop.rail.mtu}, as on {hop.peer}")


def check_bandwidth(inputs: CheckInput) -> Iterator[Result]:
    for speed in inputs.speeds:
        if speed.gigabits is None:
            missing = "not installed" in (speed.error or "")
            remedy = "run `sudo apt install perftest` on both" if missing else None
            yield Result(
                speed.node, "unknown", f"{speed.hca} to {speed.peer} was not measured: {speed.error}", remedy
            )
            continue
        carries = f"{speed.hca} carries {speed.gigabits:.1f} Gb/s to {speed.peer}"
        if speed.gigabits >= HEALTHY_GIGABITS:
            yield Result(speed.node, "ok", carries)
        elif HOT_PLUGGED_GIGABITS[0] <= speed.gigabits <= HOT_PLUGGED_GIGABITS[1]:
            remedy = "run `sudo reboot` on both with the cable in; if it stays, drain their power"
            message = f"{carries}, not about 100, as after a cable is plugged in while running"
            yield Result(speed.node, "warn", message, remedy)
        else:
            remedy = "look for a narrow link with `sudo lspci -vv -d 15b3: | grep LnkSta:` on both"
            yield Result(speed.node, "warn", f"{carries}, where about 100 is usual", remedy)
