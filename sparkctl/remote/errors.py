"""The two ways in which asking a node goes wrong."""

from sparkctl.errors import SparkctlError


class Unreachable(SparkctlError):
    """Nothing is known of what the node did with the request."""


class LoginRefused(Unreachable):
    """Trying again soon would only fill the node's security log."""


class AgentError(SparkctlError):
    """The node answered, and said no."""
