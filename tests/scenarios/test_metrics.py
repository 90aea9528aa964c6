"""The daemon's metrics, and the example rules for them."""

import re
import socket
import subprocess
from pathlib import Path

import psutil

from sparkctl.engines.metrics import parse_metrics
from tests.support.owner import DIRECT
from tests.support.tools import tool
from tests.support.waiting import wait_until

EXAMPLES = Path(__file__).parents[2] / "examples/prometheus"


def promtool(*words, text=None):
    done = subprocess.run(
        [tool("promtool"), *words], cwd=EXAMPLES, input=text, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr


def listening(owner):
    daemon = psutil.Process(int((owner.home / "state/daemon.lock").read_text()))
    return [tuple(one.laddr) for one in daemon.net_connections("tcp") if one.status == "LISTEN"]


def test_the_example_rules_fire_when_they_should_and_not_before():
    promtool("check", "config", "prometheus.yaml")
    promtool("test", "rules", "alerts.test.yaml")
    names = re.compile(r"alert(?:name)?: (\w+)")
    rules, tested = (
        set(names.findall((EXAMPLES / name).read_text())) for name in ("alerts.yaml", "alerts.test.yaml")
    )
    assert rules == tested


def test_metrics_are_served_only_when_asked_for_and_say_only_what_was_seen(owner):
    def scrape():
        with DIRECT.open(f"http://127.0.0.1:{port}/metrics", timeout=30) as reply:
            return reply.read().decode()

    def value(name, **labels):
        samples = parse_metrics(scrape()).get(f"sparkctl_{name}", ())
        return next((value for own, value in samples if labels.items() <= own.items()), None)

    owner.run("up", "qwen-tp2")
    assert listening(owner) == []
    with socket.create_server(("127.0.0.1", 0)) as taken, socket.create_server(("127.0.0.1", 0)) as spare:
        port = taken.getsockname()[1]
        owner.configure(metrics={"listen": port}, gateway={"listen": spare.getsockname()[1]})
        spare.close()
        wait_until(
            lambda: "Address already in use" in str(owner.status()["notes"]), "a note of the taken port"
        )
    assert wait_until(lambda: listening(owner), "the port to be taken up") == [("127.0.0.1", port)]
    status = wait_until(lambda: not (now := owner.status())["notes"] and now, "the note to go")

    assert value("workload_state", workload="qwen", state="ready") == 1
    assert value("workload_kv_tokens") == status["workloads"][0]["kv_tokens"]
    assert value("node_memory_reserve_bytes", node="spark-b") == 28 * 2**30
    assert wait_until(lambda: value("node_gpu_clock_hertz", node="spark-b"), "a clock") == 2411e6
    before = wait_until(lambda: value("workload_generated_tokens_total"), "a count of tokens")
    gateway = wait_until(lambda: owner.status()["gateway"]["url"], "the gateway")
    owner["spark-a"].inject("slow-answer")
    answer = owner.in_background(lambda: owner.chat_at(gateway))
    wait_until(lambda: (value("workload_generated_tokens_total") or 0) > before, "more tokens")
    wait_until(lambda: value("gateway_open_requests") == 1, "the open request")
    assert f"gateway at {gateway}: 1 open (127.0.0.1 (Python-urllib" in owner.run("status").stdout
    owner["spark-a"].fix("slow-answer")
    answer.result()

    owner["spark-b"].inject("stuck-clock")
    wait_until(lambda: value("node_gpu_clock_stuck", node="spark-b"), "the stuck clock")
    assert (value("node_gpu_clock_stuck", node="spark-a"), value("node_rails", node="spark-a")) == (0, 2)

    owner["spark-b"].inject("unplug")
    wait_until(lambda: value("node_up", node="spark-b") == 0, "the lost node")
    text = scrape()
    assert not re.search(
        r'_(memory_available|gpu_\w+|rails)\w*\{node="spark-b"', text.replace("rails_expected", "")
    )
    assert 'sparkctl_workload_state{state="unknown",workload="qwen"} 1.0' in text
    declared = set(re.findall(r"^# TYPE (\w+)", text, re.MULTILINE))
    assert set(re.findall(r"sparkctl_\w+", (EXAMPLES / "alerts.yaml").read_text())) <= declared

    owner.configure()
    owner.status()
    wait_until(lambda: not listening(owner), "the port to be given up")
    promtool("check", "metrics", text=text)
