"""The handlers that list, show and retry jobs."""

from sparkctl.api import jobs as api
from sparkctl.api.errors import ApiError, ErrorCode
from sparkctl.api.operations import Operation
from sparkctl.control.operations.jobs import retry_request
from sparkctl.daemon.assembly import Daemon
from sparkctl.daemon.http.operations import submit
from sparkctl.daemon.http.route import Handler
from sparkctl.store import records
from sparkctl.views import jobs


async def list_all(daemon: Daemon, query: api.JobsQuery) -> api.Jobs:
    return jobs.list_jobs(daemon.context, query.limit)


async def show(daemon: Daemon, query: api.JobQuery) -> api.JobDetails:
    return jobs.details(daemon.context, _find(daemon, query.id), query.after, query.limit)


async def retry(daemon: Daemon, request: api.Retry) -> Operation:
    return await submit(daemon, retry_request(_find(daemon, request.id), request))


def _find(daemon: Daemon, number: int) -> records.Operation:
    found = daemon.context.store.operations.get(number)
    if not (found and found.kind is records.OperationKind.RUN and found.accepted):
        remedy = "`sparkctl jobs` lists them"
        raise ApiError(ErrorCode.NOT_FOUND, f"there is no job {number}; {remedy}", remedy)
    return found


HANDLERS: dict[str, Handler] = {"jobs": list_all, "job": show, "retry": retry}
