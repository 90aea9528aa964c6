"""Tab, pressed in real shells on a terminal."""

import os
import pty
import select
import shlex
import subprocess
import sys
import termios
from pathlib import Path

import pyte
import pytest

from sparkctl.config.cluster import Cluster
from sparkctl.config.files import load_profile
from sparkctl.home import Home
from sparkctl.plan.resolve import resolve
from sparkctl.store.records import Layer
from sparkctl.store.store import Store
from tests.support.command import plain_environment, run_in_process
from tests.support.texts import PLAIN
from tests.support.tools import tool
from tests.support.waiting import wait_until

SHELLS = {
    "bash": (["--norc"], 'eval "$(sparkctl completion bash)"'),
    "zsh": (["-f"], 'autoload compinit; compinit -u -D; eval "$(sparkctl completion zsh)"'),
    "fish": (["--no-config"], "set fish_autosuggestion_enabled 0; sparkctl completion fish | source"),
}
# What is typed, and the words on the line after Tab.
LINES = {
    "sparkctl rollb": "sparkctl rollback",
    "sparkctl up --set a=b my-m": "sparkctl up --set a=b my-model",
    "sparkctl up --skip=driver-m": "sparkctl up --skip=driver-match",
    "sparkctl --home ~/other up the": "sparkctl --home ~/other up 'theirs (2)'",
    "sparkctl run my-model --each prom": "sparkctl run my-model --each prompts.txt",
}


@pytest.fixture
def home(tmp_path):
    files = {
        "home/cluster.yaml": "nodes: [spark-a, ops@spark-b]",
        "home/profiles/my-model.yaml": PLAIN,
        "home/profiles/broken.yaml": "a: [",
        "home/profiles/voice.yml": "workloads: {speech: {engine: command, command: [a]}}",
        "home/playbooks/my-drill.yaml": "",
        "other/profiles/theirs (2).yaml": "",
        "prompts.txt": "",
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    return Home.find(str(tmp_path / "home"))


def environment(home):
    """With a home folder of its own, and this sparkctl first on the PATH."""
    kept = {name: value for name, value in plain_environment().items() if not name.startswith("XDG_")}
    path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
    return kept | {"SPARKCTL_HOME": str(home.config), "HOME": str(home.config.parent), "PATH": path}


def offered(home, line):
    words = line.split(" ")
    asking = {"_SPARKCTL_COMPLETE": "bash_complete", "COMP_WORDS": line, "COMP_CWORD": str(len(words) - 1)}
    done = run_in_process(home.config, env=environment(home) | asking)
    assert not done.stderr
    return [entry.removeprefix("plain,") for entry in done.stdout.split()]


@pytest.mark.parametrize("shell", SHELLS)
def test_tab_completes_the_line(home, shell):
    options, setup = SHELLS[shell]
    argv, screen = [tool(shell), *options, "-i"], pyte.Screen(200, 60)
    stream, (terminal, inside) = pyte.ByteStream(screen), pty.openpty()
    termios.tcsetwinsize(inside, (60, 200))

    def press(keys, expected):
        def shown():
            while select.select([terminal], [], [], 0)[0]:
                stream.feed(os.read(terminal, 4096))
            return any(expected in line for line in screen.display)

        os.write(terminal, keys.encode())
        try:
            wait_until(shown, f"`{expected}`")
        finally:
            print("\n".join(screen.display).rstrip())

    with subprocess.Popen(
        ["setsid", "--ctty", *argv],
        stdin=inside,
        stdout=inside,
        stderr=inside,
        cwd=home.config.parent,
        env=environment(home) | {"TERM": "xterm"},
    ) as process:
        try:
            press(f"{setup}; printf 'set%s\\n' up\r", "setup")
            for typed, completed in LINES.items():
                words = [word.replace("~", str(home.config.parent)) for word in shlex.split(completed)]
                # Ctrl-A, so that the shell prints the words that it would have run.
                press(f"{typed}\t\x01printf '<%s>' \r", "".join(f"<{word}>" for word in words))
        finally:
            process.kill()
            os.close(terminal)
            os.close(inside)


@pytest.mark.parametrize(
    ("line", "names"),
    [
        ("sparkctl p", ["profiles", "pause", "preflight", "power", "play"]),
        ("sparkctl up --no-r", ["--no-revert"]),
        ("sparkctl --home ", ["dir,''"]),
        ("sparkctl preflight v", ["video", "voice"]),
        ("sparkctl play my", ["my-drill"]),
        ("sparkctl profiles show my", ["my-model"]),
        ("sparkctl up --skip = roc", ["roce"]),
        ("sparkctl up --skip ssh", []),
        ("sparkctl setup spark-a ", ["spark-a", "spark-b"]),
        ("sparkctl logs ", ["llm", "speech"]),
        ("sparkctl rollback ", []),
        ("sparkctl --home absent setup ", []),
    ],
)
def test_names_come_from_the_files_and_no_daemon_starts(home, line, names):
    assert offered(home, line) == names
    assert not home.state.exists()


def test_workloads_and_releases_are_the_stored_ones_once_there_are_any(home):
    home.make_state()
    store, cluster = Store(home.database), Cluster.model_validate({"nodes": ["spark-a"]})
    first, _ = (
        store.releases.add(resolve(load_profile(home, name), cluster)) for name in ("voice", "my-model")
    )
    store.change_layers({"profile": Layer(first)})

    assert offered(home, "sparkctl restart ") == ["speech"]
    assert offered(home, "sparkctl releases diff 1 ") == ["2", "1"]
