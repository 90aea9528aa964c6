"""From a node's memory and a model's size and shape to a range of KV tokens."""

import dataclasses
import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from sparkctl.config.workload import Workload
from sparkctl.engines import ENGINES, sglang, vllm
from sparkctl.engines.base import reserve_of
from sparkctl.policy.fit import speed
from sparkctl.policy.fit.kv import request_bytes
from sparkctl.policy.fit.settings import CacheSettings, cache_settings
from sparkctl.policy.fit.shape import UnknownShape, heads_of, longest_context, shape_of
from sparkctl.units import GIB, show_count, show_size
from sparkctl.wire.artifacts import Artifact
from sparkctl.wire.memory import Memory

# In published starts, the weights in memory were this many times their files.
LOADED_WEIGHTS = (0.97, 1.04)
# The least and the most that each takes inside its budget besides the weights and the cache.
OVERHEAD = {
    "vllm": (2 * GIB, 7 * GIB),
    "sglang": (0, 2 * GIB),
    "llama.cpp": (GIB, 4 * GIB),
    "flare": (0, 7 * GIB),
}
OUTSIDE_THE_BUDGET = {"vllm": vllm.OVERHEAD}
WITH_A_FORMULA = ("vllm", "sglang", "llama.cpp")
# One build's cache has differed so much from start to start.
BETWEEN_STARTS = 0.1
SHORT_CONTEXT = 4096
FORMULA, EARLIER_STARTS = "formula", "earlier starts"


class EarlierStart(NamedTuple):
    settings: Workload
    variables: Mapping[str, str]
    kv_tokens: int


@dataclass(frozen=True)
class Subject:
    settings: Workload
    config: Mapping[str, Any]
    weights: int | None
    memory: Memory
    """Of the tightest node, with nothing of the active profile running."""
    nodes: int = 1
    variables: Mapping[str, str] = field(default_factory=dict)
    context: int | None = None
    """This and the next two take the place of what `args` say."""
    kv_dtype: str | None = None
    kv_bytes: int | None = None
    earlier: Sequence[EarlierStart] = ()


@dataclass
class Estimate:
    fits: bool | None = None
    weights_bytes: int | None = None
    kv_bytes_per_token: int | None = None
    kv_bytes: tuple[int, int] | None = None
    kv_tokens: tuple[int, int] | None = None
    context: int | None = None
    basis: str | None = None
    tokens_per_second: float | None = None
    notes: list[str] = field(default_factory=list)


def weights_in(model: Artifact) -> int | None:
    return (None if model.second else model.config.weights.get(model.location or "")) or model.size or None


def estimate(subject: Subject) -> Estimate:
    cache = cache_settings(subject.settings, subject.variables, subject.nodes, subject.config)
    layout = dataclasses.replace(cache.layout, dtype=subject.kv_dtype or cache.layout.dtype)
    cache = cache._replace(
        layout=layout, context=subject.context or cache.context, kv_bytes=subject.kv_bytes or cache.kv_bytes
    )
    found = Estimate(context=cache.context or longest_context(subject.config))
    if cache.context and (longest := longest_context(subject.config)) and longest < cache.context:
        found.notes.append(f"By its settings, the model's longest context is {longest:,} tokens.")
    if subject.weights:
        found.weights_bytes = subject.weights // subject.nodes
        found.tokens_per_second = speed.ceiling(subject.config, subject.weights, layout.tensor)
    room = _room(subject, subject.settings, subject.variables, is_pinned=bool(cache.kv_bytes))
    if cache.kv_bytes:
        found.kv_bytes = cache.kv_bytes, cache.kv_bytes
    elif room:
        found.kv_bytes = max(0, room[0]), max(0, room[1])
    try:
        _by_formula(subject, cache, found)
    except UnknownShape as unknown:
        _by_earlier_starts(subject, found)
        outcome = (
            "scaled from this cluster's earlier starts"
            if found.basis
            else "unknown until it has been started here"
        )
        found.notes.append(f"Its KV tokens are {outcome}, since {unknown}.")
    if found.kv_tokens and (most := cache.most_tokens) and not subject.context:
        found.kv_tokens = min(most, found.kv_tokens[0]), min(most, found.kv_tokens[1])
    found.fits = _verdict(subject, cache, room, found)
    return found


def _budget(settings: Workload, variables: Mapping[str, str], memory: Memory, is_pinned: bool = False) -> int:
    """Return what the engine has for its weights, its cache and its own overhead."""
    engine = ENGINES[settings.engine]
    left = None if is_pinned else engine.left_after_load(settings, memory, variables)
    outside = OUTSIDE_THE_BUDGET.get(engine.name, 0)
    if engine.name == "sglang" and engine.leaves(settings, memory) is not None:
        return int(sglang.fraction(memory, reserve_of(settings, memory)) * memory.available)
    if engine.name == "sglang":
        outside = sglang.MIN_WORKING_MEMORY
    if left is None:
        left = settings.memory.reserve or (0 if is_pinned else reserve_of(settings, memory))
    return memory.available - left - outside


