"""Whose orders the node takes. Two controllers that both recover a workload would run it twice."""

import os
from pathlib import Path

from sparkctl.node import files, host
from sparkctl.wire.codec import encode
from sparkctl.wire.ranks import Controller, Labels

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
    files.write_json(_file(), encode(controller))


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
