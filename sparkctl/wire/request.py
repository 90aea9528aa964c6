"""What all requests to the agent share. It stands apart so that the guard need not load every request."""

import typing
from typing import Generic, TypeVar

Reply = TypeVar("Reply")


class Request(Generic[Reply]):
    """An order, which a node refuses from any daemon but its controller."""

    @classmethod
    def reply_type(cls) -> type[Reply]:
        kind: type[Reply] = typing.get_args(vars(cls)["__orig_bases__"][0])[0]
        return kind


class Unfenced(Request[Reply]):
    """What any daemon may ask: a question, or something that `up --take-over` needs and that disturbs no rank."""
