"""The routes of `verify` and `sync`."""

from sparkctl.daemon.routes.route import Route

ROUTES: dict[str, Route] = {}
