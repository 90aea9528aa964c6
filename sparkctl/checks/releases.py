"""What the controller knows against a launch: a build that was rolled back, or a secret that cannot be read."""

from collections.abc import Iterator

from sparkctl.checks.input import CheckInput, Result


def check_rejected(inputs: CheckInput) -> Iterator[Result]:
    for group in inputs.groups:
        if why := inputs.rejected.get(group.workload.name):
            remedy = (
                f"if you did not mean that, {inputs.command('rollback')} "
                "afterwards returns to a known-good release"
            )
            yield Result(group.nodes[0], "warn", f"{group.workload.name} {why}", remedy)


def check_secrets(inputs: CheckInput) -> Iterator[Result]:
    for group in inputs.starting:
        if problem := inputs.unreadable_secrets.get(group.workload.name):
            yield Result(
                group.nodes[0], "fail", problem, "put that file back on the machine that runs the daemon"
            )
        elif group.workload.secret_files(group.ranks[0]):
            yield Result(group.nodes[0], "ok", f"{group.workload.name}'s secrets can be read")
