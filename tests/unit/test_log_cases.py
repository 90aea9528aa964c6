"""Whole logs, each with its cause and remedy. tests/fixtures/logs/README.md has their format and origin."""

from pathlib import Path

import pytest
import yaml

from sparkctl.engines.logs import FORMATS, common, log_format
from sparkctl.engines.logs.reader import LogReader
from sparkctl.policy.causes import Failure
from sparkctl.policy.diagnosis import Attempts, diagnose
from tests.support.facts import facts
from tests.support.logs import read_log

FOLDER = Path(__file__).parent.parent / "fixtures/logs"
CASES = {
    f"{file.stem}: {name}": {"engine": document["engine"], **case}
    for file in sorted(FOLDER.glob("*.yaml"))
    for document in [yaml.safe_load(file.read_text())]
    for name, case in document["cases"].items()
}


def lines_of(pieces):
    texts = ((FOLDER / "captured" / one).read_text() if one.endswith(".log") else one for one in pieces)
    return [line for text in texts for line in text.splitlines() if line]


@pytest.mark.parametrize("name", [name for name, case in CASES.items() if "cause" in case])
def test_a_failed_start_gets_its_cause_and_remedy(name):
    case = CASES[name]
    logs = [read_log(case["engine"], lines_of(log), rank).summary() for rank, log in enumerate(case["ranks"])]
    failure = Failure(what="ended", **case.get("failed", {"rank": 0, "exit_code": 1}))

    found = diagnose(failure, logs, {"n0": facts()}, Attempts(kept_cache=case.get("kept_cache", False)))

    assert (found.signature.name, found.log.rank) == (case["cause"], case.get("on", 0))
    assert (found.cure and found.cure.name) == case.get("cure")
    assert case.get("says", "") in found.summary
    assert case["next"] in found.advice
    quoted = "\n".join(line for line in found.report().splitlines() if line.startswith("  | "))
    assert case.get("quotes", "") in quoted
    assert "See root cause above. Failed core proc(s): {}" not in quoted


@pytest.mark.parametrize("name", [name for name, case in CASES.items() if "phases" in case])
def test_a_healthy_log_matches_nothing(name):
    case = CASES[name]
    for rank, log in enumerate(case["ranks"]):
        reader, phases = LogReader(log_format(case["engine"])), ["start"]
        for line in lines_of(log):
            reader.feed(line)
            phases += [reader.phase] if reader.phase != phases[-1] else []
        assert (reader.matches, reader.errors) == ({}, [])
        assert rank or phases[1:] == case["phases"]


def test_every_signature_says_where_it_was_read():
    own = [signature for known in FORMATS.values() for signature in known.signatures]
    assert [signature.name for signature in (*common.SIGNATURES, *own) if not signature.sources] == []
