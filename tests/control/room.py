"""The room that the Sparks in memory stand in: their plugs, their cables, and the witness's process.

The plugs are the simulator's, and the drivers and the witness are the real ones. Only the sockets are left out.
"""

import asyncio
import contextvars
import dataclasses
import functools
import itertools
import urllib.parse
from typing import NamedTuple
from unittest import mock

from sparkctl.node.power import web
from sparkctl.node.power.witness import Contact, Witness
from sparkctl.sim.plugs import PLUGS, SECRET, Outlet, Request
from sparkctl.wire.power import Sight, Whereabouts, WitnessReport

BOOT_SECONDS, SHUTDOWN_SECONDS = 40.0, 12.0
INBOX = "http://inbox.test/t0ken"


class Cut(NamedTuple):
    time: float
    node: str
    by: str
    was: str
    """`alive`, `frozen` or `off`."""
    was_heard: bool
    """The cutter, or a node that the daemon could ask, had a way to see that it lived."""


class Post:
    """What a witness finds on its node."""

    def __init__(self, room, spark):
        self.room, self.spark = room, spark
        self._contact, self._report, self._task = None, WitnessReport(), None

    def instruct(self, orders):
        self._contact = orders and Contact(orders, self.uptime(), self.spark.boot_id)
        if orders and (self._task is None or self._task.done()):
            self._task = self.room.loop.create_task(self._stand(), context=contextvars.Context())
        return dataclasses.replace(self._report, now=self.wall()) if orders else WitnessReport()

    def end(self):
        self._task = self._task and self._task.cancel() and None

    async def _stand(self):
        witness, pause = Witness(self, self._report), 1.0
        while pause is not None:
            await asyncio.sleep(pause)
            if self.room.state(self.spark) == "alive":
                self.room.sender = self.spark
                pause = witness.step()
                self.room.sender = None

    def uptime(self):
        return self.room.loop.time()

    def wall(self):
        return self.room.loop.true_time()

    def contact(self):
        return self._contact if self._contact and self._contact.boot_id == self.spark.boot_id else None

    def look(self, peer, patience):
        return self.room.sight(self.spark, peer)

    def save(self, report):
        if self.spark.disk_is_full:
            raise OSError("No space left on device")
        self._report = report


