"""What has changed on each host since the last known-good release, which no rollback can put back."""

from collections.abc import Iterable, Iterator

from sparkctl.checks.driver import meets, required_drivers
from sparkctl.checks.input import CheckInput, Result
from sparkctl.plan.diff import host_differences
from sparkctl.plan.hosts import host_of


def check_drift(inputs: CheckInput) -> Iterator[Result]:
    good = inputs.known_good
    for node, facts, _ in inputs.inspected():
        if good is None or node not in good.hosts:
            yield Result(node, "ok", "no known-good release has run here to compare with")
            continue
        then, now = good.hosts[node], host_of(facts)
        if is_asked_for := _is_asked_for(then.driver, now.driver, required_drivers(inputs, node).values()):
            then = then.model_copy(update={"driver": now.driver})
        if changes := host_differences({node: then}, {node: now}):
            told = "; ".join(f"{one.what} changed from {one.before} to {one.after}" for one in changes)
            remedy = (
                "if you did not mean to change that, change it back; `sparkctl releases "
                f"diff {good.release}` lists every difference"
            )
            yield Result(node, "warn", f"since release {good.release}, {told}", remedy)
        else:
            but = ", but for the driver that `requires.driver` asks for" if is_asked_for else ""
            yield Result(node, "ok", f"the node is as it was for release {good.release}{but}")


def _is_asked_for(old: str | None, new: str | None, requirements: Iterable[str]) -> bool:
    """Return True if a profile requires the new driver and refuses the old one."""
    return bool(old and new and any(meets(new, one) and not meets(old, one) for one in requirements))
