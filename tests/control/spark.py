"""A Spark in memory: its hardware, what runs on it, and the faults that a test can give it."""

import asyncio
import contextlib
import dataclasses
import functools
import math

from sparkctl.wire.facts import ClockSample, Gpu, GpuProcess
from sparkctl.wire.guard import GuardRecord, GuardSettings, Sample, thresholds
from sparkctl.wire.memory import Memory
from tests.control.agent import Agent
from tests.control.engines import GIB, Model
from tests.control.network import Gate, Network
from tests.control.recorder import Recorder
from tests.support import facts as usual

KERNELS_OWN = 2 * GIB
SYSTEMS_OWN = 4 * GIB


@dataclasses.dataclass
class Unit:
    """A service of the owner's."""

    memory: int
    running: bool = True
    orders: list = dataclasses.field(default_factory=list)
    """The time of each order that started or stopped it, and whether it then ran."""


@functools.lru_cache(256)
def _hardware(number, gid_indexes, mtu, driver, boot_id):
    rails = {
        hca: {index: f"10.0.{list(usual.INTERFACES).index(hca)}.{number}/24"} for hca, index in gid_indexes
    }
    facts = usual.facts(number, rails, module_version=driver, boot_id=boot_id)
    management, *others = facts.interfaces
    interfaces = (management, *(dataclasses.replace(one, mtu=mtu) for one in others))
    return dataclasses.replace(facts, interfaces=interfaces)


