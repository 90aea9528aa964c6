"""A short way to write down many names that were read in one version of one project."""

from typing import NamedTuple

from sparkctl.engines.flags import Option
from sparkctl.engines.sources import Source


class Project(NamedTuple):
    name: str
    version: str
    abbreviates: bool = False

    def source(self, file: str, text: str) -> Source:
        return Source(self.name, self.version, file, text)

    def flag(self, names: str, file: str, text: str = "", *, others: str = "") -> Option:
        """`text` defaults to the first name in quotes."""
        spelled = tuple(names.split())
        return Option(
            spelled, self.source(file, text or f'"{spelled[0]}"'), self.abbreviates, tuple(others.split())
        )

    def each(self, names: str, file: str, text: str = '"{}"') -> dict[str, Source]:
        """Variables or metrics, where the file has each in the form of `text`."""
        return {name: self.source(file, text.format(name)) for name in names.split()}
