"""Readings for `top`, the Prometheus metrics, and notifications."""

from sparkctl import _moved  # noqa: F401
