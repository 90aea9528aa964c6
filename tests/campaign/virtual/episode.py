"""Plays one seed's rounds on a fresh cluster, and has each judged."""

import collections
import contextlib
import itertools
import logging
import math
import shutil
import traceback
from unittest import mock

from tests.campaign.virtual import judge, model, script
from tests.campaign.virtual.faults import Faults
from tests.campaign.virtual.judge import Breach, Look
from tests.campaign.virtual.model import OK, Deed, Layer, Wish
from tests.campaign.virtual.script import Command
from tests.campaign.virtual.truth import DEADLY, OUTAGES, Truth
from tests.campaign.virtual.world import BROKEN, ITEM, LOAD, NODES, PARTS, WINDOW
from tests.control.owner import Cluster

ROUNDS = 12
RESTS_WITHIN = 200
# The way back from a fallback takes longer each time.
RETURNS_AFTER = 60


class Episode(logging.Handler):
    """Its diary has each fault, command and event, in the order in which they happened."""

    def __init__(self, cluster):
        super().__init__()
        self.cluster, self.owner, self.diary = cluster, cluster.owner(), []
        shutil.rmtree(self.owner.home / "profiles")
        (self.owner.home / "profiles").mkdir()
        self.truth, self.counts, self.began = Truth(cluster.sparks), collections.Counter(), self.owner.now
        self.faults = Faults(self.owner, self.truth, self.say, self._note_files)
        self.wishes, self.releases, self.numbers = [Wish()], {}, {}
        self.calls, self.looks, self.events = {}, [], []
        self.fallbacks, self.given_up = 0, set()
        for spark in cluster.sparks:
            spark.load_seconds, spark.program_seconds = LOAD, ITEM

    def say(self, text):
        self.diary.append(f"{self.owner.now - self.began:9.3f} {text}")

    def emit(self, record):
        self.events.append((self.owner.now, text := record.getMessage()))
        self.say(f"    {text}")
        self.fallbacks += text.startswith("operation: fall back")
        if (kind := text.partition(":")[0]) in ("recovered", "rolling-back", "fallback"):
            self.counts[f"events `{kind}`"] += 1

    def play(self, this):
        """Gives the round's breaches."""
        owner, faults = self.owner, self.faults
        self.since, self.calls, self.looks, self.events = owner.now, {}, [], []
        self.truth.forget_before(owner.now - 2 * WINDOW)
        self.truth.given_up = self.given_up
        self.patient = this.patient and self.fallbacks < 2
        self.counts["rounds"] += 1
        self.say(f"ROUND {self.counts['rounds']} from {' or '.join(map(str, self.wishes))}")
        for position, (pause, move) in enumerate(this.moves):
            owner.wait(pause)
            if isinstance(move, Command):
                self._give(move)
            else:
                faults.strike(move)
            if position % 30 == 9 and owner.daemon:
                self._look()
        while faults.are_passing():
            owner.wait(0.5)
        problem, outlook = self._settle()
        if faults.in_force and not problem:
            self.counts["rests around a standing fault"] += 1
            for key in list(faults.in_force):
                faults.heal(key)
            problem, outlook = self._settle()
        return list(dict.fromkeys([*self._breaches(outlook), *filter(None, [problem])]))

    def _give(self, command):
        deed = Deed(command, self.owner.now, [self.faults.files])
        verb, name = command[:2]
        route, body = verb, {"queue": True} if command.queue else {}
        if verb in ("up", "add"):
            route, body["profile"] = "up", name
            body |= {"add": True} if verb == "add" else {}
            body |= {"until_idle" if command.until_idle else "for": command.lease} if command.lease else {}
        elif verb == "run":
            deed.items = tuple(f"item-{self.counts['commands']}-{number}" for number in range(3))
            body |= {"profile": name, "command": ["render", "${item}"], "lines": deed.items}
        elif verb == "rollback" and name:
            if name not in self.numbers:
                return
            body["release"], deed.release = self.numbers[name]
        elif verb == "cancel":
            running = [one for one in self.calls if one.ended == math.inf and one.command.verb != "cancel"]
            if not running:
                return
            if running[-1].operation or (number := _accepted(self.calls[running[-1]])):
                running, body = running[-1:], {"id": running[-1].operation or number}
            deed.cancels = running[0] if len(running) == 1 else None
            for one in running:
                one.cancelled = True
        elif verb == "down-all":
            route, body["all"] = "down", True
        elif name:
            body["workload"] = name
        self.say(f"$ {command}")
        self.counts["commands"] += 1
        self._send(deed, route, **body)

    def _send(self, deed, route, **body):
        call = self.calls[deed] = self.owner.begin(route, **body)
        call.task.add_done_callback(lambda _: self._hear(deed))

    def _hear(self, deed):
        call = self.calls[deed]
        self.say(f"{deed} exits {call.exit} {call.error or ''}")
        deed.operation = deed.operation or _accepted(call)
        if call.exit is None:
            return
        deed.ended, deed.exit, deed.error = self.owner.now, call.exit, call.error or ""
        self.counts[f"exit {call.exit}"] += 1
        deed.found_base_away = bool(
            self.truth.struck((*OUTAGES, "memory-pressure"), PARTS["embed"].nodes, deed.began, deed.ended)
        )
        # With its disk full, a daemon answers at once, and goes on with what it has stored when it can.
        if call.exit == model.FAILED and self.truth.struck(("full-store",), (), deed.ended, deed.ended):
            deed.ended, deed.exit, deed.error = math.inf, None, ""
        name = deed.command.name
        if (
            (deed.command.verb, deed.exit, len(deed.files)) == ("up", OK, 1)
            and (number := _release_in(call))
            and call["profile"] == name
        ):
            self.numbers[name] = (number, Layer(name, deed.files[0].parts(name)))

    def _note_files(self, files):
        for deed in (deed for deed in self.calls if deed.ended == math.inf):
            deed.files.append(files)

    def _look(self):
        began, call = self.owner.now, self.owner.begin("status")

        def note(_):
            if call.result:
                self.looks.append(Look(began, self.owner.now, call.result))

        call.task.add_done_callback(note)
        return call

    def _settle(self):
        """Waits until the cluster is at one of the wishes. Gives the breach if it never is, and the outlook."""
        owner, calm, patience = self.owner, self.owner.now, RESTS_WITHIN
        with owner.loop.waiting():
            for deed, call in list(self.calls.items()):
                owner.finish(call, None)
                # The owner asks how an operation ended whose daemon died.
                if deed.exit is None and deed.operation:
                    self._send(deed, "wait", id=deed.operation)
                    owner.finish(self.calls[deed], None)
            while True:
                owner.wait(1.5 + (owner.now - calm) / 3)
                status = owner.finish(self._look(), None).result
                self.truth.catch_up()
                announced = "\n".join(text for _, text in self.events if text.startswith("operation: "))
                outlook = model.explore(
                    self.wishes, self.calls, self.releases, announced, self.truth, self.since, owner.now
                )
                problems = {wish: self._unrest(wish, status, outlook) for wish in outlook.ends}
                if at_rest := [wish for wish, problem in problems.items() if not problem]:
                    break
                if status and status["fallback"]:
                    patience = RESTS_WITHIN + RETURNS_AFTER * 2**self.fallbacks
                if owner.now > calm + patience:
                    for wish, problem in problems.items():
                        self.say(f"not at {wish}: {problem}")
                    return min(problems.values(), key=lambda one: one.rule == "layers"), outlook
        if not self.faults.in_force:
            serving = {run.group for run in self.truth.alive()}
            may_stay = {
                group
                for wish in at_rest
                for one in (wish.active, wish.base, *wish.added)
                for group in one.groups
            }
            self.given_up = {group for group in may_stay - serving if self._may_be_given_up(group, outlook)}
            self.wishes, self.releases = at_rest, outlook.releases
        return None, outlook

    def _unrest(self, wish, status, outlook):
        if not status or status["operation"]:
            return Breach(
                "budget", f"an operation never ends: {status['operations']}" if status else "status fails"
            )
        if wish.replaced and self.patient and not self.faults.in_force:
            return Breach("put-back", f"the fallback serves, though nothing keeps {wish.active} away")
        return judge.unrest(
            self.truth, wish, status, lambda group: self._may_be_given_up(group, outlook), self.owner.now
        )

    def _may_be_given_up(self, group, outlook):
        truth, now = self.truth, self.owner.now
        runs = [run for run in truth.runs if run.group == group and run.gone >= self.since]
        if group.part == BROKEN or (
            group in self.truth.given_up and not any(run.ready + 1 < run.ended for run in runs)
        ):
            return True
        if PARTS[group.part].is_burst and any(one.evicted for run in runs for one in run.programs):
            return True
        # A command whose launch fails leaves it so, and says so.
        for step in (
            step for step in outlook.steps if step.deed and step.deed.exit != OK and group in step.starts
        ):
            if truth.struck((*DEADLY, *OUTAGES, "missing-secret"), group.nodes, step.began, step.ended):
                return True
        return truth.may_be_spent(group, self.since, now) < math.inf

    def _breaches(self, outlook):
        truth, since = self.truth, self.since
        for bug in self.cluster.bugs:
            self.say("".join(traceback.format_exception(bug)) if isinstance(bug, BaseException) else bug)
            yield Breach("crash-only", f"the daemon met {bug!r}")
        self.cluster.bugs.clear()
        yield from judge.never_two(truth, since)
        yield from judge.no_harm(truth, outlook, since)
        yield from judge.only_what_was_asked_for(truth, outlook, since)
        yield from judge.services_kept(truth, outlook, since)
        yield from judge.budget_kept(truth, outlook, since)
        yield from judge.true_answers(truth, outlook, self.calls)
        yield from judge.true_events(truth, self.events, since)
        self.counts["looks at status"] += len(self.looks)
        for look in self.looks:
            yield from judge.no_lie(truth, look)


