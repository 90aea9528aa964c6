"""Answers the daemon's requests on standard input and output, each in a thread of its own."""

import contextlib
import dataclasses
import json
import os
import sys
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any

from sparkctl.node import (
    artifacts,
    boot,
    builds,
    caches,
    chat_template,
    controller,
    disk,
    evidence,
    facts,
    host,
    logs,
    memory,
    mods,
    network,
    outputs,
    probe,
    ranks,
    readings,
    services,
    state,
    trials,
    tuning,
    weights,
    work,
)
from sparkctl.node.execute import execute
from sparkctl.node.guard import lifecycle as guard
from sparkctl.node.power import requests as power
from sparkctl.node.rank_processes import ranks_by_pid
from sparkctl.node.rankdir import RankDir, all_ranks
from sparkctl.node.recorder import requests as recording
from sparkctl.node.system.protection import was_reset_by_watchdog
from sparkctl.node.unload import unload
from sparkctl.wire import requests as wire
from sparkctl.wire.codec import decode, encode
from sparkctl.wire.facts import Login
from sparkctl.wire.ranks import Rank, RankSpec
from sparkctl.wire.request import Request


def _hello(request: wire.Hello) -> Login:
    global _greeting
    _greeting = request
    with ranks.no_start_under_way():
        return dataclasses.replace(facts.login(), machine=facts.machine())


def _start(request: wire.Start) -> Rank:
    if not guard.arm():
        raise host.NodeError("the memory guard did not start")
    try:
        _make_what_it_mounts(request.spec)
        return ranks.start(request.spec, request.secrets, request.input)
    finally:
        guard.rank_started()


def _make_what_it_mounts(spec: RankSpec) -> None:
    if spec.cache:
        caches.make(spec.cache)
    for folder in spec.folders:
        os.makedirs(folder, exist_ok=True)
    for path, text in spec.files.items():
        Path(path).write_text(text, encoding="utf-8")


def _arm_guard(request: wire.ArmGuard) -> bool:
    guard.store(request.settings)
    return guard.arm()


def _set_guard(request: wire.SetGuard) -> bool:
    guard.store(request.settings)
    return guard.revive()


def _unload(request: wire.Unload) -> bool:
    server = RankDir(request.rank).spec().unloader
    return server is not None and unload(server)


def _look_at_services(request: wire.LookAtServices) -> wire.ServiceStates:
    return wire.ServiceStates({key: seen.state for key, seen in services.look_at(request.services).items()})


def _prune_builds(request: wire.PruneBuilds) -> int:
    caches.prune(request.wanted)
    return builds.prune(request.wanted)


def _loaded(request: wire.Loaded) -> bool:
    rank = RankDir(request.rank)
    rank.loading.unlink(missing_ok=True)
    guard.nudge()
    if folder := rank.spec().cache:
        caches.started_well(folder)
    return True


def _drop_caches(request: wire.DropCaches) -> wire.CacheDrop:
    earlier = [path for rank in all_ranks() if rank.cleared.exists() for path in rank.spec().weights]
    coming = [path for model in request.models for path in artifacts.find(model).files]
    return memory.drop_caches(list(dict.fromkeys(earlier + coming)))


HANDLERS: dict[type, Callable[[Any], object]] = {
    wire.Hello: _hello,
    wire.Gather: facts.gather,
    wire.FindListeners: lambda request: wire.Listeners(network.read_listeners(request.ports, ranks_by_pid)),
    wire.DropCaches: _drop_caches,
    wire.LookAtServices: _look_at_services,
    wire.ControlService: lambda request: services.control(request.service, request.run, request.grace),
    wire.Tune: tuning.tune,
    wire.ArmGuard: _arm_guard,
    wire.SetGuard: _set_guard,
    wire.Unload: _unload,
    wire.Start: _start,
    wire.Loaded: _loaded,
    wire.Stop: lambda request: ranks.stop(request.rank, request.grace),
    wire.Keep: artifacts.keep,
    wire.PruneBuilds: _prune_builds,
    wire.AskLastBoot: lambda _: wire.LastBoot(boot.ended_cleanly(), was_reset_by_watchdog()),
    wire.TakeOver: lambda request: ranks.take_over(request.cluster),
    wire.WatchNode: state.watch,
    wire.ReadLog: logs.read,
    wire.Http: probe.fetch,
    wire.TryPaths: lambda request: wire.PingResults(network.try_paths(request.paths)),
    wire.Execute: execute,
    wire.GatherEvidence: evidence.gather,
    wire.Ping: lambda request: network.ping(request.interface, request.address, request.mtu),
    **weights.HANDLERS,
    **mods.HANDLERS,
    **trials.HANDLERS,
    **caches.HANDLERS,
    **work.HANDLERS,
    **outputs.HANDLERS,
    **chat_template.HANDLERS,
    **readings.HANDLERS,
    **recording.HANDLERS,
    **power.HANDLERS,
    **disk.HANDLERS,
}
REQUESTS = {kind.__name__: kind for kind in HANDLERS}

_writing = threading.Lock()
_greeting = wire.Hello()


def serve() -> None:
    host.state_dir().mkdir(mode=0o700, parents=True, exist_ok=True)
    for line in sys.stdin.buffer:
        with contextlib.suppress(ValueError):  # the connection broke in mid-line
            threading.Thread(target=_answer, args=(json.loads(line),), daemon=True).start()
    # A start that is under way is finished, so that the next agent finds a whole rank.
    with weights.outliving_the_connection(), ranks.no_start_under_way():
        os._exit(0)


def _answer(message: dict[str, Any]) -> None:
    reply: dict[str, Any] = {"id": message["id"]}
    try:
        kind = REQUESTS[message["ask"]]
        request: Request[Any] = decode(kind, message["with"])
        if cluster := wire.ordered_by(request, _greeting):
            controller.require(cluster)
        reply["reply"] = encode(HANDLERS[kind](request))
        if kind in (wire.Hello, wire.Start, wire.TakeOver):
            controller.note_place(_greeting, may_move=kind is not wire.Hello)
    except host.NodeError as error:
        reply["error"] = str(error)
    except OSError as error:
        reply["error"] = ": ".join(map(str, filter(None, [error.filename, error.strerror or error])))
    except Exception as error:  # the daemon is waiting, and must hear of a bug too
        reply["error"] = f"the agent failed: {error!r}"
    with _writing, contextlib.suppress(OSError):
        sys.stdout.buffer.write(json.dumps(reply).encode() + b"\n")
        sys.stdout.buffer.flush()
