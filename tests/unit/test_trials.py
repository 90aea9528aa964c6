"""The node's side of a trial, on real shells, programs and loopback sockets."""

import contextlib
import json
import os
import platform
import socket
import struct
import sys
import venv
from pathlib import Path

import pytest

from sparkctl.checks.flags import unknown_flags
from sparkctl.node import artifacts, host, tcp, trials
from sparkctl.node.system import firewall, kernel_log, stores
from sparkctl.node.trials import answers, container, memo
from sparkctl.plan.activation import activated
from sparkctl.wire.artifacts import ArtifactQuery, Environment
from sparkctl.wire.facts import Login
from sparkctl.wire.system import Core, Outcome, Signer, TcpAttempt
from sparkctl.wire.trials import Trial, Try
from tests.support.weights import write

PARSER = b"""
class FrontendArgs:
    host: str | None = None
    port: int = 8000
    enable_thing: bool = False
group.add_argument("--tensor-parallel-size", "-tp")
group.add_argument("--served-model-name")
group.add_argument("--speculative-config")
"""


@pytest.fixture(autouse=True)
def node(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv(host.ROOT_VARIABLE, str(tmp_path / "root"))
    write(tmp_path / "root", {"proc/sys/kernel/random/boot_id": b"first"})


def program(path, text):
    write(path.parent, {path.name: text if isinstance(text, bytes) else text.encode()})
    path.chmod(0o755)
    return str(path)


def test_flags_are_read_from_a_package_that_is_never_imported(tmp_path):
    venv.create(tmp_path / "env", symlinks=True)
    package = tmp_path / f"env/lib/python3.{sys.version_info.minor}/site-packages/vllm"
    write(package, {"__init__.py": b"raise SystemExit(9)", "engine/arg_utils.py": PARSER})
    script = program(tmp_path / "env/bin/vllm", f"#!{tmp_path}/env/bin/python\nfrom vllm.cli import main\n")
    trial = Trial("flags", "c0", script, ("serve", "--help"), "vllm")

    known = trials.attempt(Try(trial))

    argv = [
        "--port=1",
        "--no-enable-thing",
        "--tensor_parallel",
        "--speculative-config.model",
        "--gone",
        "-x",
    ]
    assert unknown_flags([*argv, "--- a prompt", "--gone=2"], known) == ["--gone"]
    assert memo.recall(["c0"]) == {trial.key: known}
    write(package, {"engine/arg_utils.py": b"# The parser has moved."})
    assert memo.recall(["c0"]) == {}, "an upgrade leaves the program's own file as it was"
    assert trials.attempt(Try(trial)) == Outcome()


def test_a_compiled_program_is_asked_at_any_time():
    known = trials.attempt(Try(Trial("flags", "c0", "/usr/bin/env", ("--help",))))
    assert unknown_flags(["--unset=A", "--uns", "--host"], known) == ["--uns", "--host"]


@pytest.mark.parametrize(
    ("text", "idle", "is_run"),
    [
        ('case "$*" in *--help) echo "--host --port";; esac', True, True),
        ('case "$*" in *--help) echo "--host --port";; esac', False, False),
        ('exec true "$@"', True, False),
    ],
)
def test_a_script_is_run_only_if_it_knows_help_and_nothing_serves(tmp_path, text, idle, is_run):
    trial = Trial("flags", "c0", program(tmp_path / "serve", f"#!/bin/sh\ncd; : >ran\n{text}\n"), ("--help",))

    outcome = trials.attempt(Try(trial, idle))

    assert ((tmp_path / "ran").exists(), outcome.flags) == (is_run, ("--host", "--port") * is_run)
    assert bool(memo.recall(["c0"])) == idle


def test_a_build_that_fails_says_why_and_is_asked_again(tmp_path):
    script = program(tmp_path / "serve", "#!/bin/sh\n# --help\necho no libcudart >&2; exit 127")
    assert trials.attempt(Try(Trial("flags", "c0", script, ("--help",)), True)).error == "no libcudart"
    assert memo.recall(["c0"]) == {}


def test_what_went_well_is_forgotten_at_a_change_a_reboot_or_a_failure(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", f"{tmp_path}/bin:{os.environ['PATH']}")
    program(
        tmp_path / "bin/nvidia-smi", "#!/bin/sh\ncd; [ ! -e broken ] || { echo 'Unknown Error *'; exit 255; }"
    )
    weights = program(tmp_path / "it's $(weights)", "")
    trial = Trial("container", "c0", "sh", (weights,), watched=(weights,))
    changes = (
        lambda: os.replace(program(tmp_path / "new", ""), weights),
        lambda: write(tmp_path / "root", {"etc/docker/daemon.json": b"{}"}),
        lambda: write(tmp_path / "root", {"proc/sys/kernel/random/boot_id": b"second"}),
        lambda: next((host.state_dir() / "trials").iterdir()).write_text("[1]"),
    )
    for change in changes:
        assert trials.attempt(Try(trial)) == Outcome() and memo.recall(["c0"])
        change()
        assert not memo.recall(["c0"])

    trials.attempt(Try(trial))
    (tmp_path / "broken").touch()
    assert trials.attempt(Try(trial)) == Outcome(fault="gpu", detail="Unknown Error *")
    assert not memo.recall(["c0"])


@pytest.mark.parametrize(
    ("output", "fault", "is_unknown", "lasts"),
    [
        ((255, "", "exec /usr/bin/sh: exec format error"), "refused", False, False),
        ((125, "", "docker: Error response from daemon: unresolvable CDI devices"), "refused", False, False),
        ((127, "", 'process: exec: "sh": executable file not found in $PATH'), None, True, True),
        ((None, "", "docker did not answer within 20s"), None, True, False),
        ((137, "sparkctl-trial began\n", ""), None, True, False),
        ((0, "0123abcd\n", ""), None, True, False),
        (
            (0, "a banner\nsparkctl-trial began\nsparkctl-trial unreadable 0\n", ""),
            "unreadable",
            False,
            False,
        ),
    ],
)
def test_what_docker_says_of_a_container(output, fault, is_unknown, lasts):
    outcome, may_be_kept = container.read(host.Output(*output), Trial("container", "c0", words=("/w",)))
    assert (outcome.fault, bool(outcome.error), may_be_kept) == (fault, is_unknown, lasts)


@pytest.mark.parametrize(
    ("document", "core"),
    [
        (
            {
                "core": {"publisher": {"namespace": "n"}},
                "deployments": [{"tensor_parallel": n} for n in (4, 2)],
            },
            Core((2, 4), "n"),
        ),
        (
            {"package": {"ranks": 1, "publisher": {"namespace": "n", "fingerprint": "f"}}},
            Core((1,), "n", "f"),
        ),
        ({"core": {"ranks": "two", "publisher": None}}, Core()),
        ({"core": [1]}, None),
        ("no document", None),
    ],
)
def test_what_flare_says_of_a_core(document, core):
    assert answers.from_inspect(f"a warning\n{json.dumps(document)}\n").core == core


def test_flares_trust_store(tmp_path):
    write(tmp_path, {"good": b'[[trusted]]\nfingerprint = "f"\nnamespace = "n"\n', "bad": b"trusted = 1"})
    found = [stores.trusted(str(tmp_path / name)) for name in ("good", "bad", "absent")]
    assert found == [(Signer("n", "f"),), None, ()]


def test_the_processor_of_a_program(tmp_path):
    def processor(path):
        return artifacts.find(ArtifactQuery("program", str(path))).processor

    riscv = b"\x7fELF\x02\x01".ljust(18, b"\0") + struct.pack("<H", 243)
    assert processor(sys.executable) == platform.machine()
    assert processor(program(tmp_path / "other", riscv)) == "riscv64"
    assert processor(program(tmp_path / "script", "#!/bin/sh\n")) is None
    assert processor(program(tmp_path / "cut", b"\x7fELF")) is None


@pytest.mark.parametrize("way", ["env/bin/python", "link", "script", "conda/bin/ollama"])
def test_a_native_rank_gets_its_environment(tmp_path, way):
    write(tmp_path, {"env/pyvenv.cfg": b"", "conda/conda-meta/history": b""})
    (tmp_path / "link").symlink_to(program(tmp_path / "env/bin/vllm", "#!/bin/sh\n"))
    (tmp_path / "env/bin/python").symlink_to(program(tmp_path / "conda/bin/python", b"\x7fELF"))
    program(tmp_path / "conda/bin/ollama", b"\x7fELF")
    program(tmp_path / "script", f"#!{tmp_path}/env/bin/python -u\n")
    login = Login(1, "ops", "/home/ops", "/usr/local/bin:/usr/bin", "", cuda_bin="/usr/local/cuda/bin")

    found = artifacts.find(ArtifactQuery("program", str(tmp_path / way)))

    kind, name, folder = (
        ("conda", "CONDA_PREFIX", "conda") if "conda" in way else ("venv", "VIRTUAL_ENV", "env")
    )
    prefix = str(Path(tmp_path, folder))
    assert found.environment == Environment(kind, prefix)
    assert {variable.name: variable.value for variable in activated(login, found)} == {
        "PATH": f"{prefix}/bin:/usr/local/bin:/usr/local/cuda/bin:/usr/bin",
        name: prefix,
    }


def test_tcp_tells_a_listener_from_a_refusal_and_from_silence():
    with contextlib.ExitStack() as stack:
        closed, full = (stack.enter_context(socket.socket()) for _ in range(2))
        closed.bind(("127.0.0.1", 0))
        full.bind(("127.0.0.1", 0))
        full.listen(0)
        # With its queue full, the kernel drops a SYN as a firewall does.
        stack.enter_context(socket.create_connection(full.getsockname()))
        ports = (tcp.listen("127.0.0.1"), closed.getsockname()[1], full.getsockname()[1])
        tcp_attempts = tcp.try_connections([TcpAttempt("127.0.0.1", port) for port in ports])
    assert [attempt.answer for attempt in tcp_attempts] == ["accepted", "refused", "silence"]


@pytest.mark.parametrize(
    ("files", "name"),
    [
        ({}, None),
        ({"etc/ufw/ufw.conf": b"# ENABLED=yes\nENABLED=no\n"}, None),
        ({"etc/ufw/ufw.conf": b"ENABLED=yes\n", "etc/default/ufw": b'DEFAULT_INPUT_POLICY="DROP"\n'}, "ufw"),
        ({"etc/ufw/ufw.conf": b"ENABLED=yes\n", "etc/default/ufw": b'DEFAULT_INPUT_POLICY="ACCEPT"\n'}, None),
        ({"etc/systemd/system/multi-user.target.wants/firewalld.service": b""}, "firewalld"),
    ],
)
def test_whether_a_firewall_is_on(tmp_path, files, name):
    write(tmp_path / "root", files)
    assert firewall.active() == name


def test_the_connections_that_a_firewall_logged():
    packet = (
        "IN=enp1s0f0np0 OUT= MAC=02:00 SRC=10.0.0.2 DST=10.0.0.1 LEN=60 DF PROTO=TCP "
        "SPT=48112 DPT={} RES=0x00 {} URGP=0"
    )
    lines = [
        *[f"[UFW BLOCK] {packet.format(29521, 'SYN')}"] * 2,
        f"filter_IN_public_REJECT: {packet.format(20000, 'SYN')}",
        f"[UFW ALLOW] {packet.format(22, 'SYN')}",
        f"[UFW BLOCK] {packet.format(8000, 'ACK FIN')}",
        f"[UFW BLOCK] {packet.format(80, 'SYN').replace('OUT=', 'OUT=docker0')}",
    ]
    log = kernel_log.parse("".join(f"2026-01-01T00:00:00+00:00 spark kernel: {line}\n" for line in lines))
    assert [(one.firewall, one.source, one.port, one.count) for one in log.blocked] == [
        ("ufw", "10.0.0.2", 29521, 2),
        ("firewalld", "10.0.0.2", 20000, 1),
    ]
