"""The promises. Each function yields a sentence for every breach that the Sparks' records show."""

import math
import re
from typing import NamedTuple

from tests.campaign.profiles import PARTS, PROFILES, RECOVERIES, STALL

EXIT_SHOWS_WITHIN = 1.0
# Idle until the probe, the probe's deadline, a second probe, and as much again for a loaded machine.
HANG_SHOWS_WITHIN = 6 * STALL
# A stand-in notes that it is ready just after it begins to answer.
READY_NOTED_WITHIN = 1.0

POWER = ("reboot", "clean-reboot", "crash")
DEADLY = ("kill-rank", "hang-rank", *POWER)
OUTAGES = ("unplug", "freeze", "full-disk", *POWER)
INTERRUPTIONS = ("kill-daemon", "full-store", "lose-database", "second-command", "second-controller")
# What a reason may claim, and the faults of which one must have happened.
CLAIMS = {
    r"killed by signal 9|exited with code 137": ("kill-rank",),
    r"in a reboot": POWER,
    r"it hangs": ("hang-rank",),
    r"File too large|guard did not start|keeper of rank": ("full-disk",),
    r"stopped answering|connection|cannot connect|no answer|cannot stop": OUTAGES,
    r"interrupted|not running|is gone": (*INTERRUPTIONS, *OUTAGES),
    r"controller on|orders from another": ("lose-database", "second-controller"),
    # What is left of a group that lost a rank.
    r"exited with code|killed by signal|no progress|not ready within": (*DEADLY, *OUTAGES),
}


class Blow(NamedTuple):
    """A fault that landed."""

    kind: str
    node: str | None
    began: float
    ended: float


class Look(NamedTuple):
    began: float
    ended: float
    status: dict


def never_two(lives):
    for life in lives:
        for other in life.beside:
            mine, theirs = PARTS[life.part], PARTS[other.part]
            if mine.workload == theirs.workload or mine.exclusive or theirs.exclusive:
                yield f"overlap: {life} began beside {other}"


def no_harm(truth, blows, since, may_stop):
    """A group that was whole and ready ends only by a fault that hit it, or because a command lets it."""
    for life in truth.between(since, math.inf):
        fellows, whole = truth.fellows(life), truth.whole_since(life)
        if not whole < life.ended == min(one.ended for one in fellows) < math.inf or life.part in may_stop:
            continue
        began, nodes = min(one.began for one in fellows), {one.node for one in fellows}
        near = [blow for blow in blows if blow.node in nodes and blow.began <= life.ended]
        hit = any(blow.kind in DEADLY and blow.ended >= began for blow in near)
        # A start has deadlines, which an outage may make it miss before anyone has seen it ready.
        unseen = any(
            blow.kind in OUTAGES and blow.ended >= began - 1 and blow.began <= whole + STALL for blow in near
        )
        if not (hit or unseen or life.part == "job" or min(one.hung for one in fellows) < math.inf):
            yield f"harm: {life} was healthy, and was ended without cause"


def no_lie(truth, blows, look):
    status, first = look.status, look.began - EXIT_SHOWS_WITHIN
    lives = truth.between(first, look.ended + READY_NOTED_WITHIN)
    throughout = [life for life in lives if life.began < first and life.ended > look.ended]
    if status["state"] == "stopped" and throughout:
        yield f"lie: status said stopped while {throughout[0]} ran"
    for workload in status["workloads"]:
        name, state = workload["name"], workload["state"]
        own = [life for life in lives if PARTS[life.part].workload == name]
        if state == "stopped" and (alive := [life for life in own if life in throughout]):
            yield f"lie: status said that {name} is stopped while {alive[0]} ran"
        if state == "ready":
            serving = {life.node for life in own if _may_serve(truth, blows, life, look)}
            if missing := {rank["node"] for rank in workload["ranks"]} - serving:
                yield f"lie: status said that {name} is ready, with nothing serving on {sorted(missing)}"


