"""Where a flag, a variable or a log line that sparkctl relies on was read."""

from typing import NamedTuple


class Source(NamedTuple):
    project: str
    """For vLLM, SGLang and whatever else is a Python package, its name there."""
    version: str
    file: str
    """Its path in that package or repository, or the public report that shows it."""
    text: str
    """A piece of that file, to the letter, by which a program can tell that it is still there."""
