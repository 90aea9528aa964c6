"""Serves `/metrics` for as long as cluster.yaml asks for it."""

import asyncio
import os

from aiohttp import web

from sparkctl.address import split_address
from sparkctl.cluster.context import Context
from sparkctl.config.monitoring import Metrics
from sparkctl.control.reconciler import Reconciler
from sparkctl.monitoring.prometheus.metrics import exposition
from sparkctl.monitoring.sampler import sampler_of

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"
TRY_AGAIN_AFTER = 2.0


async def export(context: Context, reconciler: Reconciler, settings: Metrics) -> None:
    async def answer(request: web.BaseRequest) -> web.Response:
        if request.path != "/metrics":
            raise web.HTTPNotFound(text="sparkctl serves only /metrics here\n")
        if request.method not in ("GET", "HEAD"):
            raise web.HTTPMethodNotAllowed(request.method, ["GET", "HEAD"])
        try:
            body = exposition(await sampler_of(context).snapshot(reconciler.current))
        except Exception as error:  # a failed scrape is the truth, and `status` gives the reason
            context.report_trouble("cannot give metrics", error)
            raise web.HTTPInternalServerError(text="see `sparkctl status`\n") from None
        return web.Response(body=body, headers={"Content-Type": CONTENT_TYPE})

    runner = web.ServerRunner(web.Server(answer, access_log=None), shutdown_timeout=0.05)
    await runner.setup()
    try:
        while not await _listen(context, runner, settings):
            await asyncio.sleep(TRY_AGAIN_AFTER)
        context.complaints.pop("metrics", None)
        await asyncio.Event().wait()
    finally:
        context.complaints.pop("metrics", None)
        await runner.cleanup()


async def _listen(context: Context, runner: web.ServerRunner, settings: Metrics) -> bool:
    site = web.TCPSite(runner, *split_address(settings.listen))
    try:
        await site.start()
    except OSError as error:
        await site.stop()
        cause = os.strerror(error.errno) if error.errno and error.errno > 0 else error.strerror or error
        context.complaints["metrics"] = (
            f"cannot serve metrics on {settings.listen}: {cause}; change `metrics.listen` in cluster.yaml"
        )
        return False
    return True
