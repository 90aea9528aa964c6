"""Whether each node answers, and whose orders it takes."""

from collections.abc import Iterator

from sparkctl.checks.survey import Result, Survey


def check_ssh(survey: Survey) -> Iterator[Result]:
    for node in survey.nodes:
        if facts := survey.facts.get(node.name):
            yield Result(node.name, "ok", f"logged in as {facts.login.user}")
        else:
            remedy = (
                f"make `ssh {node.destination}` work without a prompt; a frozen Spark needs its power cycled"
            )
            yield Result(node.name, "fail", survey.unreachable[node.name], remedy)


def check_controller(survey: Survey) -> Iterator[Result]:
    for node, facts in survey.reached():
        others = {
            rank.labels.workload
            for rank in facts.ranks
            if rank.labels.cluster != survey.cluster_id and not rank.gone
        }
        if others and not survey.take_over:
            message = (
                f"runs {', '.join(sorted(others))} for another sparkctl, or for a state database that is gone"
            )
            yield Result(
                node.name, "fail", message, "stop it from there, or adopt it with `sparkctl up --take-over`"
            )
        else:
            yield Result(node.name, "ok", "will be taken over" if others else "no other sparkctl uses it")
