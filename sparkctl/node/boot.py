"""When this boot began, and how the one before it ended."""

import functools
import re

from sparkctl.node import host


@functools.cache
def ended_cleanly() -> bool | None:
    """Say whether the last boot ended with a shutdown, by the login records or else by the journal."""
    records = host.run(["last", "-x", "-n", "2", "reboot", "shutdown"], timeout=2)
    if (verdict := parse_last(records.out)) is not None:
        return verdict
    journal = host.run(["journalctl", "--system", "-b", "-1", "-n", "20", "-o", "cat", "-q"], timeout=2)
    return "Journal stopped" in journal.out if journal.code == 0 and journal.out.strip() else None


def began() -> float | None:
    found = re.search(r"^btime (\d+)$", host.read(host.host_path("/proc/stat")) or "", re.MULTILINE)
    return float(found[1]) if found else None


def parse_last(text: str) -> bool | None:
    """Newest first: this boot, and before it either a shutdown or another boot."""
    kinds = [line.split()[0] for line in text.splitlines() if line.startswith(("reboot ", "shutdown "))]
    return kinds[1] == "shutdown" if len(kinds) > 1 and kinds[0] == "reboot" else None
