"""What the guard remembers between decisions: recent samples, and the steps that still matter. No I/O."""

import collections

from sparkctl.node.guard.decision import STEP_TIMEOUTS, Decision, Step
from sparkctl.node.guard.trend import GIB
from sparkctl.wire.guard import WARN_MARGIN, GuardSettings, Sample, thresholds

KEPT_SAMPLES = 200
CAME_BACK = 1 * GIB
# A killed rank allocates no more after a moment. Docker may take longer to pass the signal on.
AFTER_THE_SIGNAL = 0.1
MAX_SIGNAL_SECONDS = 2.0
RETRY_A_FAILURE = 5.0
BETWEEN_WARNINGS = 600.0


class Escalation:
    def __init__(self) -> None:
        self.samples: collections.deque[Sample] = collections.deque(maxlen=KEPT_SAMPLES)
        self.steps: list[Step] = []

    def see(self, sample: Sample, settings: GuardSettings) -> None:
        self.samples.append(sample)
        warn, act = thresholds(settings)
        self.steps = [_follow(step, sample) for step in self.steps if _matters(step, sample, warn, act)]

    def take(self, decision: Decision) -> Step:
        now, rung = self.samples[-1], decision.rung
        ranks = tuple(rank.id for rank in decision.ranks)
        step = Step(rung, ranks, now.time, now.available, now.cached, taking_hold=rung == "stop")
        self.steps = [*(old for old in self.steps if (old.rung, old.ranks) != (rung, ranks)), step]
        return step

    def finish(self, step: Step, worked: bool) -> None:
        now = self.samples[-1]
        self.steps = [
            old._replace(done=now.time, worked=worked, cached=now.cached) if old[:3] == step[:3] else old
            for old in self.steps
        ]


def _follow(step: Step, now: Sample) -> Step:
    """What a rank takes before it dies is no reason to stop the next one."""
    if not step.taking_hold:
        return step
    holds_at = step.time + MAX_SIGNAL_SECONDS if step.done is None else step.done + AFTER_THE_SIGNAL
    return step._replace(available=min(step.available, now.available), taking_hold=now.time < holds_at)


def _matters(step: Step, now: Sample, warn: int, act: int) -> bool:
    age = now.time - step.time
    if step.rung == "drop-caches":
        return True
    if step.rung == "warn":
        return age < BETWEEN_WARNINGS or now.available < warn + WARN_MARGIN
    if step.rung in ("helpless", "spare"):
        return now.available < act + CAME_BACK
    # Once the danger is over, the next one starts from the lowest rung again, however soon it comes.
    if now.available >= max(act, step.available + CAME_BACK):
        return False
    if step.taking_hold:
        return True
    if step.rung == "stop" and not step.worked:
        return age < RETRY_A_FAILURE
    return now.available < act or age < STEP_TIMEOUTS[step.rung]
