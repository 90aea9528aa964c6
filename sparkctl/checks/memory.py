"""Whether the workloads to be started fit, once those to be stopped have given their memory back."""

from collections.abc import Iterator
from dataclasses import replace

from sparkctl.checks.input import CheckInput, Result
from sparkctl.config.workload import CLASSES
from sparkctl.plan.release import Group, PlacedWorkload
from sparkctl.policy.memory import after_stopping, held_by, holders, picture, pooled
from sparkctl.units import GIB, exact_size, show_size
from sparkctl.wire.facts import Facts
from sparkctl.wire.guard import ACT, GuardSettings, floor_of, thresholds
from sparkctl.wire.memory import Memory

# The driver has been refused memory with 3 GiB free.
MIN_TO_START = 4 * GIB
# How far below zero the memory left may be reckoned for a model that still runs.
ESTIMATE_ERROR = 4 * GIB
LOWEST_ADVISED = GIB // 2
RESERVE, MORE = "reserve", "more for"


def check_memory(inputs: CheckInput) -> Iterator[Result]:
    memory = {
        node.name: expected
        for node, facts in inputs.reached()
        if (
            expected := after_stopping(
                facts, inputs.leaving | inputs.unloading, inputs.memory_due.get(node.name)
            )
        )
    }
    refusals = dict(filter(None, (_engine_refusal(group, memory) for group in inputs.starting)))
    undeclared = (group for group in inputs.starting if not group.workload.settings.memory.needs)
    estimates = {group.name: _estimate(group, inputs) for group in undeclared}
    for node, facts in inputs.reached():
        if node.name in memory:
            yield _check_node(node.name, facts, memory[node.name], refusals, estimates, inputs)
        else:
            yield Result(node.name, "unknown", "/proc/meminfo could not be read")
    for group in inputs.groups:
        if reason := _idle_reserve(group.workload):
            message = f"{group.workload.name}'s memory.reserve has no effect: {reason}"
            yield Result(
                group.nodes[0],
                "warn",
                message,
                f"remove {group.workload.name}'s `memory.reserve`, or the setting that overrules it",
            )


def _idle_reserve(placed: PlacedWorkload) -> str | None:
    settings = placed.of_rank(0)
    if not settings.memory.reserve:
        return None
    if settings.command:
        return "`command` replaces the flags that sparkctl would make from it"
    return placed.engine.reserve_defeated_by(settings)


def _engine_refusal(group: Group, memory: dict[str, Memory]) -> tuple[str, str] | None:
    if not set(group.nodes) <= set(memory):
        return None
    placed = group.workload
    return placed.engine.memory_problem(placed.of_rank(0), {node: memory[node] for node in group.nodes})


def _check_node(
    node: str,
    facts: Facts,
    memory: Memory,
    refusals: dict[str, str],
    estimates: dict[str, int],
    inputs: CheckInput,
) -> Result:
    new = [group for group in inputs.starting if node in group.nodes]
    have = f"{show_size(memory.available)} available"
    if facts.memory and (freed := memory.available - facts.memory.available) >= GIB // 10:
        have = f"{show_size(facts.memory.available)} available + {show_size(freed)} to be freed"
    if memory.withheld >= GIB // 2:
        have += f" (without {show_size(memory.withheld)} of CMA pages, which the GPU cannot have)"
    remedy = _way_to_free(node, facts, inputs)
    if not new:
        low = memory.available < MIN_TO_START and all(node not in group.nodes for group in inputs.groups)
        return Result(
            node, "warn" if low else "ok", f"{have}: {picture(facts, memory)}", remedy if low else None
        )

    terms = _claims(node, facts, [group.workload for group in new], inputs)
    spare = memory.available - sum(terms.values())
    arithmetic = " - ".join([have, *(f"{show_size(size)} {term}" for term, size in terms.items() if size)])
    if spare < 0:
        return Result(node, "fail", f"{arithmetic} = {show_size(-spare)} too little", remedy)
    if memory.available - terms[RESERVE] < MIN_TO_START:
        return Result(node, "fail", f"{arithmetic}: too little to start anything", remedy)
    if crowded := _crowded_out(node, memory, [group.workload for group in new]):
        return Result(node, "fail", crowded, "give the workload that starts first a larger `memory.reserve`")
    if refusal := refusals.get(node):
        return Result(node, "fail", f"{have}, and {refusal}", remedy)
    guess = sum(estimates.get(group.name, 0) for group in new)
    # A group that another of its nodes refuses never gets as far as a load.
    loading = [group for group in new if not refusals.keys() & set(group.nodes)]
    later = sum(size for term, size in terms.items() if term.startswith(MORE))
    left, unsure = _left_after_loads(node, memory, loading, inputs)
    if loading and (foreseen := _guard_will_act(node, left - later, loading, inputs)):
        return foreseen
    if spare < guess:
        message = f"{arithmetic}, and the weights alone are about {show_size(guess)} on each node"
        return Result(
            node,
            "warn",
            message,
            "if part of the weights stays on disk, set `memory.needs` to what the model really takes",
        )
    if unsure and (foreseen := _guard_will_act(node, left - later - unsure, loading, inputs)):
        return foreseen._replace(level="warn", message=f"if all its weights are loaded, {foreseen.message}")
    return Result(node, "ok", f"{arithmetic} = {show_size(spare)} to spare" if any(terms.values()) else have)