def _room(
    subject: Subject, settings: Workload, variables: Mapping[str, str], *, is_pinned: bool = False
) -> tuple[int, int] | None:
    """Return the least and the most that is left for the cache, which is negative if the weights do not fit."""
    if not subject.weights:
        return None
    budget, weights = _budget(settings, variables, subject.memory, is_pinned), subject.weights / subject.nodes
    least, most = (0, 0) if is_pinned else OVERHEAD[settings.engine]
    return int(budget - weights * LOADED_WEIGHTS[1] - most), int(budget - weights * LOADED_WEIGHTS[0] - least)


def _by_formula(subject: Subject, cache: CacheSettings, found: Estimate) -> None:
    if subject.settings.engine not in WITH_A_FORMULA:
        raise UnknownShape(f"there is no formula for the KV cache of {subject.settings.engine}")
    if cache.has_drafter:
        raise UnknownShape("its draft model keeps a cache of its own")
    shape, context = shape_of(subject.config), found.context or SHORT_CONTEXT
    per_token = request_bytes(shape, cache.layout, context) / context
    found.kv_bytes_per_token = round(per_token)
    if found.kv_bytes:
        found.kv_tokens, found.basis = (
            (int(found.kv_bytes[0] / per_token), int(found.kv_bytes[1] / per_token)),
            FORMULA,
        )
    if shape.sliding and found.kv_tokens and subject.settings.engine == "vllm":
        two_batches = dataclasses.replace(cache.layout, batched_tokens=2 * cache.layout.batched_tokens)
        fewest = int(found.kv_tokens[0] * per_token * context / request_bytes(shape, two_batches, context))
        if fewest < 0.95 * found.kv_tokens[0]:
            found.notes.append(
                f"A vLLM that keeps two batches in flight, as 0.36 does, may report only {show_count(fewest)}."
            )


def _by_earlier_starts(subject: Subject, found: Estimate) -> None:
    """Two budgets give the tokens that a byte buys. With one, the cache is taken to grow with the room for it."""
    by_budget: dict[int, list[EarlierStart]] = {}
    for start in subject.earlier:
        by_budget.setdefault(_budget(start.settings, start.variables, subject.memory), []).append(start)
    if not by_budget:
        return
    budget = _budget(subject.settings, subject.variables, subject.memory)
    nearest = min(by_budget, key=lambda one: abs(one - budget))
    start, tokens = by_budget[nearest][0], [float(one.kv_tokens) for one in by_budget[nearest]]
    points = [(size, one.kv_tokens) for size, own in by_budget.items() for one in own]
    slope = statistics.linear_regression(*zip(*points, strict=True)).slope if len(by_budget) > 1 else 0
    if slope > 0:
        tokens = [one + slope * (budget - nearest) for one in tokens]
        found.kv_bytes_per_token = round(1 / slope)
    elif budget != nearest:
        if not (then := _room(subject, start.settings, start.variables)) or then[0] <= 0:
            return
        tokens = [one * (room + budget - nearest) / room for one in tokens for room in then]
    low, high = min(tokens) * (1 - BETWEEN_STARTS), max(tokens) * (1 + BETWEEN_STARTS)
    found.kv_tokens, found.kv_bytes, found.basis = (max(0, int(low)), max(0, int(high))), None, EARLIER_STARTS


def _verdict(
    subject: Subject, cache: CacheSettings, room: tuple[int, int] | None, found: Estimate
) -> bool | None:
    heads, kv_heads = heads_of(subject.config)
    tensor, needed = cache.layout.tensor, cache.kv_bytes or 0
    if heads and (
        heads % tensor or (kv_heads % tensor and tensor % kv_heads and "kv_lora_rank" not in subject.config)
    ):
        found.notes.append(f"Its {heads} heads and {kv_heads} KV heads cannot be split over {tensor} nodes.")
        return False
    if found.basis != EARLIER_STARTS and room and room[1] <= needed:
        what = "weights and its KV cache" if needed else "weights alone"
        found.notes.append(
            f"Its {what} take about {show_size(needed - room[1])} more than each node has for them."
        )
        return False
    if not found.kv_tokens:
        return True if room and room[0] > needed and not cache.context else None
    low, high = found.kv_tokens
    wanted = cache.context or min(found.context or SHORT_CONTEXT, SHORT_CONTEXT)
    if found.context and high < found.context:
        whose = "A" if cache.context else "The model's longest"
        found.notes.append(f"{whose} context of {found.context:,} tokens does not fit.")
    if high < wanted:
        return False
    if low < wanted or (found.basis != EARLIER_STARTS and room and room[0] <= needed):
        found.notes.append("It is too close to call.")
        return None
    return True if room or found.basis == EARLIER_STARTS else None
