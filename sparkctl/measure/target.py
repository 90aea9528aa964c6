"""Finds the model that `test` or `bench` is about, and connects to it."""

import asyncio
import contextlib
import shlex
import tempfile
from collections.abc import AsyncIterator, Awaitable
from pathlib import Path
from typing import NamedTuple, TypeVar

from sparkctl.address import url_of
from sparkctl.cluster import gateway_table
from sparkctl.cluster.context import Context
from sparkctl.cluster.gateway_manager import gateway_state
from sparkctl.config.gateway import Api, Gateway
from sparkctl.errors import ConfigError, Refused, SparkctlError, suggest
from sparkctl.gateway.holds import OWN_CLIENT
from sparkctl.gateway.keys import engines_key, read_keys
from sparkctl.gateway.names import listed, main_model
from sparkctl.gateway.state import CLIENT_HEADER
from sparkctl.gateway.table import Backend, Route
from sparkctl.gateway.tunnel import Tunnel
from sparkctl.measure.checks import Model
from sparkctl.measure.client import Client, connect
from sparkctl.measure.reply import Json, NoAnswer, WrongAnswer
from sparkctl.plan.release import Group, PlacedWorkload
from sparkctl.store.records import Launch, LayerKind
from sparkctl.tasks import in_background, poll

T = TypeVar("T")
# An answer that is not streamed is silent until it is whole.
MIN_TIMEOUT = 60.0
GATEWAY_TIMEOUT = 5.0


class ModelUnderTest(NamedTuple):
    context: Context
    release: int
    group: Group
    launch: Launch

    @property
    def placed(self) -> PlacedWorkload:
        return self.group.workload

    def neighbours(self) -> list[Launch]:
        """List what else serves on its nodes."""
        others = (one for one in self.context.store.serving() if one.id != self.launch.id)
        return [one for one in others if set(one.nodes) & set(self.launch.nodes)]

    async def abort_if_stopped(self, work: Awaitable[T]) -> T:
        """End the work when the launch stops, so that no stop waits for it and no ended launch is judged."""
        async with in_background(work) as task:
            while True:
                await asyncio.wait([task], timeout=0.2)
                serving = (one.id for one in self.context.store.serving())
                if self.launch.id not in serving or self.context.activity.is_stopping(self.launch.id):
                    raise SparkctlError(
                        f"{self.group.name} was stopped during the run; `sparkctl events` says why"
                    )
                if task.done():
                    return task.result()

    @contextlib.asynccontextmanager
    async def direct(self) -> AsyncIterator[Model]:
        """Connect to the engine as the gateway would, whether or not there is a gateway."""
        # Only a login shows whether a node is behind a jump host.
        await self.context.nodes.fetch_states(self.launch.nodes)
        route = _routes(self.context).get(self.group.name)
        if route is None or (target := route.target) is None:
            raise NoAnswer(route.reason if route else "it has no OpenAI API on a `port`")
        key = engines_key(target.key_file) if target.key_file else target.key
        async with (
            self._tunnel_to(target) as tunnel,
            connect(url_of(target.host, target.port), key, self._timeout, {}, tunnel) as client,
        ):
            cards, own = await _cards(client), route.model or self.placed.name
            # Ollama lists every model on its disk, and would load each one that is named.
            one = filter(None, [listed(own, cards) or main_model(cards)])
            names = tuple(cards if self.placed.engine.serves_model else one)
            yield self._model(client, cards, names or (own,), through_gateway=False)

    @contextlib.asynccontextmanager
    async def _tunnel_to(self, target: Backend) -> AsyncIterator[str | None]:
        if target.ssh is None:
            yield None
            return
        with (
            tempfile.TemporaryDirectory(prefix="sparkctl-") as folder,
            contextlib.closing(Tunnel(target, socket := Path(folder, "port"))) as tunnel,
        ):
            try:
                await tunnel.check(self.context.nodes.access)
            except ConnectionError as error:
                raise NoAnswer(f"cannot reach its port through {target.ssh}: {error}") from error
            yield str(socket)

    @contextlib.asynccontextmanager
    async def via_gateway(self) -> AsyncIterator[Model]:
        if (gateway := self.context.config.current.gateway) is None:
            async with self.direct() as model:
                yield model
            return
        async for _ in poll(GATEWAY_TIMEOUT):  # a new daemon may still be starting it
            if (state := await gateway_state(self.context.home)) and state["url"]:
                break
        if not state or not state["url"]:
            problem = state["problem"] if state else "it is not running"
            advice = "`sparkctl test --direct` tests the engine without the gateway"
            raise NoAnswer(f"the gateway cannot be reached ({problem}); {advice}")
        key = next(iter(read_keys(gateway.api_key_file))) if gateway.api_key_file else None
        own = (self.placed.settings.api or Api()).aliases or (self.placed.name,)
        routed = {model["name"] for model in state["models"] if model["workload"] == self.placed.name}
        # An alias that the gateway gives to another workload would test that one.
        names = tuple(name for name in dict.fromkeys([*own, *gateway.aliases]) if name in routed)
        async with connect(state["url"], key, self._timeout, {CLIENT_HEADER: OWN_CLIENT}) as client:
            cards = await _cards(client)
            yield self._model(client, cards, names or (self.placed.name,), through_gateway=True)

    @property
    def _timeout(self) -> float:
        return max(MIN_TIMEOUT, self.placed.settings.timeouts.stall)

    def _model(
        self, client: Client, cards: dict[str, Json], names: tuple[str, ...], *, through_gateway: bool
    ) -> Model:
        client.model, length = names[0], cards.get(names[0], {}).get("max_model_len")
        context_length = length if isinstance(length, int) else None
        return Model(client, self.placed.settings, names, through_gateway, context_length)


