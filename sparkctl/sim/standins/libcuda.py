"""A stand-in for libcuda.so.1, under a `python3 -c` program that loads it through ctypes."""

import ctypes
import os
from typing import Any

from .hardware import Hardware
from .state import MIB, Holder

NOT_INITIALIZED, DRIVER_MISMATCH = 3, 803


class Library:
    def __init__(self, hardware: Hardware) -> None:
        self._hardware, self._initialized = hardware, False

    def cuInit(self, flags: int) -> int:
        self._initialized = "nvml-mismatch" not in self._hardware.read()["faults"]
        return 0 if self._initialized else DRIVER_MISMATCH

    def cuDeviceGet(self, device: object, number: int) -> int:
        return 0 if self._initialized else NOT_INITIALIZED

    def cuDevicePrimaryCtxRetain(self, context: object, device: object) -> int:
        if not self._initialized:
            return NOT_INITIALIZED
        self._hardware.note("cuda_context")
        self._hardware.add_holder(
            Holder(
                pid=os.getpid(),
                engine="cuda-context",
                rank=0,
                process_name="python3",
                container=None,
                memory=200 * MIB,
                gpu=True,
                hung=False,
                orphan=True,
            )
        )
        return 0


def main(hardware: Hardware, words: list[str]) -> int:
    def load(name: str) -> Any:
        if name != "libcuda.so.1" or "no-libcuda" in hardware.read()["faults"]:
            raise OSError(f"{name}: cannot open shared object file: No such file or directory")
        return Library(hardware)

    vars(ctypes)["CDLL"] = load
    exec(words[words.index("-c") + 1], {"__name__": "__main__"})
    return 0
