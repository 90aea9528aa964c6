"""Facts in, findings out. A check changes nothing, and one that could not run says `unknown`."""

import dataclasses
from collections.abc import Callable, Collection, Iterable
from typing import Any

from sparkctl import _moved  # noqa: F401
from sparkctl.checks import (
    account,
    builds,
    container,
    context,
    cuda_compat,
    disk,
    docker,
    drift,
    driver,
    exposure,
    flags,
    flare,
    gpu,
    kernel,
    kernel_log,
    memory,
    model,
    neighbours,
    nodes,
    parallel,
    port,
    pressure,
    protection,
    rails,
    releases,
    roce,
    split,
    tcp,
)
from sparkctl.checks.input import CheckInput, Finding, Result
from sparkctl.errors import ConfigError, suggest

Check = Callable[[CheckInput], Iterable[Result]]
CHECKS: dict[str, tuple[Check, ...]] = {
    "ssh": (nodes.check_ssh,),
    "controller": (nodes.check_controller,),
    "gpu": (gpu.check_gpu,),
    "gpu-clock": (gpu.check_clock,),
    "driver": (driver.check_driver,),
    "driver-match": (driver.check_match,),
    "cuda-compat": (cuda_compat.check_cuda_compat,),
    "kernel": (kernel.check_kernel,),
    "kernel-log": (kernel_log.check_kernel_log,),
    "roce": (roce.check_roce, rails.check_reach, rails.check_nccl_conf, roce.check_nccl_version),
    "mtu": (rails.check_mtu,),
    "tcp": (tcp.check_tcp,),
    "bandwidth": (rails.check_bandwidth,),
    "memory": (memory.check_memory, pressure.check_pressure),
    "min-free": (pressure.check_min_free,),
    "sudo": (account.check_sudo,),
    "linger": (account.check_linger,),
    "memlock": (account.check_memlock,),
    "protection": (protection.check_protection,),
    "docker": (docker.check_docker,),
    "disk": (disk.check_disk, disk.check_room_for_shares),
    "external": (neighbours.check_external,),
    "exclusive": (neighbours.check_exclusive,),
    "port": (port.check_port,),
    "exposure": (exposure.check_exposure,),
    "binary": (builds.check_binary,),
    "image": (builds.check_image,),
    "model": (model.check_model, model.check_drafts),
    "parallel": (parallel.check_parallel,),
    "container": (container.check_container,),
    "flags": (flags.check_flags,),
    "split": (split.check_split,),
    "context": (context.check_context,),
    "flare": (flare.check_flare,),
    "secrets": (releases.check_secrets,),
    "rejected": (releases.check_rejected,),
    "fallback": (builds.check_fallback,),
    "drift": (drift.check_drift,),
}
# Nothing can be launched on a node that is out of reach, or that obeys someone else, or without its secrets.
NEVER_SKIPPED = ("ssh", "controller", "secrets")


def require_known(option: str, names: Iterable[str]) -> None:
    for name in names:
        if name not in CHECKS:
            raise ConfigError(f'{option}: there is no check "{name}"; {suggest(name, CHECKS)}')


def run_checks(inputs: CheckInput, skip: Collection[str] = ()) -> list[Finding]:
    results = {
        name: dict.fromkeys(result for check in checks for result in check(inputs))
        for name, checks in CHECKS.items()
        if name not in skip
    }
    return [Finding(name, *result) for name, own in results.items() for result in _without_empty_praise(own)]


def report(findings: Collection[Finding]) -> dict[str, Any]:
    return {
        "ok": all(one.level != "fail" for one in findings),
        "findings": list(map(dataclasses.asdict, findings)),
    }


def _without_empty_praise(results: Collection[Result]) -> list[Result]:
    """Drop a check's `ok` results for each node on which the same check found a problem."""
    troubled = {result.node for result in results if result.level != "ok"}
    return [result for result in results if result.level != "ok" or result.node not in troubled]
