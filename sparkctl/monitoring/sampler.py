"""Adds the changing figures to `status`: GPUs, rails and load. Nothing is read while nobody asks."""

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple, TypeVar

from sparkctl.api import snapshot as api
from sparkctl.api.status import Node, Reachability, Status, Workload
from sparkctl.clock import monotonic
from sparkctl.cluster.context import Context
from sparkctl.cluster.engine_client import EngineClient
from sparkctl.cluster.node_settings import guard_settings
from sparkctl.engines.metrics import Load
from sparkctl.monitoring.cached_reading import CachedReading
from sparkctl.policy.gpu_clock import judge_clock
from sparkctl.policy.supervision import recent
from sparkctl.roce.rails import rails_of
from sparkctl.store.records import Launch, LaunchPhase
from sparkctl.tasks import in_background, together
from sparkctl.views.problems import with_problems_in_readings
from sparkctl.views.status import status
from sparkctl.wire.disk import Disks, ReadDisks
from sparkctl.wire.facts import Facts, Gpu
from sparkctl.wire.guard import thresholds
from sparkctl.wire.readings import ReadGpu, ReadRails
from sparkctl.wire.request import Request

T = TypeVar("T")
Number = TypeVar("Number", int, float)

LOAD_KEEPS = 0.5
GPU_KEEPS = 1.5
RAILS_KEEP = 9.5
DISKS_KEEP = 9.5
# In a memory wedge, each further nvidia-smi makes it worse.
HUNG_GPU_KEEPS = 60.0
MAX_RATE_SECONDS = 120.0


class Traffic(NamedTuple):
    load: Load
    time: float
    tokens_per_second: float | None


class Figures(NamedTuple):
    requests: float | None
    generated_tokens: float | None
    tokens_per_second: float | None
    kv_used: float | None


def traffic_after(before: Traffic | None, load: Load, now: float) -> Traffic:
    if before is None or load.generated is None or before.load.generated is None:
        return Traffic(load, now, None)
    tokens, seconds = load.generated - before.load.generated, now - before.time
    return Traffic(load, now, tokens / seconds if tokens >= 0 and 0 < seconds <= MAX_RATE_SECONDS else None)


