"""Sizes of files, which run from a config to a whole model."""

from sparkctl.units import GIB, MIB, show_size


def show_amount(size: int) -> str:
    if size >= GIB:
        return show_size(size)
    return f"{size / MIB:.1f} MiB" if size >= MIB else f"{size:,} bytes"
