"""sparkrun 0.4.2, set up to be compared with: no telemetry, no registries, and an SSH ControlMaster."""

import os
import sys
from pathlib import Path

import yaml

from sparkctl.sim.standins.programs import write_executable
from tests.lab.pieces import conda
from tests.lab.pieces.cache import Piece

REQUIREMENT = "sparkrun==0.4.2"
# It calls `ssh` by name, which reads no configuration from $HOME. The log that it follows in the background
# gets a connection of its own: a master would keep that pipe open, and sparkrun would wait on it for ever.
SSH = """\
#!/bin/sh
case "$*" in *"docker logs -f"*) exec /usr/bin/ssh -F {config} "$@" ;; esac
exec /usr/bin/ssh -F {config} -o ControlMaster=auto -o ControlPersist=600 -o ControlPath=/run/lab/%C "$@"
"""


def install(workshop):
    if sys.version_info >= (3, 12):
        workshop.run(sys.executable, "-m", "venv", workshop.out)
    else:
        conda.install(workshop, PIECE, "python=3.12")
    workshop.run(workshop.out / "bin/python", "-m", "pip", "install", REQUIREMENT)


PIECE = Piece("sparkrun", REQUIREMENT, install)


class Sparkrun:
    name = "sparkrun"

    def __init__(self, lab, nodes, image, model):
        self.head = lab.sparks[0]
        self.hosts = ("--hosts", ",".join(node.address for node in lab.sparks[:nodes]))
        for node in lab.sparks[:nodes]:
            node.root(["mkdir", "-p", "/dev/infiniband"])  # it asks for the device only where that exists
        home = Path(lab.folder / f"sparkrun-{nodes}")
        settings = home / ".config/sparkrun"
        for folder in (settings, home / "bin"):
            folder.mkdir(parents=True)
        (home / "ssh_config").write_text(
            f"User {lab.sparks[0].user}\nIdentityFile {lab.key}\nUserKnownHostsFile {lab.known_hosts}\n"
        )
        write_executable(home / "bin/ssh", SSH.format(config=home / "ssh_config"))
        (settings / "registries.yaml").write_text("config_version: 999\nregistries: []\n")
        (settings / "config.yaml").write_text(
            yaml.safe_dump({"telemetry": {"enabled": False}, "ssh": {"user": lab.sparks[0].user}})
        )
        self.recipe = home / "llm.yaml"
        self.recipe.write_text(
            yaml.safe_dump(
                {
                    "recipe_version": "2",
                    "model": model,
                    "runtime": "vllm",
                    "container": image,
                    # The weights are in place, so it is spared its rsync.
                    "distribution_config": {"models": {"enabled": False}},
                    "defaults": {
                        "port": 8000,
                        "host": "0.0.0.0",
                        "tensor_parallel": nodes,
                        "gpu_memory_utilization": 0.8,
                    },
                    "command": "vllm serve {model} --host {host} --port {port} --tensor-parallel-size {tensor_parallel}"
                    " --gpu-memory-utilization {gpu_memory_utilization}",
                }
            )
        )
        path = f"{home / 'bin'}:{os.environ['PATH']}"
        self.env = os.environ | {
            "HOME": str(home),
            "PATH": path,
            "SPARKRUN_NO_TELEMETRY": "1",
            "HF_HUB_OFFLINE": "1",
        }
        self.program = [PIECE.path / "bin/python", "-m", "sparkrun"]

    @property
    def up(self):
        return [
            *self.program,
            "run",
            self.recipe,
            *self.hosts,
            "--no-follow",
            "--offline",
            "--no-auto-detect",
            "--no-sync-tuning",
        ]

    @property
    def status(self):
        return [*self.program, "status", *self.hosts]

    @property
    def down(self):
        return [*self.program, "stop", "--all", *self.hosts]
