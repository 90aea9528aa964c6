"""A profile: everything that should run on the cluster."""

from collections.abc import Iterator
from typing import Any, Self

from pydantic import Field, model_validator

from sparkctl.config import placeholders
from sparkctl.config.arguments import Script
from sparkctl.config.cluster import Guard
from sparkctl.config.document import KeyPath
from sparkctl.config.values import Name, SettingError, Settings, Time, Version
from sparkctl.config.workload import Workload
from sparkctl.errors import suggest


class Profile(Settings):
    version: Version = 1
    description: str = ""
    known_good_after: Time = 600.0
    guard: Guard | None = None
    vars: dict[Name, str] = Field(default_factory=dict)
    workloads: dict[Name, Workload] = Field(default_factory=dict)

    @model_validator(mode="after")
    def _placeholders_are_known(self) -> Self:
        known = [*placeholders.NAMES, *(f"vars.{name}" for name in self.vars)]
        for name, workload in self.workloads.items():
            for path, template in templates(workload):
                try:
                    _check_placeholders(template, known)
                except ValueError as error:
                    raise SettingError(("workloads", name, *path), str(error)) from None
        return self

    def vars_of(self, workload: Workload) -> dict[str, str]:
        """Only those that it uses, so that another workload's variable never relaunches it."""
        used = {name for _, template in templates(workload) for name in placeholders.names_in(template)}
        return {name: value for name, value in self.vars.items() if f"vars.{name}" in used}


def templates(workload: Workload) -> Iterator[tuple[KeyPath, Any]]:
    """Every value in which placeholders are replaced."""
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


def _check_placeholders(template: Any, known: list[str]) -> None:
    for name in placeholders.names_in(template):
        if name not in known:
            hint = (
                f'for a shell\'s variable write "$${{{name}}}"'
                if name[:1].isupper()
                else suggest(name, known)
            )
            raise ValueError(f"${{{name}}} is not a placeholder; {hint}")
