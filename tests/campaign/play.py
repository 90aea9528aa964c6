"""Plays one round: a command, its faults, and the owner's answer to a lost database."""

import math
import time

from tests.campaign.judge import POWER, Blow
from tests.campaign.script import Command

LASTING = ("crash", "unplug", "freeze", "full-disk", "full-store")


class Play:
    def __init__(self, campaign, this):
        self.campaign, self.round, self.say = campaign, this, campaign.say
        self.commands, self.rivals, self.results = [], [], []
        self.in_force = {}
        self.lost_database = False
        self.take_over = self.adopted = None

    def play(self):
        this, controller = self.round, self.campaign.controller
        if this.paused:
            controller.ask("pause")
        if this.command:
            self.commands.append(controller.start(this.command))
            self.commands[0].await_lines(this.after_lines)
        for fault in this.faults:
            self._wait(fault.pause)
            self._strike(fault)
        self._wait(this.linger if self.in_force else 0)
        for key in list(self.in_force):
            self._heal(key)
        self.results += map(self._finish, self.commands)
        for command, code in map(self._finish, self.rivals):
            if code == 0:
                self.campaign.breach(f"rival: a second controller's `{command}` was obeyed")
        if self.lost_database:
            self._adopt(self.campaign.goal.profile)
        if self.take_over:
            self.campaign.change_controller()
            self._adopt(self.take_over.profile)
        if this.paused or self.lost_database or self.take_over:
            self.campaign.controller.ask("resume")

    def must_arrive(self):
        """A switch that had begun to act gets there, however often its daemon is killed."""
        command = self.round.command
        if not command or command.verb not in ("up", "rollback") or command.profile == "broken":
            return False
        began = any("stopping, because" in line or ": starting" in line for line in self.commands[0].lines)
        return began and all(fault.kind in ("kill-daemon", "full-store") for fault in self.round.faults)

    def _wait(self, seconds):
        end = time.monotonic() + seconds
        for key, (until, _) in sorted(self.in_force.items(), key=lambda item: item[1]):
            if until <= end:
                time.sleep(max(0, until - time.monotonic()))
                self._heal(key)
        time.sleep(max(0, end - time.monotonic()))

    def _await_ready(self):
        deadline = time.monotonic() + self.campaign.patience
        while time.monotonic() < deadline and self.campaign.controller.look().status.get("state") != "ready":
            time.sleep(0.1)

    def _strike(self, fault):
        if fault.detail == "when ready":
            self._await_ready()
        on_a_node = fault.kind in (*POWER, "kill-rank", "hang-rank", "unplug", "freeze", "full-disk")
        key, began = (fault.kind, fault.node if on_a_node else None), time.time()
        if key in self.in_force or ("crash", key[1]) in self.in_force:
            return
        if not (self._strike_node(fault) if on_a_node else self._strike_controller(fault)):
            return
        self.say(f"{fault.kind} {key[1] or fault.detail or ''}")
        blows = self.campaign.blows
        blows.append(Blow(*key, began, math.inf if fault.kind in LASTING else time.time()))
        if fault.kind in LASTING:
            self.in_force[key] = (time.monotonic() + (fault.lasts or math.inf), len(blows) - 1)

    def _strike_node(self, fault):
        spark = self.campaign.sim[fault.node]
        if fault.kind in ("kill-rank", "hang-rank") and not spark.running():
            return False
        spark.inject(fault.kind)
        return fault.kind != "hang-rank" or self.campaign.truth.note_hang(spark, time.time())

    def _strike_controller(self, fault):
        controller = self.campaign.controller
        if fault.kind == "kill-daemon":
            return controller.kill_daemon(patience=0 if controller.full else 1)
        if fault.kind == "lose-database":
            self.lost_database = True
            return controller.damage_database(fault.detail)
        if fault.kind == "full-store":
            controller.fill_disk(True)
        elif fault.kind == "second-command":
            self.commands.append(controller.start(fault.detail))
        elif fault.detail.verb == "up":
            self.rivals.append(self.campaign.rival.start(fault.detail))
        elif self.take_over:
            return False
        else:
            self.take_over = fault.detail
        return True

    def _heal(self, key):
        (kind, node), (_, position) = key, self.in_force.pop(key)
        if node:
            self.campaign.sim[node].fix(kind)
        else:
            self.campaign.controller.fill_disk(False)
        self.campaign.blows[position] = self.campaign.blows[position]._replace(ended=time.time())
        self.say(f"end of {kind} {node or ''}")

    def _finish(self, running):
        code, said = running.finish(), "\n    ".join(running.lines)
        self.say(f"`{running.command}` exits {code}\n    {said}")
        if code is None or "Traceback" in said or "error: unexpected" in said:
            self.campaign.breach(f"crash: `{running.command}` exits {code}: {running.lines[-1:]}")
        return running.command, code

    def _adopt(self, profile):
        """Does what the errors say, until the nodes take their orders from here."""
        controller = self.campaign.controller
        command = Command("take-over", "chat" if profile in (None, "broken", "batch") else profile)
        deadline = time.monotonic() + self.campaign.patience
        while time.monotonic() < deadline:
            running = controller.start(command)
            self.results.append(result := self._finish(running))
            if result[1] == 0:
                self.adopted = command.profile
                return
            if "move the file away" in " ".join(running.lines):
                controller.ask("daemon", "stop")
                (controller.state / "state.db").replace(controller.state / "damaged.db")
            time.sleep(0.2)
        self.campaign.breach(f"stuck: `{command}` keeps failing: {running.lines[-1:]}")
