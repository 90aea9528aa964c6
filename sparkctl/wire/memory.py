"""A node's memory, in bytes. It is apart from the other facts, which the guard should not have to load."""

from dataclasses import dataclass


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
