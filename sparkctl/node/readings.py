"""Answers the light requests. They are apart, so that a hung `nvidia-smi` hides nothing else."""

from collections.abc import Callable
from typing import Any

from sparkctl.node import facts, gpu, network
from sparkctl.wire.facts import Facts
from sparkctl.wire.readings import ReadGpu, ReadRails

HANDLERS: dict[type, Callable[[Any], object]] = {
    ReadGpu: lambda _: gpu.read_gpu({}),
    ReadRails: lambda _: Facts(facts.login(), hcas=network.read_hcas(), interfaces=network.read_interfaces()),
}
