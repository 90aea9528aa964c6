"""Runs rounds on a simulated pair, and has each one judged."""

import collections
import contextlib
import os
import queue
import threading
import time

from sparkctl.sim.cluster import SimCluster
from tests.campaign import judge, wanted
from tests.campaign.controller import Controller
from tests.campaign.play import Play
from tests.campaign.profiles import PARTS, PROFILES, write_profiles
from tests.campaign.truth import Truth
from tests.campaign.wanted import DesiredState
from tests.support.owner import Owner

LOOK_EVERY = 0.35


class Campaign:
    patience = 60
    """The seconds that the cluster gets to settle."""

    def __init__(self, folder):
        self.folder = folder
        self.blows, self.breaches = [], []
        self.counts = collections.Counter()
        self.goal, self.failures = DesiredState(None), {}
        self.lines_printed = 0
        self._budget_began = dict.fromkeys(PARTS, time.time())
        self._looks, self._over = queue.Queue(), threading.Event()
        self._last_awake = {}

    def __enter__(self):
        with contextlib.ExitStack() as stack:
            self.sim = stack.enter_context(SimCluster.start(self.folder / "sim", 2, owner_pid=os.getpid()))
            self._diary = stack.enter_context((self.folder / "diary.txt").open("w", buffering=1))
            self.truth = Truth(self.sim.sparks)
            owner = Owner(self.sim, 2)
            write_profiles(owner)
            self.controller = Controller(owner)
            self.rival = Controller(owner.another_controller(self.folder / "sim/rival"))
            watcher = threading.Thread(target=self._watch)
            for ending in (self.controller.leave, self.rival.leave, watcher.join, self._over.set):
                stack.callback(ending)
            watcher.start()
            self._ending = stack.pop_all()
        return self

    def __exit__(self, *exception):
        self._ending.close()

    def say(self, text):
        now = time.time()
        print(
            f"{time.strftime('%H:%M:%S', time.localtime(now))}.{int(now % 1 * 1000):03} {text}",
            file=self._diary,
        )

    def breach(self, text):
        self.say(f"BREACH {text}")
        if (entry := f"round {self.counts['rounds']}: {text}") not in self.breaches:
            self.breaches.append(entry)

    def change_controller(self):
        self.controller, self.rival = self.rival, self.controller

    def _watch(self):
        while not self._over.wait(LOOK_EVERY):
            self._looks.put(self.controller.look())

    def play(self, this):
        """Says whether the cluster came to rest, without which the next round would mean nothing."""
        self.counts["rounds"] += 1
        self.say(f"ROUND {self.counts['rounds']} from {self.goal}: {this.command} {this.after_lines} lines")
        began, known = time.time(), len(self.truth.lives)
        logs = {one: len(one.log()) for one in (self.controller, self.rival)}
        # A daemon that has been dead since an earlier round reports, when it starts, what befell its ranks then.
        self._last_awake |= {one: began for one in logs if one.daemon()}
        (play := Play(self, this)).play()
        self.lines_printed = len(play.commands[0].lines) if play.commands else 0
        looks, problem = self._settle()
        breaches = [*judge.never_two(self.truth.lives[known:])]
        for look in looks:
            if "state" in look.status:
                self.counts["looks"] += 1
                breaches += judge.no_lie(self.truth, self.blows, look)
            elif "unexpected" in look.status.get("error", ""):
                breaches.append(f"crash: status says {look.status['error']}")
        logged = {one: one.log()[size:] for one, size in logs.items()}
        news = "".join(logged.values())
        if "Traceback" in news:
            breaches.append(f"crash: a daemon logged {news[news.index('Traceback') :][:3000]}")
        for one, lines in logged.items():
            breaches += judge.true_setbacks(self.blows, lines, self._last_awake.get(one, began))
        if problem:
            breaches.append(f"stuck: {self.patience} s after the last fault, {problem}")
        else:
            breaches += self._judge_the_end(play, looks[-1].status, began, "rolling-back: " in news)
        for breach in breaches:
            self.breach(breach)
        return problem is None

    def _settle(self):
        calm, looks, problem = time.time(), [], "status does not answer"
        while problem and time.time() < calm + self.patience:
            looks.append(look := self._looks.get())
            if look.began >= calm:
                self.truth.catch_up()
                problem = judge.unsettled(self.truth, look.status, look.began) or self._silent(look.status)
        return looks, problem

    def _silent(self, status):
        for workload in status["workloads"]:
            if (workload["name"], workload["state"]) == ("llm", "ready"):
                try:
                    self.controller.owner.chat_at(workload["endpoint"])
                except OSError as error:
                    return f"llm is called ready and does not answer: {error}"
        return None

    def _judge_the_end(self, play, status, began, says_it_rolled_back):
        parts = {judge.part_of(status, workload): workload for workload in status["workloads"]}
        up = {part for part, workload in parts.items() if workload["state"] != "stopped"}
        end = DesiredState(status["profile"], frozenset(PROFILES.get(status["profile"], ())) - up)
        self.say(f"at rest: {end}, {status['state']}")
        self.counts[f"ended {status['state']}"] += 1
        passed, ends = self._expected(play, began, says_it_rolled_back)
        if end not in ends:
            yield f"astray: it came to rest at {end}, not at {' or '.join(sorted(map(str, ends)))}"

        may_stop = wanted.may_stop(play.results, {end, *passed})
        yield from judge.no_harm(self.truth, self.blows, began, may_stop)

        failures = {part: one["reasons"] for part, one in parts.items() if one["state"] == "failed"}
        for part, reasons in failures.items():
            since = {"round_began": began, "budget_began": self._budget_began[part]}
            for reason in set(reasons) - set(self.failures.get(part, ())):
                self.say(f"{part} has failed: {reason}")
                yield from judge.true_failure(self.truth, self.blows, part, reason, **since)
        self._budget_began |= dict.fromkeys(PARTS.keys() - end.parts, time.time())
        self.goal, self.failures = end, failures

    def _expected(self, play, began, says_it_rolled_back):
        hit = any(blow.ended >= began and blow.node for blow in self.blows)
        given_up = {"llm-broken", *(PARTS if hit else self.failures)}
        passed, ends = wanted.possible({self.goal}, play.results, given_up)
        if play.must_arrive():
            ends = {DesiredState(play.round.command.profile)}
        # The one claim that is taken from sparkctl, and only where the record bears it out.
        if says_it_rolled_back and any(
            judge.may_be_spent(self.truth, self.blows, part, self._budget_began[part])
            for goal in {self.goal, *passed}
            for part in goal.parts
        ):
            self.counts["automatic rollbacks"] += 1
            passed, ends = wanted.also_rolled_back(passed, ends, play.results, given_up)
        return passed, {DesiredState(play.adopted)} if play.adopted else ends
