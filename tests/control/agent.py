"""The agent of a Spark in memory. tests/contract holds it to what the real one does."""

import asyncio
import base64
import dataclasses
import hashlib
import inspect
from fnmatch import fnmatchcase

from sparkctl import wire
from sparkctl.node.host import NodeError
from sparkctl.wire import power, weights
from sparkctl.wire import requests as asks
from sparkctl.wire.artifacts import Artifact, ModelConfig, private_tag
from sparkctl.wire.caches import CacheState, ClearTuning, OpenCache
from sparkctl.wire.disk import Disks, Inventory, ReadDisks, Removal, Remove, Share, Stored, TakeInventory
from sparkctl.wire.facts import Listener
from sparkctl.wire.guard import CacheDrop
from sparkctl.wire.outputs import PIECE, FindOutputs, OutputFile, OutputFiles, ReadOutput
from sparkctl.wire.ranks import Controller, Rank
from sparkctl.wire.readings import ReadGpu, ReadRails
from sparkctl.wire.recording import ExamineRecording, ReadRecording
from sparkctl.wire.services import ServiceState
from sparkctl.wire.system import Disk, Outcome, PingResult, TcpAttempts
from sparkctl.wire.trials import Listen, Try, TryTcp
from sparkctl.wire.work import ReadWork, Work
from tests.control.engines import GIB, WEIGHTS, program_for
from tests.support.facts import system

HANDLERS = {}


def handles(kind):
    return lambda method: HANDLERS.setdefault(kind, method)


def digest(*parts):
    return hashlib.sha256(repr(parts).encode()).hexdigest()


