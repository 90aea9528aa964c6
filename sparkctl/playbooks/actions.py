"""The five things that a step can be, with its variables put in. Each says what it would do."""

import shlex
from dataclasses import dataclass, field

from sparkctl.units import show_time

PROFILE_STATES = ("ready", "stopped")
NODE_STATES = ("reachable", "unreachable")


@dataclass(frozen=True)
class SparkctlCommand:
    words: tuple[str, ...]
    timeout: float | None

    def __str__(self) -> str:
        return shlex.join(["sparkctl", *self.words])


@dataclass(frozen=True)
class NodeCommand:
    argv: tuple[str, ...]
    nodes: tuple[str, ...]
    timeout: float
    env: dict[str, str] = field(default_factory=dict)

    def __str__(self) -> str:
        variables = [f"{name}={shlex.quote(value)}" for name, value in self.env.items()]
        return " ".join([f"on {', '.join(self.nodes)}:", *variables, shlex.join(self.argv)])


@dataclass(frozen=True)
class Wait:
    state: str | None
    """None is a plain pause of `stay`."""
    nodes: tuple[str, ...]
    stay: float
    timeout: float

    def __str__(self) -> str:
        if self.state is None:
            return f"wait {show_time(self.stay)}"
        subject = ", ".join(self.nodes) if self.state in NODE_STATES else "the profile"
        stay = f", and stay so for {show_time(self.stay)}" if self.stay else ""
        return f"wait for {subject} to be {self.state}{stay}"


@dataclass(frozen=True)
class Confirm:
    text: str

    def __str__(self) -> str:
        return f"ask: {' '.join(self.text.split())}"


@dataclass(frozen=True)
class Reboot:
    nodes: tuple[str, ...]
    timeout: float

    def __str__(self) -> str:
        return f"reboot {', '.join(self.nodes)}"


Action = SparkctlCommand | NodeCommand | Wait | Confirm | Reboot
