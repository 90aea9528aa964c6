"""The table of routes. The daemon serves it, the client asks by it, and the OpenAPI document is made from it.

To add a route, write its types in this package, add a row here, and give it a handler in `daemon/http/`.
It is served only on the Unix socket, unless `tcp.py` names it and its keys.
"""

import importlib
from collections.abc import Callable
from enum import StrEnum, auto
from typing import Any, NamedTuple

from sparkctl.documents import Document
from sparkctl.errors import Exit
from sparkctl.states import State

API_VERSION = 1
PREFIX = f"/api/v{API_VERSION}"
# A client that sends this header is served only by a daemon of that very release.
VERSION_HEADER = "Sparkctl-Version"
# The seconds between heartbeats. A client that sends it also gets `100 Continue` while a slow reply is being made.
HEARTBEAT_HEADER = "Sparkctl-Heartbeat"
HEARTBEAT_INTERVAL = 2.0


class Scope(StrEnum):
    READ = auto()
    CONTROL = auto()
    SOCKET_ONLY = auto()
    """It can run any command, cuts power or ends the daemon, so it is served only on the Unix socket."""


class Route(NamedTuple):
    method: str
    path: str
    """Under `PREFIX`. Each `{name}` is a field of the request. The other fields go in a GET's query, or in the body."""
    summary: str
    request: str | None
    """A type of this package, as `module.Class`. It is named and not imported, since most commands never need it."""
    reply: str | None
    """The type of the reply, or of each line of a stream. None is any JSON object."""
    scope: Scope = Scope.READ
    is_stream: bool = False
    exit_code: Callable[[Document], Exit] = lambda _: Exit.OK
    """What a command exits with once it has printed the reply."""
    status: int = 200


def api_type(name: str) -> type[Any]:
    module, _, attribute = name.partition(".")
    found: type[Any] = getattr(importlib.import_module(f"sparkctl.api.{module}"), attribute)
    return found


def _unless_healthy(status: Document) -> Exit:
    return Exit.OK if status["state"] in (State.READY, State.STOPPED) else Exit.FAILED


def _if_any_error(key: str) -> Callable[[Document], Exit]:
    return lambda reply: Exit.FAILED if any(one["error"] for one in reply[key]) else Exit.OK


def _if_unreachable(reply: Document) -> Exit:
    return Exit.FAILED if reply["unreachable"] else Exit.OK


def _unless_ok(reply: Document) -> Exit:
    return Exit.OK if reply["ok"] else Exit.REFUSED


def _change(request: str, summary: str, scope: Scope = Scope.CONTROL) -> Route:
    """It is answered as soon as the operation is stored, so a refusal by the checks is that operation's outcome."""
    path, types = f"/operations/{request.lower()}", (f"requests.{request}", "operations.Operation")
    return Route("POST", path, summary, *types, scope, status=202)


def _dry_run(request: str) -> Route:
    summary = f"Show what `{request.lower()}` would stop and start, and change nothing."
    path, types = f"/dry-runs/{request.lower()}", (f"requests.{request}", "checks.DryRun")
    return Route("POST", path, summary, *types, Scope.CONTROL, exit_code=_unless_ok)


def _measurement(name: str, summary: str, request: str, line: str) -> Route:
    summary += " It ends if the client leaves."
    return Route("POST", f"/measurements/{name}", summary, request, line, Scope.CONTROL, is_stream=True)


def _power(name: str, summary: str, request: str) -> Route:
    types = f"power.{request}", "operations.Operation"
    return Route("POST", f"/operations/power-{name}", summary, *types, Scope.SOCKET_ONLY, status=202)


def _effects(path: str, summary: str, request: str) -> Route:
    return Route("POST", f"/dry-runs/{path}", summary, request, "checks.DryRun", Scope.CONTROL)


def _access(method: str, path: str, summary: str, request: str | None, reply: str) -> Route:
    return Route(
        method, f"/web/{path}", summary, request and f"web.{request}", f"web.{reply}", Scope.SOCKET_ONLY
    )


