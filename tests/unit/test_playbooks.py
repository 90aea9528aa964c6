"""The player and the shipped playbooks, on a made-up cluster and a clock that jumps."""

import shlex
import subprocess
import time

import pytest

from sparkctl.playbooks.io import PlaybookIO
from sparkctl.playbooks.playbook import load_playbook
from sparkctl.playbooks.player import Player
from sparkctl.playbooks.resolver import StepResolver

NODES = ["spark-a", "spark-b"]


class Cluster:
    """Answers as the daemon would. `done` lists the commands and questions; `on` maps the start of one to an action.

    An action's result is the command's exit code, or for a question a no if it is not 0.
    """

    def __init__(self, home):
        self.home, self.now, self.done, self.on, self.timers = home, 1000.0, [], {}, []
        self.status = {"profile": "daily", "release": 1, "state": "ready", "operation": None, "workloads": []}
        self.boots, self.events, self.may_reboot = dict.fromkeys(NODES, 1), [], NODES

    def sleep(self, seconds):
        self.now += seconds
        while self.timers and self.timers[0][0] <= self.now:
            self.timers.pop(0)[1]()

    def after(self, seconds, action):
        self.timers.append((self.now + seconds, action))

    def ask(self, route, body):
        if route == "execute":
            self.done.append(shlex.join(body["argv"]))
            for node in self.may_reboot:
                self.reboot(node)
            codes = {node: int(node not in self.may_reboot) for node in body["nodes"]}
            return {"replies": {node: {"code": code, "output": "no sudo"} for node, code in codes.items()}}
        return {"status": self.status, "boots": dict(self.boots), "events": {"events": self.events}}[route]

    def reboot(self, node):
        self.after(90, lambda: self.boots.update({node: 2}))

    def do(self, line):
        self.done.append(line)
        if line.startswith("up "):
            self.status |= {"profile": line.split()[1], "release": self.status["release"] + 1}
        return next((action() or 0 for start, action in self.on.items() if line.startswith(start)), 0)

    def play(self, name, first=1, local=(), **variables):
        """Returns the result of each step."""
        self.done.clear()
        io = PlaybookIO(
            self.ask,
            lambda words, timeout: self.do(shlex.join(words)),
            lambda text: not self.do(f"? {' '.join(text.split()[:3])}"),
            lambda text: None,
            frozenset(local),
        )
        self.player = Player(StepResolver(load_playbook(self.home, name), NODES, variables, self.status), io)
        self.player.play(first)
        return [row.result for row in self.player.rows]


@pytest.fixture
def cluster(home, monkeypatch):
    cluster = Cluster(home)
    for clock in ("time", "monotonic"):
        monkeypatch.setattr(time, clock, lambda: cluster.now)
    monkeypatch.setattr(time, "sleep", cluster.sleep)
    return cluster


def fails():
    return 1


def test_a_value_stays_text_in_a_wrapped_shell(cluster, tmp_path):
    path = tmp_path / "mine.yaml"
    path.write_text(
        """vars: {text: null}\nsteps: [{command: [env, -i, /bin/sh, -e, -c, 'echo "${vars.text}"']}]"""
    )
    playbook = load_playbook(cluster.home, str(path))
    resolver = StepResolver(playbook, NODES, {"text": "it's $(echo run)"}, cluster.status)
    words = resolver.action(resolver.steps[0]).argv
    assert subprocess.check_output(words, text=True) == "it's $(echo run)\n"


def test_after_reboot_waits_for_the_nodes_and_keeps_the_evidence_of_a_failure(cluster):
    del cluster.boots["spark-b"]
    cluster.reboot("spark-b")
    assert set(cluster.play("after-reboot")) == {"ok"} and cluster.now >= 1090
    assert cluster.done == ["preflight daily --stored", "up daily --stored"]

    cluster.on["preflight"] = fails
    assert cluster.play("after-reboot") == ["ok", "failed", "not run", "not run", "ok"]
    assert cluster.done == ["preflight daily --stored", "collect"]


