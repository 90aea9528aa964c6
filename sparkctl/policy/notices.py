"""Decides what to notify the owner of: each change, once."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

LEVELS = {
    "failed": "failure",
    "is down": "failure",
    "is unreachable": "failure",
    "has a stuck GPU clock": "warning",
    "ran short of memory": "warning",
    "is about to have its power cut": "warning",
    "was not cut after all": "info",
    "needs you": "failure",
    "has its power back": "success",
    "fell back": "warning",
    "is back": "info",
    "rolled back": "warning",
    "has lost a rail": "warning",
    "has a GPU fault": "warning",
    "is done": "success",
    "had failures": "warning",
    # Something went wrong first, and a green mark would hide it.
    "recovered": "warning",
    "has finished": "success",
    "has left rows unmeasured": "warning",
    "answers again": "info",
}
# A dropped connection or a relaunch that waits for a rail is over within this, and is nobody's business at night.
GRACE = 60.0


class Notice(NamedTuple):
    subject: str
    what: str
    """One of `LEVELS`."""
    detail: str


class Message(NamedTuple):
    title: str
    body: str
    level: str


class Trouble(NamedTuple):
    notice: Notice
    mark: str = ""
    """It is news again when this changes."""
    may_pass: bool = False
    """It is news only once it has lasted for `GRACE`."""


class Fine(NamedTuple):
    notice: Notice | None = None
    """For an owner who was told of the trouble."""


class Changes(NamedTuple):
    notices: list[Notice]
    told: dict[str, str]
    """The mark of each trouble that the owner knows of."""
    since: dict[str, float]
    """When each trouble began that may yet pass."""


def changes(seen: Mapping[str, Trouble | Fine | None], before: Changes, now: float) -> Changes:
    """`None` is for what cannot be told just now, and stays as it was. What is not in `seen` is forgotten."""
    after = Changes([], {}, {})
    for key, state in seen.items():
        if isinstance(state, Fine):
            after.notices.extend([state.notice] if state.notice and key in before.told else [])
            continue
        if key in before.told:
            after.told[key] = before.told[key]
        if state is None or before.told.get(key) == state.mark or (state.may_pass and key in before.told):
            continue
        if state.may_pass and now - before.since.get(key, now) < GRACE:
            after.since[key] = before.since.get(key, now)
        else:
            after.told[key] = state.mark
            after.notices.append(state.notice)
    return after


def messages(notices: Iterable[Notice]) -> list[Message]:
    """Merge like notices into one message, so that a dead switch does not ring sixteen times."""
    alike: dict[str, list[Notice]] = {}
    for notice in notices:
        alike.setdefault(notice.what, []).append(notice)
    return [
        Message(
            f"sparkctl: {own[0].subject}{f' (and {len(own) - 1} more)' if own[1:] else ''} {what}",
            "\n".join(f"{notice.subject}: {notice.detail}" for notice in own) if own[1:] else own[0].detail,
            LEVELS[what],
        )
        for what, own in alike.items()
    ]