class Room:
    def __init__(self, owner, kinds=("shelly",), daemon_on=None, **settings):
        self.owner, self.loop, self.sparks = owner, owner.loop, owner.sparks
        self.feeds = {spark.name: spark for spark in self.sparks}
        """By the node that a plug was bought for, the Spark whose cord is in it."""
        self.plugs, self.posts = {}, {spark: Post(self, spark) for spark in self.sparks}
        for spark, kind in zip(self.sparks, itertools.cycle(kinds)):
            switch, load = (functools.partial(one, spark.name) for one in (self._switch, self._load))
            spark.room = self
            self.plugs[spark.name] = PLUGS[kind](Outlet(self.loop.time, switch, load), spark.number, SECRET)
        self.addresses = {f"plug-{name}": name for name in self.plugs}
        self.dead_plugs, self.no_link, self.no_network, self.parted = set(), set(), set(), set()
        self.stays_off, self.needs_drain, self.booted, self._boots, self._cut_at = set(), {}, {}, {}, {}
        self.cuts, self.told, self.sender = [], [], None
        self.on_request = lambda name, request: None
        self.has_meters = True
        owner.runs_on = daemon_on and owner[daemon_on]
        (owner.home / "plug.key").write_text(f"{SECRET}\n")
        (owner.home / "inbox.url").write_text(f"{INBOX}\n")
        self.settings = settings
        self.configure()

    def __enter__(self):
        self._patch = mock.patch.object(web, "send", self._send)
        self._patch.start()
        return self

    def __exit__(self, *_):
        self.owner.kill_daemon()
        for post in self.posts.values():
            post.end()
        self._patch.stop()

    def configure(self, plugs=None, **settings):
        """`plugs` says whose plug cluster.yaml gives a node, where that is not its own."""

        def setting(name):
            whole = self.plugs[name].setting(f"http://plug-{name}", "./plug.key")
            return {key: value for key, value in whole.items() if self.has_meters or key != "watts_entity"}

        given = {name: name for name in self.plugs} | (plugs or {})
        nodes = [{"name": name, "power": plug and setting(plug)} for name, plug in given.items()]
        self.owner.configure(nodes=nodes, **self.settings | settings)

    def prove(self, *names):
        for name in names or self.plugs:
            if self.owner[name] is self.owner.runs_on:
                self.owner.wait(20)
                self.owner.begin("api:power_test", node=name)
                self.owner.wait(90 + BOOT_SECONDS + 30)
                self.owner.run("wait")
            else:
                self.owner.run("power", "test", name, "--yes")
        self.owner.wait(45)
        self.cuts.clear()
        self.told.clear()

    def status(self, name):
        return next(one for one in self.owner.ask("api:power", None)["plugs"] if one["node"] == name)

    def state(self, spark):
        return "off" if "power" in spark.network.outages else "frozen" if spark.is_frozen else "alive"

    def all_is_on(self):
        return all(plug.outlet.is_on for plug in self.plugs.values())

    def freeze(self, name):
        self.owner[name].freeze()
        if self.owner[name] is self.owner.runs_on:
            self.owner.kill_daemon()

    def shut_down(self, spark):
        self._later(0.5, spark.stop_sshd)
        self._later(SHUTDOWN_SECONDS, self._lose_power, spark, True)

    def rewire(self):
        """Makes the daemon's connections follow `no_network` and `parted`."""
        own = self.owner.runs_on
        for spark in (spark for spark in self.sparks if spark is not own):
            is_out = spark.name in self.no_network or (own and self._is_cut_off(own, spark))
            (spark.network.cut if is_out else spark.network.mend)("cable")

    def part(self, one, other):
        """Nothing passes between the two on any network, though their links stay up and both reach the plugs."""
        self.parted.add(frozenset((one, other)))
        self.rewire()

    def _is_cut_off(self, one, other):
        return {one.name, other.name} in self.parted or bool({one.name, other.name} & self.no_network)

    def sight(self, looker, peer):
        if not peer.fabric:
            return Sight.NO_LINK
        spark = self.sparks[int(peer.fabric[0].rpartition(".")[2]) - 1]
        state, has_sshd = self.state(spark), "ssh" not in spark.network.outages
        if peer.others and state == "alive" and has_sshd and not self._is_cut_off(looker, spark):
            return Sight.ANSWERS
        has_lost_its_link = state == "off" or spark.name in self.no_link
        if looker.name in self.no_link or (has_lost_its_link and len(self.sparks) == 2):
            return Sight.NO_LINK
        if has_lost_its_link or {looker.name, spark.name} in self.parted:
            return Sight.SILENT
        return Sight.STALLS if state == "frozen" else Sight.ANSWERS if has_sshd else Sight.REFUSES

    def _later(self, seconds, work, *arguments):
        return self.loop.call_later(seconds, work, *arguments, context=contextvars.Context())

    def _send(self, url, headers, body=None, timeout=None):
        sender, host = self.sender or self.owner.runs_on, urllib.parse.urlsplit(url).hostname
        name = self.addresses.get(host)
        if name in self.dead_plugs or (sender and sender.name in self.no_network):
            raise web.NoAnswer("No route to host")
        if name is None:
            self.told.append((self.loop.true_time(), url, headers.get("Title"), body and body.decode()))
            return web.Reply(200)
        request = Request("GET" if body is None else "POST", web.target_of(url), headers, body or b"")
        self.on_request(name, request)
        response, outlet = self.plugs[name].answer(request), self.plugs[name].outlet
        if outlet.flips_at:
            self._later(outlet.flips_at - self.loop.time() + 0.001, outlet.tick)
        return web.Reply(response.status, response.body, response.challenge)

    def _load(self, plug):
        return 2.0 if self.state(self.feeds[plug]) == "off" and self.feeds[plug] not in self._boots else 38.0

    def _switch(self, plug, on):
        spark, now = self.feeds[plug], self.loop.true_time()
        if not on:
            was = "alive" if spark in self._boots else self.state(spark)
            self.cuts.append(
                Cut(now, spark.name, "witness" if self.sender else "daemon", was, self._can_be_heard(spark))
            )
            self._cut_at[spark] = now
            if booting := self._boots.pop(spark, None):
                booting.cancel()
            if self.state(spark) != "off":
                self._lose_power(spark, False)
            return
        if now - self._cut_at[spark] >= self.needs_drain.get(spark.name, 0):
            spark.clock_mhz = 2411
        if spark.name not in self.stays_off:
            self.press_the_button(spark)

    def _can_be_heard(self, spark):
        if spark in self._boots or not (self.sender or spark.network.outages):
            return True
        lookers = [self.sender] if self.sender else [one for one in self.sparks if not one.network.outages]
        where = Whereabouts((f"10.0.0.{spark.number}",), (spark.address,))
        return any(self.sight(one, where) in (Sight.ANSWERS, Sight.REFUSES) for one in lookers)

    def _lose_power(self, spark, cleanly):
        spark.power_off(cleanly=cleanly)
        self.posts[spark].end()
        if spark is self.owner.runs_on:
            self.owner.kill_daemon()

    def press_the_button(self, spark):
        self.booted[spark] = self.loop.true_time()
        self._boots[spark] = self._later(BOOT_SECONDS, self._come_up, spark)

    def _come_up(self, spark):
        del self._boots[spark]
        spark.updating = None
        spark.network.mend("ssh")
        spark.power_on()
        if spark is self.owner.runs_on:
            self.owner.start_daemon()
