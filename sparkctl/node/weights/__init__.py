"""Reads, hashes and copies weights."""

import importlib
from collections.abc import Callable
from typing import Any

from sparkctl.wire import weights as wire


def _later(module: str, function: str) -> Callable[[Any], object]:
    """Import a handler at its first use, so that the daemon's agent, which needs none, does not load TLS."""
    return lambda request: getattr(importlib.import_module(f"{__name__}.{module}"), function)(request)


HANDLERS: dict[type, Callable[[Any], object]] = {
    wire.Examine: _later("examine", "examine"),
    wire.Count: _later("streams", "count"),
    wire.MeasureRoom: _later("destination", "measure_room"),
    wire.Announce: _later("destination", "announce"),
    wire.Offer: _later("serve", "offer"),
    wire.Reach: _later("tunnel", "reach"),
    wire.Fetch: _later("receive", "fetch"),
    wire.Append: _later("receive", "append"),
    wire.MeasureImage: _later("images", "measure"),
    wire.GetImage: _later("images", "get"),
}
