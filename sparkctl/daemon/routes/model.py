"""The routes of `test` and `bench`."""

from sparkctl.daemon.routes.route import Route

ROUTES: dict[str, Route] = {}
