"""What `sync` and `verify` do. The daemon runs the first, and the command itself the second."""

from sparkctl import _moved  # noqa: F401
