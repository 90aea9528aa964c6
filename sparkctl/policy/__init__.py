"""The decisions, as pure functions that give their reasons."""

from sparkctl import _moved  # noqa: F401
