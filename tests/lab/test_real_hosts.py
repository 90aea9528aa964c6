"""What only real systemd, Docker and groups can show of the ranks' place on a host."""

import pytest

from tests.lab.head import Head
from tests.lab.stand_ins import PYTHON
from tests.support.profiles import small
from tests.support.waiting import wait_until

pytestmark = pytest.mark.second_hub

STATE = "~/.local/state/sparkctl-node"
LEAKY = """
import http.server, multiprocessing, multiprocessing.shared_memory, signal
signal.signal(signal.SIGTERM, signal.SIG_IGN)
segment = multiprocessing.shared_memory.SharedMemory(create=True, size=4096)
lock = multiprocessing.get_context("spawn").Lock()
http.server.test(http.server.SimpleHTTPRequestHandler, port=8099)
"""


def test_the_guard_comes_back_by_itself_and_a_containers_shared_memory_goes_with_it(lab, owner):
    node = lab["spark-a"]
    node.linger(True)
    leaky = {
        "engine": "command",
        "command": [PYTHON, "-c", LEAKY],
        "port": 8099,
        "ready": {"http": "/"},
        "build": {"image": "lmsysorg/sglang:latest"},
        "timeouts": {"stop": "1s"},
    }
    owner.profile("both", native=small("llama.cpp"), leaky=leaky)
    owner.run("up", "both")

    def shown(pattern, name):
        return node.run(["systemctl", "--user", "show", "--value", f"--property={name}", pattern]).stdout

    def score(pid):
        return int(node.run(["cat", f"/proc/{pid}/oom_score_adj"]).stdout)

    assert shown("sparkctl-native-*", "OOMPolicy") == "continue\n"
    assert shown("sparkctl-native-*", "ManagedOOMPreference") == "omit\n"
    guard, keeper = (int(shown(f"sparkctl-{name}-*", "MainPID")) for name in ("guard", "native"))
    assert score(guard) <= score(keeper) < score(node.running()[0]["pid"]) == 1000

    owner.run("daemon", "stop")
    node.run(["kill", "-KILL", guard])
    wait_until(lambda: int(node.path(f"{STATE}/guard.lock").read_text()) != guard, "systemd to restart it")

    node.root(["touch", "/dev/shm/psm_another"])
    assert len(node.root(["find", "/dev/shm", "-type", "f", "-user", "root"]).stdout.split()) == 3
    owner.run("down")
    assert node.root(["ls", "/dev/shm"]).stdout.split() == ["psm_another"]


def test_the_head_uses_docker_though_its_systemd_began_before_the_user_joined_the_group(lab):
    head = Head(lab)
    node = head.node
    node.root(["gpasswd", "--delete", node.user, "docker"])
    node.linger(True)
    node.root(["systemctl", "restart", f"user@{node.uid}.service"])
    node.root(["gpasswd", "--add", node.user, "docker"])
    assert node.run(["systemd-run", "--user", "--pipe", "--quiet", "docker", "ps"], check=False).returncode
    # `tee` leaves this mode, which sudo accepts and a plain `visudo -c` does not.
    node.root(["install", "-m", "644", "/dev/stdin", "/etc/sudoers.d/mine"], "Defaults !lecture\n")
    head.run("init", "local")
    head.run("setup", "--password-stdin", input=f"{node.password}\n")
    head.run("daemon", "install")
    in_docker = "workloads.llm.build={binary: null, image: 'ghcr.io/ggml-org/llama.cpp:server-cuda'}"
    head.run("up", "my-llama", "--set", in_docker)
    assert node.containers()
    assert not node.run(["find", str(node.home_path), "-group", "docker"]).stdout
