"""An owner at a terminal: the real `sparkctl` command, against simulated Sparks or the lab's nodes."""

import copy
import json
import os
import shutil
import signal
import subprocess
import sys
import textwrap
import urllib.request
from concurrent.futures import ThreadPoolExecutor

import yaml

import sparkctl
from sparkctl.cli import client
from sparkctl.cli.options import GlobalOptions
from sparkctl.node.files import is_locked
from sparkctl.sim.cluster import end_gateway, end_lock_holder
from sparkctl.sim.spark import Spark
from tests.support.command import checked, plain_environment, run_in_process
from tests.support.waiting import DEADLINE, wait_until

SPARKCTL = [sys.executable, "-m", "sparkctl"]
DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def http(url, body=None, key=None, timeout=60):
    headers = {"Content-Type": "application/json", **({"Authorization": f"Bearer {key}"} if key else {})}
    data = None if body is None else json.dumps(body).encode()
    with DIRECT.open(urllib.request.Request(url, data, headers), timeout=timeout) as reply:
        return json.loads(reply.read() or "null")


class Owner:
    def __init__(self, cluster, nodes):
        self.cluster, self.home = cluster, cluster.home
        self.sparks = cluster.sparks[:nodes]
        self.env = plain_environment()
        self._background, self._others = [], []
        self.configure()

    def __getitem__(self, name):
        return self.cluster[name]

    def in_background(self, work):
        """A future for something that blocks."""
        return ThreadPoolExecutor(1).submit(work)

    def configure(self, **settings):
        """Writes cluster.yaml."""
        usual = {"nodes": [spark.name for spark in self.sparks], "ssh_config": "./ssh_config"}
        (self.home / "cluster.yaml").write_text(yaml.safe_dump(usual | settings))

    def profile(self, name, text=None, /, **workloads):
        """Writes a profile from YAML text, or from its workloads."""
        (self.home / "profiles").mkdir(exist_ok=True)
        text = textwrap.dedent(text) if text else yaml.safe_dump({"workloads": workloads}, sort_keys=False)
        (self.home / f"profiles/{name}.yaml").write_text(text)

    def start(self, *words):
        argv = [*SPARKCTL, "--home", str(self.home), *map(str, words)]
        pipe = subprocess.PIPE
        process = subprocess.Popen(
            argv, stdin=subprocess.DEVNULL, stdout=pipe, stderr=pipe, text=True, env=self.env
        )
        self._background.append(process)
        return process

    def finish(self, process, exit=0):
        """`exit=None` takes any exit code."""
        out, err = process.communicate(timeout=DEADLINE)
        return checked(subprocess.CompletedProcess(process.args, process.returncode, out, err), exit)

    def run(self, *words, exit=0):
        return self.finish(self.start(*words), exit)

    def run_in_process(self, *words, exit=0):
        """For a command that is run many times over, and is shown elsewhere as a process of its own."""
        return run_in_process(self.home, *words, exit=exit, env=self.env)

    def json(self, *words, exit=0):
        return json.loads(self.run(*words, "--json", exit=exit).stdout)

    def ask(self, route, **body):
        """Asks the daemon over its socket, and returns its last message.

        Waiting goes this way, since starting Python for each look takes the cores that the awaited work needs.
        """
        settings = GlobalOptions()
        settings.folder = str(self.home)
        about = client.ask_if_running(settings.home, "about")
        if not about or about["version"] != sparkctl.__version__:
            # A command starts the daemon, which thus gets the owner's environment and not the test's.
            self.run("events", exit=None)
        return client.ask(settings, route, body)

    def status(self):
        last = self.ask("status")
        return last.get("result") or {"error": last["error"]}

    def until(self, state, seconds=DEADLINE):
        """Waits for the cluster to be in that state, and returns its status."""
        return self.sees(lambda status: status["state"] == state, f"the state {state}", seconds)

    def sees(self, condition, what="a condition", seconds=DEADLINE):
        """Waits for a status that meets the condition, and returns it."""
        seen = {}

        def look():
            seen["last"] = self.status()
            return condition(seen["last"])

        wait_until(look, lambda: f"{what}; the last status was {seen['last']}", seconds)
        return seen["last"]

    def reaches_all(self):
        """Waits for the first logins, which on a busy machine can outlast the patience of one command."""
        self.sees(lambda status: {node["state"] for node in status["nodes"]} == {"up"}, "every node to be up")

    def events(self, kind=None):
        events = self.ask("events", limit=1000, follow=False)["result"]["events"]
        return [event for event in events if kind in (None, event["kind"])]

    def findings(self, *profile, check, exit=0):
        """One check's findings from `preflight`, by node, the worst last."""
        order = ["ok", "unknown", "warn", "fail"]
        found = sorted(
            self.json("preflight", *profile, exit=exit)["findings"], key=lambda f: order.index(f["level"])
        )
        return {finding["node"]: finding for finding in found if finding["check"] == check}

    def endpoint(self, workload=None):
        return next(one["endpoint"] for one in self.status()["workloads"] if workload in (None, one["name"]))

    def chat(self, workload=None, key=None, **question):
        """What the model at the endpoint in `status` says."""
        return self.chat_at(self.endpoint(workload), key, **question)

    def chat_at(self, endpoint, key=None, **question):
        model = http(f"{endpoint}/v1/models", key=key)["data"][0]["id"]
        body = {"model": model, "messages": [{"role": "user", "content": "Hello"}], **question}
        return http(f"{endpoint}/v1/chat/completions", body, key)["choices"][0]["message"]["content"]

    def metric(self, name):
        with DIRECT.open(f"{self.endpoint()}/metrics", timeout=20) as reply:
            return sum(
                float(line.split()[-1])
                for line in reply.read().decode().splitlines()
                if line.startswith(name)
            )

    def another_controller(self, home):
        """The same Sparks, from a home with a state of its own."""
        shutil.copytree(self.home, home, ignore=shutil.ignore_patterns("state"))
        other = copy.copy(self)
        other.home, other._background, other._others = home, [], []
        self._others.append(other)
        return other

    def workloads(self):
        return {workload["name"]: workload["state"] for workload in self.status()["workloads"]}

    def hears(self, kind, text="", count=1):
        """Waits for an event, and gives its message."""

        def found():
            return [event["message"] for event in self.events(kind) if text in event["message"]][count - 1 :]

        def what():
            told = "".join(f"\n  {event['kind']}: {event['message']}" for event in self.events())
            return f'a "{kind}" event with "{text}"; the events were:{told}'

        return wait_until(found, what)[0]

    def shell(self, node, command):
        """Types a command on a node."""
        spark = self[node]
        if not isinstance(spark, Spark):
            return self.cluster.ssh(node, command).stdout
        where = {"env": spark.env, "cwd": spark.home}
        return subprocess.run(
            ["sh", "-c", command], capture_output=True, text=True, check=True, **where
        ).stdout

    def engines(self, node):
        return sorted(engine["engine"] for engine in self[node].running())

    def pids(self):
        """The engines' processes on each node, as the nodes themselves know them."""
        return {spark.name: sorted(engine["pid"] for engine in spark.running()) for spark in self.sparks}

    def nothing_runs(self):
        return not any(spark.running() or spark.containers() for spark in self.sparks)

    def kill_daemon(self):
        lock = self.home / "state/daemon.lock"
        assert is_locked(lock)
        os.kill(int(lock.read_text()), signal.SIGKILL)
        wait_until(lambda: not is_locked(lock), "the daemon to die")

    def leave(self):
        for process in self._background:
            process.kill()
            process.communicate()
        for other in self._others:
            other.leave()
        end_lock_holder(self.home / "state/daemon.lock")
        end_gateway(self.home)
        for log in (self.home / "state/daemon.log", self.home / "state/gateway/gateway.log"):
            assert not log.exists() or "Traceback" not in log.read_text(), log.read_text()
