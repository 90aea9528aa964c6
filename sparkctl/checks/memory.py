"""Whether what is to start fits, once what is to stop has given its memory back."""

from collections.abc import Iterator
from dataclasses import replace

from sparkctl.checks.survey import Result, Survey
from sparkctl.config.workload import CLASSES
from sparkctl.plan.needs import found, needs_of
from sparkctl.plan.release import Group, Placed
from sparkctl.policy.memory import after_stopping, held_by, holders, picture
from sparkctl.units import GIB, show_size
from sparkctl.wire.facts import Facts
from sparkctl.wire.memory import Memory

# Healthy servers dip to 3 GiB available, and below that the driver starts to be refused.
LEAST_TO_START = 4 * GIB
RESERVE = "reserve"


def check_memory(survey: Survey) -> Iterator[Result]:
    memory = {
        node.name: expected
        for node, facts in survey.reached()
        if (expected := after_stopping(facts, survey.leaving | survey.unloading))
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
    if settings.command:
        return "`command` replaces the derived flags"
    return placed.engine.reserve_defeated_by(settings)


def _engine_refusal(group: Group, memory: dict[str, Memory]) -> tuple[str, str] | None:
    if not set(group.nodes) <= set(memory):
        return None
    placed = group.workload
    return placed.engine.memory_problem(placed.of_rank(0), {node: memory[node] for node in group.nodes})


def _check_node(node: str, facts: Facts, memory: Memory, refusal: str | None, survey: Survey) -> Result:
    new = [group for group in survey.starting if node in group.nodes]
    have = f"{show_size(memory.available)} available"
    if facts.memory and (freed := memory.available - facts.memory.available) >= GIB // 10:
        have = f"{show_size(facts.memory.available)} available + {show_size(freed)} to be freed"
    held = holders(facts, survey.leaving)
    remedy = f"free some memory: {held}" if held else "free some memory, or ask for less"
    if not new:
        low = memory.available < LEAST_TO_START and all(node not in group.nodes for group in survey.groups)
        return Result(
            node, "warn" if low else "ok", f"{have}: {picture(facts, memory)}", remedy if low else None
        )

    terms = _claims(node, facts, [group.workload for group in new], survey)
    spare = memory.available - sum(terms.values())
    arithmetic = " - ".join([have, *(f"{show_size(size)} {term}" for term, size in terms.items() if size)])
    if spare < 0:
        return Result(node, "fail", f"{arithmetic} = {show_size(-spare)} too little", remedy)
    if memory.available - terms[RESERVE] < LEAST_TO_START:
        return Result(node, "fail", f"{arithmetic}: too little to start anything", remedy)
    if crowded := _crowded_out(node, memory, [group.workload for group in new]):
        return Result(node, "fail", crowded, "give the first a larger `memory.reserve`")
    if refusal:
        return Result(node, "fail", f"{have}, and {refusal}", remedy)
    guess = sum(_estimate(group, survey) for group in new if not group.workload.settings.memory.needs)
    if spare < guess:
        message = f"{arithmetic}, and the weights alone are about {show_size(guess)} on each node"
        return Result(node, "warn", message, "declare `memory.needs` if part of them stays on disk")
    return Result(node, "ok", f"{arithmetic} = {show_size(spare)} to spare" if any(terms.values()) else have)


def _crowded_out(node: str, memory: Memory, new: list[Placed]) -> str | None:
    """An engine that sizes itself takes all but its reserve, and what starts after it must fit in that."""
    in_order = sorted(new, key=lambda placed: CLASSES.index(placed.settings.class_))
    for position, first in enumerate(in_order):
        if (left := first.engine.leaves(first.of_rank(0))) is None:
            continue
        leaves = f"{first.name} takes all but {show_size(left)}"
        for later in in_order[position + 1 :]:
            problem = later.engine.memory_problem(later.of_rank(0), {node: replace(memory, available=left)})
            left -= later.settings.memory.needs or 0
            if problem or left < 0:
                return f"{leaves}, which is too little for {later.name} after it"
    return None


def _claims(node: str, facts: Facts, new: list[Placed], survey: Survey) -> dict[str, int]:
    here = [group.workload for group in (*survey.groups, *survey.services) if node in group.nodes]
    terms = {f"for {placed.name}": placed.settings.memory.needs or 0 for placed in new}
    for placed in here:
        # A model has taken all that it ever will. An idle ComfyUI or Ollama has yet to.
        if placed not in new and not placed.answers_completions and facts.gpu.processes is not None:
            ids = {rank.id for rank in facts.ranks if rank.labels.workload == placed.name}
            ids = {placed.service.key} if placed.service else ids - survey.unloading
            terms[f"more for {placed.name}"] = max(
                0, (placed.settings.memory.needs or 0) - held_by(facts, ids)
            )
    terms[RESERVE] = max(_unshared_reserve(placed, here) for placed in new)
    return terms


def _unshared_reserve(placed: Placed, here: list[Placed]) -> int:
    """The reserve is where the neighbours live, so what they need is not counted twice."""
    neighbours = sum(other.settings.memory.needs or 0 for other in here if other.name != placed.name)
    return max(0, (placed.settings.memory.reserve or 0) - neighbours)


def _estimate(group: Group, survey: Survey) -> int:
    sizes = (
        found(needs_of(placed, rank, facts.login, pinned=survey.pinned).model, facts).size
        for placed, rank, _, facts in survey.ranks([group])
    )
    return max(sizes, default=0) // len(group.ranks)
