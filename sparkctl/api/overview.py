"""What the web page shows of the present, and the profiles that it can go to."""

from dataclasses import dataclass
from typing import Any

from sparkctl.api.problems import Problem
from sparkctl.api.snapshot import Snapshot


@dataclass(frozen=True)
class Action:
    """A request that a client can offer as a button. The route `dry_run_ROUTE` says what it would do."""

    label: str
    route: str
    request: dict[str, Any]


@dataclass(frozen=True)
class ProblemWithActions(Problem):
    actions: tuple[Action, ...] = ()
    """Those of the commands in its remedy that can be asked for over TCP."""


@dataclass(frozen=True)
class Step:
    """The last thing that an unfinished operation has reported."""

    operation: int
    message: str
    node: str | None


@dataclass(frozen=True, kw_only=True)
class Overview(Snapshot):
    """A snapshot that is made of what the nodes have reported by themselves, so that looking costs them nothing.

    Ranks are as of now, memory and load up to 10 s old, and a GPU's figures up to 15 s. A node on which nothing
    runs reports no GPU, rails or disk. `disk_free` is of the home's disk, and `disk_total` is null.
    """

    time: float
    version: str
    summary: str
    """The state, in one sentence."""
    problems: tuple[ProblemWithActions, ...] = ()
    steps: tuple[Step, ...] = ()


@dataclass(frozen=True)
class ListedProfile:
    name: str
    description: str
    shipped: bool
    only_a_job: bool
    """Only `run` starts it."""
    error: str | None
    """What is wrong with its file."""


@dataclass(frozen=True)
class Profiles:
    profiles: tuple[ListedProfile, ...]
