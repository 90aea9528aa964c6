"""Reads, hashes and copies weights, images and builds."""

import contextlib
import importlib
import threading
from collections.abc import Callable, Iterator
from typing import Any

from sparkctl.wire import weights as wire
from sparkctl.wire.builds import ExamineBuild, InstallBuild
from sparkctl.wire.hub import Download, ListRepository, ReachHub

_downloading = threading.Lock()


def _later(module: str, function: str) -> Callable[[Any], object]:
    """Import a handler at its first use, so that the daemon's agent, which needs few, does not load TLS."""
    return lambda request: getattr(importlib.import_module(f"{__name__}.{module}"), function)(request)


@contextlib.contextmanager
def outliving_the_connection() -> Iterator[None]:
    """An agent whose connection has ended enters this too before it leaves, and so waits for a download."""
    with _downloading:
        yield


HANDLERS: dict[type, Callable[[Any], object]] = {
    wire.BeginSync: _later("turn", "begin"),
    wire.EndSync: _later("turn", "end"),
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
    ReachHub: _later("hub", "reach"),
    ListRepository: _later("hub", "list_repository"),
    Download: _later("download", "download"),
    ExamineBuild: _later("builds", "examine"),
    InstallBuild: _later("builds", "install"),
}
