"""A night of incidents, each of which must be blamed on the right node for the right cause."""

import contextlib
import json
import os
import signal
import subprocess
import threading
import time

import psutil
import pytest

from sparkctl.client import Client
from sparkctl.wire.recording import STOOD_STILL_AFTER
from tests.support.gateway import chat, free_address
from tests.support.profiles import small
from tests.support.waiting import wait_until

OOM = "Out of memory: Killed process 4242 (python3) total-vm:99999kB"


def kill(_, spark):
    spark.inject("kill-rank")


def oom_kill(_, spark):
    spark.inject("kernel-log", line=OOM)
    spark.inject("kill-rank")


def xid(_, spark):
    spark.inject("xid", number=31)
    spark.inject("kill-rank")


def stray_job(owner, spark):
    available = next(one for one in owner.status()["nodes"] if one["name"] == spark.name)["memory_available"]
    job = subprocess.Popen(
        ["gpu-job", "--gib", f"{available / 2**30 - 1:.2f}", "--seconds", "300"], env=spark.env
    )
    wait_until(lambda: [one for one in owner.status()["incidents"] if not one["ended"]], "the guard")
    job.kill()
    job.wait()


def reboot(_, spark):
    spark.inject("reboot")


def shut_down(_, spark):
    spark.inject("clean-reboot")


def freeze(owner, spark):
    spark.inject("freeze")
    owner.sees(lambda status: status["incidents"] and not status["incidents"][0]["ended"], "an incident")
    began = owner.status()["incidents"][0]["time"]
    wait_until(
        lambda: time.time() > began + STOOD_STILL_AFTER + 2, "a silence that is longer than a restart's"
    )
    spark.inject("reboot")


def _worker(spark):
    family = psutil.Process(spark.running()[0]["pid"]).children(recursive=True)
    return next(one.pid for one in family if one.name().startswith("VLLM::Worker"))


def kill_worker(_, spark):
    os.kill(_worker(spark), signal.SIGKILL)


def stop_worker(_, spark):
    os.kill(_worker(spark), signal.SIGSTOP)


def deadlock(_, spark):
    spark.inject("hang-rank")


def pull_cable(owner, spark):
    spark.inject("rail-down", hca="rocep1s0f0")
    assert f"{spark.name} has lost the rail rocep1s0f0" in str(owner.until("degraded")["workloads"])
    spark.inject("hang-rank")  # which a stand-in does not do by itself when its rail goes
    owner.sees(lambda status: status["incidents"] and not status["incidents"][0]["ended"], "an incident")
    spark.fix("rail-down")


# What is done, to which node, and the cause and the node that `why` must give.
ON_ANY_ENGINE = [
    (kill, "spark-b", "exit", "spark-b"),
    (kill, "spark-a", "exit", "spark-a"),
    (oom_kill, "spark-b", "oom-kill", "spark-b"),
    (xid, "spark-b", "gpu-fault", "spark-b"),
    (stray_job, "spark-b", "guard", "spark-b"),
    (reboot, "spark-b", "reboot", "spark-b"),
    (shut_down, "spark-a", "reboot", "spark-a"),
    (freeze, "spark-b", "freeze", "spark-b"),
    (deadlock, "spark-b", "hang", None),
    (pull_cable, "spark-b", "rail", "spark-b"),
]
ON_VLLM = [(kill_worker, "spark-b", "exit", "spark-b"), (stop_worker, "spark-b", "hang", "spark-b")]


@contextlib.contextmanager
def streaming(url, clients):
    done = threading.Event()

    def ask():
        for _ in range(50_000):
            with contextlib.suppress(Exception):
                chat(url, "llm", {"Sparkctl-Client": "opencode"}, stream=True, max_tokens=200)
            if done.wait(0.02):
                return

    threads = [threading.Thread(target=ask, daemon=True) for _ in range(clients)]
    for thread in threads:
        thread.start()
    try:
        yield
    finally:
        done.set()


def night(owner, engine, clients, table):
    owner.configure(gateway={"listen": (address := free_address())})
    owner.profile("llm", llm=small(engine, nodes=2, recovery={"limit": 100}, timeouts={"stall": "8s"}))
    owner.run("up", "llm")
    with streaming(f"http://{address}", clients):
        for number, (fault, node, cause, blamed) in enumerate(table, 1):
            ready = owner.events("ready")[-1]["time"] if number > 1 else time.time() - 60
            wait_until(lambda: _is_recorded(owner, ready), "a reading of each node")  # noqa: B023
            fault(owner, owner[node])
            owner.hears("recovered", count=number)
            owner[node].fix()
            found = owner.json("why")["incidents"]
            assert (len(found), found[0]["cause"], found[0]["node"]) == (number, cause, blamed), owner.run(
                "why"
            ).stdout
            assert found[0]["time"] <= found[0]["ended"]
            assert (blamed or "it hangs") in owner.events("recovering")[-1]["message"]
    print(owner.run("why").stdout)
    return found


def _is_recorded(owner, since):
    series = Client(owner.home).history(since).series
    return sum(one.name == "node_rails" and one.points[-1][0] > since for one in series) == len(owner.sparks)


def test_a_crash_under_load_is_still_there_to_read_after_the_recovery(owner):
    (incident,) = night(owner, "flare", 2, [(oom_kill, "spark-b", "oom-kill", "spark-b")])
    assert [line["text"] for line in incident["kernel"]] == [OOM] and incident["memory"]
    assert "generation 1, which failed" in owner.run("logs", "--previous").stdout
    assert "spark-b" in owner.run("why", incident["id"]).stdout
    assert "oom-kill on spark-b" in owner.run("history", "--since", "10m").stdout
    requests = owner.json("gateway", "requests", "-n", "100000")
    failed = sum(one["status"] >= 500 for one in requests["requests"])
    assert {one["client"] for one in requests["totals"]} == {"opencode"}
    assert sum(incident["lost_requests"].values()) == failed, json.dumps(requests["totals"])


@pytest.mark.broad
@pytest.mark.timeout(900)
@pytest.mark.parametrize(("engine", "clients"), [("flare", 0), ("flare", 2), ("vllm", 0), ("vllm", 2)])
def test_each_incident_of_a_bad_night_has_its_node_and_its_cause(owner, engine, clients):
    night(owner, engine, clients, ON_ANY_ENGINE + ON_VLLM * (engine == "vllm"))
