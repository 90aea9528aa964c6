"""The typed client."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Generator, Sequence
from typing import TYPE_CHECKING, Any, cast

from sparkctl.client.operation import OperationHandle
from sparkctl.client.transport import Documents, Transport
from sparkctl.client.typed import typed
from sparkctl.documents import Document
from sparkctl.home import Home

if TYPE_CHECKING:
    from sparkctl.api.checks import Preflight
    from sparkctl.api.daemon import About
    from sparkctl.api.events import Event, Events
    from sparkctl.api.history import GatewayRequests, History
    from sparkctl.api.incidents import Incident, IncidentDetails, Incidents
    from sparkctl.api.jobs import Job, JobDetails, Jobs
    from sparkctl.api.logs import LogPiece, Logs
    from sparkctl.api.operations import Operation, Operations
    from sparkctl.api.power import PowerStatus
    from sparkctl.api.releases import Releases
    from sparkctl.api.scores import Row, Scoreboard
    from sparkctl.api.snapshot import Snapshot
    from sparkctl.api.status import Status

DEFAULT_TIMEOUT = 20.0


class Client:
    """Asks the daemon of `home`, and never starts or stops one. Every failure is an `ApiError`.

    Without `home`, it is SPARKCTL_HOME or the usual folders, as for the command. `timeout` is how many seconds the
    daemon may be silent. Any daemon that has this version of the API will do, unless `version` names a release.
    With `url` and `token`, it asks over TCP, where the routes that can run commands are closed.
    A client holds no connection between requests, so threads may share one.
    """

    def __init__(
        self,
        home: str | os.PathLike[str] | Home | None = None,
        *,
        url: str | None = None,
        token: str | None = None,
        timeout: float = DEFAULT_TIMEOUT,
        version: str | None = None,
    ) -> None:
        self.transport: Transport
        if url is not None or token is not None:
            if home is not None or url is None:
                raise ValueError("give either `home`, or `url` with `token`")
            from sparkctl.client.tcp import TcpTransport

            self.transport = TcpTransport(url, token or "", timeout, version)
            return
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

    def scoreboard(self) -> tuple[Row, ...]:
        """Return all that was ever measured, oldest first."""
        return cast("Scoreboard", self._ask("scoreboard")).rows

    def events(
        self,
        limit: int = 200,
        *,
        after: int | None = None,
        since: float | None = None,
        until: float | None = None,
        kind: tuple[str, ...] = (),
        node: str | None = None,
    ) -> tuple[Event, ...]:
        """Return the newest events, or the first ones after that id, oldest first."""
        query = {"limit": limit, "after": after, "since": since, "until": until, "kind": kind, "node": node}
        return cast("Events", self._ask("events", **query)).events

    def follow_events(self, *, after: int | None = None) -> Generator[Event, None, None]:
        """Yield the events after that id, or else those from now on, and wait for more for ever."""
        if after is None:
            after = max((event.id for event in self.events(1)), default=0)
        return self._follow("follow_events", after=after)

    def logs(
        self,
        workload: str | None = None,
        *,
        rank: int | None = None,
        lines: int = 100,
        previous: bool = False,
    ) -> tuple[LogPiece, ...]:
        """With `previous`, return the logs of the generation that died."""
        return cast(
            "Logs", self._ask("logs", workload=workload, rank=rank, lines=lines, previous=previous)
        ).logs

    def follow_logs(
        self, workload: str | None = None, *, rank: int | None = None, lines: int = 100
    ) -> Generator[LogPiece, None, None]:
        return self._follow("follow_logs", workload=workload, rank=rank, lines=lines)

    def preflight(self, profile: str | None = None, *, strict: bool = False) -> Preflight:
        """Run every check on every node, and change nothing."""
        return cast("Preflight", self._ask("preflight", profile=profile, strict=strict))

    def up(
        self,
        profile: str | None = None,
        *,
        add: bool = False,
        stored: bool = False,
        seconds: float | None = None,
        until_idle: float | None = None,
        set: Sequence[str] = (),
        skip: Sequence[str] = (),
        revert: bool = True,
        drain: bool = True,
        queue: bool = False,
        sync: bool = False,
    ) -> OperationHandle:
        """Start going to a profile. Each argument is an option of `sparkctl up`, and `seconds` is `--for`."""
        lease = {"seconds": seconds, "until_idle": until_idle}
        launch = {"set": set, "skip": skip, "revert": revert, "drain": drain, "queue": queue}
        fetch = {"sync": True} if sync else {}  # an older daemon does not know the key
        return self._start("up", profile=profile, add=add, stored=stored, **lease, **launch, **fetch)

    def sync(
        self, profile: str, *, source: str | None = None, include: Sequence[str] = ()
    ) -> OperationHandle:
        """Start bringing a profile's weights, images and builds to its nodes. `source` is `--from`."""
        return self._start("sync", profile=profile, include=include, **{"from": source})

    def compare(self, *builds: str, **options: Any) -> OperationHandle:
        """Start comparing profiles or releases. The options are the fields of `api.requests.Compare`."""
        return self._start("compare", builds=builds, **options)

    def down(
        self,
        workload: str | None = None,
        *,
        all: bool = False,
        burst: bool = False,
        drain: bool = True,
        queue: bool = False,
    ) -> OperationHandle:
        return self._start("down", workload=workload, all=all, burst=burst, drain=drain, queue=queue)

    def restart(
        self,
        workload: str | None = None,
        *,
        skip: Sequence[str] = (),
        drain: bool = True,
        queue: bool = False,
    ) -> OperationHandle:
        return self._start("restart", workload=workload, skip=skip, drain=drain, queue=queue)

    def rollback(
        self,
        release: int | None = None,
        *,
        profile: str | None = None,
        skip: Sequence[str] = (),
        drain: bool = True,
        queue: bool = False,
    ) -> OperationHandle:
        return self._start("rollback", release=release, profile=profile, skip=skip, drain=drain, queue=queue)

    def back(
        self, release: int | None = None, *, skip: Sequence[str] = (), drain: bool = True, queue: bool = False
    ) -> OperationHandle:
        return self._start("back", release=release, skip=skip, drain=drain, queue=queue)

    def run(
        self,
        profile: str,
        command: Sequence[str],
        *,
        lines: Sequence[str] | None = None,
        until: float | None = None,
        seconds: float | None = None,
        item_timeout: float | None = None,
        retries: int = 0,
        fetch: str | None = None,
        to: str | os.PathLike[str] | None = None,
        set: Sequence[str] = (),
        skip: Sequence[str] = (),
        drain: bool = True,
        queue: bool = False,
    ) -> OperationHandle:
        """Start a job. Each argument is an option of `sparkctl run`: `lines` is `--each`, and `until` is Unix time."""
        limits = {"until": until, "seconds": seconds, "item_timeout": item_timeout, "retries": retries}
        files = {"fetch": fetch, "to": to and os.path.abspath(to)}
        launch = {"set": set, "skip": skip, "drain": drain, "queue": queue}
        return self._start("run", profile=profile, command=command, lines=lines, **limits, **files, **launch)

    def jobs(self, limit: int = 20) -> tuple[Job, ...]:
        return cast("Jobs", self._ask("jobs", limit=limit)).jobs

    def job(self, id: int, *, after: int = 0) -> JobDetails:
        """Return a job with up to 5,000 of its items, those whose number is above `after`."""
        return cast("JobDetails", self._ask("job", id=id, after=after))

    def retry(self, id: int, *, until: float | None = None, queue: bool = False) -> OperationHandle:
        """Start a job of the items that this one has not done."""
        return self._start("retry", id=id, until=until, queue=queue)

    def operations(self, limit: int = 20) -> tuple[Operation, ...]:
        """Return the newest operations and all unfinished ones, newest first."""
        return cast("Operations", self._ask("operations", limit=limit)).operations

    def operation(self, id: int) -> OperationHandle:
        """Return a handle on an operation, whoever started it."""
        return OperationHandle(self.transport, id)

    def incidents(self, since: float | None = None, until: float | None = None) -> tuple[Incident, ...]:
        """Return those of the last 24 hours, or between two times in seconds since 1970, newest first."""
        return cast("Incidents", self._ask("incidents", since=since, until=until)).incidents

    def incident(self, incident: int) -> IncidentDetails:
        return cast("IncidentDetails", self._ask("incident", incident=incident))

    def history(
        self, since: float | None = None, until: float | None = None, *, node: str | None = None
    ) -> History:
        return cast("History", self._ask("history", since=since, until=until, node=node))

    def gateway_requests(
        self, since: float | None = None, until: float | None = None, *, limit: int = 200
    ) -> GatewayRequests:
        return cast("GatewayRequests", self._ask("gateway_requests", since=since, until=until, limit=limit))

    def power(self) -> PowerStatus:
        return cast("PowerStatus", self._ask("power"))

    def power_cycle(
        self, node: str, *, off_for: float | None = None, force: bool = False, drain: bool = True
    ) -> OperationHandle:
        """Switch a node's plug off and on. Unlike the command, it does not ask first."""
        return self._start("power_cycle", node=node, off_for=off_for, force=force, drain=drain)

    def pause(self) -> None:
        """Let supervision watch but not act."""
        self.call("pause", paused=True)

    def resume(self) -> None:
        self.call("pause", paused=False)

    def call(self, route: str, /, **fields: object) -> Document:
        """Ask any route by its `operationId` in the OpenAPI document, and return its JSON."""
        return self.transport.call(route, fields)

    def stream(self, route: str, /, **fields: object) -> Documents:
        """Yield the JSON of each line of a route that streams."""
        return self.transport.send(route, fields)

    def _start(self, route: str, /, **fields: object) -> OperationHandle:
        return self.operation(self.call(route, **fields)["id"])

    def _ask(self, route: str, /, **fields: object) -> object:
        return typed(route, self.call(route, **fields))

    def _follow(self, route: str, /, **fields: object) -> Generator[Any, None, None]:
        with contextlib.closing(self.stream(route, **fields)) as lines:
            yield from (typed(route, line) for line in lines)
