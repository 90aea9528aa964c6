"""A short campaign, and the proof that each of its checks can fail."""

import shutil
from pathlib import Path

import pytest

import sparkctl
from tests.campaign.campaign import Campaign
from tests.campaign.script import Command, Fault, Round, seeded

CHAT, VIDEO = Round(Command("up", "chat")), Round(Command("up", "video"))
KILL = Round(None, (Fault("kill-rank", "spark-b"),))
# What is broken: the edits to a copy of the source, the rounds, and the breaches that must be reported.
BROKEN = {
    "a switch skips the stop": (
        [
            ("control/steps/converge.py", "await stop_all(run, switch.stop)", "[]"),
            ("policy/switch.py", "if rank.running and rank.id not in allowed", "if False"),
        ],
        [CHAT, VIDEO],
        ["overlap: video"],
    ),
    "up relaunches what it should keep": (
        [("policy/switch.py", "launch.identity != group", "launch.identity == group")],
        [CHAT, CHAT],
        ["harm: llm"],
    ),
    "a dead rank is not noticed": (
        [
            ("policy/health.py", 'return "ready" if rank and rank.running else "failed"', 'return "ready"'),
            # Or the next probe would end the lie, perhaps before anyone has looked.
            ("policy/health.py", "if vitals and vitals.unanswered and not vitals.excused:", "if False:"),
        ],
        [VIDEO, KILL],
        ["lie: status said that video is ready", "stuck: "],
    ),
    "it gives up with its budget unspent": (
        [("policy/supervision.py", "if spent < recovery.limit:", "if False:")],
        [CHAT, KILL],
        ["untrue: llm has not had 3 recoveries"],
    ),
}


def test_a_short_campaign_finds_nothing(tmp_path):
    with Campaign(tmp_path) as campaign:
        rounds = seeded(1)
        while len(campaign.blows) < 10 and campaign.play(next(rounds)):
            pass
    assert not campaign.breaches, (tmp_path / "diary.txt").read_text()


@pytest.mark.parametrize("how", BROKEN)
def test_a_product_that_is_broken_on_purpose_is_caught(tmp_path, how):
    edits, rounds, expected = BROKEN[how]
    package = shutil.copytree(Path(sparkctl.__file__).parent, tmp_path / "copy/sparkctl")
    for name, old, new in edits:
        source = (package / name).read_text()
        assert source.count(old) == 1, f"{name} has changed; break it some other way"
        (package / name).write_text(source.replace(old, new))

    with Campaign(tmp_path, package=package.parent) as campaign:
        for this in rounds:
            # Only the cluster that never settles is given little time.
            campaign.patience = 5 if this is rounds[-1] and "stuck: " in expected else 60
            campaign.play(this)

    for breach in expected:
        assert any(breach in found for found in campaign.breaches), campaign.breaches
