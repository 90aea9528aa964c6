"""All of a node's facts, gathered at once."""

import collections
import contextlib
import dataclasses
import getpass
import os
import zlib
from concurrent.futures import ThreadPoolExecutor

from sparkctl import wire
from sparkctl.node import artifacts, controller, files, gpu, host, network, processes, ranks, services, system
from sparkctl.node.memory import read_memory
from sparkctl.node.rank_processes import ranks_by_pid
from sparkctl.node.system import account
from sparkctl.node.trials import memo
from sparkctl.wire.facts import Facts, Gpu, Login
from sparkctl.wire.requests import Gather
from sparkctl.wire.services import ServiceState


def login() -> Login:
    connection = os.environ.get("SSH_CONNECTION", "").split()
    cuda = host.host_path("/usr/local/cuda/bin")
    return Login(
        wire_version=wire.VERSION,
        user=getpass.getuser(),
        home=os.path.expanduser("~"),
        path=host.search_path(),
        state_dir=str(host.state_dir()),
        ssh_address=connection[2] if len(connection) == 4 else None,
        uid=os.getuid(),
        gid=os.getgid(),
        cuda_bin=str(cuda) if os.path.isdir(cuda) else None,
        processor=os.uname().machine,
    )


def machine() -> str | None:
    """Identify this machine. Copies of a system image share a machine id, so a random number goes with it."""
    file = host.state_dir() / "machine"
    if not os.path.lexists(file):
        with contextlib.suppress(OSError):  # a full disk must not keep the daemon out
            files.write_atomically(file, os.urandom(16).hex().encode())
    drawn, installed = host.read(file), host.read(host.host_path("/etc/machine-id")) or ""
    return f"{drawn}-{zlib.crc32(installed.encode()):08x}" if drawn else None


def gather(request: Gather) -> Facts:
    module = host.read(host.host_path("/proc/driver/nvidia/version"))
    with ThreadPoolExecutor(max_workers=8) as pool:
        inspected = pool.submit(system.inspect, request.inspect) if request.inspect else None
        interfaces = pool.submit(network.read_interfaces)
        found = {need.key: pool.submit(artifacts.find, need) for need in request.needs}
        seen = services.look_at(request.services)
        owners = services.owners(seen) | ranks_by_pid()
        open_context = bool(request.inspect and request.inspect.open_context)
        graphics = pool.submit(gpu.read_gpu, owners, query_gpu=request.query_gpu, open_context=open_context)
        rank_memory: collections.Counter[str] = collections.Counter()
        for pid, rank in owners.items():
            rank_memory[rank] += processes.own_memory(pid)
        builds = (found[need.key].result() for need in request.needs if need.kind in ("image", "program"))
        remembered = memo.recall({one.content for one in builds if one.content}) if request.inspect else {}
        return Facts(
            login=login(),
            boot_id=host.boot_id(),
            kernel=host.read(host.host_path("/proc/sys/kernel/osrelease")),
            cmdline=host.read(host.host_path("/proc/cmdline")),
            controller=controller.described(),
            module_version=gpu.parse_module_version(module or ""),
            memlock=account.memlock(),
            hcas=network.read_hcas(),
            listeners=network.read_listeners(request.ports, lambda: owners) if request.ports else (),
            interfaces=interfaces.result(),
            artifacts={key: future.result() for key, future in found.items()},
            gpu=graphics.result(),
            system=inspected.result() if inspected else None,
            remembered=remembered,
            memory=read_memory(),
            ranks=ranks.current(),
            rank_memory=dict(rank_memory),
            services={
                key: _weighed(key, sighting.state, rank_memory[key], graphics.result())
                for key, sighting in seen.items()
            },
        )


def _weighed(key: str, state: ServiceState, ordinary: int, graphics: Gpu) -> ServiceState:
    on_gpu = sum(process.memory or 0 for process in graphics.processes or () if process.rank == key)
    return dataclasses.replace(state, memory=ordinary + on_gpu)
