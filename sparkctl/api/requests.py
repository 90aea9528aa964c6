"""What a command that changes the cluster asks for. Each field is one of the command's options."""

from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class Change:
    __pydantic_config__ = {"extra": "forbid", "allow_inf_nan": False}  # noqa: RUF012

    drain: bool = True
    queue: bool = False
    """Wait for the operations that are in its way, in place of being refused."""


@dataclass(frozen=True, kw_only=True)
class Launching(Change):
    skip: tuple[str, ...] = ()


@dataclass(frozen=True, kw_only=True)
class Up(Launching):
    profile: str | None = None
    set: tuple[str, ...] = ()
    seconds: float | None = None
    """The value of `--for`."""
    until_idle: float | None = None
    add: bool = False
    stored: bool = False
    revert: bool = True
    take_over: bool = False
    empty_cache: bool = False


@dataclass(frozen=True, kw_only=True)
class Down(Change):
    workload: str | None = None
    all: bool = False
    burst: bool = False


@dataclass(frozen=True, kw_only=True)
class Restart(Launching):
    workload: str | None = None
    empty_cache: bool = False


@dataclass(frozen=True, kw_only=True)
class Rollback(Launching):
    release: int | None = None
    profile: str | None = None
    """The added profile or `base` to roll back, in place of the active profile."""


@dataclass(frozen=True, kw_only=True)
class Back(Launching):
    release: int | None = None


@dataclass(frozen=True, kw_only=True)
class Run(Launching):
    profile: str
    command: tuple[str, ...]
    set: tuple[str, ...] = ()
    lines: tuple[str, ...] | None = None


REQUESTS: dict[str, type[Change]] = {
    "up": Up,
    "down": Down,
    "restart": Restart,
    "rollback": Rollback,
    "back": Back,
    "run": Run,
}
"""By the kind of operation."""
