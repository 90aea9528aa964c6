"""The tutorial's own commands, typed into one shell on a terminal, do what the page says."""

import json
import shlex
import socket
import subprocess

import pytest

from tests.lab.terminal import converse
from tests.support.command import plain_environment
from tests.support.manual import FENCED, ROOT
from tests.support.owner import SPARKCTL

PAGE = (ROOT / "docs/tutorial.md").read_text()
# Such a line would install a service on this machine.
LEFT_OUT = "# real Sparks only"
SAVE_STATE = (
    'sparkctl status --json > "$HOME/status-{0}.json"; sparkctl releases --json > "$HOME/releases-{0}.json"'
)


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def commands_of(section):
    blocks = (block[3] for block in FENCED.finditer(section) if block[2] == "sh")
    return [line for block in blocks for line in block.splitlines() if LEFT_OUT not in line]


def script():
    """The page's commands. After each step that leaves a model up, it also saves what sparkctl says."""
    lines = ["set -e", f'sparkctl() {{ {shlex.join(SPARKCTL)} "$@"; }}']
    for step, section in enumerate(PAGE.split("\n## ")):
        lines += commands_of(section)
        if 3 <= step <= 8:
            lines.append(SAVE_STATE.format(step))
    assert not [line for line in lines if "daemon install" in line]
    return "\n".join(lines).replace("127.0.0.1:4000", f"127.0.0.1:{free_port()}")


@pytest.mark.broad
@pytest.mark.timeout(600)
def test_the_tutorial_can_be_followed_on_the_simulator(tmp_path):
    env = {name: value for name, value in plain_environment().items() if not name.startswith("XDG_")}
    env |= {"HOME": str(tmp_path), "no_proxy": "*", "TERM": "dumb"}
    try:
        shown = converse(["bash", "-c", script()], [("Go ahead", "y")] * 2, env, seconds=500)
    finally:
        subprocess.run(
            [*SPARKCTL, "sim", "stop", "--dir", tmp_path / "simulated-sparks"], capture_output=True
        )

    def saved(name, step):
        return json.loads((tmp_path / f"{name}-{step}.json").read_text())

    for step in range(3, 9):
        status = saved("status", step)
        assert (status["profile"], status["release"], status["state"]) == ("daily", 1, "ready"), step
    assert '"model":"default"' in shown.replace(" ", "")
    assert sorted(clip.name for clip in (tmp_path / "clips").iterdir()) == [
        f"clip-{n}.mp4" for n in (1, 2, 3)
    ]
    marks = {(one["profile"], one["mark"]) for one in saved("releases", 8)["releases"]}
    assert {("daily", "good"), ("qwen-tp2-vllm", "bad")} <= marks
