"""The speed that a Spark's memory allows one request at best, without drafts."""

from collections.abc import Mapping
from typing import Any

from sparkctl.policy.fit.shape import count, layers_of

# Of the nominal 273 GB/s, this much has been reached.
BYTES_PER_SECOND = 240e9
EXCHANGE_SECONDS = 30e-6


def active_share(config: Mapping[str, Any]) -> float | None:
    """Estimate the share of the weights that one token reads. It is None for experts of an unknown size."""
    if not (experts := count(config, "num_experts", "n_routed_experts", "num_local_experts")):
        return 1.0
    hidden, layers = count(config, "hidden_size"), layers_of(config)
    chosen = count(config, "num_experts_per_tok", "top_k_experts", "experts_per_token")
    routed = layers * experts * 3 * hidden * count(config, "moe_intermediate_size", "intermediate_size")
    dense = layers * 4 * hidden**2 + count(config, "vocab_size") * hidden
    return (dense + routed * chosen / experts) / (dense + routed) if routed and chosen else None


def ceiling(config: Mapping[str, Any], weights: int, tensor: int) -> float | None:
    """`weights` is all of them, since layers that are dealt out to several nodes are still read in turn."""
    if not (weights and layers_of(config) and (share := active_share(config))):
        return None
    exchanges = 2 * layers_of(config) * EXCHANGE_SECONDS if tensor > 1 else 0
    return round(1 / (weights * share / tensor / BYTES_PER_SECOND + exchanges), 1)
