"""The two ways in which asking a node goes wrong."""

from sparkctl.errors import SparkctlError


class Unreachable(SparkctlError):
    """The node gave no answer, so nothing is known of what it did with the request."""


class LoginRefused(Unreachable):
    """The node refused the login. Trying again soon would only fill its security log."""


class AgentError(SparkctlError):
    """The node answered, and said no."""
