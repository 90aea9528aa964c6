"""The daemon's problems, made fit for a terminal."""

from typing import NamedTuple

from sparkctl.cli.output.terminal import one_line
from sparkctl.documents import Document


class Problem(NamedTuple):
    level: str
    lines: list[str]
    next: str | None = None


def problems_in(status: Document) -> list[Problem]:
    found = status["problems"]
    return [Problem(one["level"], list(map(one_line, one["messages"])), one["remedy"]) for one in found]
