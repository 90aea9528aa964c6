"""States, from what is stored and what the nodes say now. Only what was seen counts."""

from collections.abc import Iterable
from typing import NamedTuple

from packaging.specifiers import SpecifierSet

from sparkctl.config.workload import Workload
from sparkctl.policy.switch import Seen, rank_at
from sparkctl.store.records import Launch, Place

WORST_FIRST = ("failed", "unknown", "stopping", "starting", "degraded", "ready", "stopped")
HEALTHY = ("ready", "stopped")


class Health(NamedTuple):
    state: str
    reasons: tuple[str, ...] = ()


def worst(states: Iterable[str]) -> str:
    return min(states, key=WORST_FIRST.index, default="stopped")


def problems_of(launch: Launch, settings: Workload | None) -> tuple[str, ...]:
    """`expect` is judged afresh, since changing it relaunches nothing."""
    expected = settings.expect.kv_tokens if settings else None
    if expected and launch.kv_tokens is None:
        return (*launch.problems, f"the engine did not report its KV tokens, and {expected} are expected")
    if expected and not SpecifierSet(expected).contains(str(launch.kv_tokens)):
        return (*launch.problems, f"{launch.kv_tokens:,} KV tokens, where {expected} are expected")
    return launch.problems


def rank_state(launch: Launch, place: Place, seen: Seen) -> str:
    if place.node not in seen:
        return "unknown"
    rank = rank_at(place, seen)
    if launch.phase == "stopping":
        return "stopping" if rank and not rank.gone else "stopped"
    if launch.phase == "starting":
        return "failed" if rank and not rank.running else "starting"
    return "ready" if rank and rank.running else "failed"


def judge_launch(launch: Launch, settings: Workload | None, seen: Seen) -> Health:
    silent = [place.node for place in launch.places if place.node not in seen]
    if launch.phase == "serving" and (dead := dead_ranks(launch, seen)):
        return Health("failed", dead)
    if silent:
        owed = "; its rank will be stopped when it answers" if launch.phase == "stopping" else ""
        return Health("unknown", tuple(f"{node} is unreachable{owed}" for node in silent))
    if launch.phase != "serving":
        return Health(launch.phase)
    problems = problems_of(launch, settings)
    return Health("degraded" if problems else "ready", problems)


def dead_ranks(launch: Launch, seen: Seen) -> tuple[str, ...]:
    return tuple(
        f"rank {place.rank} on {place.node} {rank.ending if (rank := rank_at(place, seen)) else 'is gone'}"
        for place in launch.places
        if rank_state(launch, place, seen) == "failed"
    )
