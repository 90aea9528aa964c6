"""A playbook's file."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Self

from pydantic import Field, model_validator

from sparkctl.config import document
from sparkctl.config.arguments import Argv, Command
from sparkctl.config.explain import validate
from sparkctl.config.folders import is_path, named_files, refuse_twins
from sparkctl.config.merge import without_nulls
from sparkctl.config.values import Name, SettingError, Settings, Version, Word, Words
from sparkctl.errors import ConfigError, suggest
from sparkctl.home import Home

VERBS = ("sparkctl", "command", "wait", "confirm", "reboot")
# The keys that only some verbs take.
VERBS_BY_KEY = {
    "nodes": ("command", "wait"),
    "stay": ("wait",),
    "timeout": ("sparkctl", "command", "wait", "reboot"),
}


class Step(Settings):
    """Has exactly one of `sparkctl`, `command`, `wait`, `confirm` and `reboot`."""

    name: Word | None = None
    """The step's name in the table of results. The default says what the step does."""
    sparkctl: Argv | None = None
    """One of sparkctl's own commands, without the word `sparkctl`. It fails unless it exits 0."""
    command: Command | None = None
    """A command for `nodes`, run on all of them at once: a list, a line, or `{shell: TEXT}`."""
    wait: Word | None = None
    """A time; or `ready` or `stopped`, for the profile; or `reachable` or `unreachable`, for `nodes`."""
    confirm: Word | None = None
    """Shows this text, and goes on when the owner says yes."""
    reboot: Words | None = None
    """Reboots these nodes, or `all`, and waits until each answers from a new boot."""
    nodes: Words | None = None
    """The nodes of a `command` or a `wait`. The default is all of them."""
    stay: Word | None = None
    """How long the state that was waited for must then hold, without a break."""
    timeout: Word | None = None
    """How long the step may take. The default is 10m for a `command`, 15m for a `reboot`, 1h for a `wait`, and no
    limit for `sparkctl`.
    """
    optional: bool = False
    """The playbook goes on if this step fails."""

    @model_validator(mode="after")
    def _one_verb(self) -> Self:
        if len(verbs := [verb for verb in VERBS if getattr(self, verb)]) != 1:
            found = " and ".join(verbs) or "none"
            raise ValueError(f"a step takes exactly one of {', '.join(VERBS)}; this has {found}")
        for key, takers in VERBS_BY_KEY.items():
            if getattr(self, key) is not None and verbs[0] not in takers:
                raise SettingError((key,), f"does not go with `{verbs[0]}`")
        return self


class MainStep(Step):
    on_failure: tuple[Step, ...] | None = None
    """What to do if this step fails, in place of the playbook's `on_failure`. `[]` is nothing."""
    if_plug: Word | None = None
    """The step exists only if this node has a plug in cluster.yaml."""
    unless_plug: Word | None = None
    """The step exists only if this node has no plug in cluster.yaml."""


class Playbook(Settings):
    version: Version = 1
    """The format of this file."""
    description: str = ""
    """One line, which `sparkctl play` shows in its list."""
    vars: dict[Name, str | None] = Field(default_factory=dict)
    """Values for `${vars.NAME}`, which `--var` replaces. One that is `null` must be given."""
    steps: Annotated[tuple[MainStep, ...], Field(min_length=1)]
    """The steps, which are taken in order up to the first that fails."""
    on_failure: tuple[Step, ...] = ()
    """What to do after a step has failed. All of these are tried."""


@dataclass(frozen=True)
class LoadedPlaybook:
    name: str
    settings: Playbook
    tree: document.Mapping


def load_playbook(home: Home, name: str) -> LoadedPlaybook:
    files = named_files(home, "playbooks")
    if name not in files and not is_path(name):
        raise ConfigError(f'there is no playbook "{name}"; {suggest(name, files)}')
    file = files.get(name) or Path(name).expanduser()
    refuse_twins(file)
    written = document.read(file)
    tree = without_nulls(written)
    if variables := written.get("vars"):  # here, null means that it must be given
        tree["vars"] = variables
    return LoadedPlaybook(file.stem, validate(Playbook, tree), tree)
