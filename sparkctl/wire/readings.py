"""The light requests behind `top` and the metrics."""

from dataclasses import dataclass

from sparkctl.wire.facts import Facts, Gpu
from sparkctl.wire.requests import Request


@dataclass(frozen=True)
class ReadGpu(Request[Gpu]):
    pass


@dataclass(frozen=True)
class ReadRails(Request[Facts]):
    """Of the facts, only the RDMA devices and the interfaces."""
