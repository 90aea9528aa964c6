"""Judges whether a server that looks alive is hung. A wrong yes kills a healthy server, so it takes two signals."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from sparkctl.engines.metrics import Load
from sparkctl.policy.gpu_clock import judge_clock
from sparkctl.units import show_time
from sparkctl.wire.facts import ClockSample
from sparkctl.wording import counted

# A deadlocked GB10 drew 16 to 27 W at 96% utilisation, and one in a long prefill 46 W.
WORKING_WATTS = 35.0
# At a stuck clock the power says nothing and a prefill takes several times as long.
SLOW_CLOCK_STALLS = 6
PROBE_INTERVAL = 60.0
PROBE_DEADLINE = 60.0
# A busy server may lose an answer or two.
UNREADABLE_IN_A_ROW = 3
# A request at the gateway may be on its way to the engine, or its answer on the way back.
IN_TRANSIT = 10.0
# In units of `timeouts.stall`: how long a conversation keeps its place in a cache that a probe would clear.
CACHE_KEPT_STALLS = 6


@dataclass(frozen=True)
class Liveness:
    last_good: float | None
    """When it last made progress or answered a probe."""
    idle: float = 0.0
    """For how long it has been seen to work for nobody but sparkctl."""
    load: Load | None = None
    read_at: float | None = None
    """When its load was last read, if the latest try succeeded."""
    unread: int = 0
    """How many tries in a row have failed."""
    cached_at: float | None = None
    """When a client may last have used it, if no probe has asked for tokens since."""
    own_tokens: int | None = None
    """Those of our probes that the engine's counter has yet to show. It is None if none is outstanding."""
    stuck_since: float | None = None
    unanswered: str | None = None
    """How the last probe failed, if nothing has worked since."""
    gpu_is_busy: bool = False
    hung: str | None = None


def _alive(liveness: Liveness, now: float) -> Liveness:
    return replace(liveness, last_good=now, stuck_since=None, unanswered=None, gpu_is_busy=False, hung=None)


def after_unreachable(liveness: Liveness, now: float) -> Liveness:
    return Liveness(last_good=None, cached_at=liveness.cached_at or now)


def after_reading(liveness: Liveness, load: Load | None, now: float, passed_on: int = 0) -> Liveness:
    """`passed_on` is the gateway's count. A hung vLLM does not count the requests that reach it."""
    if load is None:
        liveness = replace(
            liveness, read_at=None, unread=liveness.unread + 1, cached_at=liveness.cached_at or now
        )
        return replace(liveness, idle=0.0, cached_at=now) if passed_on else liveness
    before = liveness.load or load
    moved = load.progress != before.progress
    generated = (load.generated or 0) - (before.generated or 0)
    by_others = moved and (liveness.own_tokens is None or generated > liveness.own_tokens)
    if by_others or load.in_use or load.requests or passed_on:
        liveness = replace(liveness, idle=0.0, cached_at=now)
    elif liveness.read_at is not None:
        liveness = replace(liveness, idle=liveness.idle + now - liveness.read_at)
    liveness = replace(liveness, load=load, read_at=now, unread=0)
    if moved:
        return _alive(replace(liveness, own_tokens=None), now)
    is_asked = load.requests is not None and (load.requests or passed_on)
    return replace(liveness, stuck_since=now) if is_asked and liveness.stuck_since is None else liveness


def after_probe(
    liveness: Liveness, failure: str | None, tokens: int | None, began: float, now: float
) -> Liveness:
    """`tokens` is None for a probe that gave the model no work, and 0 for work that makes no tokens."""
    if tokens is not None:
        liveness = replace(liveness, own_tokens=tokens, cached_at=None)
    if failure is None:
        return _alive(liveness, now)
    since = began if liveness.stuck_since is None else liveness.stuck_since
    return replace(liveness, stuck_since=since, unanswered=failure)


def needs_probe(liveness: Liveness, now: float, stall: float) -> bool:
    """Return True if a probe is due. Only an idle server gets one, so that no benchmark is disturbed."""
    if liveness.load and liveness.load.requests:
        return False
    due = liveness.last_good is None or now - liveness.last_good >= min(PROBE_INTERVAL, stall)
    return due or bool(liveness.unanswered) or stuck_for(liveness, now) >= min(IN_TRANSIT, stall / 4)


def probe_deadline(liveness: Liveness, now: float, stall: float) -> float:
    """Return how long a probe may take. Once one has used its whole time and failed, the next gets less."""
    whole, left = min(PROBE_DEADLINE, stall), stall - stuck_for(liveness, now)
    return min(whole, max(left, PROBE_DEADLINE / 4)) if liveness.unanswered and left > 0 else whole


def spares_cache(liveness: Liveness, now: float, stall: float) -> bool:
    """Whether to ask for no token, on an engine that would drop a client's conversation to make one."""
    is_wanted = liveness.cached_at is not None and now - liveness.cached_at < CACHE_KEPT_STALLS * stall
    return is_wanted and liveness.stuck_since is None


def stuck_for(liveness: Liveness, now: float) -> float:
    return 0.0 if liveness.stuck_since is None else now - liveness.stuck_since


def why_to_wait(gpus: Sequence[Sequence[ClockSample]], stuck: float, stall: float) -> str | None:
    """Give a reason to think that a server without progress is at work. `gpus` has each rank's samples."""
    watts = max((sample.watts or 0 for samples in gpus for sample in samples), default=0)
    silence = f"no token for {show_time(round(stuck))}"
    if watts >= WORKING_WATTS:
        return f"{silence}, but a GPU draws {watts:.0f} W, as in a long prefill, so it is left alone"
    if stuck < SLOW_CLOCK_STALLS * stall and any(judge_clock(one, None).level == "fail" for one in gpus):
        return f"{silence}, but a GPU's clock is stuck, which slows a prefill, so it is left alone for now"
    return None


def note_busy_gpu(liveness: Liveness) -> Liveness:
    return replace(liveness, gpu_is_busy=True, hung=None)


def judge(liveness: Liveness, now: float, stall: float) -> Liveness:
    """Decide whether it hangs, after a probe and a fresh reading, once the GPUs give no reason to wait."""
    # The first verdict stands, or each new figure in it would be another event while nothing can be done.
    if liveness.hung or not liveness.unanswered or stuck_for(liveness, now) < stall:
        return liveness
    held = (
        f" with {counted(liveness.load.requests, 'request')} open"
        if liveness.load and liveness.load.requests
        else ""
    )
    silence = show_time(round(stuck_for(liveness, now)))
    verdict = f"it hangs: no progress for {silence}{held}, no GPU at work, and a probe failed ({liveness.unanswered})"
    return replace(liveness, hung=verdict)
