"""The command line. It imports only click and the standard library until it knows that it needs more."""

from sparkctl import _moved  # noqa: F401
