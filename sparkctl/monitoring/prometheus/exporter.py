"""Serves `/metrics` for as long as cluster.yaml asks for it."""

import asyncio
import os
from collections.abc import Awaitable, Callable

from aiohttp import web

from sparkctl.address import split_address
from sparkctl.cluster.problems import Problems
from sparkctl.config.monitoring import Metrics
from sparkctl.documents import Document
from sparkctl.monitoring.prometheus.metrics import exposition

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"
TRY_AGAIN_AFTER = 2.0


async def export(settings: Metrics, snapshot: Callable[[], Awaitable[Document]], problems: Problems) -> None:
    async def metrics(_: web.Request) -> web.Response:
        try:
            return web.Response(body=exposition(await snapshot()), headers={"Content-Type": CONTENT_TYPE})
        except Exception as error:  # the scrape fails, and `status` gives the reason
            problems.report_error("cannot give metrics", error)
            raise web.HTTPInternalServerError(text="see `sparkctl status`\n") from None

    app = web.Application()
    app.router.add_get("/metrics", metrics)
    runner = web.AppRunner(app, access_log=None, shutdown_timeout=0.05)
    await runner.setup()
    try:
        while problem := await _listen(runner, settings):
            problems.set("metrics", problem)
            await asyncio.sleep(TRY_AGAIN_AFTER)
        problems.set("metrics", None)
        await asyncio.Event().wait()
    finally:
        problems.set("metrics", None)
        await runner.cleanup()


async def _listen(runner: web.AppRunner, settings: Metrics) -> str | None:
    """Start to listen, or return why that failed."""
    site = web.TCPSite(runner, *split_address(settings.listen))
    try:
        await site.start()
    except (OSError, UnicodeError) as error:  # the second comes from a name such as `10.0..1`
        await site.stop()
        number = getattr(error, "errno", None)
        cause = os.strerror(number) if number and number > 0 else getattr(error, "strerror", None) or error
        return f"cannot serve metrics on {settings.listen}: {cause}; change `metrics.listen` in cluster.yaml"
    return None
