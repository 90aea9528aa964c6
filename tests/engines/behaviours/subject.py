"""What a trial runs: a real engine or its stand-in. They differ only in how they are started."""

import json
import shlex
import urllib.error
import urllib.request
from collections.abc import Callable
from dataclasses import dataclass

from sparkctl.sim.cluster import SimCluster
from tests.sim.driving import Engine
from tests.support.owner import DIRECT
from tests.support.waiting import wait_until

KEY = "sesame"


@dataclass
class Subject:
    sim: SimCluster
    patience: int
    vllm: list[str]  # the command, up to and including the model
    vllm_env: dict[str, str]
    ollama: str
    ollama_env: dict[str, str]
    give_models: Callable[[object, str], None]  # to the Ollama on this Spark, at this URL

    def start_vllm(self, flags, nodes=1, **env):
        """Returns a process for each rank."""
        head, ranks = self.sim.sparks[0], []
        for number, spark in enumerate(self.sim.sparks[:nodes]):
            own = "--headless" if number else f"--host {head.address} --port 8000"
            if nodes > 1:
                own += f" -tp {nodes} --distributed-executor-backend mp --nnodes {nodes} --node-rank {number}"
                own += f" --master-addr {head.address} --master-port 29521"
            settings = self.vllm_env | {"VLLM_HOST_IP": spark.address, "HF_HUB_OFFLINE": "1"} | env
            ranks.append(Engine(spark, f"{shlex.join(self.vllm)} {own} {flags}", **settings))
        return ranks

    def wait(self, condition, what):
        return wait_until(condition, what, self.patience)

    def until_logged(self, engine, text):
        def is_there():
            ended = engine.process.poll() is not None
            assert text in engine.log or not ended, engine.log
            return text in engine.log

        self.wait(is_there, f'"{text}" in the log')

    def open(self, path, body=None, key=KEY, port=8000):
        headers = {"Content-Type": "application/json"} | ({"Authorization": f"Bearer {key}"} if key else {})
        data = None if body is None else json.dumps(body).encode()
        request = urllib.request.Request(f"http://{self.sim.sparks[0].address}:{port}{path}", data, headers)
        try:
            return DIRECT.open(request, timeout=self.patience)
        except urllib.error.HTTPError as error:
            return error

    def ask(self, *request, **options):
        """Returns the status, and the body as a document if it is one."""
        with self.open(*request, **options) as reply:
            text = reply.read().decode()
            return reply.status, json.loads(text) if "json" in reply.headers.get("Content-Type", "") else text

    def reset(self):
        for spark in self.sim.sparks:
            spark.fix()
            spark.inject("reboot")
