"""What really happened, from the Sparks' own records and the list of faults. It asks the daemon nothing."""

import math
from dataclasses import dataclass

from tests.campaign.virtual.world import BROKEN, JOBS, PARTS, RECOVERIES, WINDOW, Group

POWER = ("reboot", "clean-reboot", "crash")
AWAY = ("unplug", "freeze", "crash")
DEADLY = ("kill-rank", "hang-rank", "memory-pressure", *POWER)
OUTAGES = ("unplug", "freeze", "full-disk", *POWER)
INTERRUPTIONS = ("kill-daemon", "full-store")
RENAMES = ("rename-node", "swap-nodes")
# A daemon goes by an outage until its next login, and timers fire late in a long wait.
NOTICED_WITHIN = 13.0


@dataclass
class Blow:
    """A fault that took effect."""

    kind: str
    node: str | None
    began: float
    ended: float = math.inf
    hit: tuple = ()
    """The programs that it ended or hung."""


class Run:
    """One generation of a group, or one item of a job."""

    def __init__(self, group, program):
        self.group, self.programs, self.began = group, [program], program.began

    def __str__(self):
        return f"{self.group} (generation {self.programs[0].labels.generation})"

    @property
    def ready(self):
        """When its last rank became ready."""
        is_complete = len(self.programs) == len(self.group.nodes)
        return max(one.ready for one in self.programs) if is_complete else math.inf

    @property
    def ended(self):
        """When its first rank ended."""
        return min(one.ended for one in self.programs)

    @property
    def gone(self):
        return max(one.ended for one in self.programs)

    @property
    def hung(self):
        return min(one.hung for one in self.programs)

    @property
    def serves(self):
        return self.ready < math.inf == self.ended == self.hung


class Truth:
    def __init__(self, sparks):
        self.sparks, self.blows, self.runs = sparks, [], []
        self.earlier_kinds = set()
        """Of the faults that ended a rank in earlier rounds."""
        self.given_up = set()
        """The groups that did not run when the cluster last came to rest, though their layers want them."""
        self._by_key, self._read_to = {}, [0] * len(sparks)

    def catch_up(self):
        for number, spark in enumerate(self.sparks):
            for program in spark.history[self._read_to[number] :]:
                name = program.env["PART"]
                group = Group(name, (spark.name,) if PARTS[name].copies else PARTS[name].nodes)
                key = (group, program.labels.generation, program.labels.item)
                if run := self._by_key.get(key):
                    run.programs.append(program)
                    run.began = min(run.began, program.began)
                else:
                    self.runs.append(self._by_key.setdefault(key, Run(group, program)))
            self._read_to[number] = len(spark.history)

    def forget_before(self, time):
        self.earlier_kinds |= {blow.kind for blow in self.blows if blow.hit}
        self.runs[:] = [run for run in self.runs if run.gone >= time]
        self.blows[:] = [blow for blow in self.blows if blow.ended >= time or self._hung_until(blow, time)]

    def _hung_until(self, blow, time):
        """A hang costs its recovery only when it is found, which may be a minute later."""
        hung = (run for run in self.runs if blow.kind == "hang-rank" and set(blow.hit) & set(run.programs))
        return any(run.ended >= time for run in hung)

    def alive(self):
        return [run for run in self.runs if run.gone == math.inf]

    def struck(self, kinds, nodes, first, last):
        """The faults of these kinds that were in force at some time in a span, on these nodes or on none."""
        return [
            blow
            for blow in self.blows
            if blow.kind in kinds
            and blow.began <= last
            and blow.ended >= first
            and (blow.node is None or blow.node in nodes)
        ]

    def throughout(self, kind, first, last):
        return any(blow.kind == kind and blow.began <= first and blow.ended >= last for blow in self.blows)

    def away_for(self, nodes, seconds, since):
        """When one of these nodes had first been out of reach for so long, counting outages that run together."""
        times = []
        for node in nodes:
            began, ended = -math.inf, -math.inf
            for blow in self.struck((*AWAY, *POWER), (node,), -math.inf, math.inf):
                began = blow.began if blow.began > ended + NOTICED_WITHIN else began
                ended = max(ended, blow.ended)
                if ended + NOTICED_WITHIN >= max(began + seconds, since):
                    times.append(began + seconds)
        return min(times, default=math.inf)

    def may_be_spent(self, group, since, now):
        """The earliest time at which a group's budget can have been spent. Each recovery needs a fault of its own."""
        if group.part in JOBS:
            return math.inf
        own = [run for run in self.runs if run.group == group]
        setbacks = []
        recent = self.struck((*DEADLY, *OUTAGES, *INTERRUPTIONS), group.nodes, since - WINDOW, now)
        older = [
            blow
            for blow in self.blows
            if blow.ended < since - WINDOW and self._hung_until(blow, since - WINDOW)
        ]
        for blow in (*older, *recent):
            if blow.kind in ("kill-rank", "hang-rank", "memory-pressure"):
                setbacks += [blow.began] * any(set(blow.hit) & set(run.programs) for run in own)
            elif blow.kind in POWER:
                setbacks.append(blow.began)
            # The others can only cut a start short, and a full disk cuts each one short.
            elif not any(run.ready + 3 < blow.began and run.ended > min(blow.ended, now) for run in own):
                setbacks += [blow.began] * (RECOVERIES + 1 if blow.kind == "full-disk" else 1)
        return setbacks[RECOVERIES] if len(setbacks) > RECOVERIES else math.inf

    def may_have_failed(self, group, since, now):
        """The earliest time at which a group can have been given up on, also by a command that could not start it."""
        if group.part == BROKEN or group in self.given_up:
            return since
        starts = [run for run in self.runs if run.group == group and run.ended >= since]
        cut_short = [run.began for run in starts if run.ended < run.ready + 1]
        evicted = [run.ended for run in starts if PARTS[group.part].is_burst and run.programs[0].evicted]
        return min(self.may_be_spent(group, since, now), *cut_short, *evicted, math.inf)
