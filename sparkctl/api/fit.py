"""`fit`: whether a model fits, before it is downloaded or loaded."""

from dataclasses import dataclass
from typing import Any

from sparkctl.api.fields import limited

MAX_SIZE = 2**50


@dataclass(frozen=True)
class FitRequest:
    model: str
    """A profile, a path on the nodes, or a Hub id."""
    nodes: int | None = limited(None, ge=1, le=64)
    reserve: int | None = limited(None, ge=0, le=MAX_SIZE)
    context: int | None = limited(None, ge=1, le=2**31)
    engine: str | None = None
    kv_dtype: str | None = None
    kv_size: int | None = limited(None, ge=1, le=MAX_SIZE)
    """The KV cache's bytes on each node, in place of what the memory leaves."""
    config: dict[str, Any] | None = None
    """The `config.json` of a model that the nodes lack. The daemon never asks the Hub."""
    weights: int | None = limited(None, ge=0, le=MAX_SIZE)
    """The bytes of all its weights."""


@dataclass(frozen=True)
class Fit:
    """Bytes are for one node, and what cannot be known is null."""

    fits: bool | None
    nodes: int
    weights_bytes: int | None
    kv_bytes_per_token: int | None
    kv_tokens: tuple[int, ...] | None
    """The low and the high estimate."""
    model: str
    engine: str
    context: int | None
    kv_bytes: tuple[int, ...] | None
    basis: str | None
    """Of `kv_tokens`: `formula` or `earlier starts`."""
    tokens_per_second: float | None
    """The most that the memory's bandwidth allows one request, without drafts."""
    nodes_needed: int | None
    """The fewest that it would fit on, if it does not fit on `nodes`."""
    notes: tuple[str, ...]
    on_the_hub: str | None = None
    """A model that the nodes lack. Ask again with its `config` and `weights`."""
