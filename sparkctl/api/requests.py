"""What a command that changes the cluster asks for. Each field is one of the command's options."""

import re
from dataclasses import dataclass, field

from sparkctl.api.fields import MAX_ID, limited
from sparkctl.api.measurements import MAX_RUNS, MAX_TOKENS, MIN_TOKENS, check_sizes

MAX_ITEMS = 100_000


@dataclass(frozen=True, kw_only=True)
class Change:
    drain: bool = True
    queue: bool = False
    """Wait for the operations that are in its way, in place of being refused."""


@dataclass(frozen=True, kw_only=True)
class Launching(Change):
    skip: tuple[str, ...] = ()


@dataclass(frozen=True, kw_only=True)
class HubLogin:
    hub_endpoint: str | None = None
    """The Hub's address. Empty forbids downloads. Without it, the daemon's own HF_ENDPOINT and token count."""
    hub_token: str | None = field(default=None, repr=False)
    """It is kept in a private file until the fetching ends, and is never stored in the database."""
    hub_proxy: str | None = field(default=None, repr=False)
    """The HTTP proxy for a download through the controller, in place of the daemon's. It is kept as the token is."""

    def __post_init__(self) -> None:
        if self.hub_endpoint and not re.fullmatch(r"https?://[!-~]+", self.hub_endpoint):
            raise ValueError("the Hub's address (HF_ENDPOINT) must begin with http:// or https://")
        if self.hub_token and not re.fullmatch(r"[!-~]{1,8192}", self.hub_token):
            raise ValueError("the Hub's token (HF_TOKEN) has a space or a character that no token has")


@dataclass(frozen=True, kw_only=True)
class Sync(HubLogin):
    profile: str
    from_: str | None = None
    """The node whose copy is right where copies differ."""
    include: tuple[str, ...] = ()


@dataclass(frozen=True, kw_only=True)
class Up(Launching, HubLogin):
    profile: str | None = None
    set: tuple[str, ...] = ()
    seconds: float | None = limited(None, ge=0)
    """The value of `--for`."""
    until_idle: float | None = limited(None, ge=0)
    add: bool = False
    stored: bool = False
    revert: bool = True
    take_over: bool = False
    empty_cache: bool = False
    sync: bool = False
    """First fetch what its nodes lack, while what runs goes on serving."""


@dataclass(frozen=True, kw_only=True)
class Down(Change):
    workload: str | None = None
    all: bool = False
    burst: bool = False

    def __post_init__(self) -> None:
        if sum(map(bool, (self.workload, self.all, self.burst))) > 1:
            raise ValueError("give only one of `workload`, `all` and `burst`")


@dataclass(frozen=True, kw_only=True)
class Restart(Launching):
    workload: str | None = None
    empty_cache: bool = False


@dataclass(frozen=True, kw_only=True)
class Rollback(Launching):
    release: int | None = limited(None, ge=1, le=MAX_ID)
    profile: str | None = None
    """The added profile or `base` to roll back, in place of the active profile."""


@dataclass(frozen=True, kw_only=True)
class Back(Launching):
    release: int | None = limited(None, ge=1, le=MAX_ID)


@dataclass(frozen=True, kw_only=True)
class JobLimits(Launching):
    until: float | None = limited(None, gt=0, le=2**33)
    """When what the job displaces must serve again, in Unix time."""
    seconds: float | None = limited(None, gt=0, le=2**31)
    """The value of `--for`. With `until` too, the earlier holds."""
    item_timeout: float | None = limited(None, gt=0)
    retries: int | None = limited(None, ge=0, le=100)
    fetch: str | None = limited(None, min_length=1)
    to: str | None = limited(None, pattern="^/")
    """A folder on the controller."""

    def __post_init__(self) -> None:
        if "\0" in f"{self.fetch}{self.to}":
            raise ValueError("`fetch` or `to` has a NUL, which no path can have")


@dataclass(frozen=True, kw_only=True)
class Run(JobLimits):
    profile: str
    command: tuple[str, ...] = limited(min_length=1)
    set: tuple[str, ...] = ()
    lines: tuple[str, ...] | None = limited(None, min_length=1)
    retry_of: int | None = limited(None, ge=1, le=MAX_ID)
    """A job whose unfinished items it takes, in place of `lines`."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if any("\0" in word for word in (*self.command, *(self.lines or ()))):
            raise ValueError("`command` or `lines` has a NUL, which no program can take")
        if self.lines and (self.retry_of or "" in self.lines):
            raise ValueError("`lines` cannot have an empty line, or go with `retry_of`")


def too_many_items(count: int) -> str:
    return (
        f"{count:,} lines are more than the limit of {MAX_ITEMS:,} items in a job; "
        "split them, or let one command on each node read '${shard_file}'"
    )


@dataclass(frozen=True, kw_only=True)
class Compare(Launching):
    """What it leaves out of the options of `bench` and `test` is as the suite has it."""

    builds: tuple[str, ...] = limited(min_length=1)
    """Profiles, or the ids of releases."""
    vary: tuple[str, ...] = ()
    """Each is `KEY=V1,V2`. Every profile gets a row for each combination."""
    set: tuple[str, ...] = ()
    workload: str | None = None
    concurrency: tuple[int, ...] | None = None
    context: tuple[int, ...] | None = None
    runs: int | None = limited(None, ge=1, le=MAX_RUNS)
    tokens: int | None = limited(None, ge=MIN_TOKENS, le=MAX_TOKENS)
    against: int | None = limited(None, ge=1, le=MAX_ID)
    no_slower_than: float | None = limited(None, ge=0, lt=100)
    effort: tuple[str, ...] = ()
    only_tests: tuple[str, ...] = ()
    skip_tests: tuple[str, ...] = ()
    direct: bool = False
    side_load: str | None = None
    """The value of `--while`, which a shell on the daemon's machine runs."""
    side_load_seconds: float = limited(900.0, ge=0)
    cwd: str | None = None
    """The folder of the side load."""
    path: str | None = None
    """Its `PATH`."""

    def __post_init__(self) -> None:
        check_sizes(self.concurrency, self.context)
        if any("\0" in (text or "") for text in (self.side_load, self.cwd, self.path)):
            raise ValueError("`side_load`, `cwd` or `path` has a NUL, which no program can take")


REQUESTS: dict[str, type[Change]] = {
    "up": Up,
    "down": Down,
    "restart": Restart,
    "rollback": Rollback,
    "back": Back,
    "run": Run,
    "compare": Compare,
}
"""By the kind of operation."""
