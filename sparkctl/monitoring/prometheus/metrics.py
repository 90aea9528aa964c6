"""A snapshot as Prometheus metrics. What was not seen has no series, and never a zero."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from operator import itemgetter
from typing import NamedTuple

from prometheus_client import CollectorRegistry, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

import sparkctl
from sparkctl.documents import Document
from sparkctl.states import State


class Figure(NamedTuple):
    name: str
    help: str
    read: Callable[[Document], float | None]


def _gpu(key: str, unit: float = 1) -> Callable[[Document], float | None]:
    return lambda node: None if not node["gpu"] or node["gpu"][key] is None else node["gpu"][key] * unit


def _is_stuck(node: Document) -> bool | None:
    level = node["gpu"]["clock"]["level"] if node["gpu"] else "unknown"
    return None if level == "unknown" else level == "fail"


def _is_busy(cluster: Document) -> bool:
    return bool(cluster["operation"])


OF_THE_CLUSTER = (
    Figure("known_good", "1 if the active release is known-good.", itemgetter("known_good")),
    Figure("paused", "1 while supervision is paused.", itemgetter("paused")),
    Figure("operation_running", "1 during an up, down, restart, rollback or run.", _is_busy),
)
OF_A_WORKLOAD = (
    Figure("requests", "Requests that are running or queued.", itemgetter("requests")),
    Figure(
        "generated_tokens_total",
        "Tokens that the workload has generated since it was launched.",
        itemgetter("generated_tokens"),
    ),
    Figure("kv_tokens", "The KV cache's capacity.", itemgetter("kv_tokens")),
    Figure("kv_used_ratio", "The share of the KV cache in use.", itemgetter("kv_used")),
    Figure(
        "recoveries", "Automatic relaunches within the workload's recovery window.", itemgetter("recoveries")
    ),
    Figure(
        "recovery_limit",
        "The automatic relaunches that one recovery window allows.",
        itemgetter("recovery_limit"),
    ),
)
OF_A_NODE = (
    Figure("up", "1 if the node answers.", lambda node: node["state"] == "up"),
    Figure("memory_total_bytes", "MemTotal.", itemgetter("memory_total")),
    Figure(
        "memory_available_bytes",
        "The node's MemAvailable, which the memory guard watches.",
        itemgetter("memory_available"),
    ),
    Figure("memory_free_bytes", "MemFree.", itemgetter("memory_free")),
    Figure("memory_cache_bytes", "The page cache.", itemgetter("memory_cache")),
    Figure(
        "memory_reserve_bytes",
        "The memory that the node's workloads hold back with memory.reserve.",
        itemgetter("reserve"),
    ),
    Figure(
        "disk_free_bytes",
        "The free space on the node's fullest disk for weights and images.",
        itemgetter("disk_free"),
    ),
    Figure(
        "disk_total_bytes", "The size of the disk that disk_free_bytes is about.", itemgetter("disk_total")
    ),
    Figure("guard_up", "1 if the memory guard runs, as it does beside any rank.", itemgetter("guard")),
    Figure("guard_warn_bytes", "The available memory below which the guard warns.", itemgetter("guard_warn")),
    Figure("guard_act_bytes", "The available memory below which the guard acts.", itemgetter("guard_act")),
    Figure(
        "guard_action_timestamp_seconds",
        "When the guard last unloaded or stopped a workload, within a day and since the last up.",
        lambda node: node["guard_action"] and node["guard_action"]["time"],
    ),
    Figure("gpu_up", "1 if nvidia-smi answers.", lambda node: node["gpu"] and not node["gpu"]["error"]),
    Figure("gpu_memory_bytes", "The memory that the GPU's processes hold.", _gpu("memory")),
    Figure("gpu_clock_hertz", "The SM clock.", _gpu("clock_mhz", 1e6)),
    Figure("gpu_clock_stuck", "1 if the clock is stuck. Absent at rest, when nobody can tell.", _is_stuck),
    Figure("gpu_power_watts", "The GPU's power draw.", _gpu("watts")),
    Figure("gpu_utilization_ratio", "The GPU's utilisation.", _gpu("utilization", 0.01)),
    Figure("rails", "RoCE devices that are up and have an address.", itemgetter("rails")),
    Figure(
        "rails_expected",
        "The number of rails to a peer that the node's running workload started with.",
        itemgetter("rails_expected"),
    ),
)
OF_THE_GATEWAY = (
    Figure("up", "1 if the gateway listens.", lambda gateway: gateway["state"] == "up"),
    Figure("open_requests", "Requests that a workload is answering now.", itemgetter("open")),
    Figure(
        "held_requests", "Requests that are waiting for a switch or a recovery to end.", itemgetter("held")
    ),
    Figure("requests_total", "Requests that the gateway has passed on.", itemgetter("total")),
    Figure("refused_requests_total", "Requests that the gateway has refused itself.", itemgetter("refused")),
)


def exposition(snapshot: Document) -> bytes:
    registry = CollectorRegistry()
    registry.register(_Snapshot(snapshot))
    return generate_latest(registry)


class _Snapshot(Collector):
    def __init__(self, document: Document) -> None:
        self.document = document

    def collect(self) -> Iterator[Metric]:
        document = self.document
        info = GaugeMetricFamily(
            "sparkctl_info",
            "The active profile and its release, as labels.",
            labels=["version", "profile", "release"],
        )
        info.add_metric([sparkctl.__version__, document["profile"] or "", str(document["release"] or "")], 1)
        yield info
        yield _states("sparkctl_profile_state", [], [document])
        yield from _figures("sparkctl", [], OF_THE_CLUSTER, [document])
        yield _states("sparkctl_workload_state", ["workload"], document["workloads"])
        yield from _figures("sparkctl_workload", ["workload"], OF_A_WORKLOAD, document["workloads"])
        yield from _figures("sparkctl_node", ["node"], OF_A_NODE, document["nodes"])
        if document["gateway"]:
            yield from _figures("sparkctl_gateway", [], OF_THE_GATEWAY, [document["gateway"]])


def _states(name: str, labels: list[str], subjects: Iterable[Document]) -> Metric:
    family = GaugeMetricFamily(name, "1 for the state that `status` gives.", labels=[*labels, "state"])
    for subject in subjects:
        for state in State:
            family.add_metric([*(subject["name"] for _ in labels), state], subject["state"] == state)
    return family


def _figures(
    prefix: str, labels: list[str], figures: Iterable[Figure], subjects: Sequence[Document]
) -> Iterator[Metric]:
    for figure in figures:
        kind = CounterMetricFamily if figure.name.endswith("_total") else GaugeMetricFamily
        family = kind(f"{prefix}_{figure.name}", figure.help, labels=labels)
        for subject in subjects:
            if (value := figure.read(subject)) is not None:
                family.add_metric([subject["name"] for _ in labels], value)
        yield family
