"""The owner's own units and containers: seen, counted and, with consent, stopped and started."""

import contextlib
import math
import re
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

from sparkctl.node import containers, host, processes
from sparkctl.node.detach import user_manager
from sparkctl.node.waiting import wait_until
from sparkctl.wire.services import Service, ServiceState

# Nothing that systemctl or docker could take for an option, a path or a pattern.
NAME = re.compile(r"[A-Za-z0-9_][A-Za-z0-9_.:@\\-]*")
ASK_DEADLINE = 10.0
# What systemd gives a unit to start or to stop, unless the unit says otherwise.
CONTROL_DEADLINE = 90.0
SETTLE_DEADLINE = 10.0


class ServiceObservation(NamedTuple):
    state: ServiceState
    pid: int = 0
    cgroup: str = ""
    removed_when_stopped: bool = False


def look_at(services: Sequence[Service]) -> dict[str, ServiceObservation]:
    with ThreadPoolExecutor(max_workers=4) as pool:
        return dict(zip((service.key for service in services), pool.map(_look, services), strict=True))


def owners(seen: dict[str, ServiceObservation]) -> dict[int, str]:
    """Which service each process belongs to."""
    running = {key: sighting for key, sighting in seen.items() if sighting.state.running}
    table = processes.table() if running else []
    return {
        pid: key
        for key, sighting in running.items()
        for pid in processes.family(filter(None, [sighting.pid, *_members(sighting.cgroup)]), table)
    }


def control(service: Service, run: bool, grace: float) -> ServiceState:
    verb, before = "start" if run else "stop", _look(service)
    cannot = f"cannot {verb} {_title(service)}"
    if before.state.running is None:
        raise host.NodeError(f"{cannot}: {before.state.error}")
    # A unit that is on its way down still counts as running, so a start is never skipped.
    if not run and not before.state.running:
        return before.state
    if not run and before.removed_when_stopped:
        raise host.NodeError(
            f"{cannot}: it was started with `docker run --rm`, so sparkctl could not start it again"
        )
    if service.kind == "container":
        argv = ["docker", verb, *([] if run else ["-t", str(math.ceil(grace))]), service.name]
    elif service.kind == "user_unit":
        argv = ["systemctl", "--user", verb, service.name]
    else:
        argv = ["sudo", "-n", "systemctl", verb, service.name]
    output = host.run(argv, timeout=grace + CONTROL_DEADLINE, env=user_manager())
    if output.code != 0:
        remedy = f"; allow `{' '.join(argv[2:])}` in sudoers, or run it yourself"
        raise host.NodeError(f"{cannot}: {output.complaint}{remedy if 'sudo' in output.err else ''}")
    if not wait_until(lambda: _look(service).state.running is run, SETTLE_DEADLINE, slowest=0.5):
        raise host.NodeError(f"{cannot}: {'it did not stay up' if run else 'something starts it again'}")
    return ServiceState(run)


def _title(service: Service) -> str:
    return f"{service.kind.replace('_', ' ')} {service.name}"


def _look(service: Service) -> ServiceObservation:
    try:
        if service.kind not in ("unit", "user_unit", "container") or not NAME.fullmatch(service.name):
            raise host.NodeError(f"{service.name!r} is not the name of a unit or a container")
        return _look_at_container(service) if service.kind == "container" else _look_at_unit(service)
    except host.NodeError as error:
        return ServiceObservation(ServiceState(None, error=str(error)))


def _look_at_unit(service: Service) -> ServiceObservation:
    scope = ["--user"] if service.kind == "user_unit" else []
    argv = ["systemctl", *scope, "show", "--property=LoadState,ActiveState,MainPID,ControlGroup"]
    output = host.run([*argv, service.name], timeout=ASK_DEADLINE, env=user_manager())
    shown = dict(line.split("=", 1) for line in output.out.splitlines() if "=" in line)
    if output.code != 0 or "ActiveState" not in shown:
        raise host.NodeError(f"cannot ask systemd about {service.name}: {output.complaint}")
    running = shown["ActiveState"] not in ("inactive", "failed")
    if not running and shown.get("LoadState") == "not-found":
        return ServiceObservation(ServiceState(False, error=f"there is no {_title(service)}"))
    return ServiceObservation(
        ServiceState(running), int(shown.get("MainPID") or 0), shown.get("ControlGroup", "")
    )


def _look_at_container(service: Service) -> ServiceObservation:
    found = containers.inspect(service.name)
    if found is None:
        return ServiceObservation(ServiceState(False, error=f"there is no {_title(service)}"))
    return ServiceObservation(
        ServiceState(bool(found["State"]["Running"])),
        found["State"].get("Pid", 0),
        f"/system.slice/docker-{found['Id']}.scope",
        bool((found.get("HostConfig") or {}).get("AutoRemove")),
    )


def _members(cgroup: str) -> list[int]:
    """Find a service's processes. A daemon that forked twice, or a `docker exec`, is no descendant of the main
    one.
    """
    if cgroup.strip("/"):
        with contextlib.suppress(OSError):
            listed = host.host_path(f"/sys/fs/cgroup{cgroup}").rglob("cgroup.procs")
            return [int(pid) for path in listed for pid in (host.read(path) or "").split()]
    return []
