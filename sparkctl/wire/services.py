"""Services that the owner keeps and has declared: systemd units and containers."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Service:
    kind: str
    """`unit`, `user_unit` or `container`."""
    name: str

    @property
    def key(self) -> str:
        return f"{self.kind}:{self.name}"


@dataclass(frozen=True)
class ServiceState:
    running: bool | None
    """None when it could not be asked. `error` says why, or that it does not exist."""
    memory: int = 0
    """Its GPU and ordinary memory together. Only `Gather` measures it."""
    error: str | None = None
