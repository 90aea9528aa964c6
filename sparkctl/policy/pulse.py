"""Whether a server that looks alive is hung. A wrong yes kills a healthy server, so it takes two signals."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from sparkctl.engines.metrics import Load
from sparkctl.policy.clock import judge_clock
from sparkctl.units import show_time
from sparkctl.wire.facts import ClockSample

# A deadlocked GB10 drew 16 to 27 W at 96% utilisation, and one in a long prefill 46 W.
WORKING_WATTS = 35.0
# At a stuck clock the power says nothing and a prefill takes several times as long.
SLOW_CLOCK_PATIENCE = 6
PROBE_EVERY = 60.0
PROBE_TOKENS = 2


@dataclass(frozen=True)
class Vitals:
    last_good: float | None
    """When it last made progress or answered a probe."""
    last_used: float
    """When it last worked for anyone but sparkctl."""
    load: Load | None = None
    own_tokens: int = 0
    """Those of our probes that the engine's counter has yet to show."""
    stuck_since: float | None = None
    unanswered: str | None = None
    """How the last probe failed, if nothing has worked since."""
    excused: bool = False
    hung: str | None = None


def _alive(vitals: Vitals, now: float) -> Vitals:
    return Vitals(now, vitals.last_used, vitals.load, vitals.own_tokens)


def after_reading(vitals: Vitals, load: Load | None, now: float) -> Vitals:
    if load is None:
        return vitals
    before = vitals.load or load
    moved = load.progress != before.progress
    generated = (load.generated or 0) - (before.generated or 0)
    by_others = moved and (not vitals.own_tokens or generated > vitals.own_tokens)
    used = by_others or load.in_use or bool(load.requests)
    vitals = replace(vitals, load=load, last_used=now if used else vitals.last_used)
    if moved:
        return _alive(replace(vitals, own_tokens=0), now)
    return replace(vitals, stuck_since=now) if load.requests and vitals.stuck_since is None else vitals


def after_probe(vitals: Vitals, failure: str | None, tokens: int, began: float, now: float) -> Vitals:
    vitals = replace(vitals, own_tokens=tokens)
    if failure is None:
        return _alive(vitals, now)
    since = began if vitals.stuck_since is None else vitals.stuck_since
    return replace(vitals, stuck_since=since, unanswered=failure)


def needs_probe(vitals: Vitals, now: float, stall: float) -> bool:
    """Only an idle server is probed, so that a benchmark never meets a request of ours."""
    if vitals.load and vitals.load.requests:
        return False
    due = vitals.last_good is None or now - vitals.last_good >= min(PROBE_EVERY, stall)
    return due or vitals.stuck_since is not None


def stuck_for(vitals: Vitals, now: float) -> float:
    return 0.0 if vitals.stuck_since is None else now - vitals.stuck_since


def why_to_wait(gpus: Sequence[Sequence[ClockSample]], stuck: float, stall: float) -> str | None:
    """A reason to think that a server without progress is at work. `gpus` has each rank's samples."""
    watts = max((sample.watts or 0 for samples in gpus for sample in samples), default=0)
    silence = f"no token for {show_time(round(stuck))}"
    if watts >= WORKING_WATTS:
        return f"{silence}, but a GPU draws {watts:.0f} W, as in a long prefill; left alone"
    if stuck < SLOW_CLOCK_PATIENCE * stall and any(judge_clock(one, None).level == "fail" for one in gpus):
        return f"{silence}, but a GPU's clock is stuck, which slows a prefill; left alone for now"
    return None


def excuse(vitals: Vitals) -> Vitals:
    return replace(vitals, excused=True, hung=None)


def judge(vitals: Vitals, now: float, stall: float) -> Vitals:
    """After a probe and a fresh reading, once the GPUs have given no reason to wait."""
    # The first verdict stands, or each new figure in it would be another event while nothing can be done.
    if vitals.hung or not vitals.unanswered or stuck_for(vitals, now) < stall:
        return vitals
    held = f" with {vitals.load.requests} request(s) open" if vitals.load and vitals.load.requests else ""
    silence = show_time(round(stuck_for(vitals, now)))
    verdict = (
        f"it hangs: no progress for {silence}{held}, no GPU at work, and a probe failed ({vitals.unanswered})"
    )
    return replace(vitals, hung=verdict)
