"""The recorder of a Spark in memory. To keep virtual hours cheap, it fills its entries in only when it is asked."""

import asyncio

from sparkctl.wire.recording import (
    AFTERMATH,
    LEAD_UP,
    Entry,
    Examination,
    GpuReading,
    HostReading,
    KernelLine,
    MemoryReading,
    ProcessSize,
    Recording,
    pauses,
)

ANSWERS_EVERY = 30.0
SPACING = 9.0
KEPT = 500


class Recorder:
    def __init__(self, spark):
        self.spark, self.entries, self.kernel = spark, [], []
        self.booted = self._until = spark.loop.true_time()
        self.skew = 0.0
        """How far the node's clock is ahead, in what the recorder says."""
        self._rails_seen, self._strangers = {}, 0

    def kernel_says(self, kind, text, xid=None):
        self.catch_up()
        self.kernel.append(line := KernelLine(int(self._until + self.skew), kind, text, xid))
        self._add(self._until, kernel=line)

    def _add(self, time, **reading):
        number = self.entries[-1].number + 1 if self.entries else 1
        self.entries.append(Entry(number, time + self.skew, **reading))

    def catch_up(self):
        spark, now = self.spark, self.spark.loop.true_time()
        since, self._until = max(self._until, now - KEPT * SPACING), now
        if spark.is_frozen or not (running := spark.running()) or now == since:
            return
        earlier = next((entry.memory for entry in reversed(self.entries) if entry.memory), None)
        time = max(since, min(one.began for one in running))
        while earlier and (time := time + SPACING) < now:
            self._add(time, memory=earlier)
        grown, self._strangers = max(0, spark.strangers_memory - self._strangers), spark.strangers_memory
        processes = [ProcessSize(one.pid, one.name, one.memory, 0, one.labels.workload) for one in running]
        processes += [ProcessSize(99, "python", self._strangers, grown, "")] * bool(self._strangers)
        memory, rails = spark.memory(), tuple(spark.gid_indexes)
        self._rails_seen |= dict.fromkeys(rails, now)
        lost = {name: now - seen for name, seen in self._rails_seen.items() if name not in rails}
        self._add(now, gpu=GpuReading(next(iter(spark.gpu().samples), None)))
        self._add(now, host=HostReading(rails, lost))
        self._add(now, memory=MemoryReading(memory.available, memory.free, 0, None, tuple(processes)))
        del self.entries[:-KEPT]

    def _after(self, number):
        return [entry for entry in self.entries if entry.number > number]

    async def read(self, request):
        if request.wait and not self._after(request.after):
            await asyncio.sleep(min(request.wait, ANSWERS_EVERY))
            self.catch_up()
        return Recording(self.spark.loop.true_time() + self.skew, tuple(self._after(request.after)))

    def examine(self, request):
        self.catch_up()
        now, booted = self._until + self.skew, self.booted + self.skew
        moment, until = now - request.ago, now - request.ago + AFTERMATH
        if request.before_boot:
            moment, until = (
                max((one.time for one in self.entries if one.time < booted), default=booted),
                booted,
            )
        entries = [entry for entry in self._after(request.after) if entry.time >= moment - LEAD_UP]
        beside_a_pause = [entry for pair in pauses(entries) for entry in pair]
        entries = [entry for entry in entries if entry.time <= until or entry in beside_a_pause]
        kernel = tuple(line for line in self.kernel if moment - LEAD_UP <= line.time <= until)
        spark = self.spark
        return Examination(now, spark.boot_id, booted, tuple(entries), kernel, None, tuple(spark.gid_indexes))
