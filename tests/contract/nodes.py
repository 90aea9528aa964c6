"""The two nodes, behind the few calls that the cases need. Everything else is a request."""

import os
import shlex
import shutil

from sparkctl.wire import requests as asks
from sparkctl.wire.ranks import RankSpec, rank_id
from tests.control.engines import GIB
from tests.control.spark import Unit
from tests.sim.agent import Agent
from tests.support.waiting import wait_until


class InMemory:
    def __init__(self, spark):
        self.spark, self.address, self.home = spark, "192.0.2.1", "/home/ops"
        self._greeting = asks.Hello()
        spark.missing = {"/nowhere", "absent:1"}
        spark.units["user_unit:speech.service"] = Unit(6 * GIB, running=False)

    def ask(self, request):
        if isinstance(request, asks.Hello):
            self._greeting = request
        return self.spark.loop.run(self.spark.answer(request, self._greeting))

    def wait_for(self, condition):
        for _ in range(100):
            if value := condition():
                return value
            self.spark.loop.sleep(0.5)
        raise AssertionError("waited in vain")

    def spec(self, labels, *argv):
        return RankSpec(rank_id(labels), labels, argv or ("program",))

    def say(self, rank, line):
        self.spark.ranks[rank].say(line)

    def exit(self, rank, code):
        self.spark.ranks[rank].exit(code)

    def ignore_sigterm(self, rank):
        self.spark.ignores_sigterm = True

    def kill(self):
        self.spark.kill()

    def hang(self):
        self.spark.hang()

    def rebuild(self):
        self.spark.rebuild()

    def fill_disk(self):
        self.spark.disk_is_full = True

    def upgrade(self):
        self.spark.updating = "an upgrade waits for a reboot"

    def lose_root(self):
        self.spark.has_root = False

    def reboot(self, *, cleanly):
        self.spark.reboot(cleanly=cleanly)


class Real:
    """A rank without a command line of its own is a shell that reads its script from a pipe."""

    wait_for = staticmethod(wait_until)

    def __init__(self, spark):
        self.spark, self.address, self.home = spark, spark.address, str(spark.home)
        self.agent, self._pipes = Agent(spark), {}

    def ask(self, request):
        return self.agent.ask(request)

    def spec(self, labels, *argv):
        name = rank_id(labels)
        if not argv and name not in self._pipes:
            os.mkfifo(self.spark.home / name)
            self._pipes[name] = os.open(self.spark.home / name, os.O_RDWR)
        return RankSpec(name, labels, argv or ("/bin/sh", f"{self.home}/{name}"), self.spark.env)

    def _type(self, rank, line):
        os.write(self._pipes[rank], f"{line}\n".encode())

    def say(self, rank, line):
        self._type(rank, f"echo {shlex.quote(line)}")

    def exit(self, rank, code):
        self._type(rank, f"exit {code}")

    def ignore_sigterm(self, rank):
        self._type(rank, "trap '' TERM; echo deaf")
        wait_until(lambda: "deaf" in self.ask(asks.ReadLog(rank)).lines, "the trap")

    def kill(self):
        self.spark.inject("kill-rank")

    def hang(self):
        self.spark.inject("hang-rank")

    def rebuild(self):
        self.spark.inject("rebuild")

    def fill_disk(self):
        self.spark.inject("full-disk")

    def upgrade(self):
        self.spark.inject("upgrade")

    def lose_root(self):
        self.spark.inject("no-sudo")

    def reboot(self, *, cleanly):
        self.agent.close()
        self.spark.inject("clean-reboot" if cleanly else "reboot")
        self.agent = Agent(self.spark)

    def reset(self):
        """Makes the node as new for the next case, and keeps the agent, whose start costs more than a case."""
        self.spark.fix()
        self.ask(asks.Hello())
        for rank in self.ask(asks.WatchNode()).ranks:
            self.ask(asks.Stop(rank.id, 0))
        for name in list(self._pipes):
            os.close(self._pipes.pop(name))
            (self.spark.home / name).unlink()
        (self.agent.state / "controller.json").unlink(missing_ok=True)
        for folder in ("ranks", "builds"):
            shutil.rmtree(self.agent.state / folder, ignore_errors=True)
