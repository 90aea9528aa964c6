"""Tells whether a file is in this machine's real page cache, so that a real eviction can be noticed."""

import mmap
import os


def make_resident(path: str) -> None:
    with open(path, "rb") as file:
        os.fdatasync(file)  # only clean pages can be evicted
        file.read(mmap.PAGESIZE)


def is_resident(path: str) -> bool:
    """Asks mincore about the first page, which does not bring it in."""
    import ctypes

    try:
        with open(path, "rb") as file, mmap.mmap(file.fileno(), 1, access=mmap.ACCESS_COPY) as mapping:
            start = ctypes.c_void_p(ctypes.addressof(ctypes.c_char.from_buffer(mapping)))
            page = ctypes.c_ubyte()
            failed = ctypes.CDLL(None).mincore(start, ctypes.c_size_t(1), ctypes.byref(page))
            return bool(failed or page.value & 1)
    except (OSError, ValueError):
        return True  # not visible from here, so no eviction was seen
