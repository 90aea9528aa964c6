"""What the suite and a command's options come to: which checks are run, and how speed is measured."""

from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

from sparkctl.api.measurements import BenchRequest
from sparkctl.api.requests import Compare
from sparkctl.config.expect import Question
from sparkctl.config.suite import Suite
from sparkctl.config.workload import Workload
from sparkctl.errors import ConfigError, suggest
from sparkctl.store.score_records import Method


class PlannedCheck(NamedTuple):
    name: str
    question: Question | None = None
    effort: str | None = None

    def __str__(self) -> str:
        return f"{self.name} at {self.effort}" if self.effort else self.name


def method_of(suite: Suite, request: BenchRequest | Compare) -> Method:
    return Method(
        tuple(sorted(set(request.concurrency or suite.concurrency))),
        tuple(sorted(set(request.context or suite.context))),
        request.runs or suite.runs,
        request.tokens or suite.tokens,
        suite.prompts,
        exclusive=isinstance(request, Compare) or request.exclusive,
    )


def require_known_checks(suite: Suite, workloads: Iterable[Workload], names: Iterable[str]) -> None:
    known = {*suite.questions, *(name for settings in workloads for name in settings.expect.check_names)}
    for name in names:
        if name not in known:
            raise ConfigError(f'there is no check or question "{name}"; {suggest(name, known)}')


def checks_for(
    suite: Suite, settings: Workload, only: Sequence[str], skip: Collection[str], efforts: Sequence[str]
) -> list[PlannedCheck]:
    """The suite's efforts leave a workload's own questions alone, since `expect.tests` rests on those."""
    own, sees = settings.expect.questions, settings.vision or "vision" in settings.expect.tests
    known = dict.fromkeys([*settings.expect.check_names, *suite.questions])
    planned: list[PlannedCheck] = []
    for name in dict.fromkeys(only or (name for name in known if name != "vision" or sees)):
        if name in known and name not in skip:
            question = own.get(name) or suite.questions.get(name)
            usual = () if name in own or (question and question.effort) else suite.efforts
            levels = dict.fromkeys(efforts or usual) if question else ()
            planned += [PlannedCheck(name, question, level) for level in levels or [None]]
    return planned
