"""From a model's name to a server, or to the reason why there is none."""

import asyncio
import contextlib
import time
from collections.abc import Coroutine
from typing import Any, NamedTuple

from sparkctl.gateway.apis import Refusal
from sparkctl.gateway.clients import printable
from sparkctl.gateway.names import USUAL_TAG, is_pattern, matches, shown_names
from sparkctl.gateway.table import HELD, READY, UNAVAILABLE, Route, Table, Target
from sparkctl.gateway.upstream import NotReached, Upstream
from sparkctl.home import Home
from sparkctl.node.files import is_locked

RETRY_SOON, RETRY_LATER = 15.0, 60.0
LISTING_PATIENCE = 2.0


class Verdict(NamedTuple):
    state: str
    reason: str | None = None
    route: Route | None = None


class Router:
    def __init__(self, home: Home, table: Table) -> None:
        self._home = home
        self.upstreams: dict[Target, Upstream] = {}
        self._served: dict[str, str] = {}
        """The workload behind each name that a server has gone by, which outlasts that server."""
        self._chores: set[asyncio.Task[None]] = set()
        self._changed = asyncio.Event()
        self.follow(table)

    def follow(self, table: Table) -> None:
        self.table = table
        targets = {route.target: route for route in table.routes if route.target}
        for target in list(self.upstreams):
            if target not in targets and target.generation not in table.serving:
                self._in_background(self.upstreams.pop(target).close())
        for target, route in targets.items():
            if target not in self.upstreams:
                self.upstreams[target] = Upstream(self._home, route.group, target, lambda: self.table)
                self._in_background(self._learn(route))
        self._changed.set()
        self._changed = asyncio.Event()

    def _in_background(self, work: Coroutine[Any, Any, None]) -> None:
        self._chores.add(task := asyncio.create_task(work))
        task.add_done_callback(self._chores.discard)

    async def _learn(self, route: Route) -> None:
        if route.target and (upstream := self.upstreams.get(route.target)):
            with contextlib.suppress(NotReached, Refusal):
                await upstream.list_models(unless_since=time.monotonic())
            untagged = (name.removesuffix(USUAL_TAG) for name in upstream.models)
            self._served |= dict.fromkeys([*upstream.models, *untagged], route.workload)

    async def learn_names(self, patience: float = LISTING_PATIENCE) -> None:
        """A server may gain a model or an adapter while it runs. One that is silent holds nobody up."""
        for route in self.table.routes:
            self._in_background(self._learn(route))
        if self._chores:
            await asyncio.wait(self._chores, timeout=patience)

    async def wait_for_news(self, seconds: float) -> None:
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                await self._changed.wait()

    def judge(self, name: str) -> Verdict | None:
        """None for a name that has never meant anything. No name at all means the primary model."""
        table = self.table
        workload = self._workload_of(name)
        if routes := [route for route in table.routes if route.workload == workload]:
            route = min(routes, key=self._burden)
            return Verdict(route.state, route.reason, route)
        known = (*table.aliases, *table.former, *table.returning)
        if name and table.routes and not (workload or name in known or matches(name, known)):
            return None
        ends_soon = table.until is not None and table.until + table.return_takes < time.time() + table.hold
        return Verdict(HELD if table.switching or ends_soon else UNAVAILABLE, table.reason)

    def _workload_of(self, name: str) -> str | None:
        table = self.table
        if not name or name in table.aliases:
            return table.primary
        if any(name == route.workload for route in table.routes):
            return name
        if named := next((route for route in table.routes if name in route.aliases), None):
            return named.workload
        served = self._served.get(name)
        if name in table.returning or any(route.workload == served for route in table.routes):
            return served
        # A pattern takes only the names that mean nothing else.
        fitting = (route.workload for route in table.routes if matches(name, route.aliases))
        return next(fitting, table.primary if matches(name, table.aliases) else served)

    def _burden(self, route: Route) -> tuple[int, bool, int]:
        """Among copies of one workload: a ready one that answers, with the fewest open requests."""
        upstream = self.upstreams[route.target] if route.target else None
        rank = (READY, HELD, UNAVAILABLE).index(route.state)
        return (rank, upstream.failed_lately, len(upstream.requests)) if upstream else (rank, False, 0)

    def unknown(self, name: str) -> Refusal:
        message = f'there is no model "{printable(name)}"; choose from: {", ".join(self.names())}'
        return Refusal(404, "model_not_found", message)

    def unavailable(self, name: str, verdict: Verdict) -> Refusal:
        until = None if verdict.route else self.table.until
        wait = RETRY_SOON if verdict.state == HELD else RETRY_LATER
        message = f"{printable(name) or 'the model'} is not available: {verdict.reason}"
        if not is_locked(self._home.lock):
            message += "; the sparkctl daemon is not running, and `sparkctl status` starts it"
        return Refusal(
            503, "model_unavailable", message, max(until - time.time(), RETRY_SOON) if until else wait
        )

    def names(self) -> list[str]:
        """The aliases, and a workload that has none under its own name. A server's several models keep theirs."""
        names = list(self.table.aliases)
        for route in self.table.routes:
            served = self.upstreams[route.target].models if route.target else {}
            names += [*shown_names(route.workload, route.aliases), *(served if len(served) > 1 else ())]
        return [name for name in dict.fromkeys([*names, *self.table.returning]) if not is_pattern(name)]

    def card(self, name: str, verdict: Verdict) -> dict[str, Any]:
        """With the keys of both OpenAI's and Anthropic's, and the context length that agents look for."""
        route, own = verdict.route, {}
        if route and route.target:
            upstream = self.upstreams[route.target]
            own = upstream.models.get(upstream.own_name(name, route) or "", {})
        created = own["created"] if isinstance(own.get("created"), int) else 0
        return own | {
            "id": name,
            "object": "model",
            "created": created,
            "owned_by": "sparkctl",
            "type": "model",
            "display_name": name,
            "created_at": time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(created % 2**32)),
        }

    async def close(self) -> None:
        await asyncio.gather(*(upstream.close() for upstream in self.upstreams.values()))
