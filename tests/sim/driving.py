"""Runs programs on a simulated Spark by hand, without the product."""

import json
import os
import resource
import shlex
import shutil
import subprocess
import urllib.error
import urllib.request

import pytest

from sparkctl.sim.cluster import SimCluster
from sparkctl.sim.spark import Spark
from sparkctl.sim.standins import marks
from tests.support.waiting import wait_until


def run(spark: Spark, command: str) -> subprocess.CompletedProcess[str]:
    return subprocess.run(
        command, shell=True, env=spark.env, cwd=spark.home, capture_output=True, text=True, timeout=20
    )


def ssh(sim: SimCluster, name: str, command: str, stdin: bytes = b"", patience: int = 20):
    if not shutil.which("ssh"):
        pytest.skip("needs the OpenSSH client")
    options = ["-F", str(sim.home / "ssh_config"), "-o", f"ConnectTimeout={patience}", "-o", "BatchMode=yes"]
    return subprocess.run(["ssh", *options, name, command], input=stdin, capture_output=True, timeout=30)


def memory_gib(spark: Spark, name: str) -> float:
    lines = (spark.root / "proc/meminfo").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith(f"{name}:")) / 2**20


def http(url: str, body: object = None, key: str = "", timeout: float = 10) -> tuple[int, str]:
    headers = {"Authorization": f"Bearer {key}"} if key else {}
    request = urllib.request.Request(url, json.dumps(body).encode() if body else None, headers)
    try:
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(
            request, None, timeout
        ) as reply:
            return reply.status, reply.read().decode()
    except urllib.error.HTTPError as error:
        with error:
            return error.code, error.read().decode()


def chat(spark: Spark, port: int, **options) -> tuple[int, str]:
    body = {"messages": [{"role": "user", "content": "Hello"}]}
    return http(f"http://{spark.address}:{port}/v1/chat/completions", body, **options)


def loopback(spark):
    return json.loads(run(spark, "ip -j addr").stdout)[0]["addr_info"][0]["local"]


def render(url, **inputs):
    status, body = http(
        f"{url}/prompt", {"prompt": {"1": {"class_type": "SimulatedRender", "inputs": inputs}}}
    )
    assert status == 200, body
    return json.loads(body)["prompt_id"]


def get(url):
    return json.loads(http(url)[1])


def available(spark):
    return memory_gib(spark, "MemAvailable")


class Engine:
    def __init__(self, spark: Spark, command: str, **env: str) -> None:
        self.spark = spark
        self._log = spark.home / f"{os.urandom(4).hex()}.log"
        with self._log.open("wb") as log:
            self.process = subprocess.Popen(
                shlex.split(command),
                env=spark.env | env,
                cwd=spark.home,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        # As an SSH session would. A process that sets its title overwrites the environment that it is known by.
        limit = resource.getrlimit(marks.SPARK)[1]
        resource.prlimit(self.process.pid, marks.SPARK, (spark.mark, limit))

    @property
    def log(self) -> str:
        return self._log.read_text()

    def ready(self) -> "Engine":
        def is_ready() -> bool:
            assert self.process.poll() is None, self.log
            return any(entry["pid"] == self.process.pid for entry in self.spark.record("ready"))

        wait_until(is_ready)
        return self

    def failure(self) -> str:
        assert self.process.wait(20) != 0
        return self.log


def head_address(sim: SimCluster) -> str:
    return sim.sparks[0].fabric_addresses["rocep1s0f0"]


def flare(sim: SimCluster, rank: int, extra: str = "--memory-limit=-28GiB") -> Engine:
    spark = sim.sparks[rank]
    own = "" if rank else f"cores/qwen --host {spark.address} --port 8000"
    command = f"flare/flare run {own} --rank {rank} --rendezvous {head_address(sim)}:29800 --gpus 0 {extra}"
    return Engine(spark, command, FLARE_HOST_SYSTEM_RESERVE="512M")


NCCL = {"NCCL_NET": "IB", "NCCL_SOCKET_IFNAME": "enP7s7", "GLOO_SOCKET_IFNAME": "enP7s7"}


def vllm_arguments(sim: SimCluster, rank: int, model: str = "models/small") -> str:
    size = len(sim.sparks)
    return (
        f"serve {model} --tensor-parallel-size {size} --distributed-executor-backend mp --nnodes {size} "
        f"--node-rank {rank} --master-addr {sim.sparks[0].address} --master-port 29521 "
        f"--gpu-memory-utilization 0.66 {'--headless' if rank else ''}"
    )


def vllm_group(sim: SimCluster, **env: str) -> list[Engine]:
    return [
        Engine(spark, f"vllm {vllm_arguments(sim, rank)}", **NCCL | env)
        for rank, spark in enumerate(sim.sparks)
    ]
