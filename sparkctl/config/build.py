"""`build:`, what a workload is launched from."""

import re
from typing import Self

from pydantic import model_validator

from sparkctl.config.values import ControllerFile, SettingError, Settings, Word


class Build(Settings):
    binary: Word | None = None
    """The program to run without Docker. If neither this nor `image` is set, the engine's own program on the
    node's PATH runs.
    """
    image: Word | None = None
    """The Docker image to run the engine in. Without it, the engine runs natively."""
    keep: Word | None = None
    """A folder that contains `binary`, and is copied with it for a rollback. By default only the binary is kept."""
    mods: tuple[ControllerFile, ...] = ()
    """Folders on the controller, relative to this file, each with a `run.sh` that patches `image`."""

    @model_validator(mode="after")
    def _one_kind(self) -> Self:
        if self.binary and self.image:
            raise ValueError("has both `binary` and `image`; set one to null, or use `docker.entrypoint`")
        if self.keep and not self.binary:
            raise SettingError(("keep",), "needs `binary`, which must be inside that folder")
        if self.mods and not self.image:
            raise SettingError(("mods",), "needs `image`, which is what a mod patches")
        if self.image and not re.fullmatch(r"\w[\w./:@-]*", self.image):
            raise SettingError(("image",), f'"{self.image}" is not an image\'s name, such as repo:tag')
        return self
