"""The guard's records on the node, as a daemon that comes and goes reads them."""

import pytest

from sparkctl.node.guard import records
from sparkctl.wire.guard import GuardRecord


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    (tmp_path / ".local/state/sparkctl-node").mkdir(parents=True)
    return tmp_path / ".local/state/sparkctl-node/guard"


def test_old_records_go_and_an_offset_stays_good(folder):
    offset, seen = 0, []
    for number in range(24):
        records.append(GuardRecord(number, "warn", "x" * (records.FILE_SIZE // 3)))
        if number % 4 == 3:
            found, offset = records.since(offset)
            seen += [record.time for record in found]
    assert seen == list(range(24))
    assert len(list(folder.iterdir())) <= records.KEPT_FILES + 1
    assert records.since(0)[0][-1].time == 23


def test_a_record_cut_short_by_a_power_loss_spoils_no_other(folder):
    records.append(GuardRecord(1, "warn", "before"))
    with (folder / "0.jsonl").open("a") as file:
        file.write('\n{"time": 2, "act')
    records.append(GuardRecord(3, "warn", "after"))
    assert [record.message for record in records.since(0)[0]] == ["before", "after"]
