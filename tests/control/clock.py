"""An event loop whose clock jumps to the next timer whenever there is nothing to do."""

import asyncio
import contextlib
import selectors

EPOCH = 1_800_000_000.0
# The daemon polls twice a second, which would make an hour cost seconds of CPU. So once a test has waited this
# long, timers fire late, as they do on a busy machine. The delay stays under the 5 s that the daemon allows
# between a node's own deadline and its own, and a message on its way is never delayed.
EXACT_FOR = 10.0
MAX_DELAY = 4.5
NEVER_DELAYED = 0.1


class _Jump(selectors.SelectSelector):
    def __init__(self, advance):
        super().__init__()
        self._advance = advance

    def select(self, timeout=None):
        assert timeout is not None, "every task waits, and no timer is set"
        if timeout:
            self._advance(timeout)
        return []


class VirtualLoop(asyncio.SelectorEventLoop):
    def __init__(self):
        self._now, self._waiting_since = 1000.0, None
        self._wall_error = 0.0
        super().__init__(_Jump(self._advance))

    def time(self):
        return self._now

    def true_time(self):
        """The time since 1970 that the nodes and the tests go by. It never steps."""
        return EPOCH + self._now

    def wall(self):
        """The controller's wall clock."""
        return EPOCH + self._now + self._wall_error

    def step_wall_clock(self, seconds):
        self._wall_error += seconds

    def run_in_executor(self, executor, function, *arguments):
        """Runs the work at once, since the clock would jump past a thread."""

        async def work():
            return function(*arguments)

        return self.create_task(work())

    @contextlib.contextmanager
    def waiting(self):
        """Marks one wait of a test, which may run the loop many times."""
        outer = self._waiting_since
        self._waiting_since = outer or self._now
        try:
            yield
        finally:
            self._waiting_since = outer

    def run(self, work):
        with self.waiting():
            return self.run_until_complete(work)

    def sleep(self, seconds):
        self.run(asyncio.sleep(seconds))

    def _advance(self, seconds):
        waited = self._now - (self._waiting_since or self._now)
        delayed = min(MAX_DELAY, (waited - EXACT_FOR) / 5) if seconds > NEVER_DELAYED else 0
        self._now += max(seconds, delayed) + 1e-6
