"""Invented statuses, with the problems that the daemon would find in them."""

import typing

from sparkctl.api.snapshot import NodeReadings, Snapshot, WorkloadReadings
from sparkctl.views.problems import with_problems, with_problems_in_readings
from sparkctl.wire.codec import decode


def snapshot_of(document, notes=()):
    """A key that the document leaves out is empty."""
    nodes = [_empty(NodeReadings) | node for node in document["nodes"]]
    workloads = [_empty(WorkloadReadings) | workload for workload in document["workloads"]]
    snapshot = decode(Snapshot, _empty(Snapshot) | document | {"nodes": nodes, "workloads": workloads})
    return with_problems_in_readings(with_problems(snapshot, notes, 0))


def _empty(kind):
    hints = typing.get_type_hints(kind)
    return {key: () if typing.get_origin(hint) is tuple else None for key, hint in hints.items()}
