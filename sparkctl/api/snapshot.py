"""The status with the readings that `top` shows."""

from dataclasses import dataclass

from sparkctl.api.events import Event
from sparkctl.api.status import Node, Status, Workload


@dataclass(frozen=True)
class ClockVerdict:
    level: str
    message: str
    remedy: str | None


@dataclass(frozen=True)
class Gpu:
    error: str | None
    clock_mhz: int | None
    clock: ClockVerdict
    watts: float | None
    utilization: float | None
    memory: int | None


@dataclass(frozen=True)
class NodeReadings(Node):
    guard_warn: int | None
    guard_act: int | None
    reserve: int | None
    rails: int | None
    rails_expected: int | None
    gpu: Gpu | None
    disk_free: int | None = None
    """Of the disks that hold the home, the Hugging Face cache and Docker's images, on the one with the least."""
    disk_total: int | None = None


@dataclass(frozen=True)
class WorkloadReadings(Workload):
    requests: float | None
    generated_tokens: float | None
    tokens_per_second: float | None
    """It takes two snapshots."""
    kv_used: float | None
    recoveries: int | None
    recovery_limit: int | None


@dataclass(frozen=True, kw_only=True)
class Snapshot(Status):
    workloads: tuple[WorkloadReadings, ...]
    nodes: tuple[NodeReadings, ...]
    events: tuple[Event, ...] = ()
