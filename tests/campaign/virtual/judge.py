"""The rules. Each check yields a breach, which names its rule, for whatever the truth does not bear out."""

import math
import re
from typing import NamedTuple

from tests.campaign.virtual import model
from tests.campaign.virtual.model import OK, REFUSED, REVERTED, USAGE, clash, wanted
from tests.campaign.virtual.script import STANDING
from tests.campaign.virtual.truth import AWAY, DEADLY, INTERRUPTIONS, NOTICED_WITHIN, OUTAGES, POWER, RENAMES
from tests.campaign.virtual.world import (
    BROKEN,
    FALLBACK,
    FALLS_BACK,
    JOBS,
    NODES,
    PARTS,
    RECOVERIES,
    SERVICES,
    STALL,
    UNPROVEN,
    WINDOW,
    groups_of,
)

RULES = {
    "seen": "Say only what was seen",
    "ready": "Ready means usable",
    "cause": "Name the first cause",
    "harm": "Do no harm",
    "check-first": "Check everything before stopping anything",
    "own-nodes": "Work touches only its own nodes",
    "overlap": "Never two where one fits",
    "put-back": "What sparkctl stopped for room, it starts again",
    "crash-only": "The daemon is crash-only",
    "budget": "Everything has a deadline and a budget, and a step of the clock changes no decision",
    "pin": "A pin is kept",
    "errors": "An error names its cause",
    "layers": "Each layer has its own release, down, lease and fate",
}
EXIT_SHOWS_WITHIN = 1.0
# Idle until the probe, the probe's deadline, a second probe, and timers that fire late.
HANG_SHOWS_WITHIN = 6 * STALL
# What an event may claim, and the faults of which one must have happened.
CLAIMS = {
    r"killed by signal 9|exited with code 137": ("kill-rank", "memory-pressure"),
    r"in a reboot|^rebooted": POWER,
    r"it hangs": ("hang-rank", "freeze"),
    r"memory guard": ("memory-pressure",),
    r"^unreachable": (*AWAY, *POWER),
}
BUG = re.compile(r"unexpected|the daemon failed|Traceback")


class Breach(NamedTuple):
    rule: str
    text: str

    def __str__(self):
        return f"{self.rule} ({RULES[self.rule]}): {self.text}"


class Look(NamedTuple):
    began: float
    ended: float
    status: dict


def never_two(truth, since):
    for run in truth.runs:
        for program in (one for one in run.programs if one.began >= since):
            for other in program.beside:
                if clash(run.group.part, other.env["PART"], share_a_node=True):
                    yield Breach("overlap", f"{run} began beside {other}")


def no_harm(truth, outlook, since):
    """A group that served ends only by a fault that hit it, or by a step that has no place for it."""
    for run in truth.runs:
        group, ended = run.group, run.ended
        if not (run.ready < ended and since <= ended < math.inf) or group.part in JOBS:
            continue
        if any(set(blow.hit) & set(run.programs) for blow in truth.blows):
            continue
        # A start has deadlines, which an outage may make it miss before anyone has seen it ready.
        if truth.struck(OUTAGES, group.nodes, run.began - 1, run.ready + 3):
            continue
        steps = [s for s in outlook.steps if group in s.stops and s.began <= ended and s.ended >= run.began]
        if not steps:
            yield Breach("harm", f"{run} was healthy, and nothing that was asked for ends it")
        elif all(_lacks_its_secret(truth, step, ended) for step in steps):
            yield Breach("check-first", f"{run} was stopped for a launch whose secret was missing all along")


def _lacks_its_secret(truth, step, time):
    needs_it = any(PARTS[group.part].secret for group in step.starts)
    # The owner may always take something down, whatever would come back in its place.
    is_a_down = step.deed and step.deed.command.verb.startswith("down")
    return needs_it and not is_a_down and truth.throughout("missing-secret", step.began, time)


