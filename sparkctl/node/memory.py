"""The node's memory, and giving its page cache back."""

import contextlib
import os
import re
from collections.abc import Iterable

from sparkctl.node import host
from sparkctl.wire.guard import CacheDrop
from sparkctl.wire.memory import Memory

HELPER = "/usr/local/sbin/sparkctl-helper"
# With no action the helper only complains, which shows that sudo let it run.
HELPER_REFUSES = 64
# Writing out and dropping 100 GiB of cache is not quick.
DROP_DEADLINE = 60.0
ROWS = re.compile(r"\n(Mem\w+|Buffers|Cached|AnonPages|Shmem|Cma\w+|Swap\w+):\s*(\d+)")


def parse_meminfo(text: str) -> Memory | None:
    sizes = {name: int(size) * 1024 for name, size in ROWS.findall(f"\n{text}")}
    if not {"MemTotal", "MemAvailable", "MemFree"} <= sizes.keys():
        return None
    shared = sizes.get("Shmem", 0)
    # A CMA page is lent only to what can be moved out again, and the driver's pages cannot.
    withheld = min(sizes.get("CmaFree", 0), sizes["MemAvailable"])
    return Memory(
        total=sizes["MemTotal"],
        available=sizes["MemAvailable"] - withheld,
        free=max(0, sizes["MemFree"] - sizes.get("CmaFree", 0)),
        cached=max(0, sizes.get("Cached", 0) + sizes.get("Buffers", 0) - shared),
        anonymous=sizes.get("AnonPages", 0) + shared,
        cma_total=sizes.get("CmaTotal", 0),
        cma_free=sizes.get("CmaFree", 0),
        swap_total=sizes.get("SwapTotal", 0),
        swap_free=sizes.get("SwapFree", 0),
        withheld=withheld,
    )


def read_memory() -> Memory | None:
    return parse_meminfo(host.read(host.host_path("/proc/meminfo")) or "")


def drop_caches(weights: Iterable[str], *, try_root: bool = True) -> CacheDrop:
    before = read_memory()
    method, evicted = (_drop_as_root() if try_root else None), 0
    if method is None:
        evicted = sum(map(_evict, set(weights)))
        method = "evict" if evicted else "none"
    after = read_memory()
    freed = max(0, after.free - before.free) if before and after and method != "none" else 0
    return CacheDrop(method, freed, evicted)


def _drop_as_root() -> str | None:
    """Tries the very commands, because a narrow sudoers rule allows them and not `sudo true`."""
    helper = host.host_path(HELPER)
    if helper.exists() and _sudo(str(helper), "drop-caches"):
        _sudo(str(helper), "compact")
        return "helper"
    host.run(["sync"], timeout=DROP_DEADLINE)
    if _sudo("tee", str(host.host_path("/proc/sys/vm/drop_caches")), text="3\n"):
        # Streaming weights leaves few of the 2 MiB blocks that the driver asks for.
        _sudo("tee", str(host.host_path("/proc/sys/vm/compact_memory")), text="1\n")
        return "sudo"
    return None


def _sudo(*argv: str, text: str = "") -> bool:
    return host.run(["sudo", "-n", *argv], timeout=DROP_DEADLINE, text_in=text).code == 0


def _evict(path: str) -> bool:
    try:
        with open(path, "rb", buffering=0) as file:
            with contextlib.suppress(OSError):
                os.fdatasync(file)  # only clean pages can be evicted
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
    except OSError:
        return False
    return True
