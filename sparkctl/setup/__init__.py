"""The attended first steps: `init`, `setup` and `daemon install`."""

from sparkctl import _moved  # noqa: F401
