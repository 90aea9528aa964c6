"""Watching a cluster: `top` and `status` on a terminal, the metrics, and notifications."""

import re
import socket

import psutil

from sparkctl.engines.metrics import parse_metrics
from tests.support.gateway import free_address
from tests.support.inbox import TOKEN, Inbox
from tests.support.owner import DIRECT
from tests.support.profiles import small
from tests.support.prometheus import EXAMPLES, promtool
from tests.support.screen import Terminal
from tests.support.waiting import wait_until

NODE = r"^{} +█+▒*░*·*│·+┃·* .*GiB +2411 MHz +\d+ W .* 2 +[\d.]+ GiB$"


def listening(owner):
    daemon = psutil.Process(int((owner.home / "state/daemon.lock").read_text()))
    return [tuple(one.laddr) for one in daemon.net_connections("tcp") if one.status == "LISTEN"]


class Metrics:
    def __init__(self, address):
        self.address, self.port = address, int(address.rpartition(":")[2])

    def scrape(self):
        with DIRECT.open(f"http://{self.address}/metrics", timeout=60) as reply:
            return reply.read().decode()

    def value(self, name, **labels):
        samples = parse_metrics(self.scrape()).get(f"sparkctl_{name}", ())
        return next((value for own, value in samples if labels.items() <= own.items()), None)

    def reaches(self, expected, name, **labels):
        wait_until(lambda: self.value(name, **labels) == expected, f"{name} {labels} to be {expected}")


def test_top_and_the_metrics_follow_load_a_stuck_clock_a_lost_node_and_a_lost_daemon(owner):
    a, b = owner.sparks
    kv_tokens = owner.json("up", "qwen-tp2")["workloads"][0]["kv_tokens"]
    assert listening(owner) == []
    metrics = Metrics(free_address())
    with socket.create_server(("127.0.0.1", metrics.port)):
        owner.configure(metrics={"listen": metrics.port}, gateway={"listen": free_address()})
        owner.sees(
            lambda status: "Address already in use" in str(status["notes"]), "a note of the taken port"
        )
    assert wait_until(lambda: listening(owner), "the port to be taken up") == [("127.0.0.1", metrics.port)]
    gateway = owner.sees(lambda status: not status["notes"] and (status["gateway"] or {}).get("url"))[
        "gateway"
    ]

    metrics.reaches(1, "workload_state", workload="qwen", state="ready")
    metrics.reaches(kv_tokens, "workload_kv_tokens")
    metrics.reaches(28 * 2**30, "node_memory_reserve_bytes", node="spark-b")
    metrics.reaches(2411e6, "node_gpu_clock_hertz", node="spark-b")
    metrics.reaches(2, "node_rails", node="spark-a")
    with Terminal(owner, "top") as top:
        top.shows(NODE.format("spark-b"))
        top.shows(r"^qwen +ready +0 +0% of [\d.]+M")
        assert {"green", "red", "cyan"} <= top.colours() and "ENDPOINT" not in top.text()

        before = wait_until(lambda: metrics.value("workload_generated_tokens_total"), "a count of tokens")
        a.inject("slow-answer")
        answer = owner.in_background(lambda: owner.chat_at(gateway["url"]))
        top.shows(r"^qwen +ready +1 .* [1-9]\d* +.*[▂-█]$")
        wait_until(lambda: (metrics.value("workload_generated_tokens_total") or 0) > before, "more tokens")
        metrics.reaches(1, "gateway_open_requests")
        assert (
            f"gateway at {gateway['url']}: 1 open request (127.0.0.1 (Python-urllib"
            in owner.run("status").stdout
        )
        a.fix("slow-answer")
        answer.result()

        top.resize(160, 40)
        top.shows(rf"^qwen +ready +{re.escape(owner.endpoint())}")
        top.shows(rf"^(?=.{{160}}$){NODE.format('spark-a')}")

        b.inject("stuck-clock")
        metrics.reaches(1, "node_gpu_clock_stuck", node="spark-b")
        metrics.reaches(0, "node_gpu_clock_stuck", node="spark-a")
        b.fix("stuck-clock")

        b.inject("unplug")
        top.shows(r"\Aqwen-tp2 is unknown.*\n! spark-b is unreachable")
        top.shows(r"^spark-b +unreachable( +-)+$")
        metrics.reaches(0, "node_up", node="spark-b")
        text = metrics.scrape()
        b.fix("unplug")

        owner.configure()
        owner.status()
        wait_until(lambda: not listening(owner), "the port to be given up")

        owner.kill_daemon()
        top.shows(r"\A! as of \d+s ago: the daemon is not running")
        owner.until("ready")
        top.shows(r"\Aqwen-tp2 is ready")
        top.press("q")
        assert top.ends() == 0

    # Of a lost node, the metrics say only what was seen.
    seen = text.replace("rails_expected", "")
    assert not re.search(r'_(memory_available|gpu_\w+|rails)\w*\{node="spark-b"', seen)
    assert 'sparkctl_workload_state{state="unknown",workload="qwen"} 1.0' in text
    declared = set(re.findall(r"^# TYPE (\w+)", text, re.MULTILINE))
    assert set(re.findall(r"sparkctl_\w+", (EXAMPLES / "alerts.yaml").read_text())) <= declared
    promtool("check", "metrics", text=text)


def test_a_failure_is_shown_and_sent_with_no_secret_and_no_text_steers_the_terminal(owner):
    owner.reaches_all()
    owner.profile("odd", llm=small("flare", build={"binary": "/\x1b]0;mine\x07\x1b[41m\x9b2J[bold]broken"}))
    owner.run("up", "odd", exit=3)
    owner["spark-b"].inject("log", line="RuntimeError: broken", exit=1)
    owner.run("up", "qwen-tp2", exit=1)
    with Terminal(owner, "top", columns=160, NO_COLOR="1") as top:
        top.shows(r"^qwen +failed")
        top.shows(r"\[bold\]broken")
        assert not top.colours() and not top.screen.title
        assert not re.search("\x07|\x9b|\x1b\\[41m", top.written.decode())
        top.press("\x03")
        assert top.ends() == 130

    with Terminal(owner, "status") as status:
        assert status.ends() == 1
        status.shows(r"\Aqwen-tp2 has failed.*\n! qwen: (.*\n)+  next: `sparkctl logs qwen` shows why")
    with Terminal(owner, "profiles", columns=60, lines=60) as profiles:
        assert profiles.ends() == 0
        assert max(map(len, profiles.written.decode().splitlines())) <= 60

    wait_until(lambda: owner.json("top")["nodes"][0]["gpu"]["clock_mhz"] == 208, "a reading of the clock")
    assert "\x1b" not in (once := owner.run("top").stdout) and "208 MHz" in once

    with Inbox() as inbox:
        owner.configure(notify=[inbox.url, f"nosuch://{TOKEN}"])
        sent = owner.run("notify", "a <b> & ü", exit=1).stdout
        wait_until(lambda: len(inbox.messages) == 2, "the test message and the daemon's own")
    told = {one["title"]: (one["type"], one["message"]) for one in inbox.messages}
    assert told["sparkctl"] == ("info", "a <b> & ü") and told["sparkctl: qwen failed"][0] == "failure"
    assert "notify[1]  nosuch://...  failed  apprise does not understand this URL" in sent
    assert TOKEN not in sent + owner.run("events").stdout + (owner.home / "state/daemon.log").read_text()
