"""Finds the first cause of a failed start. One rank fails first and quietly, and the others then echo it."""

import dataclasses
import ipaddress
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from sparkctl.engines.logs import common
from sparkctl.engines.logs.exceptions import LoggedError
from sparkctl.engines.logs.format import FIRST_PHASE, MEETING, SETTING_UP
from sparkctl.engines.logs.reader import Match
from sparkctl.engines.signatures import READ_THE_LOGS, Cure, Signature, curable, fatal, race
from sparkctl.policy import firewall
from sparkctl.policy.memory import AFTER_A_GUARD_STOP, has_kho
from sparkctl.units import GIB, MIB
from sparkctl.wire.facts import Facts

GUARD = "guard"
KILLED = (-9, 137)
# The signals that a faulty program brings on itself, as Linux numbers them.
CRASHES = {"4": "SIGILL", "7": "SIGBUS", "8": "SIGFPE", "11": "SIGSEGV"}
MAX_CAUSE = 300
NO_CAUSE = fatal("unknown", "", "", READ_THE_LOGS)
SILENT_DEATH = dataclasses.replace(common.KILLED, cause="")
SILENT_CHILD = dataclasses.replace(
    common.KILLED,
    cause="one of its processes ended without an error message, as when the kernel kills it for memory",
)
PEER_GONE = race("peer-gone", "", "another process closed its connection", once=True)
REBOOT = race("reboot", "", "")
STALL = race("stall", "", "")
TOO_SLOW = fatal("too-slow", "", "", "raise `timeouts.start` if the logs show that it was still loading")
DAMAGED_CACHE = curable(
    "damaged-cache",
    "",
    "a kept kernel could not be read",
    Cure.KERNELS,
    "start it with `--empty-cache`",
    once=True,
)
BEFORE_THEY_MEET = (
    FIRST_PHASE,
    SETTING_UP,
    MEETING,
    "verify core",
    "wait for tensor-parallel hosts",
    "wait for rank 0",
)
NEVER_MET = ("no-worker", "no-head", "gloo", "flare-join", "rpc-absent", "ray-no-head")
KEPT_KERNEL = re.compile(r"/caches/[0-9a-f]{40,}/")


@dataclass(frozen=True)
class RankLogSummary:
    rank: int
    node: str
    matches: tuple[Match, ...] = ()
    errors: tuple[LoggedError, ...] = ()
    """Those that no signature knows, oldest first."""
    last_lines: tuple[str, ...] = ()
    phase: str = FIRST_PHASE
    native: bool = True
    evicted: str | None = None
    started: float | None = None
    """By its node's clock."""


@dataclass(frozen=True)
class Failure:
    """What ended the attempt."""

    rank: int
    what: str
    exit_code: int | None = None
    stalled: bool = False
    timed_out: bool = False
    rebooted: bool = False
    unreachable: bool = False


class Cause(NamedTuple):
    log: RankLogSummary
    signature: Signature
    quote: tuple[str, ...] = ()


def first_cause(
    failure: Failure,
    logs: Sequence[RankLogSummary],
    facts: Mapping[str, Facts],
    rendezvous_port: int | None,
    *,
    kept_cache: bool,
) -> Cause:
    """`logs` begins with the rank that was seen to fail."""
    first = logs[0]
    # The guard's own record outranks any log, since a rank that it stops only reports the consequences.
    if evicted := next((log for log in logs if log.evicted), None):
        cause = "" if evicted is first else f"the memory guard stopped a rank ({evicted.evicted})"
        return Cause(evicted, fatal(GUARD, "", cause, AFTER_A_GUARD_STOP))
    if failure.rebooted:
        return Cause(first, REBOOT)
    if re.search(common.DISK_FULL.pattern, failure.what):  # the rank could not even be given a log
        return Cause(first, common.DISK_FULL)
    found = Cause(first, TOO_SLOW) if failure.timed_out else _in_the_logs(failure, logs, facts, kept_cache)
    have_met = any(log.phase not in BEFORE_THEY_MEET for log in logs)
    waited_in_vain = found.signature in (STALL, TOO_SLOW) and not have_met
    if rendezvous_port and (waited_in_vain or found.signature.name in NEVER_MET):
        return _behind_a_firewall(found, logs, facts, rendezvous_port)
    if found.signature.name in (common.KILLED.name, NO_CAUSE.name, PEER_GONE.name):
        return _in_the_kernels_log(found, logs, facts)
    return found


def _in_the_logs(
    failure: Failure, logs: Sequence[RankLogSummary], facts: Mapping[str, Facts], kept_cache: bool
) -> Cause:
    first = logs[0]
    known = [
        Cause(log, _in_view_of(match, log, facts.get(log.node)), match.quote)
        for log in logs
        for match in log.matches
    ]
    if specific := [cause for cause in known if cause.signature.cure is not Cure.RETRY]:
        return min(specific, key=lambda cause: cause.signature.cure is not None)
    if killed := [cause for cause in known if cause.signature.name == common.KILLED.name]:
        return killed[0]
    raised = [(log, error) for log in logs for error in log.errors if not error.is_echo]
    # SGLang ends itself with SIGKILL after an exception.
    if failure.exit_code in KILLED and not (raised and raised[0][0] is first):
        return Cause(first, SILENT_DEATH)
    if raised:
        return _unknown_error(*raised[0], stalled=failure.stalled, kept_cache=kept_cache)
    if own := [cause for cause in known if cause.log is first or first.errors or failure.stalled]:
        return own[0]
    for log in logs:
        if log.errors and log.errors[0].reports_a_child:
            return _child_ended(log)
    if failure.stalled:
        return Cause(first, STALL)
    return Cause(first, PEER_GONE, tuple(first.errors[0].quote)) if first.errors else Cause(first, NO_CAUSE)


