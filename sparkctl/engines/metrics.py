"""What an engine says about the work that it is doing."""

import collections
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from prometheus_client.parser import text_string_to_metric_families

Metrics = Mapping[str, Sequence[tuple[Mapping[str, str], float]]]


class Load(NamedTuple):
    requests: int | None
    """Running or queued. None where the engine cannot count them."""
    progress: object = None
    """Anything that changes whenever work gets done."""
    generated: float | None = None
    in_use: bool = False
    """Someone has used it lately, by its own account."""
    kv_used: float | None = None
    """The share of the KV cache that open requests hold, from 0 to 1."""


def parse_metrics(text: str) -> Metrics:
    samples = collections.defaultdict(list)
    try:
        for family in text_string_to_metric_families(text):
            for sample in family.samples:
                # NaN differs from itself, and would pass for progress.
                if sample.value == sample.value:
                    samples[sample.name].append((sample.labels, sample.value))
    except (ValueError, IndexError):
        return {}
    return samples


def total(metrics: Metrics, *names: str) -> float | None:
    values = [value for name in names for _, value in metrics.get(name, ())]
    return sum(values) if values else None
