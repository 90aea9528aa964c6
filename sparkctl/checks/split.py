"""Whether the model's `config.json` allows the split over its ranks. Patched builds pad, so it only warns."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from sparkctl.checks.input import CheckInput, Result
from sparkctl.engines.flags import Option, rough_words
from sparkctl.engines.names import sglang, vllm
from sparkctl.plan.trials import argvs_of
from sparkctl.wire.artifacts import ModelConfig

NAMES = {"vllm": (vllm.TENSOR, vllm.PIPELINE), "sglang": (sglang.TENSOR, sglang.PIPELINE)}


class Split(NamedTuple):
    heads_over: int
    stages: int


def check_split(inputs: CheckInput) -> Iterator[Result]:
    for group in inputs.spanning():
        placed, node = group.workload, group.nodes[0]
        config = inputs.model(placed, 0).config
        if (
            placed.engine.name not in NAMES
            or not (config.heads or config.layers)
            or group.name in inputs.running
        ):
            continue
        split = split_of(
            placed.engine.name, argvs_of(group, inputs.facts, pinned=inputs.is_pinned(group.workload))[0]
        )
        if problem := why_not(config, split):
            message = f"{placed.name}'s model has {problem}; only a build that is patched for it will start"
            yield Result(node, "warn", message, _ways_out(config, split, len(group.ranks)))
        elif split != (1, 1):
            message = (
                f"{placed.name}'s attention heads are split over {split.heads_over} "
                f"rank(s), in {split.stages} pipeline stage(s)"
            )
            yield Result(node, "ok", message)


def split_of(engine: str, argv: Sequence[str]) -> Split:
    words = rough_words("\n".join(argv))  # a `command` may be one script

    def size(option: Option) -> int:
        value = option.given(words) or ""
        return max(int(value), 1) if value.isascii() and value.isdecimal() and len(value) < 9 else 1

    # With this, SGLang splits attention over the ranks of one data-parallel group only.
    copies = 1 if sglang.DATA_IN_ATTENTION.given(words) is None else size(sglang.DATA)
    tensor, stages = map(size, NAMES[engine])
    return Split(max(tensor // copies, 1), stages)


def why_not(config: ModelConfig, split: Split) -> str | None:
    ranks = split.heads_over
    if config.heads and config.heads % ranks:
        return f"{config.heads} attention heads, which cannot be divided among {ranks} ranks"
    # Fewer KV heads than ranks are copied, each to the same number of them.
    if config.kv_heads and max(config.kv_heads, ranks) % min(config.kv_heads, ranks):
        return f"{config.kv_heads} KV heads, which cannot be divided among {ranks} ranks"
    if config.layers and config.layers < split.stages:
        return f"{config.layers} layers, which cannot be divided among {split.stages} pipeline stages"
    return None


def _ways_out(config: ModelConfig, split: Split, nodes: int) -> str:
    fewer = next(count for count in range(nodes - 1, 0, -1) if not why_not(config, Split(count, 1)))
    ways = [f"set `nodes: {fewer}`, if it fits on that many"]
    if not why_not(config, Split(1, nodes)):
        ways.append(f"put `--pipeline-parallel-size {nodes}` in `args`, with no tensor-parallel size")
    if split != (nodes, 1) and not why_not(config, Split(nodes, 1)):
        ways.append("take the parallel sizes out of `args`")
    return "; or ".join(ways)
