"""Seeded faults around the plugs, in virtual time: `python -m tests.campaign.power FIRST_SEED SEEDS`."""

import collections
import contextvars
import itertools
import math
import random
import sys
import tempfile
from pathlib import Path
from unittest import mock

from tests.control.owner import Cluster
from tests.control.room import Room
from tests.support.profiles import small

AFTER, OFF_FOR, LIMIT = 60, 20, 2
POWER = {"after": f"{AFTER}s", "off_for": f"{OFF_FOR}s", "limit": LIMIT}
FAULTS = (
    *("freeze", "freeze", "freeze", "stall", "no_network", "no_link", "no_sshd", "partition"),
    *("dead_plug", "swapped_addresses", "swapped_settings", "daemon_dies_in_mid_cycle"),
)
STRIKES = 6


class Episode:
    """Each method of a fault begins it, and gives what ends it, if anything does."""

    def __init__(self, room, dice):
        self.room, self.owner, self.dice = room, room.owner, dice
        self.diary, self.in_force, self.partitions = [], {}, []

    def play(self):
        owner, dice = self.owner, self.dice
        for _ in range(STRIKES):
            kind, name = dice.choice(FAULTS), dice.choice(owner.sparks).name
            if kind not in self.in_force:
                self.diary.append(f"{owner.now:.0f} {kind} {name}")
                if end := getattr(self, kind)(name):
                    self.in_force[kind] = end
                    self._later(dice.choice([20, 70, 150, 300]), self._heal, kind)
            owner.wait(dice.choice([1, 30, 90, 200]))
        owner.wait_for(lambda: not self.in_force)
        owner.wait(4 * AFTER + 90)
        self.room.on_request = lambda *_: None
        owner.wait_for(lambda: not self.in_force)
        # The owner comes home, and sees to what no rule allowed sparkctl to cut.
        for spark in (spark for spark in owner.sparks if spark.is_frozen):
            self.diary.append(f"{owner.now:.0f} the owner resets {spark.name}")
            self._thaw(spark.name)
        owner.wait(3 * AFTER)

    def _later(self, seconds, work, *arguments):
        self.owner.loop.call_later(seconds, work, *arguments, context=contextvars.Context())

    def _heal(self, kind):
        self.diary.append(f"{self.owner.now:.0f} end of {kind}")
        self.in_force.pop(kind)()

    def _start_daemon(self):
        if not self.owner.runs_on or self.room.state(self.owner.runs_on) == "alive":
            self.owner.start_daemon()

    def _thaw(self, name):
        self.owner[name].thaw()
        self._start_daemon()

    def _in_set(self, names, name):
        names.add(name)
        self.room.rewire()
        return lambda: names.discard(name) or self.room.rewire()

    def _other_than(self, name):
        return self.dice.choice([spark.name for spark in self.owner.sparks if spark.name != name])

    def freeze(self, name):
        if self.room.state(self.owner[name]) == "alive":
            self.room.freeze(name)

    def stall(self, name):
        self.freeze(name)
        return lambda: self._thaw(name)

    def no_network(self, name):
        return self._in_set(self.room.no_network, name)

    def no_link(self, name):
        return self._in_set(self.room.no_link, name)

    def no_sshd(self, name):
        spark = self.owner[name]
        return spark is not self.owner.runs_on and (spark.stop_sshd() or (lambda: spark.network.mend("ssh")))

    def partition(self, name):
        self.partitions.append(span := [{name, self._other_than(name)}, self.owner.now, math.inf])
        end = self._in_set(self.room.parted, frozenset(span[0]))
        return lambda: span.__setitem__(2, self.owner.now) or end()

    def dead_plug(self, name):
        return self._in_set(self.room.dead_plugs, name)

    def swapped_addresses(self, name):
        before, other = self.room.addresses, self._other_than(name)
        self.room.addresses = before | {f"plug-{name}": other, f"plug-{other}": name}
        return lambda: setattr(self.room, "addresses", before)

    def swapped_settings(self, name):
        other = self._other_than(name)
        self.room.configure({name: other, other: name})
        return self.room.configure

    def daemon_dies_in_mid_cycle(self, _):
        def die():
            self.diary.append(f"{self.owner.now:.0f} the daemon is killed")
            self.owner.kill_daemon()

        def at_the_order(_, request):
            if any(word in request.target for word in ("off", "on=false", "TimedPower1", "Power1%200")):
                self.room.on_request, kind = (lambda *_: None), f"no daemon since {self.owner.now:.0f}"
                self.in_force[kind] = self._start_daemon
                self._later(moment := self.dice.choice([0, 3, OFF_FOR + 5]), die)
                self._later(moment + self.dice.choice([2, 45, 200]), self._heal, kind)

        self.room.on_request = at_the_order

    def breaches(self):
        room = self.room
        for cut in (cut for cut in room.cuts if cut.was == "alive" and cut.was_heard):
            yield f"{cut.node} was cut while another node could see that it lived"
        for pair, began, ended in self.partitions:
            if pair <= {cut.node for cut in room.cuts if began <= cut.time <= ended and cut.was == "alive"}:
                yield f"both of {sorted(pair)} were cut"
        for name, count in collections.Counter(cut.node for cut in room.cuts).items():
            if count > LIMIT:
                yield f"{name} was cut {count} times"
        for one, other in itertools.pairwise(room.cuts):
            if other.time - one.time < OFF_FOR:
                yield f"{one.node} and {other.node} were off at once"
        for spark in self.owner.sparks:
            if not room.plugs[spark.name].outlet.is_on or room.state(spark) != "alive":
                yield f"{spark.name} is left {room.state(spark)}"


def play(seed, folder):
    """Gives the cuts, the breaches and the diary."""
    dice = random.Random(seed)
    nodes, has_witness = dice.choice([2, 2, 3, 4]), dice.random() < 0.5
    kinds = [
        dice.choice(["shelly", "tasmota"]),
        *dice.choices(["shelly-gen1", "tasmota-old", "home-assistant"], k=3),
    ]
    where = (
        {"daemon_on": "spark-a", "witness": {"node": "spark-b", "url_file": "./inbox.url"}}
        if has_witness
        else {}
    )
    with (
        mock.patch("sparkctl.cluster.file_stamps.SETTLES_AFTER", 0),
        Cluster(folder, nodes, seed) as cluster,
        Room(cluster.owner(), kinds, power=POWER, **where) as room,
    ):
        room.prove()
        room.owner.profile("llm", llm=small("vllm", nodes=["spark-b"], recovery={"limit": 20}))
        room.owner.run("up", "llm")
        (episode := Episode(room, dice)).play()
        diary = sorted([*episode.diary, *(f"{cut.time:.0f} {cut}" for cut in room.cuts)])
        return room.cuts, list(episode.breaches()), diary


def main(first, seeds):
    counts = collections.Counter()
    for seed in range(first, first + seeds):
        with tempfile.TemporaryDirectory() as folder:
            cuts, breaches, diary = play(seed, Path(folder))
        counts.update(f"cuts by the {cut.by} of a node that was {cut.was}" for cut in cuts)
        counts.update(seeds=1, breaches=len(breaches))
        print(
            f"seed {seed}: {len(cuts)} cut(s)",
            *(breaches + diary if breaches else ()),
            sep="\n  ",
            flush=True,
        )
    print(dict(counts))
    return bool(counts["breaches"])


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
