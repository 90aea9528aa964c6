"""Puts lists and counts into sentences."""

from collections.abc import Iterable


def listed(words: Iterable[str]) -> str:
    """Join words as in `spark-a, spark-b and spark-c`."""
    *most, last = [*words] or [""]
    return f"{', '.join(most)} and {last}" if most else last


def items_a_minute(rate: float) -> str:
    """Give a job's rate, as in `18.3 items a minute` or `0.57 items a minute`."""
    rounded = round(rate, 1 if rate >= 1 else 2)
    return f"{rounded:g} item{'' if rounded == 1 else 's'} a minute"


def counted(count: int, noun: str) -> str:
    """Give a count with its noun, as in `1 request` or `2 requests`."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
