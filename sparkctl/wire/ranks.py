"""A rank as the node keeps it."""

from dataclasses import dataclass, field

FORMAT = 1


@dataclass(frozen=True)
class Labels:
    cluster: str
    workload: str
    identity: str
    generation: int
    rank: int
    item: int | None = None
    """Which piece of a job it is. Its generation is then the job's number."""
    attempt: int | None = None
    """Set from an item's second try on."""


@dataclass(frozen=True)
class ControllerPlace:
    """Where a daemon runs, so that a node can tell another sparkctl where to find it."""

    host: str
    user: str
    home: str | None = None
    """Its `--home`, unless it has the usual folders."""


@dataclass(frozen=True)
class Controller:
    """The sparkctl that a node obeys, and the newest generation of each workload that it has started there."""

    cluster: str
    generations: dict[str, int] = field(default_factory=dict)
    place: ControllerPlace | None = field(default=None, compare=False)
    is_on_this_node: bool = field(default=False, compare=False)

    @property
    def is_unknown(self) -> bool:
        """The node's record is damaged, so it obeys no daemon until one takes it over."""
        return not self.cluster


@dataclass(frozen=True)
class Baseline:
    """The node's memory just before a rank started, to see it come back afterwards."""

    available: int
    unowned: int | None


@dataclass(frozen=True)
class Unloader:
    """Where a server can be asked to give its models back, as the node itself reaches it."""

    kind: str
    """`comfyui` or `ollama`."""
    address: str
    port: int


@dataclass(frozen=True)
class RankSpec:
    id: str
    labels: Labels
    argv: tuple[str, ...]
    """The engine itself, or the `docker run` that starts it."""
    env: dict[str, str] = field(default_factory=dict)
    cwd: str | None = None
    container: str | None = None
    weights: tuple[str, ...] = ()
    baseline: Baseline | None = None
    unloader: Unloader | None = None
    format: int = FORMAT
    cache: str | None = None
    """The folder for its compiled kernels."""
    folders: tuple[str, ...] = ()
    """To be made before it starts, since Docker would make them as root."""
    files: dict[str, str] = field(default_factory=dict)
    """To be written before it starts, by path."""


@dataclass(frozen=True)
class Rank:
    id: str
    labels: Labels
    running: bool
    gone: bool
    """Nothing of it is left: no process, orphan or container."""
    started: float = 0.0
    ended: float | None = None
    exit_code: int | None = None
    rebooted: bool = False
    baseline: Baseline | None = None
    evicted: str | None = None
    """The memory guard's reason, from just before it stops the rank."""

    @property
    def ending(self) -> str:
        if self.evicted:
            return f"was stopped by the memory guard: {self.evicted}"
        if self.rebooted:
            return "was lost in a reboot"
        if self.exit_code is None:
            return "ended without an exit code"
        if self.exit_code < 0:
            return f"was killed by signal {-self.exit_code}"
        return f"exited with code {self.exit_code}"


def rank_id(labels: Labels) -> str:
    item = "" if labels.item is None else f"-i{labels.item}"
    item += "" if labels.attempt is None else f"-t{labels.attempt}"
    return f"{labels.workload}-{labels.cluster[:6]}-g{labels.generation}-r{labels.rank}{item}"


def input_path(state_dir: str, rank: str) -> str:
    return f"{state_dir}/ranks/{rank}/input/lines"


def secret_path(state_dir: str, rank: str, name: str) -> str:
    return f"{state_dir}/ranks/{rank}/secrets/{name}"