def _release_in(call):
    """A queued command may have changed the profile again by the time of the answer."""
    is_alone = call.result and not call.result["operations"]
    return is_alone and call["release"]


def _accepted(call):
    return next((message["accepted"] for message in call.messages if "accepted" in message), None)


@contextlib.contextmanager
def _listening(handler):
    log = logging.getLogger("sparkctl")
    level, propagates = log.level, log.propagate
    log.setLevel(logging.INFO)
    log.propagate = False
    log.addHandler(handler)
    try:
        yield
    finally:
        log.removeHandler(handler)
        log.setLevel(level)
        log.propagate = propagates


@contextlib.contextmanager
def on_a_fresh_cluster(seed, folder):
    # How long ago a file was edited is the one thing that the daemon asks of the real clock.
    no_real_time = mock.patch("sparkctl.cluster.file_stamps.SETTLES_AFTER", 0)
    with no_real_time, Cluster(folder, len(NODES), seed) as cluster, _listening(episode := Episode(cluster)):
        yield episode


def play(seed, folder, rounds=ROUNDS, only=()):
    """Plays up to the first round with a breach. Gives the episode, and that round's breaches."""
    with on_a_fresh_cluster(seed, folder) as episode:
        for this in itertools.islice(script.seeded(seed, only), rounds):
            if breaches := episode.play(this):
                return episode, breaches
    return episode, []
