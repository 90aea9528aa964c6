"""Sizes and times as people write and read them."""

import itertools
import re
import time
from collections.abc import Sequence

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
COUNT = r"(\d[\d_]{0,17}(?:\.\d+)?)\s*(?:(k|m)(i)?)?"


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


def parse_count(text: str) -> int:
    """k is 1,000 and M is 1,000,000. Ki and Mi are powers of 1,024."""
    if match := re.fullmatch(COUNT, text.strip().lower()):
        whole, _, fraction = match[1].replace("_", "").partition(".")
        factor = (1024 if match[3] else 1000) ** " km".index(match[2] or " ")
        # 8.000 is eight thousand to some people, and eight to others.
        if match[2] or not fraction:
            return int(int(whole + fraction) * factor // 10 ** len(fraction))
    raise ValueError(f'expected a whole number such as 4096, 8k or 3M, not "{text}"')


def refuse_thousands(counts: Sequence[str]) -> None:
    """Refuse a list of counts that may be one number with a comma in it, as `8,192` is."""
    for first, second in itertools.pairwise(counts):
        is_grouped = re.fullmatch(r"[1-9]\d{0,2},\d{3}", both := f"{first},{second}")
        if is_grouped and not 100 <= int(first) < int(second):
            raise ValueError(f'"{both}" would be two sizes; for one, write {first}{second}')


def show_count(count: int) -> str:
    """Round to three digits, as in 3.51M."""
    if count >= 999_500:
        return f"{count / 1e6:.2f}M"
    return f"{count / 1e3:.3g}k" if count >= 1000 else str(count)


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
