"""Whether what is to start fits, once what is to stop has given its memory back."""

from collections.abc import Iterator

from sparkctl.checks.survey import Result, Survey
from sparkctl.plan.needs import found, needs_of
from sparkctl.plan.release import Group, Placed
from sparkctl.policy.memory import after_stopping, holders
from sparkctl.units import GIB, show_size
from sparkctl.wire.facts import Facts, Memory

# Healthy servers dip to 3 GiB available, and below that the driver starts to be refused.
LEAST_TO_START = 4 * GIB
LARGE_STRANGER = 2 * GIB


def check_memory(survey: Survey) -> Iterator[Result]:
    memory = {
        node.name: expected
        for node, facts in survey.reached()
        if (expected := after_stopping(facts, survey.leaving))
    }
    refusals = dict(filter(None, (_engine_refusal(group, memory) for group in survey.starting)))
    for node, facts in survey.reached():
        if node.name in memory:
            yield _check_node(node.name, facts, memory[node.name], refusals.get(node.name), survey)
        else:
            yield Result(node.name, "unknown", "/proc/meminfo could not be read")
    for group in survey.groups:
        if reason := _idle_reserve(group.workload):
            message = f"{group.workload.name}'s memory.reserve has no effect: {reason}"
            yield Result(group.nodes[0], "warn", message, "remove one of the two")


def _idle_reserve(placed: Placed) -> str | None:
    settings = placed.of_rank(0)
    if not settings.memory.reserve:
        return None
    return (
        "`command` replaces the derived flags"
        if settings.command
        else placed.engine.reserve_defeated_by(settings)
    )


def _engine_refusal(group: Group, memory: dict[str, Memory]) -> tuple[str, str] | None:
    if not set(group.nodes) <= set(memory):
        return None
    placed = group.workload
    return placed.engine.memory_problem(placed.of_rank(0), {node: memory[node] for node in group.nodes})


def _check_node(node: str, facts: Facts, memory: Memory, refusal: str | None, survey: Survey) -> Result:
    here = [group.workload for group in survey.groups if node in group.nodes]
    new = [group for group in survey.starting if node in group.nodes]
    freed = any(rank.id in survey.leaving and rank.running for rank in facts.ranks)
    have = f"{show_size(memory.available)} {'will be' if freed else 'is'} available"
    held = holders(facts, survey.leaving)
    remedy = f"free some memory: {held}" if held else "free some memory, or ask for less"
    if not new:
        low = memory.available < LEAST_TO_START and not here
        return Result(node, "warn" if low else "ok", have, remedy if low else None)

    terms = {
        f"{placed.name} needs": placed.settings.memory.needs or 0 for placed in (g.workload for g in new)
    }
    terms["the reserve holds back"] = max(_unshared_reserve(group.workload, here) for group in new)
    needed = sum(terms.values())
    arithmetic = " and ".join(f"{term} {show_size(size)}" for term, size in terms.items() if size)
    if memory.available < max(needed, terms["the reserve holds back"] + LEAST_TO_START):
        return Result(
            node, "fail", f"{have}, and {arithmetic or 'that is too little to start anything'}", remedy
        )
    if refusal:
        return Result(node, "fail", f"{have}, and {refusal}", remedy)
    strangers = [p for p in facts.gpu.processes or () if p.rank is None and (p.memory or 0) >= LARGE_STRANGER]
    if strangers and (owner := next((g.workload for g in new if g.workload.settings.exclusive), None)):
        return Result(
            node, "fail", f"{owner.name} must have the node to itself, and {held}", "stop that process"
        )
    guess = sum(_estimate(group, survey) for group in new if not group.workload.settings.memory.needs)
    if memory.available < needed + guess:
        message = f"{have}, and the weights alone are about {show_size(guess)} on each node"
        return Result(node, "warn", message, "declare `memory.needs` if part of them stays on disk")
    return Result(node, "ok", "; ".join(filter(None, [have, arithmetic])))


def _unshared_reserve(placed: Placed, here: list[Placed]) -> int:
    """The reserve is where the neighbours live, so what they need is not counted twice."""
    neighbours = sum(other.settings.memory.needs or 0 for other in here if other.name != placed.name)
    return max(0, (placed.settings.memory.reserve or 0) - neighbours)


def _estimate(group: Group, survey: Survey) -> int:
    sizes = (
        found(needs_of(placed, rank, facts.login).model, facts).size
        for placed, rank, _, facts in survey.ranks([group])
    )
    return max(sizes, default=0) // len(group.ranks)
