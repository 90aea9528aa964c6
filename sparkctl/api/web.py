"""Who may use the web page, and the API over TCP."""

from dataclasses import dataclass
from enum import StrEnum, auto

from sparkctl.api.fields import MAX_ID, limited

MAX_NAME_LENGTH = 60


class Role(StrEnum):
    VIEW = auto()
    """It may ask the routes whose scope is `read`."""
    OPERATE = auto()
    """It may also ask those whose scope is `control`."""


@dataclass(frozen=True)
class AccessRequest:
    role: Role = Role.OPERATE
    name: str | None = limited(None, min_length=1, max_length=MAX_NAME_LENGTH)
    """What the list of devices calls it. Without it, a browser is named after its kind."""


@dataclass(frozen=True)
class Device:
    """A browser or a program that has a token."""

    id: int
    name: str
    role: Role
    created: float
    used: float | None
    """When it last asked, to within five minutes."""


@dataclass(frozen=True)
class Link:
    url: str
    """It signs one browser in."""
    role: Role
    expires: float


@dataclass(frozen=True)
class Token:
    token: str
    """It is given out only this once."""
    url: str
    device: Device


@dataclass(frozen=True)
class Devices:
    devices: tuple[Device, ...]


@dataclass(frozen=True)
class Revocation:
    ids: tuple[int, ...] = limited((), max_length=1000)
    all: bool = False
    """Every device, and every link that has not been used."""

    def __post_init__(self) -> None:
        if bool(self.ids) == self.all or not all(1 <= one <= MAX_ID for one in self.ids):
            raise ValueError("give either `ids`, which count from 1, or `all`")
