"""Writes the executables through which the stand-ins are run."""

import os
import shlex
import sys
from collections.abc import Iterable
from pathlib import Path

ENGINES = [
    "flare",
    "vllm",
    "ray",
    "llama-server",
    "ggml-rpc-server",
    "mpirun",
    "tensorfold-native",
    "gb10_inference",
    "ollama",
    "gpu-job",
    "speech-server",
    "venv-python",
]
TOOLS = [
    "nvidia-smi",
    "sudo",
    "last",
    "ping",
    "docker",
    "systemctl",
    "ib_write_bw",
    "loginctl",
    "visudo",
    ".ip",
]
PYTHON = os.path.realpath(sys.executable)
PACKAGE_PARENT = str(Path(__file__).resolve().parents[3])

_LAUNCHER = """\
#!{python} -IS
# A stand-in for {name}, written by the sparkctl simulator.
import gc, sys
gc.disable()
sys.path.append({package_parent!r})
from sparkctl.sim.standins.main import main
main({place!r}, {name!r})
"""
_PYTHON3 = """\
#!/bin/sh
# Python, with stand-ins for the engines that are run as modules.
case "$*" in *libcuda.so.1*) exec {modules} -m libcuda "$@" ;; esac
for words in "$1 $2" "$2 $3"; do
    case $words in
    "-m sglang.launch_server" | "-m vllm.entrypoints.cli.main" | "-m trtllm_sshd") exec {modules} "$@" ;;
    esac
done
exec {python} "$@"
"""


def write_executable(path: Path, text: str) -> None:
    path.write_text(text)
    path.chmod(0o755)


def install(
    bin_folder: Path,
    place: Path,
    names: Iterable[str],
    *,
    python: str = PYTHON,
    package_parent: str = PACKAGE_PARENT,
) -> None:
    """Writes launchers for `names`: any of ENGINES and TOOLS, `boot.py` and `python3`.

    `place` is baked in, as the launcher will see it. It is a Spark's hardware folder, or the folder
    that holds several: a launcher then belongs to the Spark that it lies in, and so has the same bytes
    on all of them, as copies of one build do.
    """
    bin_folder.mkdir(parents=True, exist_ok=True)
    for name in names:
        path = bin_folder / name
        if name == "python3":
            modules = bin_folder / ".python3-modules"
            # The lab writes these from outside the node, so find the neighbour at run time.
            beside = f'"${{0%/*}}/{modules.name}"'
            write_executable(path, _PYTHON3.format(modules=beside, python=shlex.quote(python)))
            path = modules
        text = _LAUNCHER.format(python=python, name=name, package_parent=package_parent, place=str(place))
        write_executable(path, text)
