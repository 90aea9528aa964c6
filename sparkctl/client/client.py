"""The typed client. The API's types are loaded when a reply needs them, so that importing this is quick."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Generator
from typing import TYPE_CHECKING, Any, cast

from sparkctl.api.routes import ROUTES, api_type
from sparkctl.client.transport import Documents, Transport
from sparkctl.documents import Document
from sparkctl.home import Home

if TYPE_CHECKING:
    from sparkctl.api.daemon import About
    from sparkctl.api.events import Event, Events
    from sparkctl.api.logs import LogPiece, Logs
    from sparkctl.api.releases import Releases
    from sparkctl.api.snapshot import Snapshot
    from sparkctl.api.status import Status

DEFAULT_TIMEOUT = 20.0


class Client:
    """Asks the daemon of `home`, and never starts or stops one. Every failure is an `ApiError`.

    Without `home`, it is SPARKCTL_HOME or the usual folders, as for the command. `timeout` is how many seconds the
    daemon may be silent. Any daemon that has this version of the API will do, unless `version` names a release.
    A client holds no connection between requests, so threads may share one.
    """

    def __init__(
        self,
        home: str | os.PathLike[str] | Home | None = None,
        *,
        timeout: float = DEFAULT_TIMEOUT,
        version: str | None = None,
    ) -> None:
        if not isinstance(home, Home):
            home = Home.find(os.fspath(home) if home else os.environ.get("SPARKCTL_HOME"))
        self.transport = Transport(home, timeout, version)

    def about(self) -> About:
        return cast("About", self._ask("about"))

    def status(self) -> Status:
        return cast("Status", self._ask("status"))

    def snapshot(self) -> Snapshot:
        """Return the status with the GPUs' and the engines' readings."""
        return cast("Snapshot", self._ask("snapshot"))

    def releases(self, limit: int | None = None) -> Releases:
        return cast("Releases", self._ask("releases", limit=limit))

    def events(self, limit: int = 200, *, after: int | None = None) -> tuple[Event, ...]:
        """Return the newest events, or the first ones after that id, oldest first."""
        return cast("Events", self._ask("events", limit=limit, after=after)).events

    def follow_events(self, *, after: int | None = None) -> Generator[Event, None, None]:
        """Yield the events after that id, or else those from now on, and wait for more for ever."""
        if after is None:
            after = max((event.id for event in self.events(1)), default=0)
        return self._follow("follow_events", after=after)

    def logs(
        self, workload: str | None = None, *, rank: int | None = None, lines: int = 100
    ) -> tuple[LogPiece, ...]:
        return cast("Logs", self._ask("logs", workload=workload, rank=rank, lines=lines)).logs

    def follow_logs(
        self, workload: str | None = None, *, rank: int | None = None, lines: int = 100
    ) -> Generator[LogPiece, None, None]:
        return self._follow("follow_logs", workload=workload, rank=rank, lines=lines)

    def pause(self) -> None:
        """Let supervision watch but not act."""
        self.call("pause", paused=True)

    def resume(self) -> None:
        self.call("pause", paused=False)

    def call(self, route: str, /, **fields: object) -> Document:
        """Ask any route by its `operationId` in the OpenAPI document, and return its JSON."""
        for reply in list(self.transport.send(route, fields)):
            return reply
        raise self.transport.gone()

    def stream(self, route: str, /, **fields: object) -> Documents:
        """Yield the JSON of each line of a route that streams."""
        return self.transport.send(route, fields)

    def _ask(self, route: str, /, **fields: object) -> object:
        return _typed(route, self.call(route, **fields))

    def _follow(self, route: str, /, **fields: object) -> Generator[Any, None, None]:
        with contextlib.closing(self.stream(route, **fields)) as lines:
            yield from (_typed(route, line) for line in lines)


def _typed(route: str, document: Document) -> object:
    from sparkctl.wire.codec import decode

    return decode(api_type(cast(str, ROUTES[route].reply)), document)
