"""A node's memory, in bytes. It is apart from the other facts, which the guard should not have to load."""

from dataclasses import dataclass

# 4 GiB of vm.min_free_kbytes was measured to hide 6.2 GiB, and a full page cache can nearly double that.
HIDDEN_PER_BYTE_KEPT_FREE = 1.55


@dataclass(frozen=True)
class Memory:
    total: int
    available: int
    free: int
    cached: int = 0
    anonymous: int = 0
    cma_total: int = 0
    cma_free: int = 0
    swap_total: int = 0
    swap_free: int = 0
