"""`expect:`, what a workload must show to be known-good."""

from typing import Annotated, Self

from pydantic import Field, model_validator

from sparkctl.config.values import Count, CountComparison, Name, SettingError, Settings, Word, Words
from sparkctl.errors import suggest

API_CHECKS = ("names", "streaming", "tools", "json_schema", "effort", "vision", "batching")


class Question(Settings):
    ask: Word
    """The prompt, sent as it is."""
    answer: Word
    """The number or the words that a right reply ends with."""
    repeat: Annotated[int, Field(ge=1, le=1000)] = 1
    """How many times the question is asked."""
    pass_: Annotated[int | None, Field(alias="pass", ge=1)] = None
    """How many of the replies must be right. The default is all of them."""
    effort: Word | None = None
    """The reasoning effort, as a client would name it. The default is the workload's own."""
    max_tokens: Annotated[Count, Field(ge=1)] | None = None
    """The longest reply; one that is cut off at this length counts as wrong. The default is the engine's own
    limit.
    """

    @property
    def needed(self) -> int:
        return self.pass_ or self.repeat

    @model_validator(mode="after")
    def _can_be_passed(self) -> Self:
        if self.needed > self.repeat:
            raise SettingError(
                ("pass",),
                f"is {self.needed}, and `repeat` is only {self.repeat}; lower `pass`, or raise `repeat`",
            )
        return self


def refuse_built_in_names(questions: dict[str, Question]) -> None:
    for name in questions.keys() & API_CHECKS:
        raise SettingError(("questions", name), "is the name of a built-in check; choose another")


class Expect(Settings):
    kv_tokens: CountComparison | None = None
    """The KV tokens that the engine must report, such as `">=3M"`. By default any number will do."""
    tests: Words = ()
    """Checks of `sparkctl test`, and questions by name, that are run once a release is ready and must pass."""
    questions: dict[Name, Question] = Field(default_factory=dict)
    """Exact-answer questions for `sparkctl test`, by name. Only those in `tests` decide on known-good."""

    @property
    def check_names(self) -> tuple[str, ...]:
        return (*API_CHECKS, *self.questions)

    @model_validator(mode="after")
    def _names_are_known(self) -> Self:
        refuse_built_in_names(self.questions)
        for position, name in enumerate(self.tests):
            if name not in self.check_names:
                message = f'"{name}" is neither a check nor a question; {suggest(name, self.check_names)}'
                raise SettingError(("tests", position), message)
        return self