def _way_to_free(node: str, facts: Facts, inputs: CheckInput) -> str:
    if facts.system and not facts.system.root and (size := pooled(facts)):
        return (
            f"driver {facts.driver} keeps about {show_size(size)} of freed memory, which "
            "only root can take back; run `sparkctl setup`, or run `sync; echo 3 | sudo "
            f"tee /proc/sys/vm/drop_caches` on {node}"
        )
    held = holders(facts, inputs.leaving)
    return (
        f"free some memory: {held}"
        if held
        else "free some memory, or lower the profile's `memory.reserve` or `memory.needs`"
    )


def _left_after_loads(node: str, memory: Memory, new: list[Group], inputs: CheckInput) -> tuple[int, int]:
    """Return the memory that is left after the loads, and how much more of it the unsized workloads may take.

    A workload is sized by its engine's own arithmetic, or by `memory.needs`.
    """
    left, unsure = memory.available, 0
    for group in sorted(new, key=lambda group: CLASSES.index(group.workload.settings.class_)):
        placed = group.workload
        settings = placed.of_rank(placed.node_names.index(node))
        own = placed.engine.left_after_load(settings, replace(memory, available=left), placed.vars)
        if own is not None:
            left, unsure = own, 0
        else:
            left -= max(settings.memory.needs or 0, placed.engine.beside_weights(settings, placed.vars))
            unsure += 0 if settings.memory.needs else _estimate(group, inputs)
    return left, unsure


def _guard_will_act(node: str, left: int, new: list[Group], inputs: CheckInput) -> Result | None:
    guard = inputs.guards.get(node, GuardSettings())
    act = thresholds(guard)[1]
    if guard.watch or left >= act:
        return None
    # The owner has lowered the limit as far as the remedy below advises.
    if act <= LOWEST_ADVISED and left >= floor_of(act):
        return None
    names, floor = ", ".join(group.name for group in new), floor_of(act)
    will_leave = f"{names} will leave {f'about {show_size(left)}' if left > 0 else 'no memory'} after loading"
    if left < floor:
        message = f"{will_leave}, and the memory guard stops a rank below {show_size(floor)}"
    else:
        message = (
            f"{will_leave}, and below {show_size(act)} the memory guard stops burst "
            "work, and also a model if memory falls fast"
        )
    lower = f"{left // GIB}GiB" if left >= GIB else exact_size(LOWEST_ADVISED)
    if left >= floor_of(LOWEST_ADVISED):
        accept = f"lower `guard.act` with `guard: {{act: {lower}}}`"
    else:
        accept = "turn `guard.act` off with `guard: watch`"
    remedy = (
        f"leave {show_size(act - left)} more, with a lower memory fraction or KV cache in `args` "
        "or a larger `memory.reserve`"
    )
    if left > -ESTIMATE_ERROR:
        remedy += f"; or, if it is known to run well that low, {accept} in the profile"
    # The figure is good to a GiB or two, so it never blocks a recovery, or an owner who has lowered the limit.
    certain = left < floor and act >= ACT and not all(inputs.is_pinned(one.workload) for one in new)
    return Result(node, "fail" if certain else "warn", message, remedy)


def _crowded_out(node: str, memory: Memory, new: list[PlacedWorkload]) -> str | None:
    """Say which workload does not fit in the reserve of an engine that starts before it and takes all the rest."""
    in_order = sorted(new, key=lambda placed: CLASSES.index(placed.settings.class_))
    for position, first in enumerate(in_order):
        if (left := first.engine.leaves(first.of_rank(0), memory)) is None:
            continue
        leaves = f"{first.name} takes all but {show_size(left)}"
        for later in in_order[position + 1 :]:
            problem = later.engine.memory_problem(later.of_rank(0), {node: replace(memory, available=left)})
            left -= later.settings.memory.needs or 0
            if problem or left < 0:
                return f"{leaves}, which is too little for {later.name} after it"
    return None


def _claims(node: str, facts: Facts, new: list[PlacedWorkload], inputs: CheckInput) -> dict[str, int]:
    here = [group.workload for group in (*inputs.groups, *inputs.services) if node in group.nodes]
    terms = {f"for {placed.name}": placed.settings.memory.needs or 0 for placed in new}
    for placed in here:
        # A model has taken all that it ever will. An idle ComfyUI or Ollama has yet to.
        if placed not in new and not placed.answers_completions and facts.gpu.processes is not None:
            ids = {rank.id for rank in facts.ranks if rank.labels.workload == placed.name}
            ids = {placed.service.key} if placed.service else ids - inputs.unloading
            terms[f"{MORE} {placed.name}"] = max(0, (placed.settings.memory.needs or 0) - held_by(facts, ids))
    terms[RESERVE] = max(_unshared_reserve(placed, here) for placed in new)
    return terms


def _unshared_reserve(placed: PlacedWorkload, here: list[PlacedWorkload]) -> int:
    """Return a workload's reserve less what its neighbours need, since they live in that reserve."""
    neighbours = sum(other.settings.memory.needs or 0 for other in here if other.name != placed.name)
    return max(0, (placed.settings.memory.reserve or 0) - neighbours)


def _estimate(group: Group, inputs: CheckInput) -> int:
    sizes = (inputs.model(placed, rank).size for placed, rank, _, _ in inputs.ranks([group]))
    return max(sizes, default=0) // len(group.ranks)
