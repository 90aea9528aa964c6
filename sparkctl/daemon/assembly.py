"""Builds the daemon's objects, once, and runs their loops."""

import asyncio
import contextlib
import dataclasses
import functools
from collections.abc import Callable, Coroutine
from typing import Any, TypeVar

from sparkctl.api.status import Status
from sparkctl.clock import Clocks
from sparkctl.cluster.activity import Activity
from sparkctl.cluster.config_source import ConfigSource
from sparkctl.cluster.context import Context
from sparkctl.cluster.event_log import EventLog
from sparkctl.cluster.gateway_manager import GatewayManager
from sparkctl.cluster.history import History
from sparkctl.cluster.machines import Machines
from sparkctl.cluster.nodes import Nodes
from sparkctl.cluster.problems import Problems
from sparkctl.config.web import Web
from sparkctl.control.context import ControlContext
from sparkctl.control.operations.comparison import Measuring
from sparkctl.control.power.operations import PowerOperations
from sparkctl.control.power.watch import PowerWatch
from sparkctl.control.power.witness import WitnessKeeper
from sparkctl.control.reconciler import Reconciler
from sparkctl.control.running_operation import RunningOperation
from sparkctl.control.supervision.hardware import watch_hardware
from sparkctl.control.supervision.node_watcher import watch_nodes
from sparkctl.daemon.survival import survival_warning
from sparkctl.documents import Document
from sparkctl.errors import ConfigError
from sparkctl.evidence.incident_log import IncidentLog
from sparkctl.home import Home
from sparkctl.measure.row import compared, measure_row
from sparkctl.measure.side_load import end_leftover
from sparkctl.measure.test_run import run_expected_tests
from sparkctl.monitoring.heartbeat import beat
from sparkctl.monitoring.history_writer import write_history
from sparkctl.monitoring.notify.notifier import Notifier
from sparkctl.monitoring.prometheus.exporter import export
from sparkctl.monitoring.recent_reading import RecentReading
from sparkctl.monitoring.sampler import Sampler
from sparkctl.monitoring.shared_reading import SharedReading
from sparkctl.remote.fleet import ClientFactory
from sparkctl.remote.node import NodeClient
from sparkctl.store.devices import Devices
from sparkctl.store.goals import Goals
from sparkctl.store.score_records import Comparison, PlannedRow, Score
from sparkctl.store.store import Store
from sparkctl.tasks import Changes, together
from sparkctl.views.incidents import last_days_incidents
from sparkctl.views.status import status
from sparkctl.wire.codec import Encoded, encode

T = TypeVar("T")
Loop = Coroutine[Any, Any, None]
# A page asks every two seconds.
OVERVIEW_KEEPS = 1.5


def build_context(
    home: Home, clocks: Clocks | None = None, new_client: ClientFactory = NodeClient
) -> ControlContext:
    store, problems, changes = Store(home.database, clocks), Problems(home), Changes()
    goals, nodes, events = Goals(store), Nodes(home, store, new_client), EventLog(store, problems)
    activity, history = Activity(), History(home, problems)
    config = ConfigSource(home, goals, nodes, Machines(goals, events), activity, changes)
    config.on_renaming.append(history.rename_nodes)
    context = Context(
        home, store.now, store, goals, config, nodes, activity, events, problems, changes, history
    )
    return ControlContext(**vars(context), gateway=GatewayManager(context), incidents=IncidentLog(context))


class Daemon:
    def __init__(self, context: ControlContext, shut_down: Callable[[], None]) -> None:
        self.context, self.shut_down = context, shut_down
        measuring = Measuring(self._measure_row, end_leftover, compared)
        self.reconciler = Reconciler(context, self.status, run_expected_tests, measuring)
        self.operations = self.reconciler.operations
        self.power = PowerOperations(context, self.operations)
        self.power_watch, self.witness = PowerWatch(context, self.power), WitnessKeeper(context, self.power)
        self.sampler = Sampler(context)
        self.shared_status, self.shared_snapshot = SharedReading[Document](), SharedReading[Document]()
        self.shared_overview = RecentReading[Document](
            OVERVIEW_KEEPS, lambda: (context.store.last_event, len(context.activity.unfinished))
        )
        self.devices = Devices(context.store)
        self.web_tried: Web | None = None
        """The settings with which the TCP listener has tried to start. If it failed, `problems` says why."""

    def resume(self) -> None:
        """Go on from where the last daemon ended."""
        with contextlib.suppress(ConfigError):  # the first command will report it
            self.context.config.read_or_last_valid()
        self.power.resume()
        self.operations.resume()

    async def _measure_row(
        self, run: RunningOperation, plan: Comparison, row: PlannedRow, score: Score
    ) -> None:
        await self.reconciler.supervisor.end_tests()
        await measure_row(run, plan, row, score, self.reconciler.supervisor.note_answer)

    async def status(self) -> Document:
        await self.context.config.settle_names()
        return await self.as_document(await status(self.context))

    async def snapshot(self) -> Document:
        return await self.as_document(await self.sampler.snapshot())

    async def as_document(self, described: Status) -> Document:
        context = self.context
        survival = survival_warning(context.home, context.nodes) if context.goals.wanted_groups() else None
        await context.incidents.bring_up_to_date()
        incidents = last_days_incidents(context)
        return Encoded(encode(dataclasses.replace(described, survival=survival, incidents=incidents)))

    async def run_loops(self, after_tick: Callable[[], None] = lambda: None) -> None:
        """Run until cancelled. If one loop fails, the others end and the error is raised."""
        context, config = self.context, self.context.config
        serve_metrics = functools.partial(export, snapshot=self.snapshot, problems=context.problems)
        heartbeat = functools.partial(
            beat, last_turn=lambda: self.reconciler.last_turn, problems=context.problems
        )
        async with asyncio.TaskGroup() as loops:
            loops.create_task(config.watch())
            loops.create_task(watch_nodes(context))
            loops.create_task(write_history(context))
            loops.create_task(self.while_set(lambda: (config.renamings,), lambda _: watch_hardware(context)))
            loops.create_task(context.incidents.run_forever())
            loops.create_task(context.gateway.run_forever())
            loops.create_task(self.while_set(lambda: config.current.metrics, serve_metrics))
            loops.create_task(self.while_set(self._notifier_wanted, lambda _: Notifier(context).run()))
            loops.create_task(self.while_set(lambda: (config.renamings,), self._watch_power))
            loops.create_task(self.while_set(lambda: config.current.heartbeat, heartbeat))
            loops.create_task(self.reconciler.run_forever(after_tick))

    async def _watch_power(self, _: object) -> None:
        await together([self.power_watch.run_forever(), self.witness.run_forever()])

    def _notifier_wanted(self) -> tuple[int] | None:
        """Like the watch on the hardware, it holds the nodes' names, and so starts again when they change."""
        return (self.context.config.renamings,) if self.context.config.current.notify else None

    async def while_set(self, setting: Callable[[], T | None], work: Callable[[T], Loop]) -> None:
        """Run `work` with a setting of cluster.yaml while it is set, and start it again when the setting changes."""
        while True:
            async with asyncio.TaskGroup() as group:
                task = group.create_task(work(value)) if (value := setting()) else None
                while setting() == value:
                    await self.context.config.reloaded.subscribe().wait()
                if task:
                    task.cancel()