class Spark:
    """Most faults are attributes, which a test may set at any time."""

    def __init__(self, loop, cluster, number, seed=0):
        self.loop, self.cluster, self.number = loop, cluster, number
        self.name = f"spark-{chr(96 + number)}"
        self.network, self.agent = Network(self, seed), Agent(self)
        self.recorder = Recorder(self)
        self.bugs, self._waiters = [], {}

        self.history = []
        """Every program that was ever started here."""
        self.requests = []
        """Each request that reached the agent, after the time at which it did."""
        self.ranks = {}
        """The programs that nobody has stopped yet, running or not, by id."""
        self.units = {}
        """The owner's services, by name."""
        self.guard_records, self.guard_settings, self.guard_armed = [], GuardSettings(), False
        self.boots, self.shut_down_cleanly = 1, True

        self.driver, self.gpu_error, self.why_not_woken = "580.178.04", None, None
        self.clock_mhz = 2411
        self.gid_indexes = {usual.A0: 3, usual.B0: 3}
        """Only the rails that have an address."""
        self.mtu, self.has_kho, self.has_root, self.disk_is_full = 9000, False, True, False
        self.strangers_memory, self.strangers_ports = 0, set()
        self.missing = set()
        """The names of programs, images and models that are not there. All others are."""
        self.model_shape = {}
        """What the `config.json` of every model says."""
        self.build, self.kept_builds, self.fetched = 1, set(), set()
        self.contents = {}
        """By kind, the content that every `image` or `model` is to have in place of a made-up one."""
        self.load_seconds, self.program_seconds = 2.0, None
        self.item_rule = None  # from an item's text to its seconds and exit code
        self.holds_load = False
        """A load goes on reading from disk and does not finish."""
        self.disk_is_busy = True
        self.failures = []
        """The last line and the exit code of each of the next servers to start."""
        self.ignores_sigterm = False
        self.updating, self.was_reset_by_watchdog = None, False
        self.room = None
        """The plugs and the cables, where a test has set them up."""
        self.keeps_memory, self._kept_memory = False, 0

    def __setattr__(self, name, value):
        super().__setattr__(name, value)
        if name in ("holds_load", "keeps_memory") and self.history:
            self.changed()

    async def answer(self, request, greeting):
        self.requests.append((self.loop.true_time(), request))
        return await self.agent.answer(request, greeting)

    def asked(self, kind):
        return [request for _, request in self.requests if isinstance(request, kind)]

    def hold(self, kind, *, replies=False):
        self.network.gates.append(gate := Gate(kind, replies))
        return gate

    def changed(self):
        """Wakes whatever waits on any Spark, since the ranks of a group wait for each other."""
        for spark in self.cluster:
            for waiter in spark._waiters:
                if not waiter.done():
                    waiter.set_result(None)

    async def until(self, condition, seconds=None):
        """Says whether the condition came true in time."""
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                while not condition():
                    self._waiters[waiter := self.loop.create_future()] = None
                    try:
                        await waiter
                    finally:
                        del self._waiters[waiter]
        return bool(condition())

    def running(self, workload=None):
        return [one for one in self.ranks.values() if one.running and workload in (None, one.labels.workload)]

    def rank(self, workload=None):
        (only,) = self.running(workload)
        return only

    def workloads(self):
        return sorted(one.labels.workload for one in self.running())

    @property
    def is_frozen(self):
        return "freeze" in self.network.outages

    def give_back(self, memory):
        self._kept_memory += memory if self.keeps_memory else 0

    def gpu_processes(self):
        ours = [
            GpuProcess(one.pid, one.name, one.memory, one.spec.id) for one in self.running() if one.memory
        ]
        units = [GpuProcess(900, key, unit.memory, key) for key, unit in self.units.items() if unit.running]
        return (
            *ours,
            *units,
            *[GpuProcess(99, "python", self.strangers_memory)] * bool(self.strangers_memory),
        )

    def memory(self):
        self._kept_memory *= self.keeps_memory
        held = sum(process.memory for process in self.gpu_processes()) + self._kept_memory
        available = usual.TOTAL - KERNELS_OWN - SYSTEMS_OWN - held
        return Memory(
            usual.TOTAL, available, available, anonymous=SYSTEMS_OWN, cma_free=4 * GIB * self.has_kho
        )

    def gpu(self, *, woken=False):
        if self.gpu_error:
            return Gpu(error=self.gpu_error)
        processes, watts = self.gpu_processes(), max((one.watts for one in self.running()), default=10.0)
        is_awake = processes or (woken and not self.why_not_woken)
        sample = ClockSample("P0", self.clock_mhz, watts, 0) if is_awake else ClockSample("P8", 208)
        return Gpu("NVIDIA GB10", self.driver, (sample,), processes, not_woken=self.why_not_woken)

    def hardware(self):
        """Gives the facts that do not depend on what runs."""
        return _hardware(self.number, tuple(self.gid_indexes.items()), self.mtu, self.driver, self.boot_id)

    @property
    def boot_id(self):
        return f"{self.name}-boot-{self.boots}"

    def kill(self, workload=None):
        for rank in self.running(workload):
            rank.exit(-9)

    def hang(self):
        """Its models stop making tokens, and go on answering `/health`. Says whether there was one."""
        models = [rank for rank in self.running() if isinstance(rank, Model) and rank.ready < math.inf]
        for rank in models:
            rank.hung = min(rank.hung, self.loop.true_time())
        return bool(models)

    def fail_starts(self, line, code=1, times=1):
        self.failures += [(line, code)] * times

    def rebuild(self):
        """Every program and image gets new content under its old name."""
        self.build += 1

    def guard_stops(self, workload):
        rank, now = self.rank(workload), self.loop.true_time()
        rank.evicted = "1.0 GiB of memory was available"
        message = f"the memory guard stopped {workload}: {rank.evicted}"
        self.guard_records.append(GuardRecord(now, "stop", message, workload, (Sample(now, GIB, GIB, 0),)))
        rank.exit(-9)

    def squeeze(self, leaving):
        """A stranger takes all memory but `leaving`, which may be negative. The guard then climbs its ladder."""
        self.strangers_memory += max(0, self.memory().available - leaving)
        _, act = thresholds(self.guard_settings)

        def turn(rank):
            class_ = self.guard_settings.classes.get(rank.labels.workload, "primary")
            return ("burst", "primary", "always-on").index(class_), -rank.began

        for rank in sorted(self.running(), key=turn):
            if self.memory().available < act:
                self.guard_stops(rank.labels.workload)

    def unplug(self):
        self.network.cut("unplug")

    def plug_in(self):
        self.network.mend("unplug")

    def stop_sshd(self):
        self.network.cut("ssh")

    @property
    def address(self):
        return f"192.0.2.{self.number}"

    def freeze(self):
        self.recorder.catch_up()
        self.network.cut("freeze")

    def thaw(self):
        self.recorder.catch_up()
        self.network.mend("freeze")
        self.changed()

    def power_off(self, *, cleanly=False):
        self.recorder.catch_up()
        self.network.cut("power")
        for rank in self.running():
            rank.exit(None)
            rank.rebooted = True
        self.shut_down_cleanly, self.guard_armed, self._kept_memory = cleanly, False, 0

    def power_on(self):
        self.boots, self.recorder.booted = self.boots + 1, self.loop.true_time()
        self.network.reset()
        self.network.mend("power")
        self.thaw()

    def reboot(self, *, cleanly=False):
        self.power_off(cleanly=cleanly)
        self.power_on()
