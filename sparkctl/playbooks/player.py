"""Takes the steps in order, stops at the first failure, and then tries what is to follow one."""

import time
from dataclasses import dataclass

from sparkctl.errors import SparkctlError
from sparkctl.playbooks import waiting
from sparkctl.playbooks.actions import Action, Confirm, NodeCommand, Reboot, SparkctlCommand, Wait
from sparkctl.playbooks.io import ManualStepRequired, NoVerdict, PlaybookIO, StepFailed
from sparkctl.playbooks.resolver import CURRENT_RELEASE, LocatedStep, StepResolver
from sparkctl.units import show_time


@dataclass
class StepResult:
    step: int | None
    """Counted from 1. None for what follows a failure."""
    name: str
    does: str
    result: str = "not run"
    """Or `ok`, `failed`, `ignored` (failed, but optional), `skipped`, `interrupted`, `no verdict` or `yours`."""
    seconds: float | None = None
    message: str = ""


class Player:
    def __init__(self, resolver: StepResolver, io: PlaybookIO) -> None:
        self.resolver, self.io = resolver, io
        self.rows = [self.row(number, located) for number, located in enumerate(resolver.steps, 1)]

    def row(self, number: int | None, located: LocatedStep) -> StepResult:
        does = str(self.resolver.action(located))
        return StepResult(number, self.resolver.name(located) or does, does)

    def play(self, first: int) -> bool:
        for row in self.rows[: first - 1]:
            row.result = "skipped"
        for located, row in list(zip(self.resolver.steps, self.rows, strict=True))[first - 1 :]:
            self.io.say(f"[{row.step}/{len(self.resolver.steps)}] {row.name}")
            self._run_step(located, row)
            if row.result == "failed":
                self._run_on_failure(located)
            if row.result in ("failed", "no verdict", "yours"):
                return False
        return True

    @property
    def next_step(self) -> int | None:
        """The step to resume at. None after an `on_failure`, which may have undone earlier steps."""
        again = ("failed", "no verdict", "interrupted", "not run")
        unfinished = (row.step for row in self.rows if row.result in again)
        return None if self.rows[-1].step is None else next(unfinished, None)

    def _run_on_failure(self, failed: LocatedStep) -> None:
        for located in self.resolver.after_failure_of(failed):
            self.rows.append(row := self.row(None, located))
            self.io.say(f"[on failure] {row.name}")
            self._run_step(located, row)

    def _run_step(self, located: LocatedStep, row: StepResult) -> None:
        began, row.result = time.monotonic(), "interrupted"
        try:
            needs_release = CURRENT_RELEASE in located.step.model_dump_json()
            release = self.io.ask("status", {})["release"] if needs_release else None
            row.does = str(action := self.resolver.action(located, release))
            self._do(action)
            row.result = "ok"
        except ManualStepRequired as error:
            row.result, row.message = "yours", str(error)
        except NoVerdict as error:
            row.result, row.message = "ignored" if located.step.optional else "no verdict", str(error)
        except SparkctlError as error:
            row.result, row.message = "ignored" if located.step.optional else "failed", str(error)
        finally:
            row.seconds = round(time.monotonic() - began, 1)

    def _do(self, action: Action) -> None:
        match action:
            case SparkctlCommand(words, timeout):
                began = time.time()
                if (code := self.io.run(words, timeout)) != 0:
                    if words[0] == "bench" and self.io.was_spoiled(began):
                        raise NoVerdict(
                            "too few runs were free of other load for a verdict, so nothing is undone"
                        )
                    raise StepFailed(_exit_message(code, timeout))
            case NodeCommand():
                self._on_nodes(action)
            case Wait():
                waiting.wait(action, self.io)
            case Reboot():
                waiting.reboot(action, self.io)
            case Confirm(text):
                if not self.io.confirm(text):
                    raise StepFailed("the answer was no")

    def _on_nodes(self, action: NodeCommand) -> None:
        answers = self.io.ask("execute", vars(action))
        problems = dict(answers["failures"])
        for node, reply in answers["replies"].items():
            for line in reply["output"].splitlines():
                self.io.say(f"{node} | {line}")
            if reply["code"] != 0:
                problems[node] = _exit_message(reply["code"], action.timeout)
        if problems:
            raise StepFailed("; ".join(f"{node}: {problem}" for node, problem in problems.items()))


def _exit_message(code: int | None, timeout: float | None) -> str:
    return f"it did not end within {show_time(timeout or 0)}" if code is None else f"exit code {code}"
