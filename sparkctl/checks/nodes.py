"""Whether each node answers, and whose orders it takes."""

from collections.abc import Iterator

from sparkctl.checks.input import CheckInput, Result


def check_ssh(survey: CheckInput) -> Iterator[Result]:
    for node in survey.nodes:
        if facts := survey.facts.get(node.name):
            yield Result(node.name, "ok", f"logged in as {facts.login.user}")
        else:
            remedy = (
                f"make `ssh {node.destination}` work without a prompt; a frozen Spark needs its power cycled"
            )
            yield Result(node.name, "fail", survey.unreachable[node.name], remedy)


def check_controller(survey: CheckInput) -> Iterator[Result]:
    remedy = "use that one, or move the node here, with what runs on it: `sparkctl up PROFILE --take-over`"
    for node, facts in survey.reached():
        known = facts.controller
        if survey.take_over:
            yield Result(node.name, "ok", "will be taken over")
        elif known and known.cluster != survey.cluster_id:
            message = "takes its orders from another sparkctl, or from a state database that is gone"
            yield Result(node.name, "fail", message, remedy)
        elif (
            known
            and survey.generation is not None
            and max(known.generations.values(), default=0) > survey.generation
        ):
            yield Result(node.name, "fail", "has had later orders from a copy of this state database", remedy)
        else:
            yield Result(node.name, "ok", "no other sparkctl uses it")
