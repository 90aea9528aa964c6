"""`suite.yaml`: how the owner wants every build to be tested and measured."""

from typing import Annotated, Self

from pydantic import BeforeValidator, Field, model_validator

from sparkctl.api.measurements import MAX_CONCURRENCY, MAX_CONTEXT, MAX_RUNS, MAX_TOKENS, MIN_TOKENS
from sparkctl.config import document
from sparkctl.config.expect import Question, refuse_built_in_names
from sparkctl.config.explain import validate
from sparkctl.config.folders import refuse_twins
from sparkctl.config.merge import without_nulls
from sparkctl.config.values import TEXT, TEXTS, Count, Name, Settings, Version, Words, typed_as
from sparkctl.home import Home
from sparkctl.units import refuse_thousands


def _split(value: object) -> object:
    """A list may be written as on the command line, as in `1,4,8`."""
    return [word.strip() for word in value.split(",")] if isinstance(value, str) else value


def _not_in_thousands(value: object) -> object:
    words = _split(value)
    if isinstance(words, list):
        refuse_thousands(list(map(str, words)))
    return words


_LISTED = BeforeValidator(_split)
_AS_TYPED = typed_as("list", TEXTS, TEXT)
Concurrency = Annotated[int, Field(ge=1, le=MAX_CONCURRENCY)]
ContextSize = Annotated[Count, Field(le=MAX_CONTEXT)]


class Suite(Settings):
    """The questions and measurements that `test`, `bench` and `compare` use for every build."""

    version: Version = 1
    """The version of this file's format."""
    questions: dict[Name, Question] = Field(default_factory=dict)
    """Exact-answer questions, by name. A workload's own question of the same name takes its place."""
    efforts: Annotated[tuple[Name, ...], _LISTED, _AS_TYPED] = ()
    """The reasoning efforts at which to ask each question that has no `effort` of its own. The default is the
    workload's own effort.
    """
    prompts: Words = ()
    """The prompts that `bench` sends, in turn. The default is eight requests for long tutorials."""
    concurrency: Annotated[tuple[Concurrency, ...], _LISTED, Field(min_length=1), _AS_TYPED] = (1, 4, 8, 16)
    """The numbers of simultaneous requests to measure at."""
    context: Annotated[
        tuple[ContextSize, ...], BeforeValidator(_not_in_thousands), Field(min_length=1), _AS_TYPED
    ] = (0,)
    """The tokens of text that come before each prompt, such as `[0, 8k]`. Each size is measured."""
    runs: Annotated[int, Field(ge=1, le=MAX_RUNS)] = 3
    """How many undisturbed runs to make at each number of requests."""
    tokens: Annotated[Count, Field(ge=MIN_TOKENS, le=MAX_TOKENS)] = 256
    """The longest answer in a run, in tokens."""

    @model_validator(mode="after")
    def _names_are_free(self) -> Self:
        refuse_built_in_names(self.questions)
        return self


def load_suite(home: Home) -> Suite:
    if not (file := home.suite_file).exists():
        return Suite()
    refuse_twins(file)
    return validate(Suite, without_nulls(document.read(file)))
