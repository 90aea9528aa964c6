"""The Python client of sparkctl's daemon. The types of its replies are in `sparkctl.api`."""

from sparkctl.api.errors import ApiError, ErrorCode
from sparkctl.client.client import Client
from sparkctl.client.operation import OperationHandle
from sparkctl.states import Outcome, State

__all__ = ["ApiError", "Client", "ErrorCode", "OperationHandle", "Outcome", "State"]
