"""States, from what is stored and what the nodes say now. Only what was seen counts."""

from collections.abc import Iterable
from typing import NamedTuple

from packaging.specifiers import SpecifierSet

from sparkctl.config.workload import Workload
from sparkctl.policy.liveness import Liveness
from sparkctl.policy.switch import Seen, rank_at
from sparkctl.store.records import Launch, RankLocation

WORST_FIRST = ("failed", "unknown", "starting", "stopping", "degraded", "ready", "stopped")
HEALTHY = ("ready", "stopped")


class Health(NamedTuple):
    state: str
    reasons: tuple[str, ...] = ()


def worst(states: Iterable[str]) -> str:
    return min(states, key=WORST_FIRST.index, default="stopped")


def profile_state(own: Iterable[str], of_base: Iterable[str]) -> str:
    """`base` can make a profile unhealthy, but its serving does not make a stopped one ready."""
    return worst([worst(own), *(state for state in of_base if state not in HEALTHY)])


def problems_of(launch: Launch, settings: Workload | None) -> tuple[str, ...]:
    """`expect` is judged afresh, since changing it relaunches nothing."""
    tests = [name for name in launch.missed_tests if settings and name in settings.expect.tests]
    found = (
        *launch.flaws.values(),
        *launch.stuck_clocks,
        *launch.problems,
        *(missed(name, launch.missed_tests[name]) for name in tests),
    )
    expected = settings.expect.kv_tokens if settings else None
    if expected and launch.kv_tokens is None:
        return (*found, f"the engine did not report its KV tokens, and {expected} are expected")
    if expected and not SpecifierSet(expected).contains(str(launch.kv_tokens)):
        return (*found, f"{launch.kv_tokens:,} KV tokens, where {expected} are expected")
    return found


def missed(test: str, how: str) -> str:
    return f"it missed {test} of `expect.tests`: {how}; `sparkctl test --only {test}` tries it again"


def rank_state(launch: Launch, place: RankLocation, seen: Seen) -> str:
    if place.node not in seen:
        return "unknown"
    rank = rank_at(place, seen)
    if launch.phase == "stopping":
        return "stopping" if rank and not rank.gone else "stopped"
    if launch.phase == "starting":
        return "failed" if rank and not rank.running else "starting"
    return "ready" if rank and rank.running else "failed"


def fault_of(launch: Launch, seen: Seen, hung: str | None) -> str | None:
    """Why a launch can no longer serve. One that died while starting is left for the launch to diagnose."""
    if launch.phase == "serving":
        return next(iter(dead_ranks(launch, seen)), hung)
    missing = [place for place in launch.places if place.node in seen and rank_at(place, seen) is None]
    return "its start was interrupted" if missing or not launch.places else None


def judge_launch(launch: Launch, settings: Workload, seen: Seen, liveness: Liveness | None) -> Health:
    silent = [place.node for place in launch.places if place.node not in seen]
    if launch.phase == "serving" and (fault := fault_of(launch, seen, liveness.hung if liveness else None)):
        return Health("failed", (fault,))
    if silent:
        owed = "; its rank will be stopped when it answers" if launch.phase == "stopping" else ""
        return Health("unknown", tuple(f"{node} is out of reach{owed}" for node in silent))
    if launch.phase != "serving":
        return Health(launch.phase)
    problems = problems_of(launch, settings)
    if liveness and liveness.unanswered and not liveness.gpu_is_busy:
        problems += (f"it did not answer the last probe ({liveness.unanswered})",)
    return Health("degraded" if problems else "ready", problems)


def dead_ranks(launch: Launch, seen: Seen) -> tuple[str, ...]:
    return tuple(
        f"rank {place.rank} on {place.node} {rank.ending if (rank := rank_at(place, seen)) else 'is gone'}"
        for place in launch.places
        if rank_state(launch, place, seen) == "failed"
    )
