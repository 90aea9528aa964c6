"""Why a start failed, from every rank's log, and whether another attempt can help."""

import dataclasses
import ipaddress
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from sparkctl.engines.signatures import Cure, Signature, fatal, race
from sparkctl.units import GIB, MIB
from sparkctl.wire.facts import Facts

GUARD = "guard"
KILLED = (-9, 137)
NO_CAUSE = fatal("unknown", "", "", "read every rank's log with `sparkctl logs`")
SILENT_DEATH = race("killed", "", "", once=True)
REBOOT = race("reboot", "", "")
STALL = race("stall", "", "")
TOO_SLOW = fatal("too-slow", "", "", "raise `timeouts.start` if the logs show that it was still loading")


@dataclass(frozen=True)
class RankStory:
    rank: int
    node: str
    matches: tuple[tuple[Signature, str], ...] = ()
    last_lines: tuple[str, ...] = ()
    native: bool = True
    evicted: str | None = None


@dataclass(frozen=True)
class Failure:
    """What ended the attempt."""

    rank: int
    what: str
    exit_code: int | None = None
    stalled: bool = False
    timed_out: bool = False
    rebooted: bool = False
    out_of_sight: bool = False


@dataclass(frozen=True)
class Diagnosis:
    signature: Signature
    story: RankStory
    summary: str
    cure: Cure | None
    advice: str

    def report(self) -> str:
        quoted = "".join(f"\n  | {line}" for line in self.story.last_lines)
        heading = f"\n  last lines of rank {self.story.rank} on {self.story.node}:" if quoted else ""
        return f"{self.summary}{heading}{quoted}\n  next: {self.advice}"


def diagnose(
    failure: Failure, stories: Sequence[RankStory], facts: Mapping[str, Facts], earlier: Sequence[str] = ()
) -> Diagnosis:
    """`earlier` names the signatures that this launch has already been retried for."""
    first = next(story for story in stories if story.rank == failure.rank)
    story, signature, line = _cause(failure, first, stories, facts)
    summary = f"rank {first.rank} on {first.node} {failure.what}"
    if signature.cause:
        place = "" if story is first else f" on {story.node} (rank {story.rank})"
        summary += f": {signature.cause}{place}"
    if line and line not in story.last_lines:
        story = dataclasses.replace(story, last_lines=(line, "...", *story.last_lines))
    cure = None if signature.once and signature.name in earlier else signature.cure
    return Diagnosis(signature, story, summary, cure, signature.advice)


def _cause(
    failure: Failure, first: RankStory, stories: Sequence[RankStory], facts: Mapping[str, Facts]
) -> tuple[RankStory, Signature, str | None]:
    ordered = [first, *(story for story in stories if story is not first)]
    matches = [
        (story, _in_view_of(signature, line, story, facts.get(story.node)), line)
        for story in ordered
        for signature, line in story.matches
    ]
    # The guard's own record outranks any log, since a rank that it stops only reports the consequences.
    if evicted := next((story for story in ordered if story.evicted), None):
        cause = "" if evicted is first else f"the memory guard stopped a rank ({evicted.evicted})"
        return evicted, fatal(GUARD, "", cause, "raise `memory.reserve`, or run less beside it"), None
    if failure.rebooted:
        return first, REBOOT, None
    if failure.timed_out:
        return first, TOO_SLOW, None
    # One rank fails first and quietly, and the others then print louder network errors.
    specific = [match for match in matches if match[1].cure is not Cure.RETRY]
    if specific:
        return min(specific, key=lambda match: match[1].cure is not None)
    if own := [match for match in matches if match[0] is first or failure.stalled]:
        return own[0]
    if failure.stalled:
        return first, STALL, None
    return first, SILENT_DEATH if failure.exit_code in KILLED else NO_CAUSE, None


def _in_view_of(signature: Signature, line: str, story: RankStory, facts: Facts | None) -> Signature:
    """Some lines have several causes, of which a retry cures only one."""
    if signature.name == "rail-timeout" and _on_different_subnets(line, facts):
        return fatal(
            signature.name, "", "a rail has no cable to the peer that it tried", "check `hcas` and the cables"
        )
    if signature.name != "register" or facts is None:
        return signature
    if facts.memory and facts.memory.cma_free > facts.memory.cma_total:
        cause = f"kernel {facts.kernel} cannot register RDMA memory (CmaFree is above CmaTotal)"
        return fatal(
            signature.name, "", cause, "boot with kho=off (package nvidia-spark-grub-kho), or kernel 6.17"
        )
    if story.native and facts.memlock is not None and facts.memlock < GIB:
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
