"""Tells the owner that another sparkctl controls some nodes, and how to reach it."""

from collections.abc import Mapping

from sparkctl.cluster.context import Context
from sparkctl.cluster.profiles import how_to_take_over
from sparkctl.policy.controllers import Elsewhere, elsewhere
from sparkctl.wire.requests import NodeState
from sparkctl.wording import listed


def controller_of(context: Context, taken: Mapping[str, NodeState]) -> Elsewhere:
    known = {node: state.controller for node, state in taken.items() if state.controller}
    return elsewhere(known, context.nodes.access.place)


def remedy(context: Context, other: Elsewhere, command: str) -> str:
    there = f"run `sparkctl {other.options} {command}`; or, " if other.options else ""
    return f"{there}to control the cluster from here, {how_to_take_over(context)}"


def taken_by_another(context: Context, taken: Mapping[str, NodeState], command: str) -> str:
    other, take = controller_of(context, taken), "takes its" if len(taken) == 1 else "take their"
    return f"{listed(taken)} {take} orders from {other.who}; {remedy(context, other, command)}"
