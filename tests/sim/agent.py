"""The node's real agent on a simulated Spark, asked directly, with no daemon."""

import itertools
import json
import subprocess
import sys

from sparkctl.node.host import NodeError
from sparkctl.remote import bundle
from sparkctl.wire import requests as wire
from sparkctl.wire.codec import decode, encode
from sparkctl.wire.ranks import Labels, RankSpec, Unloader, rank_id
from tests.sim.driving import loopback
from tests.support.waiting import wait_until


class Agent:
    def __init__(self, spark, name="agent.pyz"):
        self.spark = spark
        self.state = spark.home / ".local/state/sparkctl-node"
        archive = spark.home / name
        archive.write_bytes(bundle.archive())
        pipe = subprocess.PIPE
        argv = [sys.executable, "-I", "-S", archive, "agent"]
        self._process = subprocess.Popen(argv, env=spark.env, stdin=pipe, stdout=pipe)
        self._generations = itertools.count(1)

    def ask(self, request):
        message = {"id": 0, "ask": type(request).__name__, "with": encode(request)}
        self._process.stdin.write(json.dumps(message).encode() + b"\n")
        self._process.stdin.flush()
        answer = json.loads(self._process.stdout.readline())
        if "error" in answer:
            raise NodeError(answer["error"])
        return decode(request.reply_type(), answer["reply"])

    def start(self, workload, *argv, **spec):
        """Returns the rank's id."""
        labels = Labels("cluster", workload, "identity", next(self._generations), 0)
        rank = self.ask(wire.Start(RankSpec(rank_id(labels), labels, argv, self.spark.env, **spec))).id
        self.ask(wire.Loaded(rank))
        return rank

    def run(self, workload, *argv, **spec):
        """Starts a stand-in, and waits until it is ready."""
        before = len(self.spark.record("ready"))
        rank = self.start(workload, *argv, **spec)
        wait_until(lambda: len(self.spark.record("ready")) > before)
        return rank

    def hold(self, workload, gib):
        return self.run(workload, "gpu-job", "--gib", str(gib), "--seconds", "600")

    def comfyui(self):
        """Returns the rank's id and its URL."""
        address, folder = loopback(self.spark), self.spark.home / "ComfyUI"
        argv = (f"{folder}/.venv/bin/python", "main.py", "--listen", address)
        rank = self.run("comfy", *argv, cwd=str(folder), unloader=Unloader("comfyui", address, 8188))
        return rank, f"http://{address}:8188"

    def news(self):
        return self.ask(wire.WatchNode(guard_offset=0))

    def rank(self, rank):
        return next(found for found in self.news().ranks if found.id == rank)

    def close(self):
        self._process.communicate()
