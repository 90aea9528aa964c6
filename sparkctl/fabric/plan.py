"""What `fabric plan` shows and `fabric apply` does: each node's file, and what it replaces."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from ipaddress import IPv4Address, IPv4Network

from sparkctl.documents import Document
from sparkctl.fabric import as_root, netplan
from sparkctl.fabric.addressing import Addressing, Wishes, path_between, plan_addresses
from sparkctl.fabric.cabling import Cabling
from sparkctl.fabric.survey import Survey, ping, take_survey
from sparkctl.setup.session import AttendedSession

ROUNDS_OF_ASKING = 8


@dataclass(frozen=True)
class NodePlan:
    entries: netplan.Entries
    files: as_root.Texts
    """The netplan files that it has now, with None for one that could not be read."""
    edits: netplan.Edits

    @property
    def after(self) -> as_root.Texts:
        """The files to write or remove. Ours comes last, so that no address is ever defined twice."""
        return self.edits.texts | {netplan.FILE: netplan.text_of(self.entries)}


@dataclass(frozen=True)
class Plan:
    names: Sequence[str]
    survey: Survey
    cabling: Cabling
    addressing: Addressing
    nodes: Mapping[str, NodePlan]
    """Only those that change."""

    @property
    def problems(self) -> list[str]:
        in_files = (f"On {name}, {one}" for name, node in self.nodes.items() for one in node.edits.problems)
        return [*self.addressing.problems, *in_files]

    def with_files(self, files: Mapping[str, as_root.Texts]) -> "Plan":
        """Return the plan for the nodes' files as they were read."""
        nodes = {}
        for name, texts in files.items():
            network = self.survey.networks[name]
            entries = netplan.entries_for(network, self.addressing.changes(name), texts)
            nodes[name] = NodePlan(entries, texts, netplan.make_room(texts, entries, network))
        return replace(self, nodes=nodes)

    def replaces(self, name: str) -> list[str]:
        """Say what the change takes away on a node, in phrases that follow "It replaces"."""
        if name not in self.nodes:
            return []
        node, phrases = self.nodes[name], []
        for one in self.addressing.changes(name):
            lost = [f"the address {old}" for old in one.port.addresses if old != str(one.address)]
            lost += [f"the MTU of {one.port.mtu}"] * bool(one.port.addresses and one.mtu != one.port.mtu)
            phrases += [f"{' and '.join(lost)} on {one.port.interface}"] * bool(lost)
        for path, interfaces in node.edits.moved.items():
            what = ", ".join(interfaces)
            if node.edits.texts.get(path, "") is None:
                phrases.append(f"{path}, which defines only {what}, and is removed")
            else:
                phrases.append(f"the definition of {what} in {path}; the rest of that file stays")
        return phrases + [f"the earlier {netplan.FILE}"] * (netplan.FILE in node.files)

    def unread(self, name: str) -> list[str]:
        return (
            [path for path in self.nodes[name].edits.unread if path != netplan.FILE]
            if name in self.nodes
            else []
        )

    def document(self) -> Document:
        nodes = [
            {
                "name": name,
                "netplan": self.nodes[name].after[netplan.FILE] if name in self.nodes else None,
                "file": netplan.FILE,
                "replaces": self.replaces(name),
                "unread": self.unread(name),
            }
            for name in self.names
        ]
        return {
            "topology": self.cabling.topology,
            "nodes": nodes,
            "problems": self.problems,
            "notes": self.cabling.notes,
        }


def make_plan(
    session: AttendedSession,
    names: Sequence[str],
    pool: IPv4Network | None = None,
    mtu: int | None = None,
    survey: Survey | None = None,
) -> Plan:
    """Plan for these nodes, without root. The session's other nodes count for their routes."""
    survey = survey or take_survey(session)
    cabling = survey.cabling(names)
    wishes = Wishes(pool, mtu, {name: client.node.hcas for name, client in session.fleet.items()})
    for _ in range(ROUNDS_OF_ASKING):
        addressing = plan_addresses(survey, cabling, wishes)
        if not (taken := _taken_by_strangers(session, addressing)):
            break
        wishes = replace(wishes, taken={*wishes.taken, *taken})
    else:
        addressing = replace(addressing, problems=(*addressing.problems, _crowded(wishes.taken)))
    changing = [name for name in names if addressing.changes(name)]
    files = session.all(lambda client: client.call(as_root.read_files), changing)
    return Plan(names, survey, cabling, addressing, {}).with_files(files)


def _crowded(taken: Collection[IPv4Address]) -> str:
    return (
        f"Other machines answer at every address that was tried: {', '.join(map(str, sorted(taken)))}. "
        "Ask whoever runs that network for a free one, and put it in the node's netplan yourself."
    )


def _taken_by_strangers(session: AttendedSession, addressing: Addressing) -> set[IPv4Address]:
    """Ping each address that is to be added to a subnet in use, since a switch may have other machines on it."""
    paths = []
    for rail in addressing.rails:
        holders = [one for one in rail if str(one.address) in one.port.addresses]
        newcomers = [one for one in rail if one not in holders]
        paths += [
            path_between(near._replace(mtu=near.port.mtu), far) for near in holders[:1] for far in newcomers
        ]
    answers = session.all(lambda client: ping(client, paths)).values()
    return {IPv4Address(path.address) for own in answers for path in own if own[path] in ("whole", "small")}
