"""When the owner is told, and when not."""

import pytest

from sparkctl.policy.notices import GRACE, Changes, Fine, Notice, Trouble, changes, messages

STATES = {
    "fine": Fine(Notice("llm", "recovered", "")),
    "down": Trouble(Notice("llm", "is down", ""), "down", may_pass=True),
    "failed": Trouble(Notice("llm", "failed", ""), "failed"),
    "?": None,
}


@pytest.mark.parametrize(
    ("timeline", "told"),
    [
        ("fine fine", []),
        ("failed failed ? failed", ["failed"]),
        ("failed fine fine failed", ["failed", "recovered", "failed"]),
        ("failed gone fine", ["failed"]),
        ("down down fine", []),
        ("down down ? down down", []),
        ("down down down down fine", ["is down", "recovered"]),
        ("down down down failed", ["is down", "failed"]),
        ("failed down down down failed", ["failed"]),
    ],
)
def test_only_a_change_that_lasts_is_news(timeline, told):
    known, heard = Changes([], {}, {}), []
    for step, word in enumerate(timeline.split()):
        known = changes({"llm": STATES[word]} if word in STATES else {}, known, step * GRACE / 2)
        heard += [notice.what for notice in known.notices]
    assert heard == told


def test_what_happens_to_many_at_once_is_one_message():
    lost = [Notice(name, "is unreachable", "no route") for name in "abc"]
    first, second = messages([*lost, Notice("llm", "recovered", "serving again")])
    assert first == (
        "sparkctl: a (and 2 more) is unreachable",
        "a: no route\nb: no route\nc: no route",
        "failure",
    )
    assert second.title == "sparkctl: llm recovered"
