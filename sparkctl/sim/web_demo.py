"""`demo --web`: two simulated Sparks that stay up, with a past, a few builds, a job and an incident to look at."""

import contextlib
import json
import os
import random
import signal
import socket
import tempfile
import threading
import time
import urllib.request
from collections.abc import Iterator
from pathlib import Path

from sparkctl.home import Home
from sparkctl.sim.cluster import SimCluster
from sparkctl.sim.demo import DEADLINE, Stage
from sparkctl.sim.past import write_past

DAYS = 30
# The traffic ends by itself, should the demo be forgotten.
TRAFFIC_LASTS = 12 * 3600
CLIENTS = ("opencode", "open-webui", "nightly-evals")
BUILD = """\
description: {description}
extends: qwen-tp2
workloads:
  qwen:
    env: {{SIMULATED_BUILD: {traits}}}
    memory: {{reserve: {reserve}}}
"""
BUILDS = {
    "qwen-fast": {
        "description": "A faster build, with less KV cache",
        "traits": "speed=520",
        "reserve": "36GiB",
    },
    "qwen-long": {"description": "Room for long contexts", "traits": "speed=330", "reserve": "18GiB"},
}
PROMPTS = (
    "a red kite over a harbour",
    "rain on a tin roof",
    "a prompt that will fail",
    "a fox in fresh snow",
)


@contextlib.contextmanager
def web_demo(*, to_stderr: bool = False) -> Iterator[Stage]:
    """Yield once there is something on every screen. Everything is stopped when the block ends."""
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.default_int_handler)
    with (
        tempfile.TemporaryDirectory(prefix="sparkctl-demo-") as folder,
        SimCluster.start(Path(folder), owner_pid=os.getpid()) as sim,
    ):
        stage, done = Stage(sim, to_stderr), threading.Event()
        stage.tell("These two Sparks are SIMULATED.", bold=True)
        stage.tell(
            f"The charts of the {DAYS} days before now are made up. All the rest happens as you watch."
        )
        try:
            gateway = _prepare_home(sim)
            _measure_builds(stage)
            _run_a_job(stage)
            for client in CLIENTS:
                threading.Thread(target=_keep_asking, args=(gateway, client, done), daemon=True).start()
            _kill_a_rank(stage)
            yield stage
        finally:
            done.set()
            sim.stop_daemon()


def _prepare_home(sim: SimCluster) -> str:
    """Return the gateway's URL."""
    with socket.create_server(("127.0.0.1", 0)) as one, socket.create_server(("127.0.0.1", 0)) as other:
        page, gateway = one.getsockname()[1], other.getsockname()[1]
    (sim.home / "keys").write_text("".join(f"{client}: demo-key-of-{client}\n" for client in CLIENTS))
    with (sim.home / "cluster.yaml").open("a") as file:
        file.write(f"web: {{listen: {page}}}\ngateway: {{listen: {gateway}, api_key_file: ./keys}}\n")
    (sim.home / "profiles").mkdir(exist_ok=True)
    for name, build in BUILDS.items():
        (sim.home / f"profiles/{name}.yaml").write_text(BUILD.format_map(build))
    write_past(Home.find(str(sim.home)), [spark.name for spark in sim.sparks], time.time(), DAYS)
    return f"http://127.0.0.1:{gateway}"


def _measure_builds(stage: Stage) -> None:
    stage.scene("Three builds of a model are measured, for the scoreboard.")
    stage.type("up", "qwen-tp2")
    stage.type("releases", "mark", "1", "good")
    sizes = ["--concurrency", "1,4", "--runs", "2", "--tokens", "48"]
    stage.type("compare", "qwen-tp2", *BUILDS, *sizes, seconds=5 * DEADLINE)  # it launches five times


def _run_a_job(stage: Stage) -> None:
    stage.scene("A batch of clips borrows both Sparks, and one of its prompts fails.")
    (prompts := stage.sim.home / "prompts.txt").write_text("\n".join(PROMPTS))
    render = [".venv/bin/python", "-m", "ltx_pipelines.distilled", "--prompt", "${item}"]
    stage.type("run", "ltx-batch", "--each", str(prompts), "--", *render, "--output-path", "clip.mp4", exit=4)


def _kill_a_rank(stage: Stage) -> None:
    stage.scene("ComfyUI is added. Then the model's rank on spark-b is killed, and sparkctl recovers.")
    stage.type("up", "image-burst", "--add")
    stage.sim["spark-b"].inject("kill-rank")
    stage.wait_for("recovered")


def _keep_asking(gateway: str, client: str, done: threading.Event) -> None:
    opener, dice = urllib.request.build_opener(urllib.request.ProxyHandler({})), random.Random(client)
    headers = {"Content-Type": "application/json", "Authorization": f"Bearer demo-key-of-{client}"}
    ends = time.monotonic() + TRAFFIC_LASTS
    while time.monotonic() < ends:
        messages = [{"role": "user", "content": "Tell me a long story. " * dice.randrange(5, 200)}]
        body = {"model": "qwen", "messages": messages, "max_tokens": dice.randrange(60, 260)}
        request = urllib.request.Request(f"{gateway}/v1/chat/completions", json.dumps(body).encode(), headers)
        # The visitor may have switched the model off.
        with contextlib.suppress(OSError), opener.open(request, timeout=DEADLINE) as reply:
            reply.read()
        if done.wait(dice.uniform(1, 4 + 2 * CLIENTS.index(client))):
            return
