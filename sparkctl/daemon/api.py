"""The routes. Each is a POST whose answer is JSON lines, of which the last carries the exit code."""

import asyncio
import contextlib
import dataclasses
import json
import os
import traceback
from collections.abc import AsyncGenerator, Callable
from typing import Any

from aiohttp import web

import sparkctl
from sparkctl.control import intents, logs, preview
from sparkctl.control.operation import CANCELLED
from sparkctl.control.reconciler import Reconciler
from sparkctl.control.run import Message, Run
from sparkctl.control.status import status
from sparkctl.control.world import World, log
from sparkctl.errors import Exit, SparkctlError
from sparkctl.policy.health import HEALTHY
from sparkctl.store.records import Options
from sparkctl.wire.codec import decode

Body = dict[str, Any]
Stream = AsyncGenerator[Message, None]


def done(result: object, code: Exit = Exit.OK) -> Message:
    return {"result": result, "exit": code}


class Api:
    def __init__(self, world: World, reconciler: Reconciler, shut_down: Callable[[], None]) -> None:
        self.world, self.reconciler, self.shut_down = world, reconciler, shut_down
        self.routes: dict[str, Callable[[Body], Stream]] = {
            "up": self.up,
            "down": self.down,
            "restart": self.restart,
            "cancel": self.cancel,
            "dry-run": self.dry_run,
            "preflight": self.preflight,
            "status": self.status,
            "logs": self.logs,
            "events": self.events,
            "about": self.about,
            "stop": self.stop,
        }

    async def handle(self, request: web.BaseRequest) -> web.StreamResponse:
        if (route := self.routes.get(request.path.removeprefix("/v1/"))) is None or request.method != "POST":
            raise web.HTTPNotFound
        version = request.headers.get("Sparkctl-Version", sparkctl.__version__)
        if version != sparkctl.__version__ and route not in (self.about, self.stop):
            raise web.HTTPConflict
        body = await request.json()
        # The daemon outlives the login that started it, and that login's SSH agent.
        self.world.fleet.access.agent_socket = (
            body.get("agent_socket") or self.world.fleet.access.agent_socket
        )
        response = web.StreamResponse(headers={"Content-Type": "application/jsonl"})
        await response.prepare(request)
        with contextlib.suppress(ConnectionError):
            async with contextlib.aclosing(self._guarded(route, body)) as messages:
                async for message in messages:
                    await response.write(json.dumps(message).encode() + b"\n")
        return response

    async def _guarded(self, route: Callable[[Body], Stream], body: Body) -> Stream:
        try:
            async with contextlib.aclosing(route(body)) as messages:
                async for message in messages:
                    yield message
        except SparkctlError as error:
            yield {"error": str(error), "exit": error.exit}
        except Exception as error:  # the client must hear of a bug too
            log.exception("a request failed")
            reason = f"the daemon failed: {error}; see {self.world.home.daemon_log}"
            yield {"error": reason, "exit": Exit.FAILED, "traceback": traceback.format_exc()}

    async def _follow(self, run: Run, body: Body) -> Stream:
        async for message in run.follow():
            if "accepted" in message and not body.get("wait", True):
                yield done(await status(self.world, self.reconciler.current))
                return
            yield message

    def up(self, body: Body) -> Stream:
        run = self.reconciler.begin(
            "up", _options(body), lambda run: intents.up(run, body["profile"], body["set"])
        )
        return self._follow(run, body)

    def down(self, body: Body) -> Stream:
        run = self.reconciler.begin("down", _options(body), lambda run: intents.down(run, body["workload"]))
        return self._follow(run, body)

    def restart(self, body: Body) -> Stream:
        run = self.reconciler.begin(
            "restart", _options(body), lambda run: intents.restart(run, body["workload"])
        )
        return self._follow(run, body)

    async def cancel(self, body: Body) -> Stream:
        run = self.reconciler.cancel()
        since = run.elapsed
        async for message in run.follow():
            if "exit" not in message:
                if message["elapsed"] >= since:
                    yield message
            elif (message["error"] or "").startswith(CANCELLED) and "did not work either" not in message[
                "error"
            ]:
                yield done(message.get("result") or await status(self.world, None))
            else:
                yield message

    async def dry_run(self, body: Body) -> Stream:
        result = await preview.dry_run(self.world, body["profile"], body["set"], _options(body))
        yield done(result, Exit.OK if result["ok"] else Exit.REFUSED)

    async def preflight(self, body: Body) -> Stream:
        result = await preview.preflight(self.world, body["profile"])
        yield done(result, Exit.OK if result["ok"] else Exit.REFUSED)

    async def status(self, body: Body) -> Stream:
        result = await status(self.world, self.reconciler.current)
        yield done(result, Exit.OK if result["state"] in HEALTHY else Exit.FAILED)

    async def logs(self, body: Body) -> Stream:
        wanted = (self.world, body["workload"], body["rank"], body["lines"])
        if body["follow"]:
            async for piece in logs.follow_logs(*wanted):
                yield piece
        pieces = await logs.read_logs(*wanted)
        yield done({"logs": pieces}, Exit.FAILED if any(piece["error"] for piece in pieces) else Exit.OK)

    async def events(self, body: Body) -> Stream:
        found = self.world.store.events(body["limit"])
        last = 0
        while body["follow"]:
            for last, event in found:  # noqa: B007
                yield dataclasses.asdict(event)
            await asyncio.sleep(0.2)
            found = self.world.store.events(1000, after=last)
        yield done({"events": [dataclasses.asdict(event) for _, event in found]})

    async def about(self, body: Body) -> Stream:
        yield done(
            {"version": sparkctl.__version__, "pid": os.getpid(), "busy": bool(self.reconciler.current)}
        )

    async def stop(self, body: Body) -> Stream:
        asyncio.get_running_loop().call_soon(self.shut_down)
        yield done({"pid": os.getpid(), "operation": (run := self.reconciler.current) and run.kind})


def _options(body: Body) -> Options:
    return decode(Options, body.get("options", {}))
