"""The llama.cpp stand-ins beside the real programs: each says only what the real one says."""

import json
import re

from tests.support.waiting import wait_until

REAL, STAND_IN = "/opt/llama.cpp", "/usr/local/bin"
MODEL = "/opt/llama.cpp/gpt2.gguf"
SERVER = f"llama-server -m {MODEL} -c 512 -t 1 --port 8080"

REFUSALS = (
    "llama-server --no-mmap",
    "llama-server -c",
    "llama-server -m /missing.gguf",
    "llama-server -m /etc/hostname",
    f"{SERVER} --api-key-file /missing",
    f"{SERVER} --port 22",
    f"{SERVER} --rpc 10.77.1.12:50052 --device RPC0",
    f"{SERVER} --rpc 10.77.1.12:50052 --device-draft RPC0",
    "ggml-rpc-server --bogus",
    "ggml-rpc-server --host 10.77.1.11 -p 22",
)


def lines(log):
    return [re.sub(r"^\d+\.\d\d\.\d{3}\.\d{3} ", "<time> ", line) for line in log.splitlines()]


def extra_lines(stand_in, real):
    """The stand-in's lines that the real program did not say, or not in that order."""
    remaining = iter(lines(real))
    return [line for line in lines(stand_in) if line not in remaining]


def assert_says_no_more(stand_in, real):
    assert lines(stand_in)
    assert extra_lines(stand_in, real) == [], real


def is_part_of(part, whole):
    if isinstance(part, dict):
        return all(key in whole and is_part_of(value, whole[key]) for key, value in part.items())
    if isinstance(part, list):
        return len(part) == len(whole) and all(map(is_part_of, part, whole))
    return part == whole


class Program:
    """A program in a system unit, which keeps its exit status."""

    def __init__(self, node, folder, command, unit):
        self._node, self._unit = node, unit
        self._log = f"/var/tmp/{unit}.log"
        settings = ["--remain-after-exit", "-p", f"StandardOutput=file:{self._log}", "-p", "LimitCORE=0"]
        node.root(["systemd-run", "--unit", unit, *settings, *f"{folder}/{command}".split()])

    @property
    def log(self):
        return self._node.root(["cat", self._log], check=False).stdout

    def wait_for(self, text):
        wait_until(lambda: text in self.log, f"{text!r} from {self._unit}")

    def status(self):
        """The exit code, or the number of the signal that ended it."""
        wait_until(lambda: self._show("MainPID") == "0", f"{self._unit} to end")
        return int(self._show("ExecMainStatus"))

    def terminate(self):
        self._node.root(["kill", self._show("MainPID")])
        return self.status()

    def _show(self, name):
        return self._node.root(["systemctl", "show", "--value", "-p", name, self._unit]).stdout.strip()


def get(node, path, key=None):
    header = ["-H", f"Authorization: Bearer {key}"] if key else []
    answer = node.run(["curl", "-s", "-w", "\n%{http_code}", *header, f"127.0.0.1:8080{path}"]).stdout
    body, _, status = answer.rpartition("\n")
    return int(status), body


def test_they_refuse_the_same_things_in_the_same_words(lab):
    node = lab["spark-a"]
    for command in REFUSALS:
        stand_in = node.run(f"{STAND_IN}/{command}".split(), check=False)
        # The real one logs from a thread and refuses an argument from another, so on a busy machine a
        # logged line may come late, torn or not at all. The stand-in has to match one of its runs.
        for _ in range(30):
            real = node.run(f"{REAL}/{command}".split(), check=False)
            assert stand_in.returncode == real.returncode, command
            if not extra_lines(stand_in.stderr, real.stderr):
                break
        assert_says_no_more(stand_in.stderr, real.stderr)


def test_they_serve_and_stop_alike(lab):
    nodes = {REAL: lab["spark-a"], STAND_IN: lab["spark-b"]}
    servers = {}
    for folder, node in nodes.items():
        node.path("/etc/keys").write_text("# two keys\none\ntwo\n")
        command = f"{SERVER} --parallel 2 --metrics --api-key-file /etc/keys"
        servers[folder] = Program(node, folder, command, "server")
        servers[folder].wait_for("listening on")

    def both(path, key):
        (status, real), (stand_in_status, stand_in) = (get(node, path, key) for node in nodes.values())
        assert stand_in_status == status, (path, key)
        return stand_in.replace(',"build_info":"b1-simulated"', ""), real

    for path in ("/health", "/v1/health", "/v1/models", "/slots", "/props"):
        for key in (None, "wrong", "# two keys", "two"):
            assert is_part_of(*map(json.loads, both(path, key))), (path, key)
    both("/metrics", None)
    stand_in_metrics, real_metrics = both("/metrics", "one")
    assert set(stand_in_metrics.splitlines()) <= set(real_metrics.splitlines())
    assert [server.terminate() for server in servers.values()] == [0, 0]
    assert_says_no_more(servers[STAND_IN].log, servers[REAL].log)


def test_they_take_a_lost_worker_alike(lab):
    outcomes = []
    lab.grow(4)
    for folder, (head, other) in ((REAL, lab.sparks[:2]), (STAND_IN, lab.sparks[2:])):
        address = other.fabric_addresses["rocep1s0f0"]
        worker = Program(other, folder, f"ggml-rpc-server --host {address} -t 1", "worker")
        wait_until(lambda other=other: ":50052" in other.run(["ss", "-ltn"]).stdout, "the worker's port")
        server = Program(head, folder, f"{SERVER} --rpc {address}:50052", "server")
        server.wait_for("listening on")
        worker_status = worker.terminate()
        health = get(head, "/health")
        request = ["curl", "-s", "127.0.0.1:8080/v1/completions", "-d", '{"prompt": "Hello"}']
        answer = head.run(request, check=False)
        server.wait_for("Remote RPC server crashed or returned malformed response")
        outcomes.append((worker_status, health, answer.returncode, server.status() % 128))
    assert outcomes[0] == outcomes[1]
