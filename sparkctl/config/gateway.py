"""`gateway:` in `cluster.yaml`, and `api:` in a workload."""

from pydantic import Field

from sparkctl.config.values import ControllerFile, Settings, Time, Word, Words


class Gateway(Settings):
    listen: Word = "127.0.0.1:4000"
    api_key_file: ControllerFile | None = None
    aliases: Words = ()
    hold: Time = 120.0


class Effort(Settings):
    default: Word | None = None
    map: dict[str, Word] = Field(default_factory=dict)


class Api(Settings):
    aliases: Words = ()
    effort: Effort | None = None
    drop_strict: bool = False
