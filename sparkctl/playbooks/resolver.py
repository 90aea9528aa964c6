"""Puts a playbook's variables into its steps. A value is always one word, whatever it holds."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from sparkctl.config import placeholders
from sparkctl.config.arguments import Script
from sparkctl.config.document import KeyPath
from sparkctl.config.explain import complain
from sparkctl.errors import ConfigError, no_such_node, suggest
from sparkctl.playbooks import actions
from sparkctl.playbooks.actions import Action, Confirm, NodeCommand, Reboot, SparkctlCommand, Wait
from sparkctl.playbooks.playbook import LoadedPlaybook, MainStep, Step
from sparkctl.units import parse_time

COMMAND_TIMEOUT, REBOOT_TIMEOUT, WAIT_TIMEOUT = 600.0, 900.0, 3600.0
CURRENT_RELEASE = "now.release"


@dataclass(frozen=True)
class LocatedStep:
    """A step, and its place in the file."""

    path: KeyPath
    step: Step


class StepResolver:
    def __init__(
        self,
        loaded: LoadedPlaybook,
        nodes: Sequence[str],
        given: Mapping[str, str],
        start: Mapping[str, Any],
        plugged: Collection[str] = (),
    ) -> None:
        """`start` is the cluster's status as the playbook begins."""
        self.loaded, self.nodes = loaded, nodes
        self.values = {f"start.{key}": str(start.get(key) or "") for key in ("profile", "release")}
        silent = (one["name"] for one in start.get("nodes", ()) if one["state"] == "unreachable")
        self.values["start.unreachable"] = next((name for name in silent if name in plugged), "")
        declared = loaded.settings.vars
        for name in given.keys() - declared.keys():
            raise ConfigError(f'--var: {loaded.name} has no variable "{name}"; {suggest(name, declared)}')
        for name, default in declared.items():
            if name not in given and default is None:
                raise ConfigError(f'{loaded.name} needs a value for "{name}"; add --var {name}=VALUE')
            try:
                value = given[name] if name in given else _fill(default or "", self.values)
            except ValueError as error:
                raise ConfigError(complain(loaded.tree, ("vars", name), str(error))) from None
            self.values[f"vars.{name}"] = value
        steps = enumerate(loaded.settings.steps)
        self.steps = [
            LocatedStep(("steps", at), step) for at, step in steps if self._applies(at, step, plugged)
        ]

    def _applies(self, at: int, step: MainStep, plugged: Collection[str]) -> bool:
        try:
            needs, lacks = (name and _fill(name, self.values) for name in (step.if_plug, step.unless_plug))
        except ValueError as error:
            raise ConfigError(complain(self.loaded.tree, ("steps", at), str(error))) from None
        return (needs is None or needs in plugged) and lacks not in plugged

    @property
    def resume_variables(self) -> dict[str, str]:
        """Return the variables that a resumed run needs: those given, and those that describe the cluster at the
        start.
        """
        return {
            name: self.values[f"vars.{name}"]
            for name, default in self.loaded.settings.vars.items()
            if self.values[f"vars.{name}"] != default
        }

    def after_failure_of(self, located: LocatedStep) -> list[LocatedStep]:
        own = getattr(located.step, "on_failure", None)
        path, steps = ((), self.loaded.settings.on_failure) if own is None else (located.path, own)
        return [LocatedStep((*path, "on_failure", number), step) for number, step in enumerate(steps)]

    def check(self, check_command: Callable[[Sequence[str]], None]) -> None:
        """Check every step before any is taken. `check_command` raises ValueError for what would not parse."""
        for main in self.steps:
            for located in (main, *self.after_failure_of(main)):
                try:
                    if isinstance(action := self.action(located, release=1), SparkctlCommand):
                        check_command(action.words)
                    _fill(located.step.name or "", self.values)
                except ValueError as error:
                    raise ConfigError(complain(self.loaded.tree, located.path, str(error))) from None

    def name(self, located: LocatedStep) -> str | None:
        return located.step.name and _fill(located.step.name, self.values)

    def action(self, located: LocatedStep, release: object = "RELEASE") -> Action:
        step, values = located.step, self.values | {CURRENT_RELEASE: str(release or "")}
        timeout = parse_time(_fill(step.timeout, values)) if step.timeout else None
        if step.sparkctl:
            # So that `up ${vars.profile}` with no profile is `up`.
            words = [word for written in step.sparkctl if (word := _fill(written, values)) or not written]
            return SparkctlCommand(tuple(words[1:] if words[:1] == ["sparkctl"] else words), timeout)
        if step.confirm:
            return Confirm(_fill(step.confirm, values))
        nodes = tuple(dict.fromkeys(self._nodes(step.reboot or step.nodes or ("all",), values)))
        if step.reboot:
            return Reboot(nodes, timeout or REBOOT_TIMEOUT)
        if isinstance(step.command, Script):
            _fill(step.command.shell, values)
            script, env = placeholders.fill_script(step.command.shell, values)
            return NodeCommand(("sh", "-c", script), nodes, timeout or COMMAND_TIMEOUT, env)
        if step.command:
            if not all(isinstance(word, str) for word in step.command):
                raise ValueError("each word of `command` must be text; put JSON in quotes")
            words, env = [_fill(word, values) for word in step.command], {}
            if placeholders.runs_a_script(words) and not words[2].startswith(("-", "+")):
                words[2], env = placeholders.fill_script(step.command[2], values)
            else:
                words = placeholders.fill_wrapped_script(step.command, values)
            return NodeCommand(tuple(words), nodes, timeout or COMMAND_TIMEOUT, env)
        return _wait(step, _fill(step.wait or "", values), nodes, timeout or WAIT_TIMEOUT, values)

    def _nodes(self, written: Sequence[str], values: Mapping[str, str]) -> Iterator[str]:
        for name in (name.strip() for word in written for name in _fill(word, values).split(",")):
            if name.lower() != "all" and name not in self.nodes:
                raise ValueError(no_such_node(name, self.nodes))
            yield from [name] if name in self.nodes else self.nodes


def _wait(step: Step, what: str, nodes: tuple[str, ...], timeout: float, values: Mapping[str, str]) -> Wait:
    if step.nodes and what.lower() not in actions.NODE_STATES:
        raise ValueError("`nodes` goes only with `wait: reachable` and `wait: unreachable`")
    if what[:1].isdigit() and not step.stay:
        return Wait(None, (), parse_time(what), timeout)
    if what.lower() not in (states := (*actions.PROFILE_STATES, *actions.NODE_STATES)):
        raise ValueError(f'cannot wait for "{what}"; give a time alone, or {suggest(what, states)}')
    return Wait(what.lower(), nodes, parse_time(_fill(step.stay, values)) if step.stay else 0.0, timeout)


def _fill(template: str, values: Mapping[str, str]) -> str:
    for name in placeholders.names_in(template):
        if name not in values:
            raise ValueError(f"${{{name}}} is not known; {suggest(name, values)}")
    return placeholders.fill(template, values)
