"""Serves `/metrics` for as long as cluster.yaml asks for it."""

from collections.abc import Awaitable, Callable

from aiohttp import web

from sparkctl.cluster.problems import Problems
from sparkctl.config.monitoring import Metrics
from sparkctl.documents import Document
from sparkctl.monitoring.listening import keep_listening
from sparkctl.monitoring.prometheus.metrics import exposition

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"


async def export(settings: Metrics, snapshot: Callable[[], Awaitable[Document]], problems: Problems) -> None:
    async def metrics(_: web.Request) -> web.Response:
        try:
            return web.Response(body=exposition(await snapshot()), headers={"Content-Type": CONTENT_TYPE})
        except Exception as error:  # the scrape fails, and `status` gives the reason
            problems.report_error("cannot give metrics", error)
            raise web.HTTPInternalServerError(text="see `sparkctl status`\n") from None

    def report(cause: str | None) -> None:
        advice = "change `metrics.listen` in cluster.yaml"
        problems.set("metrics", cause and f"cannot serve metrics on {settings.listen}: {cause}; {advice}")

    app = web.Application()
    app.router.add_get("/metrics", metrics)
    await keep_listening(web.AppRunner(app, access_log=None, shutdown_timeout=0.05), settings.listen, report)
