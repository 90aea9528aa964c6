"""The campaign's random rounds and its judge, in virtual time. Here a seed replays exactly."""

import itertools
import math
import os

import pytest

from tests.campaign import judge, script, wanted
from tests.campaign.judge import Blow, Look
from tests.campaign.profiles import PARTS, PROFILES, write_profiles
from tests.campaign.truth import History, Life
from tests.campaign.wanted import DesiredState
from tests.control.owner import Cluster

SEEDS = range(int(os.environ.get("CAMPAIGN_SEEDS", 4)))
ROUNDS = 12
# A round's pauses are written for real processes. Stretched, they reach past the daemon's deadlines.
STRETCH = 5
SETTLES_WITHIN = 120


class Campaign:
    def __init__(self, owner):
        self.owner, self.goal = owner, DesiredState(None)
        self.blows, self.looks, self.calls, self.in_force = [], [], [], {}
        write_profiles(owner)
        for spark in owner.sparks:
            spark.program_seconds = 2

    def history(self):
        def life(program, beside=()):
            labels = program.labels
            name = f"{labels.workload}-{labels.generation}"
            times = (program.ready, program.ended, program.hung)
            return Life(program.spark.name, program.env["PART"], name, program.began, beside, *times)

        programs = (program for spark in self.owner.sparks for program in spark.history)
        return History(life(program, tuple(map(life, program.beside))) for program in programs)

    def look(self):
        began, status = self.owner.now, self.owner.status() or {}
        self.looks.append(Look(began, self.owner.now, status))
        return status

    def begin(self, command):
        verb, profile = command
        route, body = {
            "lease": ("up", {"profile": profile, "for": 3.0}),
            "run": ("run", {"profile": profile, "command": ["render"]}),
            "up": ("up", {"profile": profile}),
            "down": ("down", {"all": False}),
        }.get(verb, (verb, {}))
        if verb == "rollback":
            releases = self.owner.ask("releases")["releases"]
            body = {"release": next((one["id"] for one in releases if one["profile"] == profile), 2**40)}
        self.calls.append((command, call := self.owner.begin(route, **body)))
        return call

    def strike(self, fault):
        owner, spark = self.owner, self.owner[fault.node]
        lasting = {
            "crash": (spark.power_off, spark.power_on),
            "unplug": (spark.unplug, spark.plug_in),
            "freeze": (spark.freeze, spark.thaw),
            "full-disk": [lambda full=full: setattr(spark, "disk_is_full", full) for full in (True, False)],
            "full-store": (owner.fill_disk, lambda: owner.fill_disk(False)),
        }
        instant = {
            "kill-daemon": owner.crash,
            "kill-rank": spark.kill,
            "hang-rank": spark.hang,
            "reboot": spark.reboot,
            "clean-reboot": lambda: spark.reboot(cleanly=True),
            "second-command": lambda: self.begin(fault.detail),
        }
        key = (fault.kind, None if fault.kind in judge.INTERRUPTIONS else fault.node)
        if key in self.in_force or ("crash", key[1]) in self.in_force:
            return
        if fault.kind in instant:
            instant[fault.kind]()
            self.blows.append(Blow(*key, owner.now, owner.now))
        elif fault.kind in lasting:
            begin, end = lasting[fault.kind]
            begin()
            self.in_force[key] = (end, owner.now)
            if fault.lasts:
                owner.loop.call_later(fault.lasts * STRETCH, self.heal, key)

    def heal(self, key):
        if key in self.in_force:
            end, began = self.in_force.pop(key)
            end()
            self.blows.append(Blow(*key, began, self.owner.now))

    def play(self, this):
        owner, began, self.looks, self.calls = self.owner, self.owner.now, [], []
        if this.command:
            call = self.begin(this.command)
            while len(call.messages) < this.after_lines and not call.task.done():
                owner.wait(0.01)
        for fault in this.faults:
            owner.wait(fault.pause * STRETCH)
            self.strike(fault)
        self.look()
        owner.wait(this.linger * STRETCH)
        for key in list(self.in_force):
            self.heal(key)
        # A command whose daemon died under it exits 1.
        codes = [owner.finish(call, None).exit for _, call in self.calls]
        results = [
            (one, wanted.FAILED if code is None else code)
            for (one, _), code in zip(self.calls, codes, strict=True)
        ]

        deadline = owner.now + SETTLES_WITHIN
        while problem := judge.unsettled(self.history(), status := self.look(), owner.now):
            assert owner.now < deadline, f"stuck: {problem}"
            owner.wait(1)
        return list(self.breaches(began, results, status))

    def breaches(self, began, results, status):
        history, blows = self.history(), self.blows
        events = [event for event in self.owner.events() if event["time"] >= began]
        yield from judge.never_two(history.lives)
        for look in (look for look in self.looks if look.status):
            yield from judge.no_lie(history, blows, look)
        log = "\n".join(f"{event['kind']}: {event['message']}" for event in events)
        yield from judge.true_setbacks(blows, log, began)

        up = {judge.part_of(status, one) for one in status["workloads"] if one["state"] != "stopped"}
        end = DesiredState(status["profile"], frozenset(PROFILES.get(status["profile"], ())) - up)
        passed, ends = wanted.possible({self.goal}, results, set(PARTS))
        if "rolling-back: " in log:
            passed, ends = wanted.also_rolled_back(passed, ends, results, set(PARTS))
        if end not in ends:
            yield f"astray: it came to rest at {end}, not at {' or '.join(sorted(map(str, ends)))}"
        yield from judge.no_harm(history, blows, began, wanted.may_stop(results, {end, *passed}))
        self.goal = end


@pytest.mark.parametrize("seed", SEEDS)
def test_random_commands_under_random_faults_break_no_promise(tmp_path, seed):
    with Cluster(tmp_path, seed=seed) as cluster:
        campaign = Campaign(cluster.owner())
        for this in itertools.islice(script.seeded(seed), ROUNDS):
            assert campaign.play(this) == [], this
        assert len(campaign.blows) > ROUNDS
        assert sum(life.ready < math.inf for life in campaign.history().lives) > 4
