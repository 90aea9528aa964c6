"""`verify` and `sync`. They run in the command itself, so that no weights pass through the daemon."""

from sparkctl import _moved  # noqa: F401
