"""The clock of stored decisions, such as budgets and leases. It ignores steps of the wall clock."""

from dataclasses import dataclass

from sparkctl.clock import Clocks

# Less than this is drift, which is not worth a write.
STEP = 1.0


@dataclass(frozen=True)
class ClockRecord:
    boot: str | None
    at_boot: float
    """The steady time at which the controller booted."""
    offset: float
    """The wall clock's lead."""
    saved: float


class SteadyClock:
    """It starts equal to the wall clock and then follows the uptime. Only the wall clock can span a reboot."""

    def __init__(self, clocks: Clocks, stored: ClockRecord | None) -> None:
        self._clocks, self.wall, self.boot = clocks, clocks.wall, clocks.boot
        if stored and stored.boot and stored.boot == clocks.boot:
            self._at_boot = stored.at_boot
        else:
            now = max(clocks.wall() - stored.offset, stored.saved) if stored else clocks.wall()
            self._at_boot = now - clocks.uptime()

    def now(self) -> float:
        return self._at_boot + self._clocks.uptime()

    def to_wall(self, moment: float) -> float:
        offset = self.wall() - self.now()
        return moment + (round(offset) if abs(offset) >= STEP else 0.0)

    def record_if_changed(self, stored: ClockRecord | None) -> ClockRecord | None:
        offset = self.wall() - self.now()
        if stored and stored.at_boot == self._at_boot and abs(offset - stored.offset) < STEP:
            return None
        return ClockRecord(self._clocks.boot, self._at_boot, offset, self.now())
