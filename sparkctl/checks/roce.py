"""Whether the rails join a group's ranks, and whether the GID indexes that will be used are right."""

import dataclasses
from collections.abc import Iterator

from sparkctl.checks.cuda_compat import numbers
from sparkctl.checks.input import CheckInput, Result
from sparkctl.config.cluster import Node
from sparkctl.errors import suggest
from sparkctl.plan.ranks import fabric_of
from sparkctl.plan.release import Group
from sparkctl.roce.choices import contradiction, flare_choice, named_by_nccl
from sparkctl.roce.fabric import Fabric, Link, cable_order, plan_fabric
from sparkctl.roce.rails import is_wireless, rails_of, why_unusable
from sparkctl.wire.facts import Facts

ADDRESS_THE_RAILS = (
    "run `sparkctl fabric plan`, which checks the cables and shows the addresses that the rails need"
)
ROUTES_BY_SUBNET = "2.30.7"
PINNED_WITH_HCAS = {"NCCL_IB_GID_INDEX": "NCCL_IB_HCA", "B12X_ROCE_GID_INDEX": "B12X_ROCE_HCA"}


def check_roce(inputs: CheckInput) -> Iterator[Result]:
    if not inputs.groups and len(reached := list(inputs.reached())) > 1:
        yield from _check_fabric(plan_fabric(reached), reached, "warn")
    for group in inputs.spanning():
        placed = group.workload
        fabric = fabric_of(placed, inputs.facts)
        nodes = [(node, inputs.facts[node.name]) for node in placed.nodes]
        yield from _pinned_indexes(group, fabric, inputs)
        if placed.engine.transport == "flare" and fabric.topology != "none":
            yield from _flare_rails(fabric, inputs)
        yield from _check_fabric(fabric, nodes, "warn" if placed.engine.transport == "tcp" else "fail")


def check_nccl_version(inputs: CheckInput) -> Iterator[Result]:
    """It only warns, since pip may have put a newer NCCL in the image than its variable says."""
    for group in (group for group in inputs.spanning() if group.workload.engine.transport == "nccl"):
        if group.name in inputs.running or len(group.ranks) < 3:
            continue
        topology = fabric_of(group.workload, inputs.facts).topology
        if topology == "ring":
            message = "the nodes form a ring, for which a published four-Spark recipe needs a patched NCCL"
            remedy = (
                "if the ranks do not meet, use an image that was made for a ring, or cable them to a switch"
            )
            yield Result(group.nodes[0], "warn", message, remedy)
        for placed, rank, node, _ in inputs.ranks([group]):
            version = inputs.build(placed, rank).variables.get("NCCL_VERSION", "")
            if topology in ("mesh", "ring") and () < numbers(version) < numbers(ROUTES_BY_SUBNET):
                message = (
                    f"{placed.of_rank(rank).build.image} says that it has NCCL {version}, and on a {topology} "
                    f"an NCCL before {ROUTES_BY_SUBNET} fails with `ibv_modify_qp failed with 110`"
                )
                remedy = f"use an image with NCCL {ROUTES_BY_SUBNET} or later, or two nodes, or a switch"
                yield Result(node, "warn", message, remedy)


def _check_fabric(fabric: Fabric, nodes: list[tuple[Node, Facts]], if_unjoined: str) -> Iterator[Result]:
    most = max(len({rail.hca for rail in rails_of(facts)}) for _, facts in nodes)
    for link, (node, facts) in zip(fabric.links, nodes, strict=True):
        names = [hca.name for hca in facts.hcas]
        usable = {rail.hca for rail in rails_of(facts)}
        if facts.interfaces is None:
            yield Result(node.name, "unknown", "its addresses could not be read with `ip -j addr`")
        elif absent := [name for name in node.hcas if name not in names]:
            yield Result(node.name, "fail", f'`hcas` names "{absent[0]}"; {suggest(absent[0], names)}')
        elif fabric.topology == "none":
            yield Result(node.name, if_unjoined, *_why_unjoined(fabric, link, facts))
        elif len(usable) < most and len(link.hcas) < 2 and not node.hcas:
            idle = [
                hca for hca in facts.hcas if hca.name not in usable and _are_twins(hca.name, link.hcas[0])
            ]
            reasons = "; ".join(map(why_unusable, idle)) or "its peers have more"
            yield Result(node.name, "warn", f"one rail only, {link.describe()}: {reasons}", ADDRESS_THE_RAILS)
        elif is_wireless(link.interface):
            message = f"the ranks would meet over Wi-Fi ({link.interface}), and fail when it drops"
            yield Result(node.name, "warn", message, "cable the management port")
        else:
            yield Result(node.name, "ok", f"{link.describe()} ({fabric.topology})")


def _are_twins(one: str, other: str) -> bool:
    """One cable lights two devices, which share their last two letters."""
    return one[-2:] == other[-2:]


def _why_unjoined(fabric: Fabric, link: Link, facts: Facts) -> tuple[str, str]:
    if order := cable_order(fabric.links):
        return "the ranks are not in the order of the ring's cables", f"set `nodes: [{', '.join(order)}]`"
    if not facts.hcas:
        return (
            "has no RDMA device, as when no cable is plugged in",
            "plug the cable in, then reboot both ends",
        )
    if not (rails := list(rails_of(facts))):
        active = [hca for hca in facts.hcas if hca.active]
        return f"has no usable rail: {'; '.join(map(why_unusable, active or facts.hcas))}", ADDRESS_THE_RAILS
    apart = [peer.node for peer in fabric.links if peer is not link and not link.rails_to(peer)]
    subnets = ", ".join(f"{rail.hca} is on {rail.subnet}" for rail in rails)
    return f"no rail reaches {', '.join(apart) or 'every rank'}: {subnets}", ADDRESS_THE_RAILS


def _pinned_indexes(group: Group, fabric: Fabric, inputs: CheckInput) -> Iterator[Result]:
    if group.workload.engine.transport == "flare":
        return
    for link, (placed, rank, node, facts) in zip(fabric.links, inputs.ranks([group]), strict=True):
        env = placed.known_env(rank)
        for index_name, hcas_name in PINNED_WITH_HCAS.items():
            if not (index := env.get(index_name, "")).isdecimal():
                continue
            hcas = named_by_nccl(env.get(hcas_name) or "=" + ",".join(link.hcas), facts)
            if reason := contradiction(int(index), hcas, link):
                remedy = f"remove {index_name} from `env`; sparkctl finds the index at each start"
                yield Result(node, "fail", f"{placed.name} pins {index_name}={index}, but {reason}", remedy)


def _flare_rails(fabric: Fabric, inputs: CheckInput) -> Iterator[Result]:
    remedy = "bring the rails to one index: reboot, or take both connections down and up while idle"
    choices = {link.node: flare_choice(inputs.facts[link.node]) for link in fabric.links}
    kept = tuple(
        dataclasses.replace(
            link, rails=tuple(rail for rail in link.rails if rail.hca in choices[link.node][1])
        )
        for link in fabric.links
    )
    joined = Fabric(fabric.topology, kept).rails_per_peer > 0
    for link, left in zip(fabric.links, kept, strict=True):
        if lost := [hca for hca in link.hcas if hca not in left.hcas]:
            index = choices[link.node][0]
            choice = "finds no GID index below 16" if index is None else f"will take GID index {index}"
            cost = "which halves the bandwidth" if joined else "which leaves no rail to a peer"
            message = f"Flare {choice} and lose {', '.join(lost)}, {cost} ({link.describe()})"
            yield Result(link.node, "warn" if joined else "fail", message, remedy)
