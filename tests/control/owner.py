"""An owner who asks a daemon in virtual time. Each call runs the clock until it has its answer."""

import asyncio
import contextlib
import io
import itertools
import json
import logging
import shutil
import textwrap
from typing import NamedTuple

import yaml

from sparkctl.home import shipped
from sparkctl.wire import recording, requests, trials, work
from tests.control import wiring
from tests.control.clock import VirtualLoop
from tests.control.spark import Spark

OK, FAILED, USAGE, REFUSED, REVERTED = range(5)
HOUR = 3600.0
# The requests that change nothing on a node.
READS = (
    *(recording.ReadRecording, recording.ExamineRecording),
    *(
        requests.Hello,
        requests.WatchNode,
        requests.Gather,
        requests.ReadLog,
        requests.FindListeners,
        requests.Http,
    ),
    *(requests.LookAtServices, requests.TryPaths, trials.Try, trials.TryTcp, trials.Listen, work.ReadWork),
)
# What the commands send unless they are told otherwise.
DEFAULTS = {
    "up": {"profile": None, "set": []},
    "dry-run": {"profile": None, "set": []},
    "run": {"set": [], "lines": None},
    "preflight": {"profile": None},
    "events": {"limit": 100_000, "follow": False},
    "logs": {"workload": None, "rank": None, "lines": 200, "follow": False},
    "diff": {"second": None},
}


class Call:
    """One request to the daemon. `exit` is None while it runs, and stays so if the daemon dies under it."""

    def __init__(self):
        self.messages, self.task, self.news = [], None, asyncio.Event()
        self.exit = self.result = self.error = None

    def __getitem__(self, key):
        return self.result[key]

    def said(self, kind):
        return [message for message in self.messages if message.get("kind") == kind]

    async def read(self, stream):
        async with contextlib.aclosing(stream):
            async for message in stream:
                self.messages.append(message := json.loads(json.dumps(message)))
                self.news.set()
                if "exit" in message:
                    self.exit, self.result, self.error = map(message.get, ("exit", "result", "error"))


class Ran(NamedTuple):
    returncode: int
    stdout: str
    stderr: str
    call: Call


class Cluster(logging.Handler):
    """The clock, the Sparks and their owners. Leaving it fails if a daemon or a fake has met a bug."""

    def __init__(self, folder, nodes=2, seed=0):
        super().__init__()
        self.folder, self.loop = folder, VirtualLoop()
        self.sparks, self.owners, self.bugs = [], [], []
        self.sparks += [Spark(self.loop, self.sparks, number, seed) for number in range(1, nodes + 1)]

    def __getitem__(self, name):
        return next(spark for spark in self.sparks if spark.name == name)

    def __enter__(self):
        self._installed = wiring.installed(self.loop)
        self._installed.__enter__()
        self.loop.set_exception_handler(
            lambda _, context: self.bugs.append(context.get("exception") or context)
        )
        logging.getLogger("sparkctl").addHandler(self)
        return self

    def emit(self, record):
        if record.exc_info and not wiring.is_from_a_daemon_other_than(one.daemon for one in self.owners):
            self.bugs.append(record.exc_info[1])

    def __exit__(self, *failure):
        try:
            for owner in self.owners:
                owner.kill_daemon()
            while tasks := asyncio.all_tasks(self.loop):
                for task in tasks:
                    task.cancel()
                self.loop.run(asyncio.wait(tasks))
            self.loop.run(self.loop.shutdown_asyncgens())
        finally:
            logging.getLogger("sparkctl").removeHandler(self)
            self._installed.__exit__(None, None, None)
            self.loop.close()
        for bug in (*(bug for spark in self.sparks for bug in spark.bugs), *self.bugs):
            raise bug if isinstance(bug, BaseException) else AssertionError(bug)

    def owner(self):
        """Gives a controller with a state of its own, and with the first one's files or the shipped profiles."""
        home = self.folder / f"home-{len(self.owners) + 1}"
        shutil.copytree(
            self.owners[0].home / "profiles" if self.owners else shipped("profiles"), home / "profiles"
        )
        self.owners.append(owner := Owner(self, home))
        owner.configure()
        return owner