ROUTES = {
    "status": Route(
        "GET",
        "/status",
        "What runs now, and what is wrong.",
        None,
        "status.Status",
        exit_code=_unless_healthy,
    ),
    "snapshot": Route(
        "GET", "/snapshot", "The status with the readings that `top` shows.", None, "snapshot.Snapshot"
    ),
    "overview": Route(
        "GET", "/overview", "A snapshot that asks the nodes nothing, for polling.", None, "overview.Overview"
    ),
    "profiles": Route("GET", "/profiles", "The profiles that have a file.", None, "overview.Profiles"),
    "up": _change("Up", "Go to a profile, or add one."),
    "sync": _change("Sync", "Put a profile's weights, images and builds on its nodes.", Scope.SOCKET_ONLY),
    "down": _change("Down", "Stop the active profile, or one workload."),
    "restart": _change("Restart", "Launch the stored release again."),
    "rollback": _change("Rollback", "Go back to a known-good release, and mark this one bad."),
    "back": _change("Back", "Return to the release that ran before."),
    "run": _change("Run", "Run a job on the nodes, and go back.", Scope.SOCKET_ONLY),
    "compare": _change("Compare", "Launch, test and measure builds in turn, and go back."),
    "dry_run_compare": _dry_run("Compare")._replace(
        summary="List the rows of a `compare`, check them, and change nothing.", reply="scores.ComparisonPlan"
    ),
    "dry_run_up": _dry_run("Up"),
    "dry_run_rollback": _dry_run("Rollback"),
    "dry_run_down": _dry_run("Down"),
    "dry_run_restart": _dry_run("Restart"),
    "dry_run_back": _dry_run("Back"),
    "dry_run_cancel": _effects(
        "cancel", "Show what a cancel would stop and start.", "operations.OperationQuery"
    ),
    "dry_run_pause": _effects("pause", "Show what pausing or resuming would mean.", "daemon.Paused"),
    "operations": Route(
        "GET",
        "/operations",
        "The operations, newest first.",
        "operations.OperationsQuery",
        "operations.Operations",
    ),
    "operation": Route(
        "GET",
        "/operations/{id}",
        "One operation, with its result.",
        "operations.OperationQuery",
        "operations.OperationDetails",
    ),
    "progress": Route(
        "GET",
        "/operations/{id}/events",
        "An operation's progress, until it ends.",
        "operations.ProgressQuery",
        "operations.Progress",
        is_stream=True,
    ),
    "wait": Route(
        "GET",
        "/wait",
        "The progress of what is running, as `sparkctl wait` follows it.",
        "operations.WaitQuery",
        "operations.Progress",
        is_stream=True,
    ),
    "cancel": Route(
        "POST",
        "/operations/{id}/cancel",
        "End an operation, and go back to what ran before.",
        "operations.OperationQuery",
        "operations.Cancelling",
        Scope.CONTROL,
        status=202,
    ),
    "cancel_running": Route(
        "POST",
        "/cancel",
        "Cancel the operation that is running, unless several are.",
        None,
        "operations.Cancelling",
        Scope.CONTROL,
        status=202,
    ),
    "jobs": Route("GET", "/jobs", "The jobs, newest first.", "jobs.JobsQuery", "jobs.Jobs"),
    "job": Route(
        "GET", "/jobs/{id}", "One job, with a page of its items.", "jobs.JobQuery", "jobs.JobDetails"
    ),
    "retry": Route(
        "POST",
        "/jobs/{id}/retry",
        "Run the items of a job that are not done, as a new job.",
        "jobs.Retry",
        "operations.Operation",
        Scope.SOCKET_ONLY,
        status=202,
    ),
    "preflight": Route(
        "POST",
        "/preflight",
        "Run every check on every node, and change nothing.",
        "checks.PreflightRequest",
        "checks.Preflight",
        Scope.CONTROL,
        exit_code=_unless_ok,
    ),
    "bandwidth": _measurement(
        "bandwidth",
        "Measure each rail, and run the checks.",
        "checks.PreflightRequest",
        "checks.BandwidthProgress",
    ),
    "test": _measurement(
        "test", "Check the running model's API.", "measurements.TestRequest", "measurements.TestProgress"
    ),
    "bench": _measurement(
        "bench",
        "Measure the running model's speed.",
        "measurements.BenchRequest",
        "measurements.BenchProgress",
    ),
    "events": Route("GET", "/events", "What happened, oldest first.", "events.EventsQuery", "events.Events"),
    "follow_events": Route(
        "GET",
        "/events/stream",
        "What happened, and then each new event.",
        "events.EventsQuery",
        "events.Event",
        is_stream=True,
    ),
    "logs": Route(
        "GET",
        "/logs",
        "The end of each rank's log.",
        "logs.LogsQuery",
        "logs.Logs",
        exit_code=_if_any_error("logs"),
    ),
    "follow_logs": Route(
        "GET",
        "/logs/stream",
        "The end of each rank's log, and then its new lines.",
        "logs.LogsQuery",
        "logs.LogPiece",
        is_stream=True,
    ),
    "generations": Route("GET", "/generations", "The attempts that have logs.", None, "logs.Generations"),
    "incidents": Route(
        "GET",
        "/incidents",
        "Each time that a workload was down, with its first cause.",
        "incidents.IncidentsQuery",
        "incidents.Incidents",
    ),
    "incident": Route(
        "GET",
        "/incidents/{incident}",
        "One incident, with all its evidence.",
        "incidents.IncidentQuery",
        "incidents.IncidentDetails",
    ),
    "history": Route(
        "GET",
        "/history",
        "The nodes' and the workloads' figures over time.",
        "history.HistoryQuery",
        "history.History",
    ),
    "gateway_requests": Route(
        "GET",
        "/gateway/requests",
        "The gateway's record of requests, with totals by client and model.",
        "history.RequestsQuery",
        "history.GatewayRequests",
    ),
    "releases": Route(
        "GET", "/releases", "The releases, newest first.", "releases.ReleasesQuery", "releases.Releases"
    ),
    "release": Route(
        "GET",
        "/releases/{release}",
        "One release in full.",
        "releases.ReleaseQuery",
        "releases.ReleaseDetails",
    ),
    "diff": Route(
        "GET",
        "/releases/{first}/diff",
        "What changed from one release to another.",
        "releases.DiffQuery",
        "releases.Diff",
    ),
    "mark": Route(
        "PUT",
        "/releases/{release}/mark",
        "Make a release known-good, or keep rollbacks away from it.",
        "releases.MarkRequest",
        "releases.Marked",
        Scope.CONTROL,
    ),
    "note": Route(
        "POST",
        "/releases/{release}/notes",
        "Add a note to a release, or remove its notes.",
        "releases.NoteRequest",
        "releases.Notes",
        Scope.CONTROL,
    ),
    "scoreboard": Route(
        "GET", "/scoreboard", "All that was ever measured, oldest first.", None, "scores.Scoreboard"
    ),
    "fit": Route(
        "POST",
        "/fit",
        "Estimate whether a model fits, and with how many KV tokens.",
        "fit.FitRequest",
        "fit.Fit",
        Scope.CONTROL,
        exit_code=lambda reply: Exit.FAILED if reply["fits"] is False else Exit.OK,
    ),
    "disk": Route(
        "GET",
        "/disk",
        "What takes room on each node, and what needs it.",
        "disk.DiskQuery",
        "disk.DiskUsage",
        exit_code=_if_unreachable,
    ),
    "dry_run_prune": Route(
        "POST",
        "/dry-runs/prune",
        "Show what a prune would remove, and change nothing.",
        "disk.PruneRequest",
        "disk.Pruning",
        Scope.CONTROL,
        exit_code=_if_unreachable,
    ),
    "prune": Route(
        "POST",
        "/operations/prune",
        "Remove what nothing needs. Its result has the form of the dry run's.",
        "disk.PruneRequest",
        "operations.Operation",
        Scope.SOCKET_ONLY,
        status=202,
    ),
    "pause": Route(
        "PUT", "/paused", "Pause or resume supervision.", "daemon.Paused", "daemon.Paused", Scope.CONTROL
    ),
    "power": Route(
        "GET",
        "/power",
        "Each node's plug, and the witness.",
        None,
        "power.PowerStatus",
        exit_code=_if_any_error("plugs"),
    ),
    "power_cycle": _power("cycle", "Switch a node's plug off and on.", "CycleRequest"),
    "power_test": _power("test", "Prove that a plug feeds its node, by cycling it.", "NodeRequest"),
    "notify": Route(
        "POST",
        "/notifications",
        "Send a message to each receiver.",
        "daemon.Notification",
        "daemon.Notified",
        Scope.CONTROL,
        exit_code=_if_any_error("receivers"),
    ),
    "collect": Route(
        "POST", "/evidence", "Gather the evidence after an incident.", None, "hosts.Evidence", Scope.CONTROL
    ),
    "boots": Route(
        "GET", "/boots", "The boot id of each node that answers.", "hosts.BootsQuery", "hosts.Boots"
    ),
    "execute": Route(
        "POST",
        "/commands",
        "Run a command on nodes.",
        "hosts.Command",
        "hosts.CommandResults",
        Scope.SOCKET_ONLY,
    ),
    "about": Route("GET", "/daemon", "The daemon's version and process id.", None, "daemon.About"),
    "stop": Route(
        "POST",
        "/daemon/stop",
        "Stop the daemon, and leave the workloads running.",
        None,
        "daemon.Stopping",
        Scope.SOCKET_ONLY,
    ),
    "offer_ssh_agent": Route(
        "POST",
        "/daemon/ssh-agent",
        "Offer an SSH agent, which the daemon takes if its own no longer works.",
        "daemon.AgentOffer",
        "daemon.AgentChoice",
        Scope.SOCKET_ONLY,
    ),
    "web_link": _access("POST", "links", "Make a link that signs one browser in.", "AccessRequest", "Link"),
    "web_token": _access("POST", "tokens", "Make a token for a program.", "AccessRequest", "Token"),
    "devices": _access("GET", "devices", "The browsers and programs that have a token.", None, "Devices"),
    "revoke": _access("POST", "revocations", "Revoke tokens, and list those.", "Revocation", "Devices"),
    # These three touch only the caller's own token, so one that may only read can ask them.
    "sign_in": Route(
        "POST", "/web/session", "Trade a link's code, sent as the token, for a token.", None, "web.Token"
    ),
    "session": Route("GET", "/web/session", "The device that has this token.", None, "web.Device"),
    "sign_out": Route("DELETE", "/web/session", "Revoke this token.", None, "web.Device"),
    "openapi": Route("GET", "/openapi.json", "This document.", None, None),
}
