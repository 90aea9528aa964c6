"""Listens on TCP for as long as cluster.yaml asks for it."""

import asyncio

from aiohttp import web

from sparkctl.config.web import Web
from sparkctl.daemon.assembly import Daemon
from sparkctl.daemon.web.app import build_web_app
from sparkctl.daemon.web.page import Page
from sparkctl.monitoring.listening import keep_listening

# A page asks every two seconds, so a connection that is quiet for this long is of no use to anyone.
KEEPALIVE = 30.0


async def serve_web(daemon: Daemon) -> None:
    async def serve(settings: Web) -> None:
        def report(cause: str | None) -> None:
            advice = "change `web.listen` in cluster.yaml"
            problem = cause and f"cannot serve the web page on {settings.listen}: {cause}; {advice}"
            daemon.context.problems.set("web", problem)
            daemon.web_tried = settings

        app = build_web_app(daemon, settings, await asyncio.to_thread(Page))
        runner = web.AppRunner(
            app,
            handler_cancellation=True,
            access_log=None,
            shutdown_timeout=0.05,
            keepalive_timeout=KEEPALIVE,
        )
        try:
            await keep_listening(runner, settings.listen, report)
        finally:
            daemon.web_tried = None

    await daemon.while_set(lambda: daemon.context.config.current.web, serve)
