"""`build:`, what a workload is launched from."""

import re
from typing import Self

from pydantic import model_validator

from sparkctl.config.values import SettingError, Settings, Word


class Build(Settings):
    binary: Word | None = None
    image: Word | None = None
    keep: Word | None = None

    @model_validator(mode="after")
    def _one_kind(self) -> Self:
        if self.binary and self.image:
            raise ValueError("has both `binary` and `image`; set one to null, or use `docker.entrypoint`")
        if self.keep and not self.binary:
            raise SettingError(("keep",), "needs `binary`, which must be inside that folder")
        if self.image and not re.fullmatch(r"\w[\w./:@-]*", self.image):
            raise SettingError(("image",), f'"{self.image}" is not an image\'s name, such as repo:tag')
        return self
