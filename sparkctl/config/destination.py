"""A node's name, where it is given only as what `ssh` takes. Tab needs this too, without the models."""

import re
from typing import Any


def host_of(destination: str) -> str:
    host = destination.removeprefix("ssh://").rpartition("@")[2]
    return re.sub(r":\d+/?$", "", host) if destination.startswith("ssh://") else host


def with_name(node: Any) -> Any:
    """Return an entry of `nodes` in its long form."""
    if isinstance(node, str):
        return {"name": host_of(node), "ssh": node}
    if isinstance(node, dict) and "name" not in node and isinstance(node.get("ssh"), str):
        return {"name": host_of(node["ssh"]), **node}
    return node
