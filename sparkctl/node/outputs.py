"""Finds and reads the files that a job's item has made."""

import base64
import contextlib
import glob
import os
import stat
from collections.abc import Callable, Iterator
from typing import Any

from sparkctl.node.host import NodeError
from sparkctl.node.rankdir import RankDir
from sparkctl.wire.outputs import MAX_FILES, PIECE, FindOutputs, OutputFile, OutputFiles, ReadOutput


def find(request: FindOutputs) -> OutputFiles:
    # Files are stamped by a coarser clock than `time`. A copy or a move may keep the mtime, but never the ctime.
    started = (RankDir(request.rank).path / "started.json").stat().st_ctime_ns
    found = {}
    for path in _matches(request.pattern):
        with contextlib.suppress(FileNotFoundError):
            if stat.S_ISREG((seen := os.lstat(path)).st_mode) and seen.st_ctime_ns >= started:
                found[path] = OutputFile(path, seen.st_size)
        if len(found) > MAX_FILES:
            raise NodeError(f"more than {MAX_FILES:,} of them fit the pattern")
    return OutputFiles(tuple(found[path] for path in sorted(found)))


def _matches(pattern: str) -> Iterator[str]:
    for match in glob.iglob(pattern, recursive=True):
        yield match
        if not os.path.islink(match):
            yield from (os.path.join(folder, name) for folder, _, names in os.walk(match) for name in names)


def read(request: ReadOutput) -> str:
    with open(request.path, "rb") as file:
        file.seek(request.offset)
        return base64.b64encode(file.read(PIECE)).decode()


HANDLERS: dict[type, Callable[[Any], object]] = {FindOutputs: find, ReadOutput: read}
