"""What a stand-in engine can see and use: everything when native, only what was granted in a container."""

import json
import os
from pathlib import Path
from typing import NamedTuple

CONTAINER_VARIABLE = "SPARKCTL_SIM_CONTAINER"  # the fields of View, as JSON


class View(NamedTuple):
    container: str | None = None
    mounts: dict[str, str] | None = None  # path inside -> path on the host. None: paths are real
    cwd: str | None = None
    home: str | None = None
    program: tuple[str, ...] = ()  # the words that named the engine, before docker resolved them
    modules: tuple[str, ...] | None = None  # the Python engines installed. None: all
    init: bool = True
    gpu: bool = True
    infiniband: bool = True
    memlock: bool = True
    io_uring: bool = True

    @classmethod
    def of_this_process(cls) -> "View":
        return cls(**json.loads(os.environ.get(CONTAINER_VARIABLE, "{}")))

    def find(self, path: str) -> Path | None:
        """Where `path` really is, if it exists for the engine."""
        if self.mounts is None:
            return Path(path) if os.path.exists(path) else None
        inside = os.path.normpath(os.path.join(self.cwd or "/", path))
        for _ in range(40):
            targets = [target for target in self.mounts if Path(inside).is_relative_to(target)]
            if not targets:
                return None
            target = max(targets, key=len)
            real = Path(os.path.realpath(self.mounts[target])) / Path(inside).relative_to(target)
            if not real.is_symlink():
                return real if real.exists() else None
            # A link is followed inside the container, so it may lead out of every mount.
            inside = os.path.normpath(os.path.join(os.path.dirname(inside), os.readlink(real)))
        return None