async def _cards(client: Client) -> dict[str, Json]:
    """Read the list of models. Errors are left for the check of names to report."""
    try:
        return await client.cards()
    except WrongAnswer:
        return {}


def _routes(context: Context) -> dict[str, Route]:
    return {route.group: route for route in gateway_table.build_table(context, Gateway(), None).routes}


def choose(context: Context, action: str, name: str | None) -> ModelUnderTest:
    """Choose a workload: by default the profile's own first model, and a primary one before any other."""
    context.config.read_or_last_valid()
    if not (wanted := context.goals.wanted).layers:
        raise SparkctlError(
            f"cannot {action}: no model is up; choose one from `sparkctl "
            "profiles`, and start it with `sparkctl up`"
        )
    launched = (group for placed in wanted.declared.values() if not placed.service for group in placed.groups)
    known, routes = (
        {known for group in launched for known in (group.name, group.workload.name)},
        _routes(context),
    )
    if name and name not in known:
        raise ConfigError(f'there is no workload "{name}"; {suggest(name, known)}')
    key = next(iter(wanted.keys(LayerKind.FALLBACK, LayerKind.PROFILE) or wanted.layers))
    release, meant = wanted.releases[key], [name] if name else wanted.names_of(key) or known
    served = (group for group in wanted.groups if group.name in routes)
    models = [group for group in served if group.name in meant or group.workload.name in meant]
    if not models and (changing := context.activity.changing):
        raise Refused(
            f"cannot {action} while `{changing[0].stored.kind}` is running; "
            "run `sparkctl wait`, and then try again"
        )
    if not models:
        others = (
            f"name one of {', '.join(routes)}"
            if routes
            else f"start it with `sparkctl up {shlex.quote(release.profile)}`"
        )
        subject = name or release.profile
        raise SparkctlError(f"cannot {action} {subject}: no model is up under that name; {others}")
    group = min(models, key=lambda one: one.workload.settings.class_ != "primary")
    if (launch := context.store.serving_by_group().get(group.name)) is None:
        if run := context.activity.operation_on(group.workload.name):
            raise Refused(
                f"cannot {action} while `{run.stored.kind}` is running; run "
                "`sparkctl wait`, and then try again"
            )
        raise SparkctlError(f"cannot {action} {group.name}: it is not serving; see `sparkctl status`")
    return ModelUnderTest(context, wanted.layer(group).release, group, launch)
