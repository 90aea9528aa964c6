"""The routes of `releases`."""

from sparkctl.control import releases
from sparkctl.daemon.routes.route import Body, Daemon, Route, Stream, done


async def list_all(daemon: Daemon, body: Body) -> Stream:
    yield done(releases.list_releases(daemon.world, body.get("limit")))


async def show(daemon: Daemon, body: Body) -> Stream:
    yield done(releases.show_release(daemon.world, body["release"]))


async def mark(daemon: Daemon, body: Body) -> Stream:
    yield done(releases.mark(daemon.world, body["release"], body["verdict"]))


async def diff(daemon: Daemon, body: Body) -> Stream:
    yield done(await releases.diff(daemon.world, body["first"], body["second"]))


ROUTES: dict[str, Route] = {"releases": list_all, "release": show, "mark": mark, "diff": diff}
