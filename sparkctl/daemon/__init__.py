"""The daemon's process, and its HTTP interface on a Unix socket."""

from sparkctl import _moved  # noqa: F401
