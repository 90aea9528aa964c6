"""An owner at a terminal: the real `sparkctl` command, against simulated Sparks or the lab's nodes."""

import json
import os
import signal
import subprocess
import sys
import textwrap
import urllib.request

import yaml

from sparkctl.node.files import is_locked
from tests.support.waiting import wait_until

SPARKCTL = [sys.executable, "-m", "sparkctl"]
DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def plain_environment():
    """Nothing that leads to the developer's own keys or sparkctl."""
    return {name: value for name, value in os.environ.items() if not name.startswith(("SSH_", "SPARKCTL_"))}


def http(url, body=None, key=None, timeout=20):
    headers = {"Content-Type": "application/json", **({"Authorization": f"Bearer {key}"} if key else {})}
    data = None if body is None else json.dumps(body).encode()
    with DIRECT.open(urllib.request.Request(url, data, headers), timeout=timeout) as reply:
        return json.loads(reply.read() or "null")


class Owner:
    def __init__(self, cluster, nodes):
        self.cluster, self.home = cluster, cluster.home
        self.sparks = cluster.sparks[:nodes]
        self.env = plain_environment()
        self._background = []
        self.configure()

    def __getitem__(self, name):
        return self.cluster[name]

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
        out, err = process.communicate(timeout=120)
        assert exit in (None, process.returncode), f"exit {process.returncode}, not {exit}:\n{err}\n{out}"
        assert "Traceback" not in err, err
        return subprocess.CompletedProcess(process.args, process.returncode, out, err)

    def run(self, *words, exit=0):
        return self.finish(self.start(*words), exit)

    def json(self, *words, exit=0):
        return json.loads(self.run(*words, "--json", exit=exit).stdout)

    def status(self):
        return self.json("status", exit=None)

    def until(self, state, seconds=30):
        return wait_until(
            lambda: (now := self.status())["state"] == state and now, f"the state {state}", seconds
        )

    def events(self, kind=None):
        return [event for event in self.json("events")["events"] if kind in (None, event["kind"])]

    def findings(self, *profile, check, exit=0):
        """One check's findings from `preflight`, by node, the worst last."""
        order = ["ok", "unknown", "warn", "fail"]
        found = sorted(
            self.json("preflight", *profile, exit=exit)["findings"], key=lambda f: order.index(f["level"])
        )
        return {finding["node"]: finding for finding in found if finding["check"] == check}

    def chat(self, workload=None, key=None, **question):
        """What the model at the endpoint in `status` says."""
        endpoint = next(w["endpoint"] for w in self.status()["workloads"] if workload in (None, w["name"]))
        model = http(f"{endpoint}/v1/models", key=key)["data"][0]["id"]
        body = {"model": model, "messages": [{"role": "user", "content": "Hello"}], **question}
        return http(f"{endpoint}/v1/chat/completions", body, key)["choices"][0]["message"]["content"]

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
        self.cluster.stop_daemon()
        log = self.home / "state/daemon.log"
        assert not log.exists() or "Traceback" not in log.read_text(), log.read_text()
