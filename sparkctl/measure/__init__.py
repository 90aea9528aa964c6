"""Asks a model as its clients would: the checks of `test` and the load of `bench`."""

from sparkctl import _moved  # noqa: F401
