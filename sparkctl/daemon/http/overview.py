"""The handlers of what the web page shows first."""

import asyncio
import dataclasses

import sparkctl
from sparkctl.api.overview import Overview, Profiles, Step
from sparkctl.daemon.assembly import Daemon
from sparkctl.daemon.http.route import Handler
from sparkctl.documents import Document
from sparkctl.monitoring.reported import ReportedSampler
from sparkctl.views.overview import describe_profiles, summary_of, with_actions


async def overview(daemon: Daemon) -> Document:
    return await daemon.shared_overview.get(lambda: _overview(daemon))


async def _overview(daemon: Daemon) -> Document:
    context = daemon.context
    snapshot = await ReportedSampler(context).snapshot()
    latest = ((run.stored.id, run.latest) for run in daemon.operations.running if not run.finished)
    described = Overview(
        **vars(dataclasses.replace(snapshot, problems=tuple(map(with_actions, snapshot.problems)))),
        time=context.store.clock.wall(),
        version=sparkctl.__version__,
        summary=summary_of(snapshot),
        steps=tuple(Step(number, said["message"], said.get("node")) for number, said in latest if said),
    )
    return await daemon.as_document(described)


async def profiles(daemon: Daemon) -> Profiles:
    return await asyncio.to_thread(describe_profiles, daemon.context.home)


HANDLERS: dict[str, Handler] = {"overview": overview, "profiles": profiles}
