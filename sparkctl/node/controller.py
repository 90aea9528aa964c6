"""Whose orders the node takes. Two controllers that both recover a workload would run it twice."""

import contextlib
import getpass
import os
from pathlib import Path

from sparkctl.node import files, host
from sparkctl.wire.ranks import Controller, ControllerPlace, Labels
from sparkctl.wire.requests import Hello

REMEDY = "to move it to this one, run `sparkctl up` again with --take-over"


def _file() -> Path:
    return host.state_dir() / "controller.json"


def remembered() -> Controller | None:
    if not os.path.lexists(_file()):
        return None
    match files.read_json(_file()):
        case {"cluster": str(cluster), "generations": dict(generations)}:
            return Controller(cluster, generations)
    return Controller("")


def remember(controller: Controller) -> None:
    files.write_json(_file(), {"cluster": controller.cluster, "generations": controller.generations})


def _place_file() -> Path:
    return host.state_dir() / "controller-place.json"


def described() -> Controller | None:
    """Return the controller with where it runs, if it has said so."""
    known = remembered()
    match known and files.read_json(_place_file()):
        case [str(cluster), str(name), str(user), str() | None as home] if known and cluster == known.cluster:
            is_here = (name, user) == (os.uname().nodename, getpass.getuser())
            return Controller(cluster, known.generations, ControllerPlace(name, user, home), is_here)
    return known


def note_place(greeting: Hello, *, may_move: bool) -> None:
    """A copy of the controller's database on a laptop has the same id, so a login alone does not move the place."""
    known, place = described(), greeting.place
    if (
        known
        and place
        and known.cluster == greeting.cluster
        and known.place != place
        and (may_move or not known.place)
    ):
        with contextlib.suppress(OSError):
            files.write_json(_place_file(), [known.cluster, place.host, place.user, place.home], sync=False)


def require(cluster: str) -> Controller:
    known = remembered() or Controller(cluster)
    if known.is_unknown:
        raise host.NodeError(f"the node cannot read whose orders it takes ({_file()}); {REMEDY}")
    if known.cluster != cluster:
        raise host.NodeError(f"the node takes its orders from another sparkctl; {REMEDY}")
    return known


def accept_start(labels: Labels) -> None:
    known = require(labels.cluster)
    newest = known.generations.get(labels.workload, 0)
    if labels.item is None and labels.generation < newest:
        raise host.NodeError(
            "this start is stale: the node has already seen generation "
            f"{newest} of {labels.workload}, which is newer"
        )
    generations = {labels.workload: labels.generation} if labels.item is None else {}
    if (updated := Controller(known.cluster, known.generations | generations)) != remembered():
        remember(updated)
