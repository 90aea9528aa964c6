"""Why a start failed, from every rank's log, and whether another attempt can help."""

import dataclasses
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from sparkctl.engines.signatures import READ_THE_LOGS, Cure, Signature
from sparkctl.policy.causes import BEFORE_THEY_MEET, STALL, Cause, Failure, RankLogSummary, first_cause
from sparkctl.wire.facts import Facts

# Real races do print the same line twice, and cost seconds. A stall costs minutes.
SAME_RACE_LIMIT = 3
SAME_STALL_LIMIT = 2
MAX_QUOTED_LINE = 1000


@dataclass(frozen=True)
class Attempts:
    """The attempt that has just failed, and those of the same launch before it."""

    signatures: Sequence[str] = ()
    """Of the earlier ones."""
    fingerprints: Sequence[str] = ()
    kept_cache: bool = False
    """This one started with kernels from an earlier start."""
    rendezvous_port: int | None = None


@dataclass(frozen=True)
class Diagnosis:
    signature: Signature
    log: RankLogSummary
    summary: str
    cure: Cure | None
    advice: str
    quote: tuple[str, ...]
    """The lines that show the cause. With none, the log's last lines are shown."""
    fingerprint: str

    def report(self) -> str:
        lines = self.quote or self.log.last_lines
        quoted = "".join(f"\n  | {line[:MAX_QUOTED_LINE]}" for line in lines)
        which = "from the log" if self.quote else "last lines"
        heading = f"\n  {which} of rank {self.log.rank} on {self.log.node}:" if quoted else ""
        return f"{self.summary}{heading}{quoted}\n  next: {self.advice}"


def diagnose(
    failure: Failure, logs: Sequence[RankLogSummary], facts: Mapping[str, Facts], attempts: Attempts
) -> Diagnosis:
    first = next(log for log in logs if log.rank == failure.rank)
    ordered = [first, *(log for log in logs if log is not first)]
    cause = first_cause(failure, ordered, facts, attempts.rendezvous_port, kept_cache=attempts.kept_cache)
    log, signature = cause.log, cause.signature
    # For a stall, where every rank stood. In a race it is chance which rank is seen to end first.
    where = [one.phase for one in logs] if failure.stalled else [first.phase]
    fingerprint = " / ".join([signature.name, *where])
    summary = f"rank {first.rank} on {first.node} {failure.what}"
    if signature.cause:
        place = "" if log is first else f" on {log.node} (rank {log.rank})"
        summary += f": {signature.cause}{place}"
    if signature.cure is Cure.RETRY and not signature.once:
        times = [*attempts.fingerprints, fingerprint].count(fingerprint)
        if times >= (SAME_STALL_LIMIT if failure.stalled else SAME_RACE_LIMIT):
            signature = _no_race(cause, logs, attempts)
            summary += f"; it has failed in this way {times} times, so it is not a passing fault"
    cure = None if signature.once and signature.name in attempts.signatures else signature.cure
    return Diagnosis(signature, log, summary, cure, signature.advice, cause.quote, fingerprint)


def _no_race(cause: Cause, logs: Sequence[RankLogSummary], attempts: Attempts) -> Signature:
    signature = cause.signature
    may_be_apart = len(logs) > 1 and all(log.phase in BEFORE_THEY_MEET for log in logs)
    if signature.name == STALL.name and not may_be_apart:
        advice = (
            "`sparkctl logs` shows how far each rank got; if that step is only slow, raise `timeouts.stall`"
        )
        return dataclasses.replace(
            signature, cure=Cure.KERNELS if attempts.kept_cache else None, advice=advice
        )
    lasting = (
        "look for a lasting fault between the nodes, such as a firewall, with `sparkctl preflight`; "
        "`NCCL_DEBUG: INFO` in `env` makes NCCL say more"
    )
    return dataclasses.replace(
        signature, cure=None, advice=lasting if signature.advice == READ_THE_LOGS else signature.advice
    )
