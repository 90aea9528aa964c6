"""A profile: everything that should run on the cluster."""

from collections.abc import Iterator
from typing import Any, Self

from pydantic import Field, model_validator

from sparkctl.config import placeholders
from sparkctl.config.arguments import Env, Script
from sparkctl.config.build import Build
from sparkctl.config.cluster import Guard
from sparkctl.config.document import KeyPath
from sparkctl.config.values import Name, SettingError, Settings, Time, Version, Word
from sparkctl.config.workload import Docker, Memory, Placement, Timeouts, Workload
from sparkctl.errors import suggest

JOB = "job"
"""The workload's name under which a job runs."""


class Job(Settings):
    nodes: Placement = 1
    """The nodes that the job runs on. A number means that many of the cluster's first nodes."""
    exclusive: bool = False
    """Nothing else may share the job's nodes. Even the `base` profile stops there until the job ends."""
    cwd: Word | None = None
    """The folder that the job starts in. The default is the home folder on the node."""
    env: Env = Field(default_factory=dict)
    """The job's environment variables. A value written `{file: PATH}` is a secret."""
    build: Build = Build()
    """With `image`, the command runs in a container."""
    docker: Docker = Docker()
    """Options for the job's container."""
    memory: Memory = Memory()
    """The memory that the job needs on each node."""
    timeouts: Timeouts = Timeouts()
    """How long a stop and the memory's return may take. Only `run --item-timeout` ends an item that hangs."""


class Profile(Settings):
    """Everything that should run on the cluster. Its name is its file's stem."""

    version: Version = 1
    """The version of this file's format."""
    description: str = ""
    """One line, for `sparkctl profiles`."""
    known_good_after: Time = 600.0
    """How long a release must stay ready to become known-good."""
    fallback: Name | None = None
    """The profile that serves in place of this one while its nodes are unreachable, or once it has used up its
    `recovery` relaunches.
    """
    guard: Guard | None = None
    """The memory guard's limits while this profile is active. They win over a node's and the cluster's."""
    vars: dict[Name, str] = Field(default_factory=dict)
    """Values for `${vars.NAME}`, which `--set vars.NAME=VALUE` changes for one `up`."""
    workloads: dict[Name, Workload] = Field(default_factory=dict)
    """The servers, by name. With `{}` nothing runs."""
    job: Job | None = None
    """How `sparkctl run` runs a command under this profile."""

    @model_validator(mode="after")
    def _placeholders_are_known(self) -> Self:
        own = [f"vars.{name}" for name in self.vars]
        checks: list[tuple[KeyPath, Any, tuple[str, ...]]] = [
            (("workloads", name, *path), template, placeholders.NAMES)
            for name, workload in self.workloads.items()
            for path, template in templates(workload)
        ]
        for name, value in self.job.env.items() if self.job else ():
            checks.append(((JOB, "env", name), value, placeholders.JOB_NAMES))
        for path, template, known in checks:
            try:
                check_placeholders(template, [*known, *own])
            except ValueError as error:
                raise SettingError(path, str(error)) from None
        return self

    @model_validator(mode="after")
    def _each_alias_has_one_meaning(self) -> Self:
        meanings = {name: name for name in self.workloads}
        for name, workload in self.workloads.items():
            for position, alias in enumerate(workload.api.aliases if workload.api else ()):
                if (other := meanings.setdefault(alias, name)) != name:
                    path = ("workloads", name, "api", "aliases", position)
                    raise SettingError(path, f'"{alias}" already means {other}; give it to one workload')
        return self

    def vars_of(self, workload: Workload) -> dict[str, str]:
        """Return the variables that a workload uses, so that another workload's never relaunches it."""
        used = {name for _, template in templates(workload) for name in placeholders.names_in(template)}
        return {name: value for name, value in self.vars.items() if f"vars.{name}" in used}


def templates(workload: Workload) -> Iterator[tuple[KeyPath, Any]]:
    """Yield each value in which placeholders are replaced, with its path."""
    for prefix, role in (((), workload), (("head",), workload.head), (("workers",), workload.workers)):
        if role is None:
            continue
        if isinstance(role.command, Script):
            yield (*prefix, "command", "shell"), role.command.shell
        for key, words in (("args", role.args), ("command", role.command)):
            for position, word in enumerate(words if isinstance(words, tuple) else ()):
                yield (*prefix, key, position), word
        for name, value in role.env.items():
            yield (*prefix, "env", name), value


def check_placeholders(template: Any, known: list[str]) -> None:
    for name in placeholders.names_in(template):
        if name not in known:
            for_a_shell = f'for a shell\'s variable write "$${{{name}}}"'
            hint = for_a_shell if name[:1].isupper() else suggest(name, known)
            raise ValueError(f"${{{name}}} is not a placeholder; {hint}")
