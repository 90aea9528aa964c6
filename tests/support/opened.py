"""Sees which files this process opens."""

import contextlib
import sys

_watches = []


def _note(event, details):
    if event == "open":
        for folder, opened in _watches:
            if str(details[0]).startswith(folder):
                opened.append(str(details[0]))


sys.addaudithook(_note)


@contextlib.contextmanager
def files_opened(folder):
    _watches.append((str(folder), opened := []))
    try:
        yield opened
    finally:
        _watches.pop()
