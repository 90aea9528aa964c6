"""Whether each source's text is still in its file."""

import zipfile
from collections.abc import Iterable, Iterator
from functools import cache
from pathlib import Path
from typing import NamedTuple

from sparkctl.engines.sources import Source

CODE = (".py", ".c", ".cc", ".cpp", ".cu", ".h")


class Finding(NamedTuple):
    what: str
    detail: str
    is_drift: bool = True


def compare(sources: Iterable[tuple[str, Source]], package: Path, *, as_read: bool) -> Iterator[Finding]:
    """`as_read` says that this is the version that the sources name. In another, a text may have moved."""
    with zipfile.ZipFile(package) as archive:
        read, files = cache(archive.read), archive.namelist()
        for what, source in sources:
            text, is_folder = source.text.encode(), source.file.endswith("/")
            named = [
                file for file in files if file == source.file or (is_folder and file.startswith(source.file))
            ]
            if any(text in read(file) for file in named):
                continue
            shown = repr(source.text.strip("\0"))
            if moved := next((file for file in files if file.endswith(CODE) and text in read(file)), None):
                yield Finding(what, f"{shown} is not in {source.file}, but in {moved}", is_drift=as_read)
            else:
                yield Finding(what, f"{shown} is gone from {source.file}")
