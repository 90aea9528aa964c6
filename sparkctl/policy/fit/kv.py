"""What one request costs in a rank's KV cache, as vLLM lays that out."""

import math
from dataclasses import dataclass

from sparkctl.policy.fit.shape import Attention, Shape, UnknownShape

BLOCK = 16
VALUE_BYTES = {
    **dict.fromkeys(["f32", "float32", "float"], 4.0),
    **dict.fromkeys(["auto", "bf16", "bfloat16", "f16", "fp16", "float16", "half"], 2.0),
    **dict.fromkeys(["fp8", "fp8_e4m3", "fp8_e5m2"], 1.0),
    "q8_0": 34 / 32,
    "q5_1": 24 / 32,
    "q5_0": 22 / 32,
    "q4_1": 20 / 32,
    **dict.fromkeys(["q4_0", "iq4_nl", "nvfp4"], 18 / 32),
}
# These pack a latent head whole, with its scales.
LATENT_BYTES = {"fp8_ds_mla": 656, "nvfp4_ds_mla": 352}
KV_DTYPES = (*VALUE_BYTES, *LATENT_BYTES)
INDEX_BYTES = 132


@dataclass(frozen=True)
class Layout:
    """The engine's settings that bear on its cache."""

    dtype: str = "auto"
    tensor: int = 1
    stages: int = 1
    """The nodes that the layers or, with decode context parallelism, the tokens are dealt out to."""
    batched_tokens: int = 8192
    drafts: int = 0
    caches_prefixes: bool = False


def request_bytes(shape: Shape, layout: Layout, context: int) -> float:
    """Return the bytes on one rank for a request of this many tokens."""
    drafting = shape.draft_layers if layout.drafts else 0
    layers, token = shape.full.layers + drafting, _token_bytes(shape, shape.full, layout)
    total = (shape.indexers + drafting) * INDEX_BYTES * context if shape.indexers else 0.0
    if shape.sliding:
        tokens = min(context, shape.window - 1 + layout.batched_tokens) + BLOCK
        total += shape.sliding.layers * _token_bytes(shape, shape.sliding, layout) * tokens
    if not (recurrent := shape.recurrent) or not layers:
        return (total + layers * token * context) / layout.stages
    # vLLM makes a block of attention as large as one state, and groups the layers by the rarer kind.
    state = (
        4 * recurrent.state + 2 * (recurrent.kernel - 1 + layout.drafts) * recurrent.convolved
    ) / layout.tensor
    block, group = BLOCK * math.ceil(state / token / BLOCK), min(layers, recurrent.layers)
    blocks = math.ceil(context / block) * math.ceil(layers / group)
    blocks += (1 + layout.drafts + layout.caches_prefixes) * math.ceil(recurrent.layers / group)
    return (total + blocks * group * block * token) / layout.stages


def _token_bytes(shape: Shape, attention: Attention, layout: Layout) -> float:
    dtype = "fp8_ds_mla" if shape.indexers and layout.dtype.startswith("fp8") else layout.dtype
    if shape.is_latent and dtype in LATENT_BYTES:
        return LATENT_BYTES[dtype]
    if dtype not in VALUE_BYTES:
        raise UnknownShape(f"there is no formula for its KV cache in {dtype}")
    # With fewer heads than ranks, each rank keeps a copy of one.
    return math.ceil(attention.kv_heads / layout.tensor) * attention.width * VALUE_BYTES[dtype]