class Sampler:
    """All clients share one sampler, so that a second `top` costs the GPUs nothing more."""

    def __init__(self, context: Context) -> None:
        self.context = context
        self._gpus: dict[str, CachedReading[Gpu]] = {}
        self._rails: dict[str, CachedReading[Facts]] = {}
        self._disks: dict[str, CachedReading[Disks]] = {}
        self._traffic: dict[int, CachedReading[Traffic]] = {}

    async def snapshot(self) -> api.Snapshot:
        now = await self._status()
        launches = self.context.store.live_launches()
        serving = [launch for launch in launches if launch.phase is LaunchPhase.SERVING]
        self._traffic = {one.id: self._traffic.get(one.id) or self._traffic_of(one) for one in serving}
        up = {node.name for node in now.nodes if node.state is Reachability.UP}
        reachable = [launch for launch in serving if up.issuperset(launch.nodes)]
        async with in_background(together(self._of_node(node, launches) for node in now.nodes)) as nodes:
            workloads = await together(self._of_workload(one, reachable) for one in now.workloads)
            readings: dict[str, Any] = {"nodes": tuple(await nodes), "workloads": tuple(workloads)}
        return with_problems_in_readings(api.Snapshot(**vars(now) | readings))

    async def gpu(self, name: str) -> Gpu | None:
        source = self._from_node(name, ReadGpu(), lambda gpu: HUNG_GPU_KEEPS if gpu.hung else GPU_KEEPS)
        return await self._gpus.setdefault(name, source).get()

    async def _status(self) -> Status:
        return await status(self.context)

    async def _gpu_of(self, name: str, cap: int | None) -> api.Gpu | None:
        return describe_gpu(await self.gpu(name), cap, name)

    async def _rails_of(self, name: str) -> int | None:
        source = self._from_node(name, ReadRails(), lambda _: RAILS_KEEP)
        facts = await self._rails.setdefault(name, source).get()
        return len({rail.hca for rail in rails_of(facts)}) if facts and facts.interfaces is not None else None

    async def _disk_of(self, name: str) -> tuple[int | None, int | None]:
        """Return the free and the total bytes of the disk with the least room."""
        source = self._from_node(name, ReadDisks(), lambda _: DISKS_KEEP)
        disks = await self._disks.setdefault(name, source).get()
        return min(((disk.free, disk.total) for disk in (disks.found if disks else ())), default=(None, None))

    async def _figures_of(self, workload: str, launches: Iterable[Launch]) -> Figures:
        sources = [self._traffic.get(launch.id) for launch in launches if launch.workload == workload]
        found = list(filter(None, await together(source.get() for source in sources if source)))
        return Figures(
            _sum(one.load.requests for one in found),
            _sum(one.load.generated for one in found),
            _sum(one.tokens_per_second for one in found),
            max((one.load.kv_used for one in found if one.load.kv_used is not None), default=None),
        )

    def _from_node(self, name: str, request: Request[T], keeps: Callable[[T], float]) -> CachedReading[T]:
        return CachedReading(lambda _: self.context.nodes.ask_one(name, request), keeps)

    def _traffic_of(self, launch: Launch) -> CachedReading[Traffic]:
        async def take(before: Traffic | None) -> Traffic | None:
            placed = self.context.goals.placed(launch)
            load = await EngineClient(self.context, launch).load(placed.engine) if placed else None
            return None if load is None else traffic_after(before, load, monotonic())

        return CachedReading(take, lambda _: LOAD_KEEPS)

    async def _of_node(self, node: Node, launches: Iterable[Launch]) -> api.NodeReadings:
        context, name = self.context, node.name
        here = [launch for launch in launches if name in launch.nodes]
        client = context.nodes.get(name)
        warn, act = thresholds(guard_settings(context, client)) if client else (None, None)
        gpu = rails = disk_free = disk_total = None
        if client and node.state is Reachability.UP:
            gpu, rails = await self._gpu_of(name, client.node.clock_cap_mhz), await self._rails_of(name)
            disk_free, disk_total = await self._disk_of(name)
        return api.NodeReadings(
            **vars(node),
            guard_warn=warn,
            guard_act=act,
            reserve=max(filter(None, (self._reserve(launch, name) for launch in here)), default=None),
            rails_expected=max(filter(None, (launch.rails for launch in here)), default=None),
            rails=rails,
            gpu=gpu,
            disk_free=disk_free,
            disk_total=disk_total,
        )

    def _reserve(self, launch: Launch, node: str) -> int | None:
        placed, state = self.context.goals.placed(launch), self.context.nodes.states.get(node)
        return placed.engine.leaves(placed.settings, state.memory if state else None) if placed else None

    async def _of_workload(self, workload: Workload, launches: Iterable[Launch]) -> api.WorkloadReadings:
        store, name = self.context.store, workload.name
        figures = await self._figures_of(name, launches)
        groups = [group for group in self.context.goals.wanted_groups() if group.workload.name == name]
        now = self.context.now()
        spent = (recent(store.budget(one.name), one.workload.settings.recovery, now) for one in groups)
        return api.WorkloadReadings(
            **vars(workload),
            **figures._asdict(),
            recoveries=max(map(len, spent), default=None),
            recovery_limit=groups[0].workload.settings.recovery.limit if groups else None,
        )


def _sum(figures: Iterable[Number | None]) -> Number | None:
    known = [figure for figure in figures if figure is not None]
    return sum(known) if known else None


def describe_gpu(gpu: Gpu | None, cap: int | None, node: str) -> api.Gpu:
    gpu = gpu or Gpu(error="nvidia-smi has not answered yet")
    sample, verdict = gpu.samples[-1] if gpu.samples else None, judge_clock(gpu.samples, cap, node)
    shares = [process.memory for process in gpu.processes or ()]
    return api.Gpu(
        error=gpu.error,
        clock_mhz=sample.mhz if sample else None,
        clock=api.ClockVerdict(*verdict),
        watts=sample.watts if sample else None,
        utilization=sample.utilization if sample else None,
        memory=0 if gpu.processes == () else _sum(shares),
    )
