"""Draws the cables, and prints a plan for the fabric."""

from collections.abc import Iterator, Sequence

from sparkctl.cli.output.terminal import say
from sparkctl.documents import Document

TOPOLOGIES = {
    "single": "There is one node, so it needs no fabric.",
    "pair": "The nodes are a pair.",
    "switch": "The nodes are all on one switch.",
    "mesh": "The nodes are a mesh of three: each is cabled to both others.",
    "ring": "The nodes are a ring of four.",
    "none": "The cables do not join the nodes as a pair, a switch, a mesh of three or a ring of four.",
}


def drawing(topology: str, cables: Sequence[Sequence[Document]]) -> list[str]:
    """Draw each cable, or each switch with all that is on it. A number in brackets is a port."""
    if topology not in ("mesh", "ring"):
        return [line for ends in cables for line in _wire(ends)]
    arrivals = [cables[-1], *cables]
    nodes = (
        f"[{came[1]['port']}] {go[0]['node']} [{go[0]['port']}]"
        for came, go in zip(arrivals, cables, strict=False)
    )
    top = f"─{'───'.join(nodes)}─"
    return [f"┌{top}┐", f"└{'─' * len(top)}┘"]


def _wire(ends: Sequence[Document]) -> Iterator[str]:
    if len(ends) == 2:
        yield f"{ends[0]['node']} [{ends[0]['port']}]───────[{ends[1]['port']}] {ends[1]['node']}"
        return
    width = max(len(end["node"]) for end in ends)
    for place, end in enumerate(ends):
        joint = "┬── switch" if place == 0 else "┘" if place == len(ends) - 1 else "┤"
        yield f"{end['node']:{width}} [{end['port']}]───{joint}"


def rail_rows(nodes: Sequence[Document]) -> list[list[str]]:
    rows = [
        [
            node["name"],
            str(rail["port"]),
            rail["interface"],
            ", ".join(rail["addresses"]) or "-",
            str(rail["mtu"]),
            rail["state"],
        ]
        for node in nodes
        for rail in node["rails"]
    ]
    return [["NODE", "PORT", "INTERFACE", "ADDRESS", "MTU", "STATE"], *rows] if rows else []


def show_remarks(document: Document, *, err: bool = False) -> None:
    for kind, label in (("notes", "note"), ("problems", "problem")):
        for text in document[kind]:
            say(f"{label}: {text}", err=err)


def show_plan(plan: Document, *, err: bool = False) -> None:
    say(TOPOLOGIES[plan["topology"]], err=err)
    for node in plan["nodes"] if plan["topology"] not in ("single", "none") else ():
        if node["netplan"] is None:
            say(f"\n{node['name']} needs no change.", err=err)
            continue
        say(f"\n{node['name']} gets {node['file']}:", err=err)
        for line in node["netplan"].splitlines():
            say(f"    {line}", err=err)
        for phrase in node["replaces"] or ([] if node["unread"] else ["nothing"]):
            say(f"  It replaces {phrase}.", err=err)
        if node["unread"]:
            say(
                f"  Only root can read {', '.join(node['unread'])}. If these interfaces are defined there, "
                "`fabric apply` says so before it changes anything.",
                err=err,
            )
    say(err=err)
    show_remarks(plan, err=err)
