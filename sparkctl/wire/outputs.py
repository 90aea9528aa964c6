"""The files that a job's item has made."""

from dataclasses import dataclass

from sparkctl.wire.request import Request

PIECE = 2**20
MAX_FILES = 10_000


@dataclass(frozen=True)
class OutputFile:
    path: str
    size: int


@dataclass(frozen=True)
class OutputFiles:
    found: tuple[OutputFile, ...]


@dataclass(frozen=True)
class FindOutputs(Request[OutputFiles]):
    """The plain files that fit `pattern`, or are in a folder that does, and have changed since the rank started."""

    rank: str
    pattern: str


@dataclass(frozen=True)
class ReadOutput(Request[str]):
    """Up to `PIECE` bytes, in Base64."""

    path: str
    offset: int
