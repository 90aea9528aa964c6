"""Reads from a model's settings what its layers keep for each request."""

import collections
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

FULL, SLIDING, RECURRENT, NO_CACHE = "full", "sliding", "recurrent", "none"
KINDS = {
    **dict.fromkeys(["full_attention", "attention", "*"], FULL),
    "sliding_attention": SLIDING,
    **dict.fromkeys(["linear_attention", "mamba", "M"], RECURRENT),
    **dict.fromkeys(["mlp", "moe", "-", "E"], NO_CACHE),
}
# A setting that starts so belongs to a kind of cache for which there is no formula here.
OTHER_CACHES = (
    *("compress_ratio", "attention_chunk_size", "linear_attn_config", "cross_attention_layers"),
    *("attn_type_list", "block_configs", "full_attn_idxs", "hybrid_layer_pattern"),
)
# Every so many layers of these attend to the whole context, which their first settings leave unsaid.
FULL_EVERY = {"gemma2": 2, "gemma3_text": 6}
MAX_LAYERS = 512


class UnknownShape(Exception):
    """Its message says what stands in the way of a formula."""


@dataclass(frozen=True)
class Attention:
    layers: int
    kv_heads: int
    width: int
    """The values of one head's key and value together."""


@dataclass(frozen=True)
class Recurrent:
    layers: int
    state: int
    """The values of one layer's state."""
    convolved: int
    kernel: int


@dataclass(frozen=True)
class Shape:
    full: Attention
    sliding: Attention | None = None
    window: int = 0
    recurrent: Recurrent | None = None
    is_latent: bool = False
    """Each of `full` has one compressed head, which every rank keeps whole."""
    indexers: int = 0
    draft_layers: int = 0


def count(config: Mapping[str, Any], *keys: str) -> int:
    """Read the first of these keys that has a number. A GGUF may have one for each layer."""
    values = (_largest(config.get(key)) for key in keys)
    return next((value for value in values if type(value) is int and 0 < value < 2**40), 0)


def _largest(value: Any) -> Any:
    return max((one for one in value if type(one) is int), default=0) if isinstance(value, list) else value


def layers_of(config: Mapping[str, Any]) -> int:
    return min(MAX_LAYERS, count(config, "num_hidden_layers", "n_layer", "n_layers", "num_layers"))


def heads_of(config: Mapping[str, Any]) -> tuple[int, int]:
    heads = count(config, "num_attention_heads", "n_head", "n_heads")
    return heads, 1 if config.get("multi_query") else count(
        config, "num_key_value_heads", "num_kv_heads"
    ) or heads


def longest_context(config: Mapping[str, Any]) -> int | None:
    return count(config, "max_position_embeddings", "n_positions", "max_seq_len", "seq_length") or None


def shape_of(config: Mapping[str, Any]) -> Shape:
    heads, kv_heads = heads_of(config)
    head_dim = count(config, "head_dim", "attention_head_dim") or count(config, "hidden_size", "n_embd") // (
        heads or 1
    )
    if not (heads and head_dim and (kinds := _kinds(config))):
        raise UnknownShape("its settings do not give its layers and heads")
    if other := next((key for key in config if key.startswith(OTHER_CACHES) and config[key]), None):
        raise UnknownShape(f"there is no formula for a model with `{other}`")
    latent = count(config, "kv_lora_rank")
    if not latent and any(key.startswith("index") and config[key] for key in config):
        raise UnknownShape("there is no formula for its sparse attention")
    if not kinds[FULL] + kinds[SLIDING] or (kinds[SLIDING] and not count(config, "sliding_window")):
        raise UnknownShape("there is no formula for its kinds of layer")
    width = head_dim + (count(config, "v_head_dim") or head_dim)
    if latent:
        full = Attention(kinds[FULL], 1, latent + count(config, "qk_rope_head_dim"))
    else:
        own_heads = count(config, "num_global_key_value_heads") or kv_heads
        full = Attention(kinds[FULL], own_heads, 2 * count(config, "global_head_dim") or width)
    return Shape(
        full,
        Attention(kinds[SLIDING], kv_heads, width) if kinds[SLIDING] else None,
        count(config, "sliding_window"),
        _recurrent(config, kinds[RECURRENT]) if kinds[RECURRENT] else None,
        is_latent=bool(latent),
        indexers=_indexers(config, kinds[FULL]) if count(config, "index_topk") else 0,
        draft_layers=count(config, "num_nextn_predict_layers", "mtp_num_hidden_layers"),
    )


def _kinds(config: Mapping[str, Any]) -> collections.Counter[str]:
    layers, kv_heads = layers_of(config), config.get("num_key_value_heads")
    usual = FULL_EVERY.get(str(config.get("model_type")), 0)
    keys = ("layer_types", "layers_block_type", "hybrid_override_pattern")
    if named := next((config[key] for key in keys if isinstance(config.get(key), list | str)), None):
        for name in (name for name in map(str, named) if name not in KINDS):
            raise UnknownShape(f"there is no formula for its layers of the kind `{name}`")
        kinds = [KINDS[name] for name in named]
    elif isinstance(kv_heads, list) and 0 in kv_heads:
        kinds = [FULL if heads else RECURRENT for heads in kv_heads]
    elif every := count(config, "full_attention_interval", "sliding_window_pattern") or usual:
        other = RECURRENT if "full_attention_interval" in config else SLIDING
        kinds = [other if (layer + 1) % every else FULL for layer in range(layers)]
    elif count(config, "ssm_state_size", "mamba_d_state"):
        raise UnknownShape("its settings do not say which layers are recurrent")
    elif config.get("is_gguf") and count(config, "sliding_window"):
        raise UnknownShape("a GGUF does not say which layers have a sliding window")
    else:
        slides = count(config, "sliding_window") and config.get("use_sliding_window") is not False
        kinds = [SLIDING if slides else FULL] * layers
    # The last layers of some models use the cache of earlier ones.
    return collections.Counter(kinds[: len(kinds) - count(config, "num_kv_shared_layers")])


def _recurrent(config: Mapping[str, Any], layers: int) -> Recurrent:
    key, value = count(config, "linear_key_head_dim"), count(config, "linear_value_head_dim")
    if key and value and (heads := count(config, "linear_num_value_heads")):
        convolved = 2 * count(config, "linear_num_key_heads") * key + heads * value
        return Recurrent(layers, heads * value * key, convolved, count(config, "linear_conv_kernel_dim") or 4)
    inner = count(config, "mamba_num_heads", "mamba_n_heads") * count(
        config, "mamba_head_dim", "mamba_d_head"
    )
    inner, state = inner or count(config, "ssm_inner_size"), count(config, "ssm_state_size", "mamba_d_state")
    if not (inner and state):
        raise UnknownShape("there is no formula for its recurrent layers")
    convolved = inner + 2 * (count(config, "n_groups", "mamba_n_groups") or 1) * state
    return Recurrent(layers, inner * state, convolved, count(config, "conv_kernel", "mamba_d_conv") or 4)


def _indexers(config: Mapping[str, Any], layers: int) -> int:
    """Count the layers that keep an index, as vLLM's deepseek_v2.py decides it."""
    if isinstance(kinds := config.get("indexer_types"), list):
        return kinds.count("full")
    if isinstance(pattern := config.get("index_topk_pattern"), list | str):
        return layers - pattern.count("S")
    every, offset = count(config, "index_topk_freq") or 1, count(config, "index_skip_topk_offset") or 2
    return sum(max(layer - offset + 1, 0) % every == 0 for layer in range(layers))
