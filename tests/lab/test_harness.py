"""The lab is what it claims to be. Nothing here runs sparkctl's own code."""

import json
import os
import subprocess
from pathlib import Path

import openai
import pytest

from tests.support.waiting import wait_until

VLLM_IMAGE = "ghcr.io/jmni-labs/qwen38-spark-vllm:kk1007-csf"
BOOT_ID = "/proc/sys/kernel/random/boot_id"
DROP_CACHES = ["sudo", "-n", "tee", "/proc/sys/vm/drop_caches"]


def succeeds(done):
    return done.returncode == 0


def reaches(node, address, *options):
    return succeeds(node.run(["ping", "-c1", "-W0.5", *options, address], check=False))


def ssh_complaint(lab, name):
    done = lab.ssh(name, "true", "-o", "ConnectTimeout=1", check=False)
    assert done.returncode == 255
    return done.stderr


def ask(node, port):
    client = openai.OpenAI(base_url=f"http://{node.address}:{port}/v1", api_key="none", max_retries=0)
    question = [{"role": "user", "content": "What is the capital of France?"}]
    with client:
        [model] = client.models.list()
        reply = client.chat.completions.create(model=model.id, messages=question, max_tokens=9, temperature=0)
    return reply.choices[0].message.content


def real_cache_drops():
    return [line for line in Path("/proc/vmstat").read_text().splitlines() if line.startswith("drop_")]


def test_sudoers_is_enforced_and_a_cache_drop_reaches_only_the_fake_kernel(lab):
    node, drops_before = lab["spark-b"], real_cache_drops()
    assert lab.ssh(node.name, "id -un; pwd").stdout.split() == [node.user, str(node.home_path)]
    assert node.record("login") == [{"kind": "login", "user": node.user}]
    assert "password is required" in node.run(DROP_CACHES, "3\n", check=False).stderr
    assert node.run(["sudo", "-Sk", "id", "-u"], f"{node.password}\n").stdout == "0\n"

    node.sudo("full")
    node.inject("page-cache")
    cached = node.run(["sh", "-c", f"{' '.join(DROP_CACHES)} >/dev/null; grep ^Cached /proc/meminfo"], "3\n")
    assert cached.stdout.split() == ["Cached:", "0", "kB"]
    assert len(node.record("drop_caches")) == 1
    assert real_cache_drops() == drops_before
    assert not succeeds(node.root(["test", "-w", "/proc/sys/kernel/panic"], check=False))
    assert not os.access("/proc/sys/kernel/panic", os.W_OK)

    node.inject("no-sudo")
    assert not succeeds(node.run(DROP_CACHES, "3\n", check=False))
    node.inject("page-cache")
    node.run(["dd", "if=models/small.gguf", "iflag=nocache", "count=0"])  # eviction needs no root
    assert node.record("evict")


def test_a_user_unit_outlives_its_login_only_with_linger(lab):
    def is_alive(node):
        return succeeds(node.root(["pgrep", "--exact", "sleep"], check=False))

    lingering, other = lab["spark-a"], lab["spark-b"]
    lingering.linger(True)
    for node in (lingering, other):
        lab.ssh(node.name, "systemd-run --user --service-type=exec sleep 600; pgrep --exact sleep")
    wait_until(lambda: not is_alive(other), "logind to end the unit")
    assert is_alive(lingering)


@pytest.mark.second_hub
def test_ssh_sees_unplug_freeze_crash_and_reboot(lab):
    node = lab["spark-a"]
    boots = {lab.ssh(node.name, f"cat {BOOT_ID}").stdout}
    node.inject("unplug")
    assert "port 22" in ssh_complaint(lab, node.name)
    assert reaches(lab["spark-b"], node.fabric_addresses["rocep1s0f0"])
    node.fix("unplug")
    node.inject("freeze")
    assert "banner exchange" in ssh_complaint(lab, node.name)
    node.fix("freeze")
    assert lab.ssh(node.name, f"touch kept; cat {BOOT_ID}").stdout in boots

    node.inject("crash")
    assert "port 22" in ssh_complaint(lab, node.name)
    node.fix("crash")
    boots.add(lab.ssh(node.name, f"cat kept {BOOT_ID}").stdout)
    node.inject("reboot")
    boots.add(lab.ssh(node.name, f"cat kept {BOOT_ID}").stdout)
    assert len(boots) == 3

    def booted_again():
        done = lab.ssh(node.name, f"cat {BOOT_ID}", "-o", "ConnectTimeout=1", check=False)
        return succeeds(done) and done.stdout not in boots

    node.root(["systemctl", "reboot"], check=False)
    wait_until(booted_again, "the node to come back from its own reboot")


def test_rails_are_real_links_that_the_hub_is_not_on(lab):
    node, peer = lab["spark-a"], lab["spark-b"]
    rail_a, rail_b = peer.fabric_addresses.values()
    jumbo = ("-M", "do", "-s", "8972")
    assert reaches(node, rail_a, *jumbo)
    assert not succeeds(subprocess.run(["ip", "route", "get", rail_a], capture_output=True))
    peer.inject("mtu", hca="roceP2p1s0f0")
    assert reaches(node, rail_b) and not reaches(node, rail_b, *jumbo)
    peer.inject("rail-down", hca="rocep1s0f0")
    assert not reaches(node, rail_a)
    assert peer.run(["cat", "/sys/class/infiniband/rocep1s0f0/ports/1/state"]).stdout == "1: DOWN\n"
    peer.inject("no-address")
    assert rail_b not in peer.run(["ip", "-j", "addr"]).stdout
    peer.fix()
    wait_until(lambda: reaches(node, rail_a, *jumbo) and reaches(node, rail_b, *jumbo), "both rails")


def test_a_stand_in_engine_serves_from_a_real_container(lab):
    node = lab["spark-b"]
    spark_only = ["--gpus", "all", "--device", "/dev/infiniband", "--ulimit", "memlock=-1", "--privileged"]
    usual = [
        "-d",
        "--name",
        "rank",
        "--init",
        "--network",
        "host",
        "-v",
        f"{node.home_path}/models:/models:ro",
    ]
    node.run(["docker", "run", *usual, *spark_only, VLLM_IMAGE, "vllm", "serve", "/models/small"])
    wait_until(lambda: node.record("ready"), "the engine")
    assert "simulated answer" in ask(node, 8000)
    [container] = node.containers()
    assert not container["HostConfig"]["Privileged"]
    assert "--gpus" in node.record("docker_run")[0]["argv"]
    [engine] = node.running()
    on_gpu = node.run(["nvidia-smi", "--query-compute-apps=pid", "--format=csv,noheader"]).stdout
    assert int(on_gpu) == engine["pid"]
    assert container["Id"] in node.run(["cat", f"/proc/{engine['pid']}/cgroup"]).stdout

    node.inject("kill-rank")
    assert node.run(["docker", "wait", "rank"]).stdout == "137\n"
    node.inject("no-docker")
    assert "Cannot connect" in node.run(["docker", "ps"], check=False).stderr
    node.fix()

    def layers(spark):
        return json.loads(spark.run(["docker", "image", "inspect", VLLM_IMAGE]).stdout)[0]["RootFS"]

    assert layers(node) == layers(lab["spark-a"])
    node.inject("retag", image=VLLM_IMAGE)
    assert layers(node) != layers(lab["spark-a"])
