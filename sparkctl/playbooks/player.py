"""Takes the steps in order, stops at the first failure, and then tries what is to follow one."""

import time
from dataclasses import dataclass

from sparkctl.errors import SparkctlError
from sparkctl.playbooks import waiting
from sparkctl.playbooks.actions import Action, Confirm, OnNodes, Own, Reboot, Wait
from sparkctl.playbooks.desk import Desk, LeftToTheOwner, StepFailed
from sparkctl.playbooks.script import NOW, Filler, Line
from sparkctl.units import show_time


@dataclass
class Row:
    step: int | None
    """Counted from 1. None for what follows a failure."""
    name: str
    does: str
    result: str = "not run"
    """Or `ok`, `failed`, `ignored` (failed, but optional), `skipped`, `interrupted` or `yours`."""
    seconds: float | None = None
    message: str = ""


class Player:
    def __init__(self, filler: Filler, desk: Desk) -> None:
        self.filler, self.desk = filler, desk
        self.rows = [self.row(number, line) for number, line in enumerate(filler.steps, 1)]

    def row(self, number: int | None, line: Line) -> Row:
        does = str(self.filler.action(line))
        return Row(number, self.filler.name(line) or does, does)

    def play(self, first: int) -> bool:
        for row in self.rows[: first - 1]:
            row.result = "skipped"
        for line, row in list(zip(self.filler.steps, self.rows, strict=True))[first - 1 :]:
            self.desk.say(f"[{row.step}/{len(self.filler.steps)}] {row.name}")
            self._take(line, row)
            if row.result == "failed":
                self._clear_up_after(line)
            if row.result in ("failed", "yours"):
                return False
        return True

    @property
    def next_step(self) -> int | None:
        """Where it can be taken up again. Nowhere after an `on_failure`, which may have undone earlier steps."""
        if self.rows[-1].step is None:
            return None
        return next(
            (row.step for row in self.rows if row.result in ("failed", "interrupted", "not run")), None
        )

    def _clear_up_after(self, failed: Line) -> None:
        for line in self.filler.after_failure_of(failed):
            self.rows.append(row := self.row(None, line))
            self.desk.say(f"[on failure] {row.name}")
            self._take(line, row)

    def _take(self, line: Line, row: Row) -> None:
        began, row.result = time.monotonic(), "interrupted"
        try:
            release = self.desk.ask("status", {})["release"] if NOW in line.step.model_dump_json() else None
            row.does = str(action := self.filler.action(line, release))
            self._do(action)
            row.result = "ok"
        except LeftToTheOwner as error:
            row.result, row.message = "yours", str(error)
        except SparkctlError as error:
            row.result, row.message = "ignored" if line.step.optional else "failed", str(error)
        finally:
            row.seconds = round(time.monotonic() - began, 1)

    def _do(self, action: Action) -> None:
        match action:
            case Own(words, timeout):
                if (code := self.desk.run(words, timeout)) != 0:
                    raise StepFailed(_ending(code, timeout))
            case OnNodes():
                self._on_nodes(action)
            case Wait():
                waiting.wait(action, self.desk)
            case Reboot():
                waiting.reboot(action, self.desk)
            case Confirm(text):
                if not self.desk.confirm(text):
                    raise StepFailed("the answer was no")

    def _on_nodes(self, action: OnNodes) -> None:
        answers = self.desk.ask("execute", vars(action))
        problems = dict(answers["failures"])
        for node, reply in answers["replies"].items():
            for line in reply["output"].splitlines():
                self.desk.say(f"{node} | {line}")
            if reply["code"] != 0:
                problems[node] = _ending(reply["code"], action.timeout)
        if problems:
            raise StepFailed("; ".join(f"{node}: {problem}" for node, problem in problems.items()))


def _ending(code: int | None, timeout: float | None) -> str:
    return f"it did not end within {show_time(timeout or 0)}" if code is None else f"exit code {code}"
