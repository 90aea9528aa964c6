"""Watches a starting group for signs of work, and says when there has been none for too long."""

import asyncio
from collections.abc import Sequence

from sparkctl.clock import monotonic
from sparkctl.cluster.context import Context
from sparkctl.cluster.facts import gather
from sparkctl.control.steps.rank_log import RankLog
from sparkctl.plan.release import PlacedWorkload
from sparkctl.policy import stall as policy
from sparkctl.policy.causes import Failure
from sparkctl.policy.liveness import WORKING_WATTS
from sparkctl.units import show_time
from sparkctl.wire.work import ReadWork, Work

MAX_INTERVAL = 5.0


class StallWatch:
    def __init__(self, context: Context, placed: PlacedWorkload, logs: Sequence[RankLog]) -> None:
        self.context, self.placed, self.logs = context, placed, logs
        self._requests = {log.place.node: ReadWork(log.place.id) for log in logs}
        self._readings: dict[str, Work] = {}
        self._levels: dict[str, int | None] = {}
        self._read_at = self._worked_at = monotonic()

    async def wait(self) -> Failure:
        limit = self.placed.settings.timeouts.stall
        while True:
            await asyncio.sleep(min(MAX_INTERVAL, limit / 5))
            await self._read()
            if policy.has_stalled(self._idle_span(), limit):
                await self._read_gpus()
            # Again, since the logs were followed meanwhile.
            if policy.has_stalled(still := self._idle_span(), limit):
                erred = (log for log in self.logs if log.has_erred or log.errors)
                suspect = next(erred, None) or min(self.logs, key=lambda log: log.new_lines)
                others = ", and neither did the others" if self.logs[1:] else ""
                what = f'made no progress for {show_time(round(still.seconds))} at "{suspect.phase}"{others}'
                return Failure(suspect.place.rank, what, stalled=True)

    async def _read(self) -> None:
        answers = await self.context.nodes.ask_each(self._requests)
        now, seconds = monotonic(), monotonic() - self._read_at
        # A node that cannot be read may be at work.
        works = bool(answers.failures)
        for node, work in answers.replies.items():
            if policy.memory_moved(self._levels.get(node), work):
                self._levels[node], works = work.available, True
            works = works or policy.sign_of_work(self._readings.get(node, work), work, seconds) is not None
        self._readings, self._read_at = answers.replies, now
        self._worked_at = now if works else self._worked_at

    async def _read_gpus(self) -> None:
        """Read how busy the GPUs are, since tuning kernels gives no other sign of work."""
        facts = (await gather(self.context, self._requests)).replies.values()
        if any((sample.watts or 0) >= WORKING_WATTS for own in facts for sample in own.gpu.samples):
            self._worked_at = monotonic()

    def _idle_span(self) -> policy.IdleSpan:
        since = max(self._worked_at, *(log.last_work for log in self.logs))
        is_model = self.placed.engine.serves_model
        repeats = is_model and any(log.errors or log.last_repeat > since for log in self.logs)
        return policy.IdleSpan(
            monotonic() - since,
            must_meet=is_model and len(self.logs) > 1,
            has_erred=any(log.ends_in_an_error for log in self.logs),
            is_waiting=repeats or any(log.has_erred for log in self.logs),
        )
