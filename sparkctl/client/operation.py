"""An operation that the daemon runs, whether or not anyone waits for it."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Generator
from typing import TYPE_CHECKING, cast

from sparkctl.api.errors import ApiError, ErrorCode
from sparkctl.client.transport import Transport
from sparkctl.client.typed import typed
from sparkctl.states import Outcome

if TYPE_CHECKING:
    from sparkctl.api.operations import OperationDetails, Progress

RECONNECT_INTERVAL = 0.2


class OperationHandle:
    def __init__(self, transport: Transport, id: int) -> None:
        self._transport, self.id = transport, id

    def __repr__(self) -> str:
        return f"<operation {self.id}>"

    def wait(self, timeout: float | None = None) -> Outcome:
        """Return how it ended. After `timeout` seconds the error is `timed_out`, and the operation goes on."""
        last = next(line for line in self.progress(timeout=timeout) if line.exit is not None)
        if last.outcome is None:  # the daemon cannot write its database, and goes on when it can
            raise ApiError(ErrorCode.FAILED, last.error or f"operation {self.id} broke off")
        return last.outcome

    def progress(self, *, after: int = 0, timeout: float | None = None) -> Generator[Progress, None, None]:
        """Yield its progress up to the last line. A daemon that is back within the client's timeout is followed on."""
        deadline, lost = None if timeout is None else time.monotonic() + timeout, None
        while True:
            try:
                lines = self._transport.send("progress", {"id": self.id, "after": after}, deadline)
                with contextlib.closing(lines):
                    for document in lines:
                        yield (line := cast("Progress", typed("progress", document)))
                        if line.exit is not None:
                            return
                        after = line.number
                raise self._transport.gone()
            except ApiError as error:
                if error.code not in (ErrorCode.DAEMON_GONE, ErrorCode.NO_DAEMON):
                    raise
                now = time.monotonic()
                lost = now if lost is None or error.code is ErrorCode.DAEMON_GONE else lost
                if now - lost > self._transport.timeout or (deadline is not None and now >= deadline):
                    raise
                time.sleep(RECONNECT_INTERVAL)

    def details(self) -> OperationDetails:
        """Return its state now, and its error and result once it has ended."""
        return cast(
            "OperationDetails", typed("operation", self._transport.call("operation", {"id": self.id}))
        )

    def cancel(self) -> None:
        """Ask it to end and to go back to what ran before. `wait` returns when it has."""
        self._transport.call("cancel", {"id": self.id})