def only_what_was_asked_for(truth, outlook, since):
    for run in (run for run in truth.runs if run.began >= since):
        if not any(time <= run.began and run.group in wanted(wish) for wish, time in outlook.passed):
            is_edited = any(
                PARTS[group.part].workload == PARTS[run.group.part].workload
                for wish, _ in outlook.passed
                for group in wanted(wish)
            )
            yield Breach("pin" if is_edited else "layers", f"{run} was started, and nobody had asked for it")


def services_kept(truth, outlook, since):
    """A service is stopped only for an exclusive workload, and started only if sparkctl stopped it."""
    for name in SERVICES:
        node = PARTS[name].nodes[0]
        orders = next(spark for spark in truth.sparks if spark.name == node).units[PARTS[name].unit].orders
        for position, (time, run) in enumerate(orders):
            if time < since:
                continue
            if run and (position == 0 or orders[position - 1][1]):
                yield Breach("harm", f"{name} was started, though it was the owner who had stopped it")
            if not run and not any(at <= time and _is_taken(wish, node) for wish, at in outlook.passed):
                yield Breach("harm", f"{name} was stopped, and nothing wanted its node")


def _is_taken(wish, node):
    return any(PARTS[group.part].exclusive and node in group.nodes for group in wanted(wish))


def budget_kept(truth, outlook, since):
    """Of the starts that nobody asked for, no more than the limit fall in one window."""
    for group in dict.fromkeys(run.group for run in truth.runs if run.began >= since):
        asked = [
            step for step in outlook.steps if group in step.starts or (step.deed and step.deed.exit == OK)
        ]
        runs = [run for run in truth.runs if run.group == group and run.began >= since]
        # One that has not served for a moment may be one of the attempts of a single recovery.
        times = sorted(run.began for run in runs if run.ready + 1 < run.ended)
        for first, last in zip(times, times[RECOVERIES:], strict=False):
            excused = any(step.began <= last for step in asked) or truth.struck(
                ("clean-reboot", *AWAY, *INTERRUPTIONS[1:]), group.nodes, since - WINDOW, last
            )
            if last - first < WINDOW - NOTICED_WITHIN and not excused:
                yield Breach(
                    "budget", f"{group} was recovered {RECOVERIES + 1} times in {last - first:.0f} s"
                )


def no_lie(truth, look):
    status, first, last = look.status, look.began - EXIT_SHOWS_WITHIN, look.ended
    if status["profile"] == UNPROVEN and status["known_good"]:
        yield Breach("budget", f"{UNPROVEN} is called known-good before it has served for a day")
    runs = [run for run in truth.runs if run.began <= last and run.gone >= first]
    for workload in status["workloads"]:
        name, state = workload["name"], workload["state"]
        if workload["external"]:
            continue
        own = [run for run in runs if PARTS[run.group.part].workload == name]
        steady = [run for run in own if run.ready < first and min(run.ended, run.hung) > last]
        has_twin = sum(one["name"] == name for one in status["workloads"]) > 1
        if state == "stopped" and steady and not has_twin:
            yield Breach("seen", f"status said that {name} is stopped while {steady[0]} served")
        calm = [run for run in steady if not truth.struck(OUTAGES, run.group.nodes, run.began - 1, last)]
        if (
            state == "failed"
            and sum(len(run.programs) for run in calm) >= len(workload["ranks"])
            and not has_twin
        ):
            yield Breach("seen", f"status said that {name} has failed while it served: {workload['reasons']}")
        serving = sum(len(run.programs) for run in own if _may_serve(truth, run, look))
        if state == "ready" and serving < sum(rank["state"] != "stopped" for rank in workload["ranks"]):
            yield Breach("ready", f"status said that {name} is ready, and {serving} of its ranks served")


def _may_serve(truth, run, look):
    # A hang is looked for afresh after each outage, and by each daemon.
    breaks = truth.struck((*OUTAGES, *INTERRUPTIONS), run.group.nodes, run.hung, look.ended)
    watched_since = max([run.hung, *(blow.ended for blow in breaks)])
    is_up = run.ready <= look.ended and run.ended >= look.began - EXIT_SHOWS_WITHIN
    return is_up and watched_since + HANG_SHOWS_WITHIN >= look.began


