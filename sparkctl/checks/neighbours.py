"""The owner's own services, and whether an exclusive workload can have its nodes to itself."""

from collections.abc import Iterator

from sparkctl.checks.input import CheckInput, Result
from sparkctl.units import GIB, show_size

# The desktop holds about 0.2 GiB of the GPU.
LARGE = 2 * GIB


def check_external(inputs: CheckInput) -> Iterator[Result]:
    for placed, _, node, facts in inputs.ranks([*inputs.services, *inputs.displaced]):
        assert placed.service is not None
        state = facts.services.get(placed.service.key)
        name = f"{placed.name} ({placed.service.name})"
        displaced = any(group.workload == placed and node in group.nodes for group in inputs.displaced)
        if state is None or state.running is None:
            message = (
                f"the state of {name} cannot be read: {state.error if state else 'it was not asked for'}"
            )
            yield Result(
                node, "unknown", message, f"correct {placed.name}'s `{placed.service.kind}` in the profile"
            )
        elif state.error:
            yield Result(
                node,
                "warn",
                f"{placed.name}: {state.error}",
                f"correct {placed.name}'s `{placed.service.kind}` in the profile",
            )
        elif not state.running:
            yield Result(node, "ok", f"{name} is not running")
        elif not displaced:
            yield Result(node, "ok", f"{name} holds {show_size(state.memory)}")
        elif placed.settings.control:
            yield Result(node, "ok", f"{name} will be stopped, and started again afterwards")
        else:
            message = f"{name} would have to stop to make room, and sparkctl has no consent to stop it"
            yield Result(
                node,
                "fail",
                message,
                f"stop it yourself, or give {placed.name} `control: true`, so that "
                "sparkctl stops it and starts it again later",
            )


def check_exclusive(inputs: CheckInput) -> Iterator[Result]:
    for placed, _, node, facts in inputs.ranks(inputs.starting):
        if not placed.settings.exclusive:
            continue
        strangers = [p for p in facts.gpu.processes or () if p.rank is None and (p.memory or 0) >= LARGE]
        if facts.gpu.processes is None:
            yield Result(node, "unknown", "the list of programs that use the GPU could not be read")
        elif strangers:
            held = ", ".join(f"{p.name} (pid {p.pid}) holds {show_size(p.memory or 0)}" for p in strangers)
            remedy = (
                "stop that program, or declare it as a workload with `engine: external` and `control: true`"
            )
            yield Result(node, "fail", f"{placed.name} must have the node to itself, and {held}", remedy)
        else:
            yield Result(node, "ok", f"{placed.name} will have the node to itself")
