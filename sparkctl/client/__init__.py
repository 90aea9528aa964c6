"""The Python client of sparkctl's daemon. The types of its replies are in `sparkctl.api`."""

from sparkctl.api.errors import ApiError, ErrorCode
from sparkctl.client.client import Client
from sparkctl.states import State

__all__ = ["ApiError", "Client", "ErrorCode", "State"]
