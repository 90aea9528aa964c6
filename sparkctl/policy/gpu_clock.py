"""Judges whether a GPU is stuck at a low clock, which shows no throttle reason, no Xid and no log line."""

from collections.abc import Sequence
from typing import NamedTuple

from sparkctl.wire.facts import STUCK_BELOW_MHZ, ClockSample

THERMAL_BITS = 0x20 | 0x40
# A healthy GB10 under the heaviest load stays above 2170 MHz.
SLOW_BELOW_MHZ = 2000
RESTING_MHZ = 210
NEAR_ITS_CAP = 0.9
POWER_DRAIN = (
    "drain its power: shut it down, unplug the brick from the wall and from the Spark, "
    "wait at least 60 seconds, and plug it in again; a reboot does not help"
)


class ClockStatus(NamedTuple):
    level: str
    message: str
    remedy: str | None = None


def judge_clock(samples: Sequence[ClockSample], cap: int | None, node: str | None = None) -> ClockStatus:
    """Judge a GPU's clock. With `node`, the remedy has a command for that node."""
    clocks = [sample.mhz for sample in samples if sample.pstate == "P0" and sample.mhz is not None]
    if not samples or samples[-1].mhz is None:
        return ClockStatus("unknown", "the clock could not be read")
    # Waking the GPU can show P0 for a moment at the resting clock, which is below any stuck one.
    if len(clocks) < len(samples) or (max(clocks) <= RESTING_MHZ and not samples[-1].utilization):
        return ClockStatus("unknown", f"{samples[-1].mhz} MHz at rest, which a stuck GPU shows too")
    peak, last = max(clocks), samples[-1]
    reading = f"{peak} MHz" + ("" if last.watts is None else f" at {last.watts:.0f} W")
    if cap and peak >= NEAR_ITS_CAP * min(cap, SLOW_BELOW_MHZ):
        return ClockStatus("ok", f"{reading}, with a declared cap of {cap} MHz")
    if peak >= SLOW_BELOW_MHZ:
        return ClockStatus("ok", reading)
    if any((sample.reasons or 0) & THERMAL_BITS for sample in samples):
        return ClockStatus("warn", f"{reading}, slowed by heat", "give the node more air")
    if peak >= STUCK_BELOW_MHZ:
        remedy = "if that is a cap of yours, declare it with `clock_cap_mhz` in cluster.yaml"
        return ClockStatus("warn", f"{reading}, where about 2400 MHz is usual", remedy)
    remedy = POWER_DRAIN + (f"; `sparkctl play stuck-clock --var node={node}` guides you" if node else "")
    return ClockStatus("fail", f"the GPU is stuck at {reading} while in use; about 2400 MHz is usual", remedy)
