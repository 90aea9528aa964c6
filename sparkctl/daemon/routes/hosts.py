"""The routes that examine the hosts."""

from sparkctl.control import preview
from sparkctl.daemon.routes.route import Body, Daemon, Route, Stream, done
from sparkctl.errors import Exit


async def preflight(daemon: Daemon, body: Body) -> Stream:
    result = await preview.preflight(daemon.world, body["profile"])
    yield done(result, Exit.OK if result["ok"] else Exit.REFUSED)


ROUTES: dict[str, Route] = {"preflight": preflight}
