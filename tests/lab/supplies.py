"""What is made once in a run and handed to every node of every test."""

import functools
import shutil
from dataclasses import dataclass
from pathlib import Path

from tests.lab import commands, hub, images, network, stand_ins, system
from tests.lab.cgroups import Cgroup
from tests.lab.machine import Machine

DOCKER_DATA = "/var/lib/docker"


@dataclass(frozen=True)
class Supplies:
    cgroup: Cgroup
    code: Path
    docker_data: Path

    @classmethod
    @functools.cache  # the scenarios have a copy of the fixture that asks for this
    def make(cls):
        cgroup = (Cgroup.own() / hub.folder().name).create()
        cgroup.weigh_as(len(network.NODE_NAMES))
        supplies = cls(cgroup, hub.MEMORY / "code", hub.MEMORY / "docker-data")
        stand_ins.copy_code(supplies.code)
        supplies._load_images()
        return supplies

    def give_images(self, machine):
        """Hard links make this nearly free, and Docker never changes these files in place."""
        own = machine.folder / "docker"
        machine.attach(own, DOCKER_DATA)
        commands.run(
            ["cp", "--archive", "--link", self.docker_data / "image", self.docker_data / "overlay2", own]
        )

    def _load_images(self):
        name = network.NODE_NAMES[0]
        machine = Machine(name, hub.MEMORY / "image-loader", self.cgroup / name)
        try:
            system.install_services(machine.disk, name)
            machine.attach(self.docker_data, DOCKER_DATA)
            images.write_archive(machine.path("/images.tar"), machine.folder)
            machine.power_on()
            load = ["docker", "load", "--input", "/images.tar"]
            commands.checked(machine.run(load), load)
        finally:
            machine.discard()
            shutil.rmtree(machine.folder)