def true_events(truth, events, since):
    for _, text in events:
        if re.match("rebooted|unreachable|recovering|retry|failed", text):
            for kinds in (kinds for claim, kinds in CLAIMS.items() if re.search(claim, text)):
                is_recent = any(blow.kind in kinds and blow.ended >= since - WINDOW for blow in truth.blows)
                # When a group that was given up on starts again, its last ending is named, however old.
                is_old = text.startswith("recovering") and truth.given_up and truth.earlier_kinds & set(kinds)
                if not (is_recent or is_old):
                    yield Breach("cause", f"no fault bears this out: {text}")


def true_answers(truth, outlook, deeds):
    for deed in deeds:
        verb = deed.command.verb
        if BUG.search(deed.error) and not truth.struck(("full-store",), (), deed.began, deed.ended):
            yield Breach("errors", f"{deed} answered: {deed.error}")
        if verb == "run":
            yield from _true_job(truth, deed)
        if verb == "cancel":
            yield from _cancel_was_heard(truth, outlook, deed)
        elif deed.exit == OK:
            yield from _arrived(truth, outlook, deed)
        elif deed.exit == REVERTED and (said := re.search(r"(\w+) is serving again", deed.error)):
            yield from _came_back(truth, outlook, deed, said[1])
        if (
            verb != "cancel"
            and deed.exit not in (None, OK, USAGE)
            and not _has_grounds(truth, outlook, deed, deeds)
        ):
            yield Breach("own-nodes", f"{deed} exits {deed.exit}, with nothing in its way: {deed.error}")


def _true_job(truth, deed):
    programs = [run.programs[0] for run in truth.runs if run.group.part == deed.command.name]
    ran = {item: [one for one in programs if item in one.command.split()] for item in deed.items}
    if twice := [item for item, own in ran.items() if len(own) > 1]:
        yield Breach("overlap", f"{deed} ran {twice[0]} twice")
    undone = [item for item, own in ran.items() if not any(one.exit_code == 0 for one in own)]
    if deed.exit == OK and undone:
        yield Breach("seen", f"{deed} exits 0, and {undone[0]} was never done")


def _cancel_was_heard(truth, outlook, deed):
    target = deed.cancels
    if target and target.exit == OK and deed.exit == OK:
        starts = {group for step in outlook.steps if step.deed is target for group in step.starts}
        if any(run.group in starts and deed.began + 0.1 < run.began < target.ended for run in truth.runs):
            yield Breach("budget", f"{target} went through, though it was cancelled before its launch")


def _arrived(truth, outlook, deed):
    """A command that exits 0 has left what it launched of the profile serving."""
    if deed.command.verb not in ("up", "restart", "rollback", "back", "add"):
        return
    steps = [step for step in outlook.steps if step.deed is deed]
    own = {group for wish, _ in outlook.passed for group in wish.active.groups}
    for group in sorted(own.intersection(*(step.starts for step in steps)) if steps else ()):
        runs = [run for run in truth.runs if run.group == group and run.ready <= deed.ended]
        # It cannot know what has befallen a node that is out of reach.
        unseen = truth.struck((*AWAY, *POWER, *INTERRUPTIONS), group.nodes, deed.began, deed.ended)
        if not unseen and not any(run.ended >= deed.ended - EXIT_SHOWS_WITHIN for run in runs):
            yield Breach("ready", f"{deed} exits 0, and {group} does not serve")


def _came_back(truth, outlook, deed, profile):
    """A profile that is said to serve again does so, as far as it did when the command began."""
    own = {
        group for wish, _ in outlook.passed if wish.active.profile == profile for group in wish.active.groups
    }
    for group in sorted(own):
        runs = [run for run in truth.runs if run.group == group and run.gone >= deed.began]
        was_tried = any(deed.began < run.began < deed.ended for run in runs)
        came_up = any(deed.began < run.ready <= deed.ended for run in runs)
        unseen = truth.struck((*OUTAGES, *INTERRUPTIONS), group.nodes, deed.began, deed.ended)
        had_failed = truth.may_have_failed(group, deed.began - WINDOW, deed.began) <= deed.began
        if was_tried and not (came_up or unseen or had_failed):
            yield Breach("seen", f"{deed} says that {profile} is serving again, and {group} never came up")