class Owner:
    def __init__(self, cluster, home):
        self.cluster, self.home, self.sparks, self.loop = cluster, home, cluster.sparks, cluster.loop
        self.aliases = {}
        """The Spark that a destination leads to, as in the owner's SSH configuration."""
        self.daemon, self._connections, self._disk_is_full = None, [], False
        self.runs_on = None
        """The Spark that the daemon runs on, if it is not on a laptop."""

    def __getitem__(self, name):
        return self.cluster[name]

    def configure(self, **settings):
        """Writes cluster.yaml."""
        usual = {"nodes": [spark.name for spark in self.sparks]}
        (self.home / "cluster.yaml").write_text(yaml.safe_dump(usual | settings))

    def profile(self, name, text=None, /, **workloads):
        """Writes a profile from YAML text, or from its workloads."""
        text = textwrap.dedent(text) if text else yaml.safe_dump({"workloads": workloads}, sort_keys=False)
        (self.home / f"profiles/{name}.yaml").write_text(text)

    def start_daemon(self):
        """Any request does this too, as any command does."""

        async def connect(name):
            spark = self.cluster[self.aliases.get(name, name)]
            self._connections.append(connection := await spark.network.connect())
            return connection

        if self.daemon is None:
            self.daemon = wiring.Daemon(
                self.loop, self.home, connect, self.runs_on.boot_id if self.runs_on else "boot"
            )
            self.daemon.fill_disk(self._disk_is_full)

    def kill_daemon(self):
        daemon, self.daemon = self.daemon, None
        if daemon:
            daemon.kill()
        while self._connections:
            self._connections.pop().close()

    def crash(self):
        """Kills the daemon and starts another, as systemd would."""
        self.kill_daemon()
        self.start_daemon()

    def fill_disk(self, full=True):
        """The database can be read and not written."""
        self._disk_is_full = full
        if self.daemon:
            self.daemon.fill_disk(full)

    def begin(self, route, /, **body):
        """Sends a request, and does not wait."""
        self.start_daemon()
        call, body = Call(), json.loads(json.dumps(DEFAULTS.get(route, {}) | body))
        call.task = self.daemon.spawn(call.read(self.daemon.answer(route, body)))
        return call

    def finish(self, call, exit=OK):
        """`exit=None` takes any ending."""
        self.loop.run(asyncio.wait([call.task], timeout=3 * HOUR))
        assert call.task.done(), f"no answer in three hours: {call.messages[-3:]}"
        assert call.task.cancelled() or call.task.result() is None
        assert exit in (None, call.exit), f"exit {call.exit}, not {exit}: {call.error or call.result}"
        return call

    def listen(self, call):
        """Yields a call's messages as they come. Whoever stops listening hangs up."""
        call.task.add_done_callback(lambda _: call.news.set())
        try:
            for position in itertools.count():
                while not call.messages[position:] and not call.task.done():
                    call.news.clear()
                    self.loop.run(asyncio.wait_for(call.news.wait(), 3 * HOUR))
                if not call.messages[position:]:
                    self.finish(call, None)
                    return
                yield call.messages[position]
        finally:
            call.task.cancel()

    def ask(self, route, /, exit=OK, **body):
        return self.finish(self.begin(route, **body), exit)

    def run(self, *words, exit=OK):
        """Types a command. `exit=None` takes any exit code."""
        calls, out, err = [Call()], io.StringIO(), io.StringIO()

        def converse(route, body):
            calls.append(self.begin(route, **body))
            return self.listen(calls[-1])

        with contextlib.redirect_stdout(out), contextlib.redirect_stderr(err):
            code = wiring.run_command(["--debug", "--home", *map(str, (self.home, *words))], converse)
        assert exit in (None, code), f"exit {code}, not {exit}:\n{err.getvalue()}\n{out.getvalue()}"
        return Ran(code, out.getvalue(), err.getvalue(), calls[-1])

    def json(self, *words, exit=OK):
        return json.loads(self.run("--json", *words, exit=exit).stdout)

    def status(self):
        return self.ask("status", None).result

    def workloads(self):
        return {workload["name"]: workload["state"] for workload in self.status()["workloads"]}

    def reasons(self):
        return [reason for workload in self.status()["workloads"] for reason in workload["reasons"]]

    def events(self, *kinds):
        return [event for event in self.ask("events")["events"] if not kinds or event["kind"] in kinds]

    def kinds(self, *kinds):
        """Gives the order in which events of these kinds came."""
        return [event["kind"] for event in self.events(*kinds)]

    def marks(self):
        return {release["id"]: release["mark"] for release in self.ask("releases")["releases"]}

    def findings(self, profile=None, *, check, exit=OK):
        """Gives one check's worst finding on each node."""
        order = ["ok", "unknown", "warn", "fail"]
        found = self.ask("preflight", exit, profile=profile)["findings"]
        return {
            one["node"]: one
            for one in sorted(found, key=lambda one: order.index(one["level"]))
            if one["check"] == check
        }

    @property
    def now(self):
        return self.loop.true_time()

    def wait(self, seconds):
        self.loop.sleep(seconds)

    def wait_for(self, condition, seconds=HOUR):
        """Gives the first true value of `condition()`."""
        began = self.now
        with self.loop.waiting():
            while not (value := condition()):
                assert self.now < began + seconds, f"waited {seconds:g} s in vain, after {self.events()[-6:]}"
                self.wait(0.1 + (self.now - began) / 4)
        return value

    def until(self, state):
        return self.wait_for(
            lambda: (now := self.status())["state"] == state and not now["operation"] and now
        )

    def hears(self, kind, count=1):
        """Waits until there have been so many events of this kind, and gives the last of them."""
        return self.wait_for(lambda: self.events(kind)[count - 1 :])[0]

    def ranks(self):
        """Gives what runs on each Spark. Two results are equal only if nothing was started or ended between them."""
        return [spark.running() for spark in self.sparks]

    def orders(self):
        """Gives every request that has changed something on a Spark."""
        return [one for spark in self.sparks for _, one in spark.requests if not isinstance(one, READS)]

    def starts(self):
        return [len(spark.history) for spark in self.sparks]

    def nothing_runs(self):
        return not any(spark.ranks for spark in self.sparks)
