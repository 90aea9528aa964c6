"""Work that is retried leaves one event, and the same trouble much later leaves another."""

import asyncio

from sparkctl.cluster.event_log import REPEAT_AFTER, EventLog
from sparkctl.cluster.problems import Problems
from sparkctl.event_kinds import EventKind
from sparkctl.home import Home
from sparkctl.store.store import Store
from tests.control.clock import VirtualLoop


def test_a_repeat_is_left_out_by_kind_and_subject_for_an_hour(tmp_path):
    store = Store(tmp_path / "state.db")
    events = EventLog(store, Problems(Home(tmp_path, tmp_path)))

    async def retry(times):
        for attempt in range(times):
            events.record_once(EventKind.REFUSED, f"only 7{attempt}.5 GiB is free", node="spark-1")
            events.record_once(EventKind.REFUSED, f"only 7{attempt}.5 GiB is free", node="spark-2")
            events.record_once(EventKind.REFUSED, "release 1 is gone")
            events.record_once(EventKind.REFUSED, "release 2 is gone")
            events.record_once(EventKind.WARNING, "release 2 is gone")
            events.record_once(EventKind.WARNING, "release 2 is gone", workload="llm")
            await asyncio.sleep(5)
        return len(store.events(1000))

    with asyncio.Runner(loop_factory=VirtualLoop) as runner:
        assert runner.run(retry(10)) == 6
        runner.run(asyncio.sleep(REPEAT_AFTER))
        assert runner.run(retry(10)) == 12
