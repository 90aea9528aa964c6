"""Gets the cluster to the wanted state. The reconciler is the only writer, and commands hand it intents."""

from sparkctl import _moved  # noqa: F401
