"""`--since` and `--until`, which take a time as people type it."""

import re
import time
from collections.abc import Callable
from datetime import datetime, timedelta

import click

from sparkctl.cli.options import Command
from sparkctl.documents import Document
from sparkctl.units import TIME, parse_time

EXAMPLES = '3h, 2d, 03:00, 11pm, yesterday, "yesterday 22:00", 2026-12-27 or "2026-12-27 03:00"'
_CLOCK = r"(?P<hour>\d{1,2})(?::(?P<minute>\d\d)(?::(?P<second>\d\d))?)? ?(?P<half>[ap]m)?"
_WEEKDAYS = ("monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday")
_DAY = rf"(?P<day>today|yesterday|{'|'.join(_WEEKDAYS)}|\d{{4}}-\d\d?-\d\d?)"


def parse_moment(text: str, now: float) -> float:
    """Return seconds since 1970. A time of day or a weekday is the last one that has been, in local time."""
    words = " ".join(text.lower().split())
    try:
        moment = _moment(words, now)
    except (ValueError, OverflowError, OSError):
        raise ValueError(f'cannot read "{text}" as a time; write it like {EXAMPLES}') from None
    return max(0.0, moment)


def _moment(words: str, now: float) -> float:
    if words == "now":
        return now
    if re.fullmatch(r"@?\d{9,11}(\.\d+)?", words):  # as the JSON has them
        return float(words.lstrip("@"))
    length = words.removesuffix(" ago").removeprefix("-")
    length = re.sub(r"(\d{1,4}) ?(?:weeks?|w)(?![a-z])", lambda weeks: f"{int(weeks[1]) * 7}d", length)
    if re.fullmatch(TIME, length):
        return now - parse_time(length)
    found = re.fullmatch(rf"(?:{_DAY}(?: at | |$))?(?:{_CLOCK})?", words)
    if not (found and words):
        return datetime.fromisoformat(words.upper() if re.match(r"\d{4}-\d\d-", words) else "").timestamp()
    if found["hour"] and not (found["minute"] or found["half"]):
        raise ValueError("a bare number could be an hour or a length")
    hour, minute, second = (int(found[part] or 0) for part in ("hour", "minute", "second"))
    if found["half"]:
        hour = datetime.strptime(str(hour), "%I").hour + (12 if found["half"] == "pm" else 0)
    day, today = found["day"], datetime.fromtimestamp(now)
    date = datetime.strptime(day, "%Y-%m-%d") if day and day[0].isdigit() else today
    back = (today.weekday() - _WEEKDAYS.index(day)) % 7 if day in _WEEKDAYS else int(day == "yesterday")
    moment = (date - timedelta(back)).replace(hour=hour, minute=minute, second=second, microsecond=0)
    if moment.timestamp() > now and (not day or day in _WEEKDAYS):
        moment -= timedelta(7 if day else 1)
    return moment.timestamp()


def parse_deadline(text: str, now: float) -> float:
    """Return seconds since 1970. A time of day or a weekday is the next one to come, in local time."""
    words = " ".join(text.lower().split())
    try:
        moment = _deadline(words, now)
    except (ValueError, OverflowError, OSError):
        examples = '07:00, 7am, "tomorrow 07:00", "monday 6am" or "2026-12-28 07:00"'
        raise ValueError(f'cannot read "{text}" as a time; write it like {examples}') from None
    if moment <= now:
        raise ValueError(f'"{text}" has passed')
    return moment


def _deadline(words: str, now: float) -> float:
    if re.fullmatch(TIME, words):
        return now + parse_time(words)
    if words.startswith("tomorrow"):
        words = words.replace("tomorrow", f"{datetime.fromtimestamp(now) + timedelta(1):%Y-%m-%d}")
    moment = _moment(words, now)
    days = 7 if words.startswith(_WEEKDAYS) else 1 if re.fullmatch(_CLOCK, words) else 0
    # By the calendar, since a night in which the clocks change has no 24 hours.
    return (datetime.fromtimestamp(moment) + timedelta(days)).timestamp() if days else moment


def _read(_context: click.Context, option: click.Parameter, text: str | None) -> float | None:
    if text is None:
        return None
    try:
        moment = parse_moment(text, now := time.time())
    except ValueError as error:
        raise click.BadParameter(str(error)) from None
    if option.name == "since" and moment > now:
        raise click.BadParameter(f'"{text}" is in the future; write a time in the past, like {EXAMPLES}')
    return moment


def time_options(default: str | None) -> Callable[[Command], Command]:
    usual = f" ({default})" if default else ""
    since = click.option(
        "--since",
        metavar="TIME",
        callback=_read,
        help=f"Start at this time{usual}, such as 3h, 03:00, yesterday or a date.",
    )
    until = click.option("--until", metavar="TIME", callback=_read, help="End at this time.")
    return lambda command: since(until(command))


def span(since: float | None, until: float | None) -> Document:
    if since is not None and until is not None and since > until:
        raise click.UsageError("--since is after --until; give the earlier time first")
    return {"since": since, "until": until}
