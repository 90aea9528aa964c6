"""The light requests behind `top` and the metrics."""

from dataclasses import dataclass

from sparkctl.wire.facts import Facts, Gpu
from sparkctl.wire.request import Unfenced


@dataclass(frozen=True)
class ReadGpu(Unfenced[Gpu]):
    pass


@dataclass(frozen=True)
class ReadRails(Unfenced[Facts]):
    """Of the facts, only the RDMA devices and the interfaces."""
