"""Writes a node's netplan file, and takes the same interfaces out of the files that define them now.

Netplan merges its files, and their lists of addresses add up. So an older definition must go, not be overridden.
"""

import fnmatch
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import PurePosixPath
from typing import Any

import yaml

from sparkctl.config.editing import end_of
from sparkctl.fabric.addressing import Setting
from sparkctl.fabric.as_root import OWN_FILE
from sparkctl.fabric.probe import NETWORK_MANAGER, NETWORKD, Network

FOLDER = "/etc/netplan"
FILE = OWN_FILE
HEADING = "# Written by `sparkctl fabric apply`. `sparkctl fabric undo` puts back what was here before.\n"
RAIL_DRIVER = "mlx5_core"

Entries = dict[str, dict[str, Any]]
"""By interface: its `address`, `mtu` and `renderer`."""


def _last_written(network: Network) -> Entries:
    return dict((network.status.get("kept") or [{"entries": {}}])[-1]["entries"])


def entries_for(network: Network, changes: Sequence[Setting], files: Collection[str]) -> Entries:
    """Return the changed rails, and those of the earlier file that still have the address it gave them."""
    earlier = _last_written(network) if FILE in files else {}
    live = {port.interface: port.addresses for port in network.ports}
    entries = {name: one for name, one in earlier.items() if one["address"] in live.get(name, ())}
    return entries | {
        one.port.interface: {"address": str(one.address), "mtu": one.mtu, "renderer": one.port.renderer}
        for one in changes
    }


def text_of(entries: Entries) -> str:
    ethernets = {}
    for name, entry in entries.items():
        ethernets[name] = {
            # At the top of a file, a renderer would hold for the management interface too.
            "renderer": entry["renderer"],
            "addresses": [entry["address"]],
            "mtu": entry["mtu"],
            "dhcp4": False,
            "dhcp6": False,
            "link-local": [],
            # Or a boot would wait for a peer that is switched off.
            "optional": True,
        }
        if entry["renderer"] == NETWORK_MANAGER:  # to win over its own DHCP profiles, which are in no file
            ethernets[name]["networkmanager"] = {"passthrough": {"connection.autoconnect-priority": "100"}}
    tree = {"network": {"version": 2, "ethernets": ethernets}}
    return HEADING + yaml.safe_dump(tree, sort_keys=False, default_flow_style=None, width=200)


@dataclass
class Edits:
    texts: dict[str, str | None] = field(default_factory=dict)
    """Each other file's new text, or None where nothing of it is left."""
    moved: dict[str, list[str]] = field(default_factory=dict)
    """The interfaces that each of those files defined."""
    unread: list[str] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)


def make_room(files: Mapping[str, str | None], entries: Entries, network: Network) -> Edits:
    """Work out the edits that leave these interfaces to our file. A text of None could not be read."""
    edits, trees = Edits(), {}
    for path, text in files.items():
        if text is None:
            edits.unread.append(path)
        else:
            try:
                trees[path] = yaml.load(text, yaml.BaseLoader)
            except yaml.YAMLError as error:
                where = f" at line {mark.line + 1}" if (mark := getattr(error, "problem_mark", None)) else ""
                edits.problems.append(
                    f"{path} is not valid YAML{where}. `sudo netplan generate` there says why."
                )
    # Our file is written anew from what the node remembers of it.
    if (own := trees.pop(FILE, None)) and own != yaml.load(text_of(_last_written(network)), yaml.BaseLoader):
        edits.problems.append(
            f"{FILE} has been edited, and that edit would be lost. "
            f"Make the file your own with `sudo mv -n {FILE} {FOLDER}/60-my-fabric.yaml` there."
        )
    # One definition may be spread over several files, with its `match` in only one of them.
    merged: dict[str, dict[str, Any]] = {}
    for path in sorted(trees, key=lambda path: PurePosixPath(path).name):
        for key, definition in _section(trees[path], "network", "ethernets").items():
            if key != "renderer":
                merged.setdefault(key, {}).update(_section(definition))
    covers = {key: _interfaces_of(key, definition, network) for key, definition in merged.items()}
    for path, tree in trees.items():
        keys = []
        for key in _section(tree, "network", "ethernets"):
            ours = [name for name in covers.get(key, ()) if name in entries]
            if key in entries or (ours and ours == covers[key]):
                keys.append(key)
            elif beaten := [name for name in ours if _wins_over(key, name, entries[name])]:
                others = ", ".join(name for name in covers[key] if name not in entries)
                edits.problems.append(
                    f'"{key}" in {path} matches {beaten[0]} and also {others}, which sparkctl does not edit. '
                    f"Narrow its `match` so that it leaves out {', '.join(ours)}."
                )
        if keys:
            edits.moved[path] = [name for key in keys for name in covers[key]]
            edits.problems += _obstacles(path, keys, trees, covers, entries)
            try:
                edits.texts[path] = _without(files[path] or "", keys)
            except ValueError:
                edits.problems.append(
                    f"sparkctl cannot safely edit {path}. Take {', '.join(keys)} out of it."
                )
    return edits


