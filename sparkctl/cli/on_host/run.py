"""Builds the `ssh` command for `--on`, runs it, and explains its failures."""

import base64
import json
import os
import shlex
import shutil
import subprocess
import sys
import zlib
from collections.abc import Sequence
from pathlib import Path

from sparkctl.cli.on_host import launcher
from sparkctl.cli.on_host.relay import Relay
from sparkctl.cli.output.terminal import say, terminal_size
from sparkctl.errors import ConfigError, SparkctlError
from sparkctl.home import Home

SSH_FAILED = 255
CONNECT_TIMEOUT = 10
# Linux takes one argument of 128 KiB at most, and the login shell gets the whole command as one.
MAX_COMMAND = 120_000
# It has no character that sh, fish or tcsh treats specially between single quotes. All else travels in base64.
LOADER = "import base64,sys,zlib;exec(zlib.decompress(base64.b64decode(sys.argv[1])))"
READS_INPUT = ("-", "--each=-", "/dev/stdin", "--each=/dev/stdin", "--password-stdin")


def run_on(host: str, words: Sequence[str], home: Home) -> int | None:
    """Return the command's exit code, or None if the host is this very machine in cluster.yaml."""
    if (login := _login(host, home)) is None:
        return None
    if shutil.which("ssh") is None:
        raise SparkctlError(f"cannot run the command on {host}: `ssh` is not installed on this machine")
    kind = _input_kind(words)
    is_terminal = kind == "own terminal"
    options = [
        "-t" if is_terminal else "-T",
        "-e",
        "none",
        "-o",
        "LogLevel=ERROR",
        "-o",
        "RemoteCommand=none",
    ]
    # A laptop that sleeps or changes its network would otherwise wait for hours.
    options += ["-o", f"ConnectTimeout={CONNECT_TIMEOUT}", "-o", "ServerAliveInterval=10"]
    argv = ["ssh", *options, *login[:-1], "--", login[-1], remote_command(words, kind)]
    code = subprocess.call(argv) if is_terminal else Relay(argv, kind).run()
    ssh = shlex.join(["ssh", *login])
    if code == SSH_FAILED:
        raise SparkctlError(
            f"cannot run the command on {host}: SSH failed, or its connection broke. Check that `{ssh}` logs in. "
            "An operation that had already begun there goes on."
        )
    if code == launcher.NOT_FOUND:
        raise SparkctlError(
            f"cannot run the command on {host}: sparkctl was not found there. If it is installed, log in with `{ssh}` "
            'and run `mkdir -p ~/.local/bin && ln -s "$(command -v sparkctl)" ~/.local/bin/`'
        )
    return 128 - code if code < 0 else code


def _login(host: str, home: Home) -> list[str] | None:
    """Return ssh's arguments for a host. A node of this machine's own cluster.yaml is reached as that file says."""
    if host.startswith("-") or not host.isprintable() or " " in host:
        raise ConfigError(
            f'--on takes a host as `ssh` does, such as spark-a or me@10.0.0.5, and not "{host}"'
        )
    if not home.cluster_file.exists():
        return [host]
    from sparkctl.config.cluster import LOCAL
    from sparkctl.config.files import load_cluster

    try:
        cluster = load_cluster(home)
    except ConfigError as error:  # the controller has its own, but the name may now lead elsewhere
        say(f"warning: {host} is reached without this machine's cluster.yaml: {error}", err=True)
        return [host]
    destination = next((node.destination for node in cluster.nodes if node.name == host), host)
    return (
        None
        if destination == LOCAL
        else [*(["-F", cluster.ssh_config] if cluster.ssh_config else []), destination]
    )


def _input_kind(words: Sequence[str]) -> str:
    """Input is left unread unless the command takes it, so that a `while read` loop around it keeps its lines."""
    own = words[: [*words, "--"].index("--")]
    is_attended = os.isatty(0) and _is_in_foreground()
    if is_attended and os.isatty(1) and os.isatty(2):
        return "own terminal"
    if sys.stdin is not None and any(word in READS_INPUT for word in own):
        return "data"
    return "answers" if is_attended else "none"


def _is_in_foreground() -> bool:
    try:
        return os.tcgetpgrp(0) == os.getpgrp()
    except OSError:  # it is not this process's controlling terminal, so reading it stops nobody
        return True


def remote_command(words: Sequence[str], input_kind: str) -> str:
    env = {name: os.environ[name] for name in ("NO_COLOR", "COLUMNS", "LINES") if name in os.environ}
    if input_kind != "own terminal" and (columns := terminal_size()[0]):
        env["COLUMNS"] = str(columns)
    order = json.dumps({"words": list(words), "env": env, "input": input_kind})
    source = f"{Path(launcher.__file__).read_text()}\nimport json\nlaunch(json.loads({order!r}))\n"
    command = f"exec python3 -I -S -c '{LOADER}' {base64.b64encode(zlib.compress(source.encode())).decode()}"
    if len(command) > MAX_COMMAND:
        raise ConfigError("the arguments are too long to send over SSH; for a job's items, use `--each -`")
    return command