def _has_grounds(truth, outlook, deed, deeds):
    """Says whether anything can have kept a command from succeeding."""
    verb, name = deed.command[:2]
    first, last = deed.began - NOTICED_WITHIN, deed.ended
    if deed.cancelled or name == "broken" or truth.struck(INTERRUPTIONS, (), deed.began, last):
        return True
    if re.search(
        "no other known-good|current one already|nothing to|nothing ran before|marked bad", deed.error
    ):
        return verb not in ("up", "add", "run")
    # New names wait for the operations that use the old ones, and for room on the disk.
    if "renaming" in deed.error and not deed.command.queue:
        return bool(truth.struck(RENAMES, (), deed.began - WINDOW, last))
    groups, base = _changed_by(outlook, deed)
    if any(group.part == BROKEN for group in groups):
        return True
    needs_secret = any(
        PARTS[group.part].secret for wish, _ in outlook.passed for group in wanted(wish) | groups
    )
    if needs_secret and truth.struck(("missing-secret",), (), deed.began, last):
        return True
    nodes, base_nodes = ({node for group in some for node in group.nodes} for some in (groups, base))
    if truth.struck((*DEADLY, *OUTAGES), nodes, first, last):
        return True
    # A node of `base` that stays away never blocks, but one that goes away in the middle may.
    if any(
        blow.kind not in AWAY or (deed.exit != REFUSED and blow.began > first)
        for blow in truth.struck((*DEADLY, *OUTAGES), base_nodes, first, last)
    ):
        return True
    # An added workload has no room beside an exclusive one, however long it waits.
    is_taken = any(_is_taken(wish, node) for wish, _ in outlook.passed for node in nodes)
    if deed.exit == REFUSED and verb in ("add", "restart") and is_taken:
        return True
    if deed.exit != REFUSED or deed.command.queue:
        return False
    # What only shares its nodes with one of the daemon's own operations has to wait for it.
    if verb in ("add", "run") and re.match("`(fallback|return|rollback)` is still running", deed.error):
        unasked = [step.stops | step.starts for step in outlook.steps if not step.deed and step.began <= last]
        unasked += [wish.replaced for wish, time in outlook.passed if time <= last]
        if any(nodes.intersection(group.nodes) for groups in unasked for group in groups):
            return True
    for other in (one for one in deeds if one is not deed and one.began <= last and one.ended >= deed.began):
        theirs = {node for some in _changed_by(outlook, other) for one in some for node in one.nodes}
        if theirs & (nodes | base_nodes) or _layer_of(other.command) & _layer_of(deed.command):
            return True
    return False


def _changed_by(outlook, deed):
    """Gives the groups that a command would start or stop: those that it is about, and those of `base`."""
    verb, name = deed.command[:2]
    own, base = set(), set()
    for wish in dict.fromkeys(wish for wish, time in outlook.passed if time <= deed.ended):
        for aim in model.aims(wish, deed, outlook.releases) if verb != "cancel" else ():
            changed = wanted(wish) ^ wanted(aim)
            if verb in ("up", "rollback", "back") or (verb, name) == ("restart", None):
                changed |= set(aim.active.groups)
            changed |= {group for part in PARTS if PARTS[part].workload == name for group in groups_of(part)}
            of_base = {*wish.base.groups, *aim.base.groups} if verb == "up" else set()
            own, base = own | (changed - of_base), base | of_base
    return own, base


def _layer_of(command):
    if command.verb == "down-all":
        return {"profile", "base", "paint", "draw"}
    if command.verb == "run":
        return set()
    if command.name in ("paint", "draw"):
        return {command.name}
    return {"base"} if command.name == "embed" else {"profile", *["base"] * (command.verb == "up")}


