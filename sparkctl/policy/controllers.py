"""Says where the other sparkctl that controls some nodes runs, and how to reach it."""

import shlex
from collections.abc import Mapping
from typing import NamedTuple

from sparkctl.wire.ranks import Controller, ControllerPlace


class Elsewhere(NamedTuple):
    who: str
    """It completes "takes its orders from"."""
    options: str | None
    """What leads a command there."""


def elsewhere(controllers: Mapping[str, Controller], here: ControllerPlace | None) -> Elsewhere:
    """`controllers` has what each node remembers, by the node's name in our own configuration."""
    places = {node: known.place for node, known in controllers.items() if known.place}
    if not places:  # that controller is of a release which did not say where it is
        return Elsewhere("another sparkctl, or from one whose state database is gone", "--on HOST")
    # Our name for the node is known to lead there, and its host name may not.
    node = next((node for node in places if controllers[node].is_on_this_node), None)
    place = places[node] if node else next(iter(places.values()))
    if place == here:
        return Elsewhere("another sparkctl that ran here, whose state database is gone or is newer", None)
    options = ["--on", node or f"{place.user}@{place.host}", *(["--home", place.home] if place.home else [])]
    return Elsewhere(f"another sparkctl, on {node or place.host}", shlex.join(options))
