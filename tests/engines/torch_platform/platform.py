"""vLLM's own CPU platform, with kernels in plain PyTorch where the wheel has no compiled ones."""

import torch
from vllm.platforms.cpu import CpuPlatform
from vllm.platforms.interface import CpuArchEnum

from .kernels import KERNELS


class TorchPlatform(CpuPlatform):
    @classmethod
    def get_cpu_architecture(cls):
        # On x86 vLLM demands Triton. Elsewhere it uses a model runner that needs few kernels.
        return CpuArchEnum.OTHER

    @classmethod
    def import_kernels(cls):
        """The kernels go where loading `vllm._C` would put them, so none of vLLM's code is replaced."""
        for kernel in KERNELS:
            setattr(torch.ops._C, kernel.__name__, kernel)