def unrest(truth, wish, status, given_up, now):
    """Gives the reason why the cluster is not at rest at this wish, or None.

    `given_up(group)` says whether a group may have been declared failed.
    """
    active, groups = wish.active, wanted(wish)
    away = {blow.node for blow in truth.struck(AWAY, NODES, now, now)}
    if status["profile"] != active.profile:
        return Breach("layers", f"the profile is {status['profile']}, not {active}")
    if bool(status["fallback"]) != bool(wish.replaced):
        return Breach("layers", f"status shows the fallback {status['fallback']}, for {active}")
    alive = truth.alive()
    for run in alive:
        is_reachable = any(one.running and one.spark.name not in away for one in run.programs)
        if run.group not in groups and is_reachable:
            return Breach("layers", f"{run} runs, and is not wanted")
    serving = {run.group for run in alive if run.serves}
    shown = {one["name"]: one for one in status["workloads"]}
    for name in shown.keys() - {PARTS[group.part].workload for group in groups}:
        if shown[name]["state"] != "stopped" and not shown[name]["external"] and not away:
            return Breach("layers", f"{name} is not wanted, and status says {shown[name]['state']}")
    for group in sorted(groups):
        workload = shown.get(PARTS[group.part].workload, {"state": "not listed", "reasons": []})
        said = f"{workload['state']}: {'; '.join(workload['reasons'])}"
        if group in serving:
            namesakes = (part for part in PARTS.values() if part.workload == PARTS[group.part].workload)
            is_partly_out = any(away.intersection(part.nodes) for part in namesakes) or not serving >= set(
                groups_of(group.part)
            )
            if workload["state"] != "ready" and not is_partly_out:
                return Breach("seen", f"{group} serves, and status says {said}")
        elif _is_blocked(truth, group, away, now):
            continue
        elif not is_given_up(workload):
            return Breach("put-back", f"{group} is wanted and does not serve; status says {said}")
        elif not given_up(group):
            return Breach("budget", f"{group} was given up on with its budget unspent; status says {said}")
    for layer in (active, *wish.added):
        # A lease counts from ready, and its end waits until the way back passes its checks.
        way_back = layer.back_to.groups if layer.back_to else ()
        waits = not serving >= set(layer.groups) or any(
            _is_blocked(truth, one, away, now) for one in way_back
        )
        if (layer.lease_ends or math.inf) < math.inf and not waits:
            return Breach("budget", f"the lease of {layer} has not ended")
    leased = {one["profile"] for one in status["layers"] if one["kind"] == "added" and one["lease"]}
    if leased != {layer.profile for layer in wish.added if layer.lease_ends}:
        return Breach("layers", f"status shows leases on {sorted(leased)}, for {wish.added}")
    if bool(status["lease"]) != bool(active.lease_ends):
        return Breach("layers", f"status shows the lease {status['lease']}, for {active}")
    for name in SERVICES:
        node = PARTS[name].nodes[0]
        unit = next(spark for spark in truth.sparks if spark.name == node).units[PARTS[name].unit]
        if not unit.running and node not in away and not (_is_taken(wish, node) or name in wish.base.down):
            return Breach("put-back", f"{name} was stopped for room, and is not running")
    return _fallback_unrest(truth, wish, serving, now)


def _fallback_unrest(truth, wish, serving, now):
    if wish.replaced or wish.active.profile not in FALLS_BACK:
        return None
    can_start = not truth.struck(STANDING, PARTS[FALLBACK].nodes, now, now)
    for group in (group for group in wish.active.groups if group not in serving and can_start):
        if truth.struck(AWAY, group.nodes, now, now):
            return Breach("layers", f"a node of {group} stays away, and the fallback does not serve")
    return None


def _is_blocked(truth, group, away, now):
    lacks_secret = PARTS[group.part].secret and truth.throughout("missing-secret", now, now)
    return (
        away & set(group.nodes) or lacks_secret or truth.struck(("memory-pressure",), group.nodes, now, now)
    )


def is_given_up(workload):
    """As opposed to the moment of `failed` before a recovery."""
    final = re.compile(r"stays down|^it could not start|was refused")
    return workload["state"] == "failed" and any(map(final.search, workload["reasons"]))
