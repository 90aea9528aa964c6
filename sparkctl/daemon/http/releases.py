"""The routes of `releases`."""

from sparkctl.daemon.assembly import Daemon
from sparkctl.daemon.http.route import Route, Stream, done
from sparkctl.documents import Document
from sparkctl.event_kinds import EventKind
from sparkctl.store.records import Mark
from sparkctl.views import releases


async def list_all(daemon: Daemon, body: Document) -> Stream:
    yield done(releases.list_releases(daemon.context, body.get("limit")))


async def show(daemon: Daemon, body: Document) -> Stream:
    yield done(releases.show_release(daemon.context, body["release"]))


async def mark(daemon: Daemon, body: Document) -> Stream:
    context, number, verdict = daemon.context, body["release"], Mark(body["verdict"])
    profile = context.goals.named_release(number).profile
    context.store.releases.mark(number, verdict)
    context.events.record(EventKind.MARKED, f"release {number} of {profile} is marked {verdict} by hand")
    yield done({"id": number, "profile": profile, "known_good": verdict is Mark.GOOD})


async def diff(daemon: Daemon, body: Document) -> Stream:
    yield done(await releases.diff(daemon.context, body["first"], body["second"]))


ROUTES: dict[str, Route] = {"releases": list_all, "release": show, "mark": mark, "diff": diff}
