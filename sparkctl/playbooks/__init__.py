"""Playbooks: a fixed list of steps, read from YAML, checked whole, and then taken in order."""

from sparkctl import _moved  # noqa: F401
