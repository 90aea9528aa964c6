"""Starts a container as the rank's will be started, and looks around in it. It opens no CUDA context."""

import shutil

from sparkctl.node import host
from sparkctl.node.system.docker import TOOLKIT
from sparkctl.node.trials import shell
from sparkctl.node.trials.shell import Result
from sparkctl.wire.system import Outcome
from sparkctl.wire.trials import Trial

# It prints one line for its verdict. An image without glibc cannot run the nvidia-smi that it is given.
SCRIPT = """
echo sparkctl-trial began
program=$1; shift
said=$(nvidia-smi --query-gpu=name --format=csv,noheader 2>&1)
case $? in
0) ;;
126 | 127) [ -e /dev/nvidiactl ] || { echo sparkctl-trial gpu it has no /dev/nvidiactl; exit; } ;;
*) set -f; echo sparkctl-trial gpu $said; exit ;;
esac
case $program in
"") ;;
*/*) [ -f "$program" ] && [ -x "$program" ] ;;
*) command -v "$program" >/dev/null ;;
esac || { echo sparkctl-trial program; exit; }
number=0
for file; do
    [ -e "$file" ] || { echo sparkctl-trial missing $number; exit; }
    true <"$file" || { echo sparkctl-trial unreadable $number; exit; }
    number=$((number + 1))
done
echo sparkctl-trial fine
"""
# What decides whether Docker can hand the GPU over.
SETTINGS = (
    "/etc/docker/daemon.json",
    "/etc/nvidia-container-runtime/config.toml",
    "/etc/cdi/nvidia.yaml",
    "/var/run/cdi/nvidia.yaml",
    "/var/run/docker.pid",
    "/etc/ld.so.cache",
)
DOCKER_REFUSED = (1, 125, 126, 127, 128, 255)


def try_it(trial: Trial) -> Result:
    outcome, lasts = read(shell.run(trial, SCRIPT, trial.program, *trial.words), trial)
    tools = (shutil.which(name, path=host.search_path()) for name in ("docker", *TOOLKIT))
    return Result(outcome, lasts, (*(str(host.host_path(path)) for path in SETTINGS), *filter(None, tools)))


def read(output: host.Output, trial: Trial) -> tuple[Outcome, bool]:
    """Gives the outcome, and whether it may be remembered."""
    lines = [line.split(" ", 2)[1:] for line in output.out.splitlines() if line.startswith("sparkctl-trial ")]
    verdict, detail = [*lines[-1], ""][:2] if lines else ("", "")
    if verdict == "fine":
        return Outcome(), True
    if verdict in ("missing", "unreadable"):
        return Outcome(fault=verdict, detail=trial.words[int(detail)]), False
    if verdict in ("gpu", "program"):
        return Outcome(fault=verdict, detail=detail[:400] or trial.program), False
    if shell.has_no_shell(output):
        return Outcome(error="the image has no shell, so sparkctl cannot look inside it"), True
    if not verdict and output.code in DOCKER_REFUSED:
        return Outcome(fault="refused", detail=output.complaint), False
    return Outcome(error=output.err if output.code is None else f"it ended with code {output.code}"), False
