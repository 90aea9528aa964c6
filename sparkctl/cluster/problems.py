"""What is wrong with the daemon itself, for `status` to show. Each source writes only its own entry."""

import logging
import sqlite3

from sparkctl.clock import monotonic
from sparkctl.home import Home
from sparkctl.store.schema import remedy_for

log = logging.getLogger("sparkctl")

ERROR_SHOWN_FOR = 15.0


class Problems:
    def __init__(self, home: Home) -> None:
        self._home = home
        self._by_source: dict[str, str] = {}
        self._error, self._error_time = "", 0.0

    def set(self, source: str, text: str | None) -> None:
        """Set a source's problem, or clear it with None."""
        if text:
            self._by_source[source] = text
        else:
            self._by_source.pop(source, None)

    def get(self, source: str) -> str | None:
        return self._by_source.get(source)

    def all(self) -> list[str]:
        return list(self._by_source.values())

    def report_error(self, action: str, error: Exception) -> str:
        """Log an unexpected error, and return its message. It is not stored, since the store may be what failed."""
        in_store = type(error) in (sqlite3.DatabaseError, sqlite3.OperationalError)
        home = self._home
        advice = f" ({home.database}); {remedy_for(error)}" if in_store else f"; see {home.daemon_log}"
        if (message := f"{action}: {error}{advice}") != self.recent_error:
            log.error("%s", message, exc_info=None if in_store else error)
        self._error, self._error_time = message, monotonic()
        return message

    @property
    def recent_error(self) -> str | None:
        return self._error if self._error and monotonic() - self._error_time < ERROR_SHOWN_FOR else None
