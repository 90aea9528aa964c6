"""`preflight --from`, on saved facts."""

import io
import json
import tarfile
from pathlib import Path

import pytest

from tests.support.command import run_in_process

SAVED = Path(__file__).parents[1] / "fixtures/hosts"


def replay(file, exit):
    return json.loads(run_in_process("/nowhere", "preflight", "--from", file, "--json", exit=exit).stdout)


@pytest.mark.parametrize("file", sorted(SAVED.glob("*.facts.json")), ids=lambda file: file.name)
def test_saved_reports(file):
    findings = replay(file, exit=None)["findings"]
    said = [f"{one['level']} {one['check']} {one['node']}" for one in findings if one["level"] != "ok"]
    assert said == file.with_name(file.name.replace("facts.json", "findings")).read_text().splitlines()


def test_what_cannot_be_replayed_is_refused(tmp_path):
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w:gz") as archive:
        archive.add(next(SAVED.glob("*.facts.json")), "folder/facts.json")
    for content, words in (
        (packed.getvalue()[:900], "cannot read"),
        (b"[" * 100_000, "neither an archive"),
        (b'{"format": 2}', "upgrade sparkctl"),
        (b'{"format": 1, "survey": {"cluster_id": 1}}', "survey.cluster_id"),
        (b'{"format": 1, "survey": {"cluster_id": "", "nodes": ["a"], "facts": {}}}', "contradict"),
    ):
        (tmp_path / "it").write_bytes(content)
        assert words in replay(tmp_path / "it", exit=2)["error"]
