"""Whether each node answers, and whose orders it takes."""

from collections.abc import Iterator

from sparkctl.checks.input import CheckInput, Result


def check_ssh(inputs: CheckInput) -> Iterator[Result]:
    for node in inputs.nodes:
        if facts := inputs.facts.get(node.name):
            yield Result(node.name, "ok", f"logged in as {facts.login.user}")
        else:
            remedy = (
                f"make `ssh {node.destination}` work without a prompt; a frozen Spark needs its power cycled"
            )
            yield Result(node.name, "fail", inputs.unreachable[node.name], remedy)


def check_controller(inputs: CheckInput) -> Iterator[Result]:
    remedy = "use that one, or move the node here, with what runs on it: `sparkctl up PROFILE --take-over`"
    for node, facts in inputs.reached():
        known = facts.controller
        if inputs.take_over:
            yield Result(node.name, "ok", "will be taken over")
        elif known and known.is_unknown:
            message = "cannot read its record of whose orders it takes"
            yield Result(node.name, "fail", message, "write it anew: `sparkctl up PROFILE --take-over`")
        elif known and known.cluster != inputs.cluster_id:
            message = "takes its orders from another sparkctl, or from a state database that is gone"
            yield Result(node.name, "fail", message, remedy)
        elif (
            known
            and inputs.generation is not None
            and max(known.generations.values(), default=0) > inputs.generation
        ):
            yield Result(node.name, "fail", "has had later orders from a copy of this state database", remedy)
        else:
            yield Result(node.name, "ok", "no other sparkctl uses it")