def _may_serve(truth, blows, life, look):
    fellows = truth.fellows(life)
    hung = min(one.hung for one in fellows)
    # A hang is looked for afresh after each outage.
    watched_since = max([hung, *(blow.ended for blow in blows if hung <= blow.ended <= look.ended)])
    return (
        truth.whole_since(life) <= look.ended + READY_NOTED_WITHIN
        and min(one.ended for one in fellows) >= look.began - EXIT_SHOWS_WITHIN
        and watched_since + HANG_SHOWS_WITHIN >= look.began
    )


def part_of(status, workload):
    return next((p for p in PROFILES[status["profile"]] if PARTS[p].workload == workload["name"]), None)


def unsettled(truth, status, now):
    """Why the cluster is not yet at rest, with just what `status` names alive."""
    if "state" not in status:
        return status.get("error", "no status")
    if status["operation"] or any(node["state"] != "up" for node in status["nodes"]):
        return f"an operation runs ({status['operation']}), or a node is out of reach"
    alive = truth.between(now, math.inf)
    expected = set()
    for workload in status["workloads"]:
        reasons = "; ".join(workload["reasons"])
        if workload["state"] not in ("ready", "stopped") and not is_given_up(workload):
            return f"{workload['name']} is {workload['state']}: {reasons}"
        part = part_of(status, workload)
        expected |= {(part, rank["node"]) for rank in workload["ranks"] if rank["state"] == "ready"}
    if status["lease"] and status["state"] != "failed":
        return "a lease has yet to end"
    if status["state"] not in ("ready", "stopped", "failed"):
        return f"the state is {status['state']}: {status['notes']}"
    if expected != {(life.part, life.node) for life in alive if life.ended == math.inf}:
        return f"status names {sorted(expected)}, and these run: {', '.join(map(str, alive))}"
    return next((f"{life} hangs" for life in alive if life.hung < math.inf), None)


def is_given_up(workload):
    """As opposed to the moment of `failed` before a recovery."""
    final = re.compile(r"stays down|^it could not start|was refused")
    return workload["state"] == "failed" and all(map(final.search, workload["reasons"]))


def may_be_spent(truth, blows, part, since):
    """Each recovery left a generation in the record, unless a fault cut it short."""
    generations = {life.generation for life in truth.between(since, math.inf) if life.part == part}
    kinds = [blow.kind for blow in blows if blow.ended >= since]
    cut_short = sum(kind in (*OUTAGES, *INTERRUPTIONS) for kind in kinds)
    return "full-disk" in kinds or len(generations) + cut_short > RECOVERIES


def true_reason(blows, reason, since):
    recent = [blow for blow in blows if blow.ended >= since]
    claim = next((claim for claim in CLAIMS if re.search(claim, reason)), None)
    causes = [blow for blow in recent if claim and blow.kind in CLAIMS[claim]]
    # The rank that a reason names for these is the one that was hit.
    if named := re.search(r"on (spark-\w) was (killed by signal 9|lost in a reboot)", reason):
        causes = [blow for blow in causes if blow.node == named[1]]
    if not causes:
        yield f"untrue: no fault bears this out: {reason}"


def true_failure(truth, blows, part, reason, *, round_began, budget_began):
    if part != "llm-broken":
        yield from true_reason(blows, reason, round_began)
    if "is reached" in reason and not may_be_spent(truth, blows, part, budget_began):
        yield f"untrue: {part} has not had {RECOVERIES} recoveries: {reason}"


def true_setbacks(blows, log, since):
    """Every failed attempt and every recovery that a daemon logged has a fault behind it."""
    # The profile that cannot start needs none.
    for found in re.finditer(r"attempt \d of \d failed: (.*)|recovering: (.*); relaunching", log):
        if not re.search(r"no-such-flag|exited with code 2", reason := found[1] or found[2]):
            yield from true_reason(blows, reason, since)
