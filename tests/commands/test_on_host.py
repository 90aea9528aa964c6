"""`--on`, with an `ssh` that hands its command to a login shell as sshd does. The lab has the real OpenSSH."""

import json
import os
import shutil
import signal
import subprocess
import sys

import pytest

from sparkctl.cli.on_host import take_host
from sparkctl.cli.on_host.run import _login
from sparkctl.errors import ConfigError
from sparkctl.home import Home
from tests.support.command import plain_environment
from tests.support.owner import SPARKCTL
from tests.support.waiting import DEADLINE, wait_until

SSH = """#!/bin/sh
for command; do :; done
case "$*" in *nowhere*) echo "ssh: Could not resolve hostname nowhere" >&2; exit 255;; esac
echo "Welcome, from a start-up file"
exec env -i HOME="$THERE" PATH=/usr/bin:/bin SPARKCTL_ON=itself setsid -w "$LOGIN_SHELL" -c "$command"
"""
THEIRS = """
import json, os, signal, sys
signal.pthread_sigmask(signal.SIG_SETMASK, [])  # as under sshd, which inherits nothing from the client
if sys.argv[1] == "follow":
    signal.signal(signal.SIGHUP, lambda *_: sys.exit(open("ended", "w").close()))
    os.chdir(os.environ["HOME"])
    try:
        print("following", flush=True)
        signal.pause()
    except KeyboardInterrupt:
        print("it goes on", file=sys.stderr)
        sys.exit(130)
print("a question? ", end="", file=sys.stderr, flush=True)
given = input() if sys.stdin.isatty() else sys.stdin.read()
print(json.dumps([sys.argv[1:], given, os.environ.get("SPARKCTL_ON")]))
sys.exit(3)
"""
WORDS = ["a b", "it's", '"$HOME" `id` $(id)', "!! \\ \n;*", "", "~", "é 模型", "\udcff", "--", "--on", "x"]


@pytest.fixture
def start(tmp_path):
    for path, text in (("bin/ssh", SSH), ("there/.local/bin/sparkctl", f"#!{sys.executable} -IS{THEIRS}")):
        (tmp_path / path).parent.mkdir(parents=True)
        (tmp_path / path).write_text(text)
        (tmp_path / path).chmod(0o755)
    env = plain_environment() | {"THERE": str(tmp_path / "there"), "SPARKCTL_HOME": str(tmp_path)}
    env["PATH"] = f"{tmp_path}/bin:{env['PATH']}"

    def start(*words, shell="sh", stdin=subprocess.DEVNULL, **more):
        pipes = {"stdin": stdin, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        return subprocess.Popen(
            [*SPARKCTL, *words], env=env | {"LOGIN_SHELL": shell, **more}, text=True, **pipes
        )

    return start


@pytest.mark.parametrize(
    ("variable", "words", "host", "rest"),
    [
        ("", "--json --on a status", "a", "--json status"),
        ("b", "status --on=a", "a", "status"),
        ("b", "run p -- x --on a", "b", "run p -- x --on a"),
        ("b", "--on local status", None, "status"),
        ("b", "--home h daemon run", None, "--home h daemon run"),
        ("b", "completion zsh", None, "completion zsh"),
        ("b", "daemon stop", "b", "daemon stop"),
    ],
)
def test_where_a_command_runs(monkeypatch, variable, words, host, rest):
    monkeypatch.setenv("SPARKCTL_ON", variable)
    assert take_host(words.split()) == (host, rest.split()) and "SPARKCTL_ON" not in os.environ
    with pytest.raises(ConfigError, match="needs a host"):
        take_host(["status", "--on"])


@pytest.mark.parametrize("shell", list(filter(shutil.which, ["sh", "zsh", "fish", "tcsh"])))
def test_words_input_output_and_the_exit_code_are_the_same_through_any_login_shell(start, shell):
    command = start("run", "--each", "-", *WORDS, shell=shell, stdin=subprocess.PIPE, SPARKCTL_ON="head")
    out, err = command.communicate(lines := "a prompt\n" * 30_000, DEADLINE)
    assert json.loads(out) == [["run", "--each", "-", *WORDS], lines, None]
    assert (err, command.returncode) == ("a question? ", 3)


def test_input_is_left_for_the_next_command_unless_a_question_is_asked_on_a_terminal(start):
    with open(__file__) as lines:
        assert (
            json.loads(start("--on", "head", "status", stdin=lines).communicate(timeout=DEADLINE)[0])[1] == ""
        )
        assert os.lseek(lines.fileno(), 0, os.SEEK_CUR) == 0
    ours, theirs = os.openpty()
    with open(ours, "wb", 0) as keyboard, open(theirs) as terminal:
        keyboard.write(b"y\n")
        assert (
            json.loads(start("--on", "head", "ask", stdin=terminal).communicate(timeout=DEADLINE)[0])[1]
            == "y"
        )


def test_ctrl_c_reaches_the_command_and_so_does_a_lost_connection(start, tmp_path):
    interrupted, killed = start("--on", "head", "follow"), start("--on", "head", "follow")
    assert interrupted.stdout.readline() == killed.stdout.readline() == "following\n"
    interrupted.send_signal(signal.SIGINT)
    assert (interrupted.communicate(timeout=DEADLINE)[1], interrupted.returncode) == ("it goes on\n", 130)
    killed.kill()
    killed.communicate()
    wait_until((tmp_path / "there/ended").exists, "the command to be hung up on")


@pytest.mark.parametrize(
    ("host", "said", "code"),
    [("nowhere", "`ssh nowhere` logs in", 1), ("head", "ln -s", 1), ("-oProxyCommand=x", "takes a host", 2)],
)
def test_a_failure_to_get_there_is_an_error_of_its_own(start, tmp_path, host, said, code):
    (tmp_path / "there/.local/bin/sparkctl").unlink()
    if host == "head" and shutil.which("sparkctl", path="/usr/local/bin:/usr/bin:/bin"):
        pytest.skip("this machine has a sparkctl that every login finds")
    command = start("--on", host, "status", "--json")
    assert (
        said in json.loads(command.communicate(timeout=DEADLINE)[0])["error"] and command.returncode == code
    )


def test_a_mistake_in_the_laptops_cluster_file_is_named(tmp_path, capsys):
    (tmp_path / "cluster.yaml").write_text("nodes: [spark-a]\nssh_config: ./missing\n")
    assert _login("spark-a", Home.find(str(tmp_path))) == ["spark-a"]
    assert "ssh_config: there is no file" in capsys.readouterr().err
