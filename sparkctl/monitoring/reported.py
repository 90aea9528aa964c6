"""Makes a snapshot of what the nodes report by themselves, so that a page that stays open costs them nothing."""

from collections.abc import Iterable

from sparkctl.api import snapshot as api
from sparkctl.api.status import Status
from sparkctl.monitoring.sampler import Figures, Sampler, describe_gpu
from sparkctl.store.records import Launch
from sparkctl.views.status import status
from sparkctl.wire.facts import Gpu
from sparkctl.wire.recording import Entry

# The recorder reads the GPU every 15 s, so this is two readings and a little more.
RECENT = 35.0


class ReportedSampler(Sampler):
    async def _status(self) -> Status:
        return await status(self.context, as_reported=True)

    async def _gpu_of(self, name: str, cap: int | None) -> api.Gpu | None:
        if not (readings := [entry.gpu for entry in self._recent(name) if entry.gpu]):
            return None
        if readings[-1].sample is None:
            return describe_gpu(Gpu(error=readings[-1].error), cap, name)
        return describe_gpu(Gpu(samples=tuple(one.sample for one in readings if one.sample)), cap, name)

    async def _rails_of(self, name: str) -> int | None:
        hosts = [entry.host for entry in self._recent(name) if entry.host]
        return len(hosts[-1].rails) if hosts else None

    async def _disk_of(self, name: str) -> tuple[int | None, None]:
        """A node reports only the room on the disk that holds its state folder."""
        hosts = [entry.host for entry in self._recent(name) if entry.host]
        return hosts[-1].disk_free if hosts else None, None

    async def _figures_of(self, workload: str, launches: Iterable[Launch]) -> Figures:
        is_serving = any(launch.workload == workload for launch in launches)
        latest = self.context.history.latest.get(workload, {}) if is_serving else {}
        names = ("requests", "generated_tokens_total", "tokens_per_second", "kv_used_ratio")
        return Figures(*map(latest.get, names))

    def _recent(self, name: str) -> list[Entry]:
        """Oldest first."""
        recording, since = self.context.history.recordings.get(name), self.context.store.clock.wall() - RECENT
        return [entry for entry in recording.entries if entry.time >= since] if recording else []
