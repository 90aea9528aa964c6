"""`backend: ray` with the real Ray, natively and in Docker. Only vLLM is a stand-in."""

from pathlib import Path

import pytest

from tests.lab import stand_ins, system
from tests.lab.node import LIBRARIES, RAY_FOLDER
from tests.support.profiles import small
from tests.support.waiting import wait_until

pytestmark = pytest.mark.second_hub

VLLM = f"{RAY_FOLDER}/bin/vllm"
NATIVE = small("vllm", nodes=2, backend="ray", build={"binary": VLLM}, model="/opt/small")
IN_DOCKER = small(
    "vllm",
    in_docker=True,
    nodes=2,
    backend="ray",
    docker={"entrypoint": VLLM, "mounts": [f"{RAY_FOLDER}:{RAY_FOLDER}:ro", f"{LIBRARIES}:{LIBRARIES}:ro"]},
)


def install(node):
    disk, launcher = (
        node.path("/"),
        f'#!/bin/sh\nPYTHONPATH={RAY_FOLDER}/packages exec {stand_ins.PYTHON} %s "$@"\n',
    )
    system.write(disk, f"{RAY_FOLDER}/driver.py", Path(__file__).with_name("vllm_on_ray.py").read_text())
    node.root(["ln", "-s", f"{node.home_path}/models/small", "/opt/small"])
    system.write(disk, VLLM, launcher % f"{RAY_FOLDER}/driver.py", 0o755)
    system.write(disk, f"{RAY_FOLDER}/bin/ray", launcher % "-m ray.scripts.scripts", 0o755)


def ray_processes(node):
    return node.root(
        ["pgrep", "--list-full", "--full", f"^ray::|{RAY_FOLDER}|ray.scripts"], check=False
    ).stdout


def test_ray_starts_and_ends_with_the_ranks_natively_and_in_docker(owner):
    head, worker = owner.sparks
    for node in owner.sparks:
        install(node)
    worker.inject("gid", index=5)
    owner.profile("native", llm=NATIVE)
    owner.profile("docker", llm=IN_DOCKER)
    in_each_home = owner.run("up", "native", "--set", "workloads.llm.model=~/models/small", exit=3)
    assert "Ray would open llm's model at /home/spark/models/small" in in_each_home.stderr

    assert owner.json("up", "native")["state"] == "ready" and owner.chat()

    assert "Ray has GPUs on 10.77.1.11 and 10.77.1.12" in owner.run("logs").stdout
    assert "gcs_server" in ray_processes(head) and "ray::Worker" in ray_processes(worker)
    stranger = worker.run([f"{RAY_FOLDER}/bin/ray", "status", "--address", "10.77.1.11:29521"], check=False)
    assert stranger.returncode and "token" in stranger.stderr + stranger.stdout
    indexes = [node.record("start")[-1]["env"]["NCCL_IB_GID_INDEX"] for node in owner.sparks]
    assert indexes == ["3", "5"], "each node keeps its own"

    # The same ports again, at once.
    assert owner.json("up", "docker")["state"] == "ready" and owner.chat()
    assert [len(node.containers()) for node in owner.sparks] == [1, 1]
    assert [ray_processes(node).count("raylet/raylet ") for node in owner.sparks] == [1, 1]

    worker.root(["kill", "-KILL", worker.root(["pidof", "raylet"]).stdout.strip()])
    assert "spark-b" in owner.hears("recovering")
    wait_until(lambda: len(head.record("ready")) == 3, "the third start")
    assert owner.until("ready") and owner.chat()

    owner.run("down")
    assert owner.nothing_runs() and [ray_processes(node) for node in owner.sparks] == ["", ""]
    assert not owner.events("killed")