def test_stuck_clock_launches_nothing_until_a_whole_drain_has_cured_it(cluster):
    clocks = "preflight --only gpu-clock --verbose"
    cluster.on = {
        "? Shut spark-b": lambda: cluster.after(20, lambda: cluster.boots.pop("spark-b")),
        "? Plug spark-b": lambda: cluster.reboot("spark-b"),
        clocks: fails,
    }

    assert cluster.play("stuck-clock", node="spark-b") == ["ignored", *["ok"] * 7, "failed", *["not run"] * 2]
    assert cluster.done == [
        clocks,
        "down",
        "? Shut spark-b down,",
        "? Once its fan",
        "? Plug spark-b in",
        clocks,
    ]
    assert cluster.player.rows[5].seconds == 60 and cluster.player.next_step == 9

    del cluster.on[clocks], cluster.boots["spark-b"]
    assert cluster.play("stuck-clock", 7, node="spark-b") == ["skipped"] * 6 + ["ok"] * 5
    assert cluster.done == ["? Plug spark-b in", clocks, "up daily --stored"]


def test_stuck_clock_brings_the_profile_back_for_an_owner_who_says_no(cluster):
    cluster.on["? Shut"] = fails
    cluster.play("stuck-clock", node="spark-b")
    assert cluster.done[-2:] == ["? Shut spark-b down,", "up daily --stored --skip gpu-clock"]


def test_recover_saves_the_evidence_stops_burst_work_first_and_comes_back_small(cluster):
    assert set(cluster.play("recover", smaller="small")) == {"ok"}
    assert [line.split()[0] for line in cluster.done[:3]] == ["collect", "preflight", "logs"]
    assert cluster.done[3:] == [
        "down --burst",
        "up small",
        "bench --concurrency 1 --runs 1",
        "? small has stayed",
        "up daily --stored",
    ]

    cluster.on["up daily --stored"] = lambda: cluster.after(
        200, lambda: cluster.status.update(state="failed")
    )
    cluster.play("recover", smaller="small")
    assert cluster.done[-3:] == ["up daily --stored", "collect", "up small"]


def test_driver_upgrade_reboots_nothing_without_a_module_and_asks_where_it_may_not(cluster):
    cluster.on["preflight --only kernel --strict"] = fails
    assert cluster.play("driver-upgrade")[4:6] == ["failed", "not run"] and cluster.player.next_step == 5
    assert (
        cluster.done[:3] == ["bench --exclusive --tokens 256", "down", "? Install the new"]
        and len(cluster.done) == 4
    )

    cluster.on, cluster.may_reboot = {"? sparkctl may not": lambda: cluster.reboot("spark-b")}, ["spark-a"]
    assert set(cluster.play("driver-upgrade", 5)[4:]) == {"ok"} and cluster.boots == dict.fromkeys(NODES, 2)
    assert cluster.done[1:] == [
        "sudo -n systemctl reboot",
        "? sparkctl may not",
        "preflight daily --stored",
        "up daily --stored",
        "test",
        "bench --exclusive --tokens 256 --no-slower-than 5",
        "releases diff 1",
    ]


def test_a_reboot_of_the_node_that_plays_is_left_to_the_owner(cluster):
    assert cluster.play("driver-upgrade", 6, local=["spark-a"])[5:7] == ["yours", "not run"]
    assert cluster.done == [] and cluster.player.next_step == 7


def test_the_ladder_promotes_a_sound_build(cluster):
    assert set(cluster.play("stability-ladder", profile="new")) == {"ok"}
    assert cluster.done == [
        "bench --exclusive --tokens 256",
        "up new",
        "test",
        "bench --exclusive --tokens 256 --no-slower-than 10",
        "bench --exclusive --concurrency 1 --runs 1 --tokens 4096",
        "restart",
        "releases mark 2 good",
    ]
    assert cluster.now == 1000 + 3600


def test_the_ladder_rolls_back_from_a_build_that_fails_its_test(cluster):
    cluster.on["test"] = fails
    assert cluster.play("stability-ladder", profile="new") == [
        *["ok"] * 4,
        "failed",
        *["not run"] * 5,
        "ok",
        "ok",
    ]
    assert cluster.done[-2:] == ["collect", "rollback 1"]


@pytest.mark.parametrize(
    ("kind", "after", "result"),
    [("recovering", 600, "failed"), ("recovering", -1, "ok"), ("known-good", 600, "ok")],
)
def test_a_recovery_between_two_looks_breaks_a_soak(cluster, kind, after, result):
    event = {"kind": kind, "time": cluster.now + after, "message": "it happened"}
    cluster.after(after, lambda: cluster.events.append(event))

    assert cluster.play("stability-ladder", 9)[8] == result
