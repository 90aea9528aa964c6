"""What has changed on each host since the last known-good release, which no rollback can put back."""

from collections.abc import Iterator

from sparkctl.checks.input import CheckInput, Result
from sparkctl.plan.diff import host_differences
from sparkctl.plan.hosts import host_of


def check_drift(inputs: CheckInput) -> Iterator[Result]:
    good = inputs.known_good
    for node, facts, _ in inputs.inspected():
        if good is None or node not in good.hosts:
            yield Result(node, "ok", "no known-good release has run here to compare with")
        elif changes := host_differences(good.hosts, {node: host_of(facts)}):
            told = "; ".join(f"{one.what} changed from {one.before} to {one.after}" for one in changes)
            remedy = (
                f"if you did not mean it, put it back; `sparkctl releases diff {good.release}` has it all"
            )
            yield Result(node, "warn", f"since release {good.release}, {told}", remedy)
        else:
            yield Result(node, "ok", f"as it was for release {good.release}")
