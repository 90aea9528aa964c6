"""From a profile, the cluster and the nodes' facts to each rank's exact argv and environment."""

from sparkctl import _moved  # noqa: F401
