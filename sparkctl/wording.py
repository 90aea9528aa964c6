"""Puts lists and counts into sentences."""

from collections.abc import Iterable


def listed(words: Iterable[str]) -> str:
    """Join words as in `spark-a, spark-b and spark-c`."""
    *most, last = [*words] or [""]
    return f"{', '.join(most)} and {last}" if most else last


def counted(count: int, noun: str) -> str:
    """Give a count with its noun, as in `1 request` or `2 requests`."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
