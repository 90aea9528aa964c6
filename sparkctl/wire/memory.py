"""A node's memory, in bytes. It is apart from the other facts, which the guard should not have to load."""

import re
from dataclasses import dataclass

# 4 GiB of vm.min_free_kbytes was measured to hide 6.2 GiB, and a full page cache can nearly double that.
HIDDEN_PER_BYTE_KEPT_FREE = 1.55
FIRST_POOLING_DRIVER = 590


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
    withheld: int = 0
    """Free CMA pages, which the GPU cannot have. The kernel's own figures count them, and these do not."""


def pools_memory(driver: str | None) -> bool:
    """From 590 on the driver keeps freed memory, and only a cache drop as root makes it let go."""
    return driver is not None and int(driver.partition(".")[0]) >= FIRST_POOLING_DRIVER


def kho_is_on(command_line: str, by_default: bool) -> bool:
    """The last `kho=` wins, and the kernel reads it as `kstrtobool` does."""
    given = re.findall(r"""(?<![^\s"'])kho=(on|of|[01ytnf])""", command_line, re.IGNORECASE)
    return given[-1].lower() in ("on", "1", "y", "t") if given else by_default
