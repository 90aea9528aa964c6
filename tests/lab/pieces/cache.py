"""A cached piece is a folder named after its inputs, which is either complete or absent."""

import fcntl
import hashlib
import os
import platform
import shutil
import subprocess
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from tests.lab.errors import LabError


def say(news):
    print(f"lab: {news}\n", end="", flush=True)  # in one write, since pieces are built side by side


def cache_folder():
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "sparkctl-lab"


@dataclass(frozen=True)
class Workshop:
    """Where one piece is built: the result goes into `out`, and `scratch` is thrown away."""

    out: Path
    scratch: Path
    log: Path

    def run(self, *argv):
        with self.log.open("ab") as log:
            done = subprocess.run(argv, stdin=subprocess.DEVNULL, stdout=log, stderr=log, cwd=self.scratch)
        if done.returncode:
            tail = "\n".join(self.log.read_text(errors="replace").splitlines()[-20:])
            raise LabError(f"{argv[0]} exited with {done.returncode}. The end of {self.log}:\n{tail}")


@dataclass(frozen=True)
class Piece:
    name: str
    inputs: object  # all that decides the result; its repr is hashed
    build: Callable[[Workshop], None]
    packages: tuple[str, ...] = ()  # Debian packages that only the build needs

    @property
    def path(self):
        key = hashlib.sha256(repr((platform.machine(), self.inputs)).encode()).hexdigest()[:12]
        return cache_folder() / f"{self.name}-{key}"

    def ensure(self):
        cache = cache_folder()
        cache.mkdir(parents=True, exist_ok=True)
        with (cache / f"{self.name}.lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)  # a second run waits for the first one's result
            if not self.path.exists():
                self._build_atomically(cache)

    def _build_atomically(self, cache):
        say(f"building {self.name}")
        started = time.monotonic()
        partial = cache / f"{self.name}.partial"
        shutil.rmtree(partial, ignore_errors=True)
        workshop = Workshop(partial / "out", partial / "scratch", cache / f"{self.name}.log")
        workshop.out.mkdir(parents=True)
        workshop.scratch.mkdir()
        workshop.log.write_text("")
        try:
            self.build(workshop)
            workshop.out.rename(self.path)
        finally:
            shutil.rmtree(partial, ignore_errors=True)
        say(f"built {self.name} in {time.monotonic() - started:.0f} s")
