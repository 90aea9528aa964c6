"""What the API's types are made of."""

import dataclasses
from enum import StrEnum
from typing import Any, Self

# SQLite stores no larger number.
MAX_ID = 2**63 - 1
# The end of the year 9999.
MAX_TIME = 253_402_300_799


class OpenEnum(StrEnum):
    """A later daemon may send a value that this client does not know, which then equals only its own text."""

    @classmethod
    def _missing_(cls, value: object) -> Self | None:
        if not isinstance(value, str):
            return None
        unknown = str.__new__(cls, value)
        unknown._name_, unknown._value_ = value.upper(), value
        return unknown


def limited(default: object = dataclasses.MISSING, **limits: object) -> Any:
    """Make a request's field with limits, such as `ge=1`, which the daemon checks and the OpenAPI document states."""
    return dataclasses.field(default=default, metadata=limits)
