"""Reads from a workload's `args` what bears on its KV cache."""

import contextlib
import json
import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from sparkctl.config.workload import Workload
from sparkctl.engines import ENGINES
from sparkctl.engines.base import words_of
from sparkctl.engines.flags import find
from sparkctl.engines.names import llamacpp, sglang, vllm
from sparkctl.policy.fit.kv import Layout

LLAMA_BATCH = 512
PIPELINES = (vllm.PIPELINE.name, sglang.PIPELINE.name)


class CacheSettings(NamedTuple):
    layout: Layout
    context: int | None = None
    kv_bytes: int | None = None
    """The cache's size on each node, where the owner has pinned it."""
    most_tokens: int | None = None
    has_drafter: bool = False
    """A second model drafts, and its cache is unknown."""


def _amount(text: str | None) -> int | None:
    """Read a number as vLLM does: a capital letter is binary, and a small one decimal."""
    if not (match := re.fullmatch(r"(\d{1,15}(?:\.\d+)?)([kmgtKMGT]?)", text or "")):
        return None
    base = 1024 if match[2].isupper() else 1000
    return int(float(match[1]) * base ** " kmgt".index(match[2].lower() or " ")) or None


def cache_settings(
    workload: Workload, variables: Mapping[str, str], nodes: int, config: Mapping[str, Any]
) -> CacheSettings:
    words = words_of(workload, variables)
    if workload.engine == "llama.cpp":
        context = _amount(llamacpp.CONTEXT.given(words))
        layout = Layout(llamacpp.KV_DTYPE.given(words) or "f16", 1, nodes, LLAMA_BATCH)
        return CacheSettings(layout, context, most_tokens=context)
    split = ENGINES[workload.engine].split(workload, nodes)
    tensor = min(nodes, split.tensor) if split else nodes
    stages = next((size for name, size in (split.others if split else {}).items() if name in PIPELINES), 1)
    usual = "fp8" if config.get("has_quantized_kv") else "auto"
    if workload.engine == "sglang":
        return CacheSettings(
            Layout(sglang.KV_DTYPE.given(words) or usual, tensor, stages),
            _amount(sglang.CONTEXT.given(words)),
            most_tokens=_amount(sglang.KV_TOKENS.given(words)),
        )
    dtype, speculation = vllm.KV_DTYPE.given(words), _speculation(workload.args, words)
    if dtype in (None, "", "auto"):
        dtype = usual if usual != "auto" else vllm.DTYPE.given(words) or usual
    layout = Layout(
        str(dtype),
        tensor,
        stages * (_amount(vllm.DECODE_CONTEXT.given(words)) or 1),
        _amount(vllm.BATCHED_TOKENS.given(words)) or Layout.batched_tokens,
        _amount(str(speculation.get("num_speculative_tokens"))) or 0,
        vllm.PREFIX_CACHING.given(words) is not None,
    )
    has_drafter = bool(speculation.get("model")) and "mtp" not in str(speculation.get("method"))
    return CacheSettings(
        layout, _amount(vllm.CONTEXT.given(words)), _amount(vllm.KV_BYTES.given(words)), None, has_drafter
    )


def _speculation(args: Sequence[Any], words: Sequence[str]) -> dict[str, Any]:
    """It may be JSON, a mapping in `args`, or one flag for each key."""
    written = [word if isinstance(word, str) else json.dumps(word) for word in args]
    keys = ("num_speculative_tokens", "model", "method")
    dotted = {
        key: find(words, *(f"{name}.{key.replace('_', '-')}" for name in vllm.SPECULATION.names))
        for key in keys
    }
    for text in (vllm.SPECULATION.given(written), vllm.SPECULATION.given(words)):
        with contextlib.suppress(ValueError, TypeError):
            return dotted | dict(json.loads(text or ""))
    return dotted
