"""From unboxed Sparks to a model that stays up: `init`, `setup`, `up`."""

import time

import pytest

from sparkctl.node.memory import HELPER
from tests.lab import keys
from tests.lab.commands import run
from tests.lab.terminal import converse
from tests.support.owner import DIRECT, SPARKCTL
from tests.support.profiles import small
from tests.support.waiting import wait_until

MINUTE = 60


def attend(owner, *words, answers=(), exit=0):
    return converse([*SPARKCTL, "--home", owner.home, *words], answers, owner.env, exit)


def connections(node):
    return node.root(["ss", "--no-header", "--tcp", "state", "established", "sport = 22"]).stdout.splitlines()


def test_init_setup_and_up_for_a_docker_tp4_and_a_native_tp2(lab, owner):
    owner.sparks = lab.grow(4).sparks
    names = [node.name for node in lab.sparks]
    (owner.home / "cluster.yaml").unlink()
    lab.known_hosts.unlink()
    # The owner's only key is in an agent.
    agent = keys.start_agent(lab.folder / "agent", lab.key)
    owner.env["SSH_AUTH_SOCK"] = str(lab.folder / "agent")
    lab.key.unlink()
    lab.ssh_config.write_text(lab.ssh_config.read_text().replace("Checking yes", "Checking ask"))
    model = lab["spark-b"].home_path / "models/small.gguf"
    lab["spark-b"].root(["systemd-run", "--unit=old-llm", "--uid=ops", "llama-server", "-m", model])
    wait_until(lambda: lab["spark-b"].record("ready"), "the owner's own service")

    questions = [
        (
            run(["ssh-keygen", "-lf", "-"], node.host_key).stdout.split()[1].replace("+", r"\+") + r"[^?]*\?",
            "yes",
        )
        for node in lab.sparks
    ]
    shown = attend(owner, "init", "-F", lab.ssh_config, *names, answers=questions)

    for found in ("NVIDIA GB10, driver 580", "cabled to spark-b, spark-c, spark-d", "unit old-llm.service"):
        assert found in shown
    assert "wants a password" in shown and "setup` to prepare spark-a, spark-b" in shown
    lab.ssh("spark-d", "true", "-o", f"IdentityAgent={lab.folder / 'agent'}")  # ssh takes what was accepted
    owner.run("profiles", "check")
    lab["spark-b"].root(["systemctl", "stop", "old-llm"])

    password = lab["spark-a"].password
    shown = attend(owner, "setup", answers=[("sudo password for spark@spark-a, ops@spark-b", password)])

    assert shown.index(HELPER) < shown.index("sudo password") and password not in shown
    assert "warning" not in shown
    for node in lab.sparks:
        assert password not in node.root(["journalctl", "--output=verbose"]).stdout
    assert not [f for f in owner.home.rglob("*") if f.is_file() and password.encode() in f.read_bytes()]

    agent.terminate()
    agent.wait()
    owner.run("up", "hello")
    assert DIRECT.open(f"http://{lab['spark-c'].address}:8099").read() == b"Hello from spark-c\n"
    lab["spark-d"].inject("page-cache")
    assert "with the helper" in owner.run("up", "deepseek-tp4", "-v").stderr
    assert "simulated" in owner.chat() and all(node.containers() for node in lab.sparks)
    assert owner.json("up", "qwen-tp2")["state"] == "ready"
    assert "simulated" in owner.chat()

    assert "would end with linger" in owner.run("setup", "--undo", exit=3).stderr
    owner.run("down")
    attend(owner, "setup", "--undo", answers=[("sudo password", password)])
    for node in lab.sparks:
        assert "sparkctl" not in node.path("~/.ssh/authorized_keys").read_text()
    assert not (owner.home / "state/id_ed25519").exists()


@pytest.mark.second_hub
def test_for_a_minute_ranks_outlive_the_last_connection_and_polling_adds_no_login(lab, owner):
    """Two clusters share the minute: one is left alone, and the other is polled."""
    lab.grow(4)
    alone, polled = lab.sparks[:2], lab.sparks[2:]
    alone[0].linger(True)  # so that one native rank is a unit, and the other only a process
    lab["spark-b"].sudo("full")
    owner.configure()
    owner.profile(
        "both",
        native=small("flare", nodes=2, memory={"reserve": "50GiB"}, build={"binary": "~/flare/flare"}),
        boxed=small("llama.cpp", in_docker=True, nodes=2, args=["-c", "512"]),
    )
    for node in alone:
        node.inject("page-cache")
    said = owner.run("up", "both", "-v").stderr
    assert "spark-b: dropped the page cache with sudo" in said
    assert "spark-a: no passwordless sudo, so evicted" in said
    assert lab["spark-b"].record("drop_caches") and not lab["spark-a"].record("drop_caches")
    assert lab["spark-a"].record("evict")
    pids = owner.pids()
    for node in alone:  # what logind takes from a user who it thinks has left
        node.run(["touch", "/dev/shm/rank-semaphore"])

    neighbour = lab.folder / "neighbour"
    names = [node.name for node in polled]
    owner.run("--home", neighbour, "init", "-F", lab.ssh_config, *names)
    owner.run("--home", neighbour, "up", "hello")
    logins = [len(node.record("login")) for node in polled]
    owner.run("daemon", "stop")
    wait_until(lambda: not any(map(connections, alone)), "the last connection to close")

    start, polls = time.monotonic(), 0
    while time.monotonic() - start < MINUTE:
        assert owner.json("--home", neighbour, "status")["state"] == "ready"
        assert [len(node.record("login")) for node in polled] == logins
        assert owner.pids() == pids and not any(map(connections, alone))
        polls += 1
        time.sleep(0.5)

    assert polls > 1 and all(len(pids[node.name]) == 2 for node in alone)
    assert all(node.path("/dev/shm/rank-semaphore").exists() for node in alone)
    assert "simulated" in owner.chat("native") and "simulated" in owner.chat("boxed")
    assert owner.pids() == pids
