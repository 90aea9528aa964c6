"""The handlers of `releases`."""

from sparkctl.api import releases as api
from sparkctl.api.errors import ApiError, ErrorCode
from sparkctl.api.scores import Scoreboard
from sparkctl.daemon.assembly import Daemon
from sparkctl.daemon.http.route import Handler
from sparkctl.documents import Document
from sparkctl.errors import ConfigError
from sparkctl.event_kinds import EventKind
from sparkctl.plan.release import Release
from sparkctl.store.records import Mark
from sparkctl.views import releases, scores


async def list_all(daemon: Daemon, query: api.ReleasesQuery) -> Document:
    return releases.list_releases(daemon.context, query.limit)


async def show(daemon: Daemon, query: api.ReleaseQuery) -> Document:
    _find(daemon, query.release)
    return releases.show_release(daemon.context, query.release)


async def mark(daemon: Daemon, request: api.MarkRequest) -> api.Marked:
    context, number, verdict = daemon.context, request.release, Mark(request.verdict)
    profile = _find(daemon, number).profile
    context.store.releases.mark(number, verdict)
    context.events.record(EventKind.MARKED, f"release {number} of {profile} is marked {verdict} by hand")
    return api.Marked(number, profile, known_good=verdict is Mark.GOOD)


async def note(daemon: Daemon, request: api.NoteRequest) -> api.Notes:
    _find(daemon, request.release)
    stored = daemon.context.store.releases
    notes = (*stored.entry(request.release).notes, request.text) if request.text else ()
    stored.set_notes(request.release, notes)
    return api.Notes(request.release, notes)


async def scoreboard(daemon: Daemon) -> Scoreboard:
    return scores.scoreboard(daemon.context)


async def diff(daemon: Daemon, query: api.DiffQuery) -> Document:
    for number in filter(None, (query.first, query.second)):
        _find(daemon, number)
    return await releases.diff(daemon.context, query.first, query.second)


def _find(daemon: Daemon, number: int) -> Release:
    try:
        return daemon.context.goals.named_release(number)
    except ConfigError as error:
        raise ApiError(ErrorCode.NOT_FOUND, str(error), "`sparkctl releases` lists the releases") from None


HANDLERS: dict[str, Handler] = {
    "releases": list_all,
    "release": show,
    "mark": mark,
    "diff": diff,
    "note": note,
    "scoreboard": scoreboard,
}
