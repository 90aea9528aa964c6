"""The routes of `releases`."""

from sparkctl.daemon.http.route import Body, Daemon, Route, Stream, done
from sparkctl.views import releases


async def list_all(daemon: Daemon, body: Body) -> Stream:
    yield done(releases.list_releases(daemon.context, body.get("limit")))


async def show(daemon: Daemon, body: Body) -> Stream:
    yield done(releases.show_release(daemon.context, body["release"]))


async def mark(daemon: Daemon, body: Body) -> Stream:
    yield done(releases.mark(daemon.context, body["release"], body["verdict"]))


async def diff(daemon: Daemon, body: Body) -> Stream:
    yield done(await releases.diff(daemon.context, body["first"], body["second"]))


ROUTES: dict[str, Route] = {"releases": list_all, "release": show, "mark": mark, "diff": diff}
