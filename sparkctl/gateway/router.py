"""Finds the server for a model's name, or the reason why there is none."""

import asyncio
import collections
import contextlib
import time
from collections.abc import Coroutine
from typing import Any, NamedTuple

from sparkctl.gateway.apis import Refusal
from sparkctl.gateway.clients import printable
from sparkctl.gateway.holding import Holding
from sparkctl.gateway.names import USUAL_TAG, is_pattern, is_same_model, matches, shown_names
from sparkctl.gateway.table import HELD, ON_DEMAND, READY, UNAVAILABLE, Backend, Offer, Route, Table
from sparkctl.gateway.upstream import NotReached, Upstream
from sparkctl.home import Home
from sparkctl.node.files import is_locked
from sparkctl.tasks import Changes, wait_for_event

RETRY_SOON, RETRY_LATER = 15.0, 60.0
LEARN_TIMEOUT = 2.0


class RouteDecision(NamedTuple):
    state: str
    reason: str | None = None
    route: Route | None = None
    offer: Offer | None = None


class Router:
    def __init__(self, home: Home, table: Table) -> None:
        self._home, self.holding = home, Holding(home)
        self.upstreams: dict[Backend, Upstream] = {}
        self._served: dict[str, str] = {}
        """The workload of each name that a server has listed. An entry outlasts its server."""
        self._tasks: set[asyncio.Task[None]] = set()
        self._changes = Changes()
        self.asked_for = collections.Counter[str]()
        """The requests that wait for each profile to be started on demand."""
        self.follow(table)

    def follow(self, table: Table) -> None:
        self.table = table
        backends = {route.target: route for route in table.routes if route.target}
        for backend in list(self.upstreams):
            if backend not in backends and backend.generation not in table.serving:
                self._in_background(self.upstreams.pop(backend).close())
        for backend, route in backends.items():
            if backend not in self.upstreams:
                self.upstreams[backend] = Upstream(self._home, route.group, backend, lambda: self.table)
                self._in_background(self._learn(route))
        self._changes.announce()

    def _in_background(self, work: Coroutine[Any, Any, None]) -> None:
        self._tasks.add(task := asyncio.create_task(work))
        task.add_done_callback(self._tasks.discard)

    async def _learn(self, route: Route) -> None:
        if route.target and (upstream := self.upstreams.get(route.target)):
            with contextlib.suppress(NotReached, Refusal):
                await upstream.list_models(unless_since=time.monotonic())
            untagged = (name.removesuffix(USUAL_TAG) for name in upstream.models)
            self._served |= dict.fromkeys([*upstream.models, *untagged], route.workload)

    async def learn_names(self, timeout: float = LEARN_TIMEOUT) -> None:
        """Ask the servers for their models again, since one may gain a model or an adapter while it runs."""
        for route in self.table.routes:
            self._in_background(self._learn(route))
        if self._tasks:
            await asyncio.wait(self._tasks, timeout=timeout)

    async def wait_for_change(self, seconds: float, offer: Offer | None = None) -> None:
        asked = collections.Counter([offer.profile] if offer else [])
        self.asked_for += asked
        try:
            await wait_for_event(self._changes.subscribe(), seconds)
        finally:
            self.asked_for -= asked

    def decide(self, name: str) -> RouteDecision | None:
        """Decide where a name goes, or return None if it is unknown. An empty name means the primary model."""
        table = self.table
        workload = self._workload_of(name)
        if routes := [route for route in table.routes if route.workload == workload]:
            route = min(routes, key=self._load)
            return RouteDecision(route.state, route.reason, route)
        if offer := next((offer for offer in table.offers if offer.workload == workload), None):
            return self._on_demand(offer)
        known = (*table.aliases, *table.former, *table.returning)
        if name and table.routes and not (workload or name in known or matches(name, known)):
            return None
        ends_soon = table.until is not None and table.until + table.return_takes < time.time() + table.hold
        return RouteDecision(HELD if table.switching or ends_soon else UNAVAILABLE, table.reason)

    def _on_demand(self, offer: Offer) -> RouteDecision:
        if offer.refusal or not is_locked(self._home.lock):
            return RouteDecision(UNAVAILABLE, offer.refusal or "only the daemon can start it", offer=offer)
        return RouteDecision(ON_DEMAND, f"a request starts {offer.profile}", offer=offer)

    def _workload_of(self, name: str) -> str | None:
        table = self.table
        if not name or name in table.aliases:
            return table.primary
        if any(name == route.workload for route in table.routes):
            return name
        if named := next((route for route in table.routes if name in route.aliases), None):
            return named.workload
        served = self._served.get(name)
        # A fallback has the name of the workload that it stands in for as an alias.
        if all(route.workload != served for route in table.routes):
            served = next((route.workload for route in table.routes if served in route.aliases), served)
        if name in table.returning or any(route.workload == served for route in table.routes):
            return served
        for offer in table.offers:
            if offer.workload in (name, served) or name in offer.aliases or is_same_model(name, offer.model):
                return offer.workload
        # A pattern takes only the names that mean nothing else.
        everything: list[Route | Offer] = [*table.routes, *table.offers]
        fitting = (one.workload for one in everything if matches(name, one.aliases))
        return next(fitting, table.primary if matches(name, table.aliases) else served)

    def _load(self, route: Route) -> tuple[int, bool, int]:
        """Rank a workload's copies: first a ready one that answers, with the fewest open requests."""
        upstream = self.upstreams[route.target] if route.target else None
        rank = (READY, HELD, UNAVAILABLE).index(route.state)
        return (rank, upstream.failed_lately, len(upstream.requests)) if upstream else (rank, False, 0)

    def unknown(self, name: str) -> Refusal:
        message = f'there is no model "{printable(name)}"; choose from: {", ".join(self.names())}'
        return Refusal(404, "model_not_found", message)

    def unavailable(self, name: str, decision: RouteDecision) -> Refusal:
        until = decision.offer.until if decision.offer else None if decision.route else self.table.until
        wait = RETRY_LATER if decision.state == UNAVAILABLE else RETRY_SOON
        reason = "it has not been started yet" if decision.state == ON_DEMAND else decision.reason
        message = f"{printable(name) or 'the model'} is not available: {reason}"
        if not is_locked(self._home.lock):
            message += "; the sparkctl daemon is not running, and `sparkctl status` starts it"
        return Refusal(
            503, "model_unavailable", message, max(until - time.time(), RETRY_SOON) if until else wait
        )

    def names(self) -> list[str]:
        """List the aliases, each workload that has none, and the models of a server that has several."""
        names = list(self.table.aliases)
        for route in self.table.routes:
            served = self.upstreams[route.target].models if route.target else {}
            names += [*shown_names(route.workload, route.aliases), *(served if len(served) > 1 else ())]
        names += [name for offer in self.table.offers for name in shown_names(offer.workload, offer.aliases)]
        return [name for name in dict.fromkeys([*names, *self.table.returning]) if not is_pattern(name)]

    def card(self, name: str, decision: RouteDecision) -> dict[str, Any]:
        """Return a model's entry for `/v1/models`: the server's own, with OpenAI's and Anthropic's keys."""
        route, own = decision.route, {}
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
