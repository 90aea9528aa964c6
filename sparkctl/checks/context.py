"""Whether a model's KV cache will hold its context. It is an estimate, so it only ever warns."""

from collections.abc import Iterator

from sparkctl.checks.input import CheckInput, Result
from sparkctl.policy.fit.estimate import WITH_A_FORMULA, Subject, estimate, weights_in
from sparkctl.policy.fit.settings import cache_settings
from sparkctl.policy.memory import after_stopping


def check_context(inputs: CheckInput) -> Iterator[Result]:
    for group in inputs.starting:
        placed, rank = group.workload, group.ranks[0]
        if placed.engine.name not in WITH_A_FORMULA or not set(group.nodes) <= set(inputs.facts):
            continue
        freed = inputs.leaving | inputs.unloading
        memories = {
            node: memory
            for node in group.nodes
            if (memory := after_stopping(inputs.facts[node], freed, inputs.memory_due.get(node)))
        }
        model, settings = inputs.model(placed, rank), placed.of_rank(rank)
        if not memories or not model.config.shape:
            continue
        # Given no context, vLLM insists on the model's longest, and the others make do with what fits.
        asked = cache_settings(settings, placed.vars, len(group.ranks), model.config.shape).context
        node = min(memories, key=lambda name: memories[name].available)
        found = estimate(
            Subject(
                settings, model.config.shape, weights_in(model), memories[node], len(group.ranks), placed.vars
            )
        )
        context = asked or (found.context if placed.engine.name == "vllm" else None)
        # With no room at all, part of the weights may stay on disk, and the memory check speaks of that.
        if context and found.kv_tokens and 0 < found.kv_tokens[1] < context:
            message = (
                f"{placed.name}'s context of {context:,} tokens will probably not fit, "
                f"since its KV cache holds {found.kv_tokens[1]:,} at most"
            )
            remedy = f"ask for a shorter context in `args`; {inputs.command('fit')} shows what fits"
            yield Result(node, "warn", message, remedy)
