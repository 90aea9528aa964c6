"""What `sparkctl fabric` found, as a document."""

from collections.abc import Iterator

from sparkctl.documents import Document
from sparkctl.fabric.addressing import path_between
from sparkctl.fabric.plan import Plan
from sparkctl.fabric.probe import Port


def document_of(plan: Plan) -> Document:
    networks = plan.survey.networks
    unconfirmed = [
        f"{name} has a change that is not confirmed, and will take it back by itself."
        for name in plan.names
        if networks[name].status.get("pending")
    ]
    problems = [*plan.addressing.problems, *unconfirmed]
    return {
        "topology": plan.cabling.topology,
        "works": not (problems or plan.nodes),
        "cables": [[{"node": end.node, "port": end.socket} for end in wire] for wire in plan.cabling.wires],
        "nodes": [{"name": name, "rails": list(_rails(plan, name))} for name in plan.names],
        "problems": problems,
        "notes": plan.cabling.notes,
    }


def _rails(plan: Plan, name: str) -> Iterator[Document]:
    for end in sorted({end for end, _ in plan.survey.live() if end.node == name}):
        for port in plan.survey.ports(end):
            yield {
                "port": port.socket,
                "hca": port.hca,
                "interface": port.interface,
                "addresses": port.addresses,
                "mtu": port.mtu,
                "state": _state(plan, name, port),
            }


def _state(plan: Plan, name: str, port: Port) -> str:
    if not port.carrier:
        return "no link"
    for rail in plan.addressing.rails:
        for own in (one for one in rail if (one.node, one.port) == (name, port)):
            if str(own.address) not in port.addresses:
                return "needs another address" if port.addresses else "needs an address"
            if own.is_new:
                return f"needs MTU {own.mtu}"
            peers = [one for one in rail if one != own and not one.is_new]
            answers = {plan.survey.answers.get(path_between(own, peer)) for peer in peers}
            return "works" if answers == {"whole"} else "fails its ping" if peers else "waits for its peer"
    return "not used"
