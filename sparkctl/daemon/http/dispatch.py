"""Checks a request, runs its handler, and turns what it raises into an `ApiError`. It knows nothing of HTTP.

A handler is `async def NAME(daemon, request)` in a resource's `HANDLERS`, under its route's name. It has no `request`
if its route takes none. It returns the reply, or yields the lines of a stream, as the API's type or as its JSON.
"""

import contextlib
import traceback
from collections.abc import Iterator

from sparkctl.api.errors import ApiError, ErrorCode
from sparkctl.api.routes import ROUTES
from sparkctl.daemon.assembly import Daemon
from sparkctl.daemon.http import (
    disk,
    handshake,
    history,
    hosts,
    jobs,
    measurements,
    openapi,
    operations,
    overview,
    power,
    releases,
    status,
    web,
)
from sparkctl.daemon.http.other_controller import advice_if_elsewhere
from sparkctl.daemon.http.route import Handler, Stream
from sparkctl.errors import Exit, SparkctlError
from sparkctl.wire.codec import encode

RESOURCES = (
    status,
    history,
    operations,
    jobs,
    measurements,
    releases,
    power,
    hosts,
    disk,
    handshake,
    openapi,
    overview,
    web,
)
HANDLERS: dict[str, Handler] = {
    name: one for resource in RESOURCES for name, one in resource.HANDLERS.items()
}
CODES = {Exit.USAGE: ErrorCode.INVALID_CONFIG, Exit.REFUSED: ErrorCode.REFUSED}


async def replies(daemon: Daemon, name: str, request: object | None) -> Stream:
    """Yield a route's reply, or each line of its stream, as JSON."""
    with _as_api_errors(daemon):
        advice = await advice_if_elsewhere(daemon.context, name, request)
    with _as_api_errors(daemon, advice):
        work = HANDLERS[name](daemon) if request is None else HANDLERS[name](daemon, request)
        if not ROUTES[name].is_stream:
            reply = encode(await work)
            yield {**reply, "other_controller": advice} if advice else reply
            return
        async with contextlib.aclosing(work) as lines:
            async for line in lines:
                yield encode(line)


@contextlib.contextmanager
def _as_api_errors(daemon: Daemon, advice: str | None = None) -> Iterator[None]:
    more = f"\n{advice}" if advice else ""
    try:
        yield
    except ApiError as error:
        if more:
            raise ApiError(error.code, error.message + more, error.remedy, error.traceback) from error
        raise
    except SparkctlError as error:
        raise ApiError(CODES.get(error.exit, ErrorCode.FAILED), f"{error}{more}") from error
    except Exception as error:  # the client must hear of a bug too
        reason = daemon.context.problems.report_error("the daemon failed", error)
        raise ApiError(ErrorCode.INTERNAL, reason, traceback=traceback.format_exc()) from error
