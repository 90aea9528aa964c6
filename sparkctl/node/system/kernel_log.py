"""The kernel's log of this boot, boiled down to the lines that matter on a Spark."""

import re
from collections import deque
from dataclasses import replace
from datetime import datetime

from sparkctl.node import host
from sparkctl.node.memory import HELPER
from sparkctl.wire.recording import KernelLine
from sparkctl.wire.system import Blocked, Incident, KernelLog

DEADLINE = 2.0
JOURNAL = ("journalctl", "--no-pager", "--quiet", "--output=short-iso", "--lines=5000")
# A start that succeeds logs a few of the driver's refusals. Dozens in a second come before a wedge.
BURST, BURST_SECONDS = 20, 2.0
LINE = re.compile(r"^(\S+) \S+ kernel: (.*)$", re.MULTILINE)
FIRST_OF_A_BOOT = ("Booting Linux on ", "Linux version ")
KINDS = {
    "xid": r"NVRM: Xid \([^)]*\): (?P<number>\d{1,4})\b",
    "driver-oom": r"\[NV_ERR_NO_MEMORY\]",
    "oom-kill": r"^Out of memory: Killed process",
    "nic": r"health compromised|leak of a command resource|irisc not responding",
    "pcie": r"AER: .*Uncorrect\w+ \(Fatal\)",
    "cable": r"Port module event: module \d+, Cable plugged",
}
_PATTERNS = {kind: re.compile(pattern) for kind, pattern in KINDS.items()}
# These help to explain an incident, and are no reason to hold a launch back.
_EXPLAINING = {
    "oom-kill": re.compile(r"^Memory cgroup out of memory: Killed process"),
    "lockup": re.compile(r"BUG: soft lockup|blocked for more than \d+ seconds|rcu: INFO: \w+ .*stall"),
    "link": re.compile(r"^mlx5_core .*: Link down"),
}
_ANY = re.compile("|".join(one.pattern for one in (*_PATTERNS.values(), *_EXPLAINING.values())))
RECENT_LINES = 300
# firewalld names its chain, as in filter_IN_public_REJECT. Only a SYN for this node itself counts.
BLOCKED = re.compile(
    r"(?:(?P<ufw>\[UFW (?:LIMIT )?BLOCK\])|(?:IN_[\w-]+|FINAL)_(?:REJECT|DROP):) ?"
    r"IN=(?P<interface>[\w.@-]+) OUT= .*?SRC=(?P<source>[\d.]+) .* PROTO=TCP .*DPT=(?P<port>\d{1,5}) .* SYN "
)
MAX_BLOCKED = 200


def read() -> KernelLog:
    try:
        return parse(fetch("--dmesg"))
    except host.NodeError as error:
        return KernelLog(error=str(error))


def fetch(which: str, deadline: float = DEADLINE, *options: str, try_root: bool = True) -> str:
    """A user outside `adm` gets no lines and no error, so only a line of the kernel's shows that it worked."""
    own = host.run([*JOURNAL, *options, which], timeout=deadline)
    if LINE.search(own.out):
        return own.out
    helper = host.host_path(HELPER)
    if try_root and own.code is not None and helper.exists():
        as_root = host.run(["sudo", "-n", str(helper), "kernel-log"], timeout=deadline)
        if LINE.search(as_root.out):
            return as_root.out
    raise host.NodeError(
        "the journal shows this user no kernel lines" if own.code in (0, 1) else own.complaint
    )


def notable(which: str, *, try_root: bool = True) -> list[KernelLine]:
    """Those of the journal's last lines that could explain an incident."""
    return parse_notable(fetch(which, DEADLINE, f"--lines={RECENT_LINES}", try_root=try_root))


def parse_notable(text: str) -> list[KernelLine]:
    found = []
    for stamp, line in LINE.findall(text):
        if _ANY.search(line) and (time := _time(stamp)) is not None:
            known = _incident(stamp, line)
            kind = (
                known.kind if known else next(kind for kind, one in _EXPLAINING.items() if one.search(line))
            )
            found.append(KernelLine(time, kind, line.strip()[:200], known.xid if known else None))
    return found


def thinned(lines: list[KernelLine], most: int) -> list[KernelLine]:
    """The first and the last of each kind, then the newest, so that a flood of one kind hides no other."""
    lines = list(dict.fromkeys(lines))
    last, first = ({(line.kind, line.xid): line for line in order} for order in (lines, lines[::-1]))
    kept = set(list(dict.fromkeys([*last.values(), *first.values(), *lines[::-1]]))[:most])
    return [line for line in lines if line in kept]


def parse(text: str) -> KernelLog:
    if not (lines := LINE.findall(text)):
        return KernelLog(error="the journal printed no kernel lines")
    found: dict[tuple[str, int | None], Incident] = {}
    blocked: dict[tuple[str, ...], Blocked] = {}
    refusals: deque[float] = deque(maxlen=BURST)
    for stamp, line in lines:
        if line.startswith(FIRST_OF_A_BOOT):
            found.clear()
            refusals.clear()
            blocked.clear()
        if "DPT=" in line and (match := BLOCKED.search(line)):
            interface, source, port = way = match["interface"], match["source"], match["port"]
            times = 1 + (blocked.pop(way).count if way in blocked else 0)
            firewall = "ufw" if match["ufw"] else "firewalld"
            blocked[way] = Blocked(firewall, interface, source, int(port), _time(stamp), times)
        if (incident := _incident(stamp, line)) is None:
            continue
        count = 1
        if incident.kind == "driver-oom":
            refusals += [] if incident.time is None else [incident.time]
            if len(refusals) < BURST or refusals[-1] - refusals[0] > BURST_SECONDS:
                continue
            count = BURST
            refusals.clear()
        key = (incident.kind, incident.xid)
        found[key] = replace(incident, count=count + (found[key].count if key in found else 0))
    return KernelLog(tuple(found.values()), blocked=tuple(blocked.values())[-MAX_BLOCKED:])


def _incident(stamp: str, line: str) -> Incident | None:
    for kind, pattern in _PATTERNS.items():
        if match := pattern.search(line):
            return Incident(
                kind, line.strip()[:200], _time(stamp), xid=int(match[1]) if kind == "xid" else None
            )
    return None


def _time(stamp: str) -> float | None:
    try:
        return datetime.fromisoformat(stamp).timestamp()
    except (ValueError, OverflowError, OSError):
        return None
