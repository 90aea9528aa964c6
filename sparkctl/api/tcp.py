"""What the daemon serves over TCP. A route or a key that is not named here is served only on the Unix socket.

Left out on purpose is all that can run a command: `run`, `retry`, `execute`, `set` and `vary` (which can change a
workload's command), and a side load. So is all that takes a path on the controller, cuts power, takes nodes from
another controller, gathers files, gives out access or ends the daemon.
"""

from sparkctl.api.routes import ROUTES, Scope

_LAUNCH = "drain queue skip"
_UP = f"{_LAUNCH} profile seconds until_idle add stored revert empty_cache"
_SPEED = "workload concurrency context runs tokens against no_slower_than"
_EVENTS = "limit after since until kind node"
_LOGS = "workload rank lines previous generation"
_PREFLIGHT = "profile only strict stored"
_CHANGES = {
    "up": _UP,
    "down": "drain queue workload all burst",
    "restart": f"{_LAUNCH} workload empty_cache",
    "rollback": f"{_LAUNCH} release profile",
    "back": f"{_LAUNCH} release",
    "compare": f"{_LAUNCH} {_SPEED} builds effort only_tests skip_tests direct",
    "cancel": "id",
    "pause": "paused",
}
_KEYS = {
    **_CHANGES,
    **{f"dry_run_{name}": keys for name, keys in _CHANGES.items()},
    **dict.fromkeys(("status", "snapshot", "overview", "profiles", "scoreboard", "power"), ""),
    **dict.fromkeys(("about", "openapi", "cancel_running", "sign_in", "sign_out", "session"), ""),
    "operations": "limit",
    "operation": "id",
    "progress": "id after",
    "wait": "id timeout",
    "jobs": "limit",
    "job": "id after limit",
    "preflight": _PREFLIGHT,
    "bandwidth": _PREFLIGHT,
    "test": "workload only skip direct effort",
    "bench": f"{_SPEED} exclusive",
    "events": _EVENTS,
    "follow_events": _EVENTS,
    "logs": _LOGS,
    "follow_logs": _LOGS,
    "generations": "",
    "disk": "node",
    "incidents": "since until",
    "incident": "incident",
    "history": "since until node name",
    "gateway_requests": "since until limit",
    "releases": "limit",
    "release": "release",
    "diff": "first second",
    "mark": "release verdict",
    "note": "release text",
}
KEYS_OVER_TCP = {name: frozenset(keys.split()) for name, keys in _KEYS.items()}
"""By route, the keys that a request may set. Any other key must be absent, or have its default."""


def scope_of(name: str) -> Scope:
    return ROUTES[name].scope if name in KEYS_OVER_TCP else Scope.SOCKET_ONLY
