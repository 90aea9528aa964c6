"""Works out states from what is stored and what the nodes say now. Only what was seen counts."""

from collections.abc import Iterable
from typing import NamedTuple

from packaging.specifiers import SpecifierSet

from sparkctl.config.workload import Workload
from sparkctl.policy.liveness import Liveness
from sparkctl.policy.reasons import Cause, Reason
from sparkctl.policy.switch import Seen, rank_at
from sparkctl.states import State
from sparkctl.store.records import Launch, LaunchPhase, RankLocation

HEALTHY = (State.READY, State.STOPPED)


class Health(NamedTuple):
    state: State
    reasons: tuple[str, ...] = ()


def worst(states: Iterable[State]) -> State:
    return min(states, key=list(State).index, default=State.STOPPED)


def profile_state(own: Iterable[State], others: Iterable[State]) -> State:
    """Sum states up. Another layer can degrade a profile that serves, but not fail it or make it ready."""
    state, troubles = worst(own), [one for one in others if one not in HEALTHY]
    if state in (State.READY, State.DEGRADED):
        troubles = [State.DEGRADED if one in (State.FAILED, State.UNKNOWN) else one for one in troubles]
    return worst([state, *troubles])


def problems_of(launch: Launch, settings: Workload | None) -> tuple[str, ...]:
    """`expect` is judged afresh, since changing it relaunches nothing."""
    tests = [name for name in launch.missed_tests if settings and name in settings.expect.tests]
    found = (
        *(Reason(flaw, Cause.FLAW) for flaw in launch.flaws.values()),
        *(Reason(line, Cause.STUCK_CLOCK, line.partition(": ")[0]) for line in launch.stuck_clocks),
        *launch.gpu_faults.values(),
        *launch.lost_rails.values(),
        *launch.problems,
        *(Reason(missed(name, launch.missed_tests[name]), Cause.MISSED_TEST) for name in tests),
    )
    expected = settings.expect.kv_tokens if settings else None
    if expected and launch.kv_tokens is None:
        return (*found, f"the engine did not report its KV tokens, and {expected} are expected")
    if expected and not SpecifierSet(expected).contains(str(launch.kv_tokens)):
        said = f"it has {launch.kv_tokens:,} KV tokens, where {expected} are expected"
        return (*found, Reason(said, Cause.KV_TOKENS))
    return found


def missed(test: str, how: str) -> str:
    return f"it missed {test} of `expect.tests`: {how}; `sparkctl test --only {test}` tries it again"


def rank_state(launch: Launch, place: RankLocation, seen: Seen) -> State:
    if place.node not in seen:
        return State.UNKNOWN
    rank = rank_at(place, seen)
    if launch.phase is LaunchPhase.STOPPING:
        return State.STOPPING if rank and not rank.gone else State.STOPPED
    if launch.phase is LaunchPhase.STARTING:
        return State.FAILED if rank and not rank.running else State.STARTING
    return State.READY if rank and rank.running else State.FAILED


def fault_of(launch: Launch, seen: Seen, hung: str | None) -> str | None:
    """Say why a launch can no longer serve. One that died while starting is left for the launch to diagnose."""
    if launch.phase is LaunchPhase.SERVING:
        return next(iter(dead_ranks(launch, seen)), hung)
    missing = [place for place in launch.places if place.node in seen and rank_at(place, seen) is None]
    return "its start was interrupted" if missing or not launch.places else None


def judge_launch(launch: Launch, settings: Workload, seen: Seen, liveness: Liveness | None) -> Health:
    silent = [place.node for place in launch.places if place.node not in seen]
    if launch.phase is LaunchPhase.SERVING and (
        fault := fault_of(launch, seen, liveness.hung if liveness else None)
    ):
        return Health(State.FAILED, (fault,))
    if silent and launch.phase is LaunchPhase.STOPPING:
        pending = "the rank there will be stopped when the node answers"
        return Health(State.UNKNOWN, tuple(f"{node} is out of reach; {pending}" for node in silent))
    if silent:
        reasons = (Reason(f"{node} is out of reach", Cause.NODE_UNREACHABLE, node) for node in silent)
        return Health(State.UNKNOWN, tuple(reasons))
    if launch.phase is not LaunchPhase.SERVING:
        return Health(State(launch.phase))
    problems = problems_of(launch, settings)
    if liveness and liveness.unanswered and not liveness.gpu_is_busy:
        problems += (
            Reason(f"it did not answer the last probe ({liveness.unanswered})", Cause.PROBE_UNANSWERED),
        )
    return Health(State.DEGRADED if problems else State.READY, problems)


def dead_ranks(launch: Launch, seen: Seen) -> tuple[str, ...]:
    return tuple(
        f"rank {place.rank} on {place.node} {rank.ending if (rank := rank_at(place, seen)) else 'is gone'}"
        for place in launch.places
        if rank_state(launch, place, seen) is State.FAILED
    )
