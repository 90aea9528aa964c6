"""Where every stand-in's launcher arrives."""

import gc
import os
import signal
import sys
from importlib import import_module
from pathlib import Path

from . import disk, marks
from .hardware import Hardware

# Program -> (module, function). Imported on demand, so that each pays only for itself.
PROGRAMS = {
    "nvidia-smi": ("nvidia_smi", "main"),
    "sudo": ("sudo", "main"),
    "loginctl": ("sudo", "loginctl"),
    "visudo": ("sudo", "visudo"),
    ".ip": ("tools", "ip"),
    "last": ("tools", "last"),
    "ping": ("tools", "ping"),
    "ib_write_bw": ("perftest", "main"),
    "libcuda": ("libcuda", "main"),
    "docker": ("docker.commands", "main"),
    "systemctl": ("systemctl", "main"),
    "ollama": ("engines.ollama", "main"),
    "gpu-job": ("engines.jobs", "gpu_job"),
    "speech-server": ("engines.jobs", "speech"),
    "venv-python": ("engines.jobs", "venv_python"),
    "flare": ("engines.flare", "main"),
    "vllm": ("engines.vllm", "main"),
    "vllm.entrypoints.cli.main": ("engines.vllm", "main"),
    "ray": ("engines.ray", "main"),
    "sglang.launch_server": ("engines.sglang", "main"),
    "boot.py": ("engines.sglang", "boot"),
    "llama-server": ("engines.llama", "server"),
    "ggml-rpc-server": ("engines.llama_rpc", "rpc_server"),
    "mpirun": ("engines.others", "tensorrt"),
    "trtllm_sshd": ("engines.others", "tensorrt_worker"),
    "tensorfold-native": ("engines.others", "tensorfold"),
    "gb10_inference": ("engines.others", "velo"),
}


def main(place: str, program: str) -> None:
    disk.set_full([0], False)  # the files that a stand-in writes are hardware, not disk
    hardware = Hardware(_own_spark(Path(place)))
    marks.set_mark(marks.SPARK, hardware.read()["mark"])
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    words = sys.argv[1:]
    if program == "python3":
        sys.argv[0] = "python3"
        program, *words = words[words.index("-m") + 1 :]
    module, function = PROGRAMS[program]
    stand_in = getattr(import_module(f"{__package__}.{module}"), function)
    gc.freeze()  # imports make no garbage, so the launcher has had the collector off until here
    gc.enable()
    sys.exit(stand_in(hardware, words))


def _own_spark(place: Path) -> Path:
    if (place / "state.json").exists():
        return place
    for hint in (sys.argv[0], os.environ.get("HOME", "/")):
        path = Path(hint).resolve()
        for folder in (path, *path.parents):
            if folder.parent == place:
                return folder
    sys.exit(f"{sys.argv[0]} is a stand-in, and runs only on a simulated Spark under {place}")
