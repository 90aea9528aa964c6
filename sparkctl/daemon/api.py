"""The routes. Each is a POST whose answer is JSON lines, of which the last carries the exit code."""

import asyncio
import contextlib
import dataclasses
import json
import os
import traceback
from collections.abc import AsyncGenerator, Awaitable, Callable
from typing import Any

from aiohttp import web

import sparkctl
from sparkctl.control import intents, logs, preview, releases
from sparkctl.control.intents import Intent
from sparkctl.control.operation import CANCELLED
from sparkctl.control.reconciler import Reconciler
from sparkctl.control.run import Message, Run
from sparkctl.control.status import status
from sparkctl.control.world import World
from sparkctl.daemon.survival import survival_warning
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
            "rollback": self.rollback,
            "run": self.run,
            "cancel": self.cancel,
            "pause": self.pause,
            "releases": self.releases,
            "release": self.release,
            "mark": self.mark,
            "diff": self.diff,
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
        body = json.loads(await request.content.read())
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
            reason = self.world.report_trouble("the daemon failed", error)
            yield {"error": reason, "exit": Exit.FAILED, "traceback": traceback.format_exc()}

    async def _follow(self, run: Run, body: Body) -> Stream:
        async for message in run.follow():
            if "accepted" in message and not body.get("wait", True):
                yield done(await status(self.world, self.reconciler.current))
                return
            yield message

    def _operate(self, kind: str, body: Body, intend: Callable[..., Awaitable[Intent]], *keys: str) -> Stream:
        run = self.reconciler.begin(kind, _options(body), lambda run: intend(run, *map(body.get, keys)))
        return self._follow(run, body)

    def up(self, body: Body) -> Stream:
        return self._operate("up", body, intents.up, "profile", "set", "for", "until_idle")

    def down(self, body: Body) -> Stream:
        return self._operate("down", body, intents.down, "workload", "all")

    def restart(self, body: Body) -> Stream:
        return self._operate("restart", body, intents.restart, "workload")

    def rollback(self, body: Body) -> Stream:
        return self._operate("rollback", body, intents.rollback, "release")

    def run(self, body: Body) -> Stream:
        return self._operate("run", body, intents.run_job, "profile", "set", "command", "lines")

    async def pause(self, body: Body) -> Stream:
        self.world.last_good_cluster()
        if self.world.store.paused != body["paused"]:
            self.world.store.put("paused", body["paused"])
            self.world.record(
                *(
                    ("paused", "supervision only watches")
                    if body["paused"]
                    else ("resumed", "supervision acts again")
                )
            )
            self.world.wake.set()
        yield done({"paused": body["paused"]})

    async def releases(self, body: Body) -> Stream:
        yield done(releases.list_releases(self.world))

    async def release(self, body: Body) -> Stream:
        yield done(releases.show_release(self.world, body["release"]))

    async def mark(self, body: Body) -> Stream:
        yield done(releases.mark(self.world, body["release"], body["verdict"]))

    async def diff(self, body: Body) -> Stream:
        yield done(await releases.diff(self.world, body["first"], body["second"]))

    async def cancel(self, body: Body) -> Stream:
        run = self.reconciler.cancel()
        since = run.elapsed
        async for message in run.follow():
            if "exit" not in message:
                if message["elapsed"] >= since:
                    yield message
            elif (message["error"] or "").startswith(CANCELLED) and "did not work" not in message["error"]:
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
        if self.world.groups(self.world.store.wanted):
            result["survival"] = survival_warning(self.world.home, self.world.fleet)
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
