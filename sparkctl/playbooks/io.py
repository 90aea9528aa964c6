"""What a playbook is played with: the daemon, the `sparkctl` command, and the owner."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from sparkctl.errors import SparkctlError


class StepFailed(SparkctlError):
    pass


class ManualStepRequired(StepFailed):
    """The owner must take this step by hand, because the playbook's own process would not survive it."""


class NoVerdict(StepFailed):
    """A measurement was spoiled, which says nothing against the build."""


@dataclass(frozen=True)
class PlaybookIO:
    ask: Callable[[str, dict[str, Any]], dict[str, Any]]
    """A route's result."""
    run: Callable[[Sequence[str], float | None], int | None]
    """One of sparkctl's commands. None if it ran out of time."""
    confirm: Callable[[str], bool]
    say: Callable[[str], None]
    local_nodes: frozenset[str]
    was_spoiled: Callable[[float], bool] = lambda _: False
    """Whether a `bench` that began after this time had too few clean runs for a verdict."""