class Agent:
    def __init__(self, spark):
        self.spark, self.controller, self.machine = spark, None, f"machine-{spark.number}"
        self._records, self._refused, self._warm_caches = {}, set(), set()
        self._syncs = set()

    async def answer(self, request, greeting):
        if cluster := asks.ordered_by(request, greeting):
            self._obey(cluster)
        if type(request) not in HANDLERS:
            raise NotImplementedError(f"{type(request).__name__} needs a handler in tests/control/agent.py")
        reply = HANDLERS[type(request)](self, request)
        return await reply if inspect.iscoroutine(reply) else reply

    def _write(self):
        if self.spark.disk_is_full:
            raise NodeError("File too large")

    def _obey(self, cluster):
        known = self.controller or Controller(cluster)
        if known.cluster != cluster:
            raise NodeError("the node takes its orders from another sparkctl")
        return known

    def _record(self, rank):
        if rank not in self._records:
            raise NodeError(f"there is no rank {rank}")
        return self._records[rank]

    def _describe(self, one):
        gone = one.cleared or (not one.running and not one.spec.container)
        ended = None if one.running or one.rebooted else one.ended
        facts = (one.began, ended, one.exit_code, one.rebooted, one.spec.baseline, one.evicted)
        return Rank(one.spec.id, one.labels, one.running, gone, *facts)

    def _ranks(self):
        return tuple(self._describe(one) for _, one in sorted(self.spark.ranks.items()))

    @handles(asks.Hello)
    def hello(self, _):
        return dataclasses.replace(
            self.spark.hardware().login, wire_version=wire.VERSION, machine=self.machine
        )

    @handles(asks.Start)
    def start(self, request):
        spec, labels, spark = request.spec, request.spec.labels, self.spark
        self._write()
        if spec.id in self._refused:
            raise NodeError(f"rank {spec.id} was stopped before it started")
        known = self._obey(labels.cluster)
        if labels.item is None:
            if labels.generation < (newest := known.generations.get(labels.workload, 0)):
                raise NodeError(
                    f"this start is stale: the node has already seen generation {newest} of {labels.workload}"
                )
            known = Controller(known.cluster, known.generations | {labels.workload: labels.generation})
        self.controller = known
        if spec.id not in spark.ranks:
            for other in self._ranks():
                if other.labels.workload == labels.workload and not other.gone:
                    raise NodeError(f"rank {other.id} of the same workload is still there")
            program = spark.ranks[spec.id] = self._records[spec.id] = program_for(spark, spec)
            program.input, program.secrets = request.input, request.secrets
            spark.history.append(program)
            program.begin()
            spark.guard_armed = False
            spark.changed()
        return self._describe(spark.ranks[spec.id])

    @handles(asks.Stop)
    async def stop(self, request):
        left_by_itself = True
        if program := self.spark.ranks.get(request.rank):
            program.terminate()
            left_by_itself = await self.spark.until(lambda: not program.running, request.grace)
            program.exit(-9)
            program.cleared = True
            self.spark.ranks.pop(request.rank, None)
            self.spark.changed()
        self._refused.add(request.rank)
        return asks.Stopped(gone=True, killed=not left_by_itself)

    @handles(asks.Loaded)
    def loaded(self, request):
        self._warm_caches.add(self._record(request.rank).spec.cache)
        return True

    @handles(asks.TakeOver)
    def take_over(self, request):
        self._write()
        self.controller = Controller(request.cluster, self.controller.generations if self.controller else {})
        foreign = [one for one in self.spark.ranks.values() if one.labels.cluster != request.cluster]
        for one in foreign:
            one.labels = dataclasses.replace(one.labels, cluster=request.cluster)
        self.spark.changed()
        return len(foreign)

    def _is_guarded(self):
        return self.spark.guard_armed or bool(self.spark.running())

    def _mark(self):
        ranks = [(name, one.running, one.labels.cluster) for name, one in self.spark.ranks.items()]
        return repr((ranks, self._is_guarded(), self.controller and self.controller.cluster))

    @handles(asks.WatchNode)
    async def watch(self, request):
        spark, said = self.spark, self.spark.guard_records
        offset = len(said) if request.guard_offset is None else request.guard_offset
        if request.wait:
            await spark.until(lambda: self._mark() != request.mark or len(said) != offset, request.wait)
        guard = (tuple(said[offset:]), len(said))
        return asks.NodeState(
            self._mark(),
            self._ranks(),
            spark.memory(),
            *guard,
            spark.boot_id,
            self._is_guarded(),
            self.controller,
        )

    @handles(asks.ReadLog)
    async def read_log(self, request):
        program = self._record(request.rank)
        if request.wait and request.tail is None:
            await self.spark.until(
                lambda: len(program.log) > request.offset or not program.running, request.wait
            )
        text = program.log[request.offset if request.tail is None else 0 :].decode()
        lines = [line for line in text.splitlines() if line or request.whole]
        if request.tail is not None:
            lines = lines[-request.tail :] if request.tail else []
        return asks.LogChunk(tuple(lines), len(program.log), len(program.log), self._describe(program))

    @handles(FindOutputs)
    def find_outputs(self, request):
        files = sorted(self._record(request.rank).files.items())
        found = (OutputFile(path, len(data)) for path, data in files if fnmatchcase(path, request.pattern))
        return OutputFiles(tuple(found))

    @handles(ReadOutput)
    def read_output(self, request):
        data = next(one.files for one in reversed(self.spark.history) if request.path in one.files)[
            request.path
        ]
        return base64.b64encode(data[request.offset :][:PIECE]).decode()

    @handles(asks.Gather)
    def gather(self, request):
        spark, looking = self.spark, request.inspect
        return dataclasses.replace(
            spark.hardware(),
            controller=self.controller,
            memory=spark.memory(),
            gpu=spark.gpu(woken=bool(looking and looking.open_context)),
            listeners=self.find_listeners(request).found,
            ranks=self._ranks(),
            rank_memory={one.spec.id: 0 for one in spark.running()},
            artifacts={need.key: self._find(need) for need in request.needs},
            services={one.key: self._service(one, weighed=True) for one in request.services},
            system=looking and self._inspect(looking),
        )

    def _inspect(self, looking):
        return system(
            library=self.spark.driver,
            last_boot_was_clean=self.spark.shut_down_cleanly,
            root="helper" if self.spark.has_root else None,
            echoes=self.try_paths(looking).found,
            tcp_attempts=self.try_tcp(looking).found,
        )

    def _find(self, need):
        spark = self.spark
        if need.name in spark.missing:
            return Artifact(error="is missing")
        if need.kind == "path":
            return Artifact(need.name)
        if need.kind in ("model", "hub-model"):
            folder = need.name if need.kind == "model" else f"{need.within}/{need.name}"
            files = (folder if folder.endswith(".gguf") else f"{folder}/model.safetensors",)
            content = spark.contents.get("model") or digest(need.name.partition("@")[0])
            return Artifact(
                folder, content, WEIGHTS, files, (folder,), config=ModelConfig(shape=spark.model_shape)
            )
        if need.kind == "image":
            content = need.name[7:] if need.name.startswith("sha256:") else digest(need.name, spark.build)
            content = spark.contents.get("image", content)
            return Artifact(
                f"sha256:{content}", content, tags=(private_tag(content),) * (content in spark.kept_builds)
            )
        content = digest(need.name, spark.build)
        if need.pinned != content and need.pinned in spark.kept_builds:
            return Artifact(f"/kept/{need.pinned}/{need.name.rpartition('/')[2]}", need.pinned, kept=True)
        return Artifact(need.name if "/" in need.name else f"/usr/bin/{need.name}", content)

    @handles(asks.Keep)
    def keep(self, request):
        if request.content not in self.spark.kept_builds:
            self._write()
            self.spark.kept_builds.add(request.content)
        return True

    @handles(asks.PruneBuilds)
    def prune_builds(self, request):
        unwanted = self.spark.kept_builds - set(request.wanted)
        self.spark.kept_builds -= unwanted
        return len(unwanted)

    @handles(asks.FindListeners)
    def find_listeners(self, request):
        ours = [
            Listener("0.0.0.0", one.port, one.pid, one.name, one.spec.id)
            for one in self.spark.running()
            if one.listens
        ]
        others = [Listener("0.0.0.0", port, 99, "python") for port in sorted(self.spark.strangers_ports)]
        return asks.Listeners(tuple(one for one in (*ours, *others) if one.port in request.ports))

    @handles(asks.Http)
    async def http(self, request):
        spark = next((one for one in self.spark.cluster if one.address == request.host), self.spark)
        if spark is not self.spark and spark.network.outages - {"ssh"}:
            return asks.HttpReply(None, "No route to host")
        for program in spark.running():
            if program.listens and program.port == request.port:
                return await program.http(request)
        return asks.HttpReply(None, "Connection refused")

    def _service(self, service, *, weighed=False):
        if (unit := self.spark.units.get(service.key)) is None:
            return ServiceState(False, error=f"there is no {service.kind.replace('_', ' ')} {service.name}")
        return ServiceState(unit.running, unit.memory if weighed and unit.running else 0)

    @handles(asks.LookAtServices)
    def look_at_services(self, request):
        return asks.ServiceStates({one.key: self._service(one) for one in request.services})

    @handles(asks.ControlService)
    def control_service(self, request):
        if unit := self.spark.units.get(request.service.key):
            if unit.running != request.run:
                unit.orders.append((self.spark.loop.true_time(), request.run))
            unit.running = request.run
        elif request.run:
            raise NodeError(f"cannot start {request.service.name}: there is none")
        return self._service(request.service)

    @handles(asks.ArmGuard)
    def arm_guard(self, request):
        self._write()
        self.spark.guard_settings, self.spark.guard_armed = request.settings, True
        self.spark.changed()
        return True

    @handles(asks.SetGuard)
    def set_guard(self, request):
        self.spark.guard_settings = request.settings
        return True

    @handles(asks.Unload)
    def unload(self, request):
        return self._record(request.rank).unload()

    @handles(asks.DropCaches)
    def drop_caches(self, request):
        return CacheDrop("helper", 0) if self.spark.has_root else CacheDrop("evict", 0, len(request.models))

    @handles(asks.Tune)
    def tune(self, _):
        return asks.Tuned((), ())

    @handles(asks.AskLastBoot)
    def last_boot(self, _):
        return asks.LastBoot(self.spark.shut_down_cleanly, self.spark.was_reset_by_watchdog)

    @handles(power.ReadCondition)
    def read_condition(self, _):
        spark = self.spark
        fabric = (f"10.0.0.{spark.number}",)
        booted = spark.room.booted.get(spark) if spark.room else None
        return power.Condition(spark.boot_id, booted, spark.updating, fabric, (spark.address,), 22)

    @handles(power.LookAtPeer)
    async def look_at_peer(self, request):
        sight = self.spark.room.sight(self.spark, request.peer)
        await asyncio.sleep(request.patience * (sight in (power.Sight.STALLS, power.Sight.SILENT)))
        return sight

    @handles(power.MayShutDown)
    def may_shut_down(self, _):
        return self.spark.has_root

    @handles(power.PrepareForCut)
    def prepare_for_cut(self, request):
        if shuts_down := request.shut_down and self.spark.has_root:
            self.spark.room.shut_down(self.spark)
        return shuts_down

    @handles(power.InstructWitness)
    def instruct_witness(self, request):
        return self.spark.room.posts[self.spark].instruct(request.orders)

    def _passes(self, address, mtu):
        return mtu <= min(self.spark.mtu, self.spark.cluster[int(address.rpartition(".")[2]) - 1].mtu)

    @handles(asks.Ping)
    def ping(self, request):
        return self._passes(request.address, request.mtu)

    @handles(asks.TryPaths)
    def try_paths(self, request):
        echoes = (
            PingResult(one, "whole" if self._passes(one.address, one.mtu) else "small")
            for one in request.paths
        )
        return asks.PingResults(tuple(echoes))

    @handles(TryTcp)
    def try_tcp(self, request):
        return TcpAttempts(
            tuple(dataclasses.replace(attempt, answer="refused") for attempt in request.tcp_attempts)
        )

    @handles(Listen)
    def listen(self, _):
        return 40000

    @handles(Try)
    def try_build(self, request):
        return Outcome()

    @handles(OpenCache)
    def open_cache(self, request):
        if request.empty and not request.put_back:
            self._warm_caches.discard(request.folder)
        return CacheState(is_empty=request.empty or request.folder not in self._warm_caches)

    @handles(ClearTuning)
    def clear_tuning(self, _):
        return True

    @handles(ReadWork)
    def read_work(self, request):
        spark, program = self.spark, self._record(request.rank)
        is_reading = spark.holds_load and spark.disk_is_busy
        read = int((spark.loop.true_time() - program.began) * GIB) if is_reading else 0
        return Work(disk=read, available=spark.memory().available)

    @handles(asks.GatherEvidence)
    def gather_evidence(self, _):
        return asks.Evidence({})

    @handles(ReadRecording)
    async def read_recording(self, request):
        return await self.spark.recorder.read(request)

    @handles(ExamineRecording)
    def examine_recording(self, request):
        return self.spark.recorder.examine(request)

    @handles(weights.BeginSync)
    def begin_sync(self, request):
        """A real node has one agent for each connection, and each connection is a login."""
        begun = request.sync, self.spark.network.logins
        is_new = begun not in self._syncs
        self._syncs.add(begun)
        return is_new

    @handles(weights.EndSync)
    def end_sync(self, _):
        return True

    @handles(weights.Count)
    def count(self, _):
        return weights.Counts(0, 0)

    @handles(weights.Examine)
    def examine(self, _):
        return weights.ModelCopy((weights.File("model.safetensors", WEIGHTS, (digest(),)),))

    @handles(weights.MeasureImage)
    def measure_image(self, _):
        return weights.Room("/var/lib/docker", 1, 0, 1000 * GIB)

    @handles(weights.GetImage)
    def get_image(self, request):
        self.spark.missing.discard(request.name)
        return weights.Written(0)

    @handles(ReadGpu)
    def read_gpu(self, _):
        return self.spark.gpu()

    @handles(ReadDisks)
    def read_disks(self, _):
        return Disks((Disk("/", 900 * GIB, total=3700 * GIB),))

    @handles(TakeInventory)
    def take_inventory(self, request):
        """Each model in `spark.fetched` is one item. tests/unit/test_disk_on_a_node.py has the real files."""

        def stored(name):
            users = (
                use for use in request.uses if use.is_unknown or name in (one.name for one in use.models)
            )
            needed_by = tuple(dict.fromkeys(use.by for use in users if use.holds))
            return Stored(name, "weights", name, (), name, None, True, needed_by)

        names = sorted(self.spark.fetched)
        return Inventory(tuple(map(stored, names)), tuple(Share((name,), GIB) for name in names))

    @handles(Remove)
    def remove(self, request):
        needed = {one.id: "it is needed" for one in self.take_inventory(request).stored if one.needed_by}
        self.spark.fetched -= set(request.ids) - needed.keys()
        return Removal({id: needed[id] for id in request.ids if id in needed})

    @handles(ReadRails)
    def read_rails(self, _):
        return self.spark.hardware()
