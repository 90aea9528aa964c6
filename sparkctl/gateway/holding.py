"""Decides whether a request has to wait for one of the holds."""

import time

from sparkctl.gateway.apis import Refusal
from sparkctl.gateway.holds import OWN_CLIENT, current_holds
from sparkctl.home import Home
from sparkctl.units import show_time


class Holding:
    def __init__(self, home: Home) -> None:
        self._home = home
        self._last_let_go = float("-inf")

    def holds(self, client: str, workload: str | None, began: float, now: float, limit: float) -> bool:
        """Return True if a request that came at `began` must wait. None waits for longer than `limit`.

        `workload` is None unless the model is ready, since only a pause holds a request for any other.
        """
        holds, is_overdue = current_holds(self._home), now - began >= limit
        if paused := next((hold for hold in holds if hold.client == client), None):
            if is_overdue:
                left = paused.until - time.time()
                message = (
                    f"this client is paused for {show_time(round(left))} more, by `sparkctl gateway pause`"
                )
                raise Refusal(503, "client_paused", message, left)
            return True
        measured = (hold.workloads for hold in holds if hold.client is None)
        if client == OWN_CLIENT or not any(workload in names for names in measured):
            return False
        # All that wait go together, so that the model is quiet again afterwards.
        if is_overdue and began > self._last_let_go:
            self._last_let_go = now
        return began > self._last_let_go
