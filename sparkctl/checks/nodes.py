"""Whether each node answers, and whose orders it takes."""

from collections.abc import Iterator

from sparkctl.checks.input import CheckInput, Result
from sparkctl.policy.controllers import elsewhere


def check_ssh(inputs: CheckInput) -> Iterator[Result]:
    for node in inputs.nodes:
        if facts := inputs.facts.get(node.name):
            yield Result(node.name, "ok", f"logged in as {facts.login.user}")
        else:
            remedy = (
                f"make `ssh {node.destination}` work without a prompt; if the Spark "
                "has frozen, switch its power off and on"
            )
            yield Result(node.name, "fail", inputs.unreachable[node.name], remedy)


def check_controller(inputs: CheckInput) -> Iterator[Result]:
    take_over = inputs.command("up", "--take-over")
    other = elsewhere(
        {node.name: facts.controller for node, facts in inputs.reached() if facts.controller}, None
    )
    ask = f"use that other sparkctl, as in `sparkctl {other.options} status`"
    remedy = f"{ask}, or move the node and what runs on it to this one with {take_over}"
    for node, facts in inputs.reached():
        known = facts.controller
        if inputs.take_over:
            yield Result(node.name, "ok", "this sparkctl will take the node over")
        elif known and known.is_unknown:
            message = "the node cannot read its record of which sparkctl controls it"
            yield Result(node.name, "fail", message, f"write the record again with {take_over}")
        elif known and known.cluster != inputs.cluster_id:
            message = "the node takes its orders from another sparkctl, or from a state database that is gone"
            yield Result(node.name, "fail", message, remedy)
        elif (
            known
            and inputs.generation is not None
            and max(known.generations.values(), default=0) > inputs.generation
        ):
            yield Result(
                node.name, "fail", "the node has had later orders from a copy of this state database", remedy
            )
        else:
            yield Result(node.name, "ok", "no other sparkctl controls the node")
