"""A slice of the campaign in virtual time. `python -m tests.campaign.virtual --seed N --diary` replays a seed."""

import pytest

from tests.campaign.virtual import episode


@pytest.mark.parametrize("seed", range(3))
def test_random_commands_under_random_faults_break_no_rule(tmp_path, seed):
    played, breaches = episode.play(seed, tmp_path)
    assert [str(breach) for breach in breaches] == []
    assert sum(played.faults.count.values()) > 100
    assert played.counts["events `recovered`"] and played.counts["exit 0"] > 2


def test_a_seed_replays_exactly(tmp_path):
    def diary(folder):
        folder.mkdir()
        return [line.replace(str(folder), "") for line in episode.play(3, folder, rounds=4)[0].diary]

    assert diary(tmp_path / "first") == diary(tmp_path / "again")