def _child_ended(log: RankLogSummary) -> Cause:
    for error in log.errors:
        if error.reports_a_child and (crash := re.search(rf": -({'|'.join(CRASHES)})\b", error.headline)):
            cause = f"one of its processes crashed with {CRASHES[crash[1]]}"
            return Cause(log, race("crashed", "", cause, once=True), tuple(error.quote))
    return Cause(log, SILENT_CHILD, tuple(log.errors[0].quote))


def _unknown_error(log: RankLogSummary, error: LoggedError, *, stalled: bool, kept_cache: bool) -> Cause:
    quote = tuple(error.quote)
    reads_cache = any(file.endswith(reader.text) for file in error.files for reader in common.CACHE_READERS)
    if kept_cache and (reads_cache or KEPT_KERNEL.search(error.headline)):
        return Cause(log, DAMAGED_CACHE, quote)
    said = error.summary if len(error.summary) <= MAX_CAUSE else f"{error.summary[:MAX_CAUSE]}..."
    # A rank that is still there may have caught it.
    return Cause(log, dataclasses.replace(STALL if stalled else NO_CAUSE, cause=said), quote)


def _behind_a_firewall(
    found: Cause, logs: Sequence[RankLogSummary], facts: Mapping[str, Facts], port: int
) -> Cause:
    """Blame a firewall if one may be at fault. Only packets that it dropped in this attempt rule a retry out."""
    suspects = []
    for log in (log for log in logs if log.node in facts):
        own = facts[log.node]
        if own.system and (suspicion := firewall.suspect(own, port, int(log.started or 0))):
            times = [one.time or 0 for one in own.system.kernel_log.blocked if one.port == port]
            is_certain = log.started is not None and max(times, default=0) >= int(log.started)
            cure = None if is_certain else found.signature.cure
            suspects.append(
                Cause(log, Signature("firewall", "", suspicion[0], cure, suspicion[1], once=True))
            )
    return min(suspects, key=lambda one: (one.signature.cure is not None, one.log.rank), default=found)


def _in_the_kernels_log(found: Cause, logs: Sequence[RankLogSummary], facts: Mapping[str, Facts]) -> Cause:
    for log in (found.log, *logs):
        system = facts[log.node].system if log.node in facts else None
        for incident in system.kernel_log.incidents if system and log.started else ():
            # The journal has whole seconds.
            if incident.kind == "oom-kill" and (incident.time or 0) >= int(log.started or 0):
                cause = f"the kernel ran out of memory and killed a process ({incident.line})"
                quote = found.quote if log is found.log else ()
                return Cause(log, dataclasses.replace(common.KILLED, cause=cause), quote)
    return found


def _in_view_of(match: Match, log: RankLogSummary, facts: Facts | None) -> Signature:
    """Some lines have several causes, of which a retry cures only one, or hold the figure to use."""
    signature, line = match.signature, match.line
    if signature.name == "context-too-long" and (fits := re.search(r"maximum model length is (\d+)", line)):
        advice = f"put `--max-model-len {fits[1]}` or less in `args`, or give the KV cache more: {common.MORE_FOR_KV}"
        return dataclasses.replace(signature, advice=advice)
    if signature.name == "rail-timeout" and _on_different_subnets(line, facts):
        advice = (
            "check `hcas` and the cables; three or four Sparks with no switch also need NCCL 2.30.7 or later"
        )
        return fatal(signature.name, "", "a rail has no cable to the peer that it tried", advice)
    if signature.name != "register" or facts is None:
        return signature
    if has_kho(facts):
        cause = f"kernel {facts.kernel} cannot register RDMA memory without kho=off"
        return fatal(
            signature.name, "", cause, "boot with kho=off (package nvidia-spark-grub-kho), or kernel 6.17"
        )
    if log.native and facts.memlock is not None and facts.memlock < GIB:
        advice = f"raise the memlock limit, which is {facts.memlock // MIB} MiB (package nvidia-spark-limits)"
        return dataclasses.replace(signature, once=True, advice=advice)
    return signature


def _on_different_subnets(line: str, facts: Facts | None) -> bool:
    match = re.search(r"local GID ::ffff:([\d.]+\d), remote GID ::ffff:([\d.]+\d)", line)
    if not match:
        return False
    own = [address for interface in (facts and facts.interfaces) or () for address in interface.addresses]
    local = next((address for address in own if address.startswith(f"{match[1]}/")), f"{match[1]}/24")
    try:
        return ipaddress.ip_address(match[2]) not in ipaddress.ip_interface(local).network
    except ValueError:
        return False
