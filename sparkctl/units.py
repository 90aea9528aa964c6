"""Sizes and times as people write and read them."""

import re
import time

MIB = 2**20
GIB = 2**30

SIZE = r"(\d{1,18}(?:\.\d+)?)\s*(?:(k|m|g|t)(ib|i|b)?|(b))"
_SECONDS = {
    "ms": 0.001,
    **dict.fromkeys(["seconds", "second", "secs", "sec", "s"], 1),
    **dict.fromkeys(["minutes", "minute", "mins", "min", "m"], 60),
    **dict.fromkeys(["hours", "hour", "hrs", "hr", "h"], 3600),
    **dict.fromkeys(["days", "day", "d"], 86400),
}
_TIME_PART = rf"(\d{{1,9}}(?:\.\d+)?)\s*({'|'.join(_SECONDS)})\s*"
TIME = f"(?:{_TIME_PART})+"


def parse_size(text: str) -> int:
    """G and GiB are 2^30, GB is 10^9."""
    match = re.fullmatch(SIZE, text.strip().lower())
    if not match:
        raise ValueError(f'expected a size with its unit, such as 28GiB, 28G or 28 GB, not "{text}"')
    number, prefix, suffix, _ = match.groups()
    base = 1000 if suffix == "b" else 1024
    power = "kmgt".index(prefix) + 1 if prefix else 0
    whole, _, fraction = number.partition(".")
    return int(int(whole + fraction) * base**power // 10 ** len(fraction))


def parse_time(text: str) -> float:
    lowered = text.strip().lower()
    if not re.fullmatch(TIME, lowered):
        raise ValueError(f'expected a time with its unit, such as 90s, 15m or 1h30m, not "{text}"')
    return sum(float(number) * _SECONDS[unit] for number, unit in re.findall(_TIME_PART, lowered))


def exact_size(size: int) -> str:
    """Text that parses back to the same size."""
    for unit, factor in (("GiB", GIB), ("MiB", MIB)):
        if size % factor == 0:
            return f"{size // factor}{unit}"
    return f"{size}B"


def exact_time(seconds: float) -> str:
    return f"{seconds:.3f}".rstrip("0").rstrip(".") + "s"


def show_size(size: float) -> str:
    return f"{size / GIB:.1f} GiB"


def show_amount(size: int) -> str:
    """Show a file's size, which may be that of a config or of a whole model."""
    if size >= GIB:
        return show_size(size)
    return f"{size / MIB:.1f} MiB" if size >= MIB else f"{size:,} bytes"


def show_time(seconds: float) -> str:
    if 0 < seconds < 0.1:
        return f"{seconds * 1000:.0f}ms"
    if seconds < 60:
        return f"{seconds:.1f}".removesuffix(".0") + "s"
    hours, rest = divmod(round(seconds), 3600)
    parts = zip((hours, *divmod(rest, 60)), "hms", strict=True)
    return "".join(f"{count}{unit}" for count, unit in parts if count)


def show_moment(moment: float, now: float) -> str:
    """In local time, and with the date unless it is near."""
    is_near = abs(moment - now) < 20 * 3600
    return time.strftime("%H:%M:%S" if is_near else "%Y-%m-%d %H:%M", time.localtime(moment))
