"""One endpoint for every model, in a process of its own. `state` and `table` need only the standard library."""

from sparkctl import _moved  # noqa: F401
