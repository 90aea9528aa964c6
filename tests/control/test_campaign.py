"""A slice of the campaign in virtual time, run as its command so that a seed means the same here as there."""

import re
import subprocess
import sys
from pathlib import Path

import pytest


def campaign(*words):
    command = [sys.executable, "-m", "tests.campaign.virtual", *words]
    ran = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True)
    assert ran.returncode == 0, ran.stdout[-3000:] + ran.stderr
    return ran.stdout


@pytest.mark.parametrize("seed", [1, 2])
def test_random_commands_under_random_faults_break_no_rule(seed):
    said = campaign("--seed", str(seed))
    assert int(re.search(r"(\d+) faults, 0 seeds with a breach", said)[1]) > 100
    assert "`recovered`" in said


def test_a_seed_replays_exactly():
    first, again = (
        re.sub(r"campaign-\w+|\d+ s of CPU", "", campaign("--diary", "--rounds", "4")) for _ in range(2)
    )
    assert first == again and "recovering" in first