def _section(tree: Any, *keys: str) -> dict[str, Any]:
    for key in keys:
        tree = tree.get(key) if isinstance(tree, dict) else None
    return tree if isinstance(tree, dict) else {}


def _interfaces_of(key: str, definition: Mapping[str, Any], network: Network) -> list[str]:
    macs = {port.interface: port.mac for port in network.ports} | network.others
    if "match" not in definition:
        return [key]
    match = _section(definition, "match")
    drivers = match.get("driver", "*")
    drivers = drivers if isinstance(drivers, list) else [drivers]
    suits_rails = any(fnmatch.fnmatchcase(RAIL_DRIVER, str(driver)) for driver in drivers)

    def matches(name: str) -> bool:
        named = fnmatch.fnmatchcase(name, str(match.get("name", "*"))) or definition.get("set-name") == name
        driven = drivers == ["*"] if name in network.others else suits_rails
        return named and driven and str(match.get("macaddress", macs[name])).lower() == macs[name]

    return list(filter(matches, macs))


def _wins_over(key: str, interface: str, entry: Mapping[str, Any]) -> bool:
    """networkd takes the first file that matches, and netplan names each file after its definition."""
    return entry["renderer"] == NETWORKD and f"{key}.network" < f"{interface}.network"


def _obstacles(
    path: str,
    keys: Sequence[str],
    trees: Mapping[str, Any],
    covers: Mapping[str, list[str]],
    entries: Entries,
) -> Iterator[str]:
    if str(PurePosixPath(path).parent) != FOLDER:
        yield f"{path} defines {', '.join(keys)}, and sparkctl edits only {FOLDER}. Take that out of it."
    for key in keys:
        if foreign := [name for name in covers[key] if name not in entries]:
            yield f'"{key}" in {path} stands for {", ".join(foreign)}. Give that definition another name.'
        if "set-name" in _section(trees[path], "network", "ethernets", key):
            yield f'"{key}" in {path} renames its interface, which would be lost. Set its address there yourself.'
    for file, tree in trees.items():
        for kind in ("bonds", "bridges"):
            for name, group in _section(tree, "network", kind).items():
                if inside := [key for key in keys if key in _section(group).get("interfaces", ())]:
                    yield f"{file} makes {inside[0]} part of {name}. Take it out of that, and try again."


def _without(text: str, keys: Sequence[str]) -> str | None:
    """Cut definitions out of a file, and leave all else as it was typed. Raises ValueError if that changes more."""
    wanted = yaml.load(text, yaml.BaseLoader)
    for key in keys:
        del wanted["network"]["ethernets"][key]
    if is_emptied := not wanted["network"]["ethernets"]:
        del wanted["network"]["ethernets"]
    # A renderer at the top holds for every file, so a file that names one stays.
    if wanted["network"].keys() <= {"version"}:
        return None
    network = _child(yaml.compose(text, yaml.BaseLoader), "network")
    parent = network if is_emptied else _child(network, "ethernets")
    cut = text
    for name, value in reversed(parent.value):
        if name.value in (["ethernets"] if is_emptied else keys):
            start, end = name.start_mark.index, end_of(value)
            if parent.flow_style:
                cut = cut[:start] + cut[end:].lstrip().removeprefix(",").lstrip()
            else:
                cut = cut[: cut.rfind("\n", 0, start) + 1] + cut[end - 1 :].partition("\n")[2]
    try:
        if yaml.load(cut, yaml.BaseLoader) == wanted:
            return cut
    except yaml.YAMLError:
        pass  # as when another definition uses an anchor of this one
    raise ValueError(keys)


def _child(node: Any, key: str) -> Any:
    return next(value for name, value in node.value if name.value == key)
