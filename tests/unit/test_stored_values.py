"""What earlier releases have stored or hashed. If a value here moves, an upgrade relaunches or forgets something."""

import dataclasses
import json
import typing
from pathlib import Path

import pytest

from sparkctl.cluster.mod_files import _look_at
from sparkctl.cluster.secrets import digest
from sparkctl.config.cluster import Node
from sparkctl.config.workload import Workload
from sparkctl.gateway.table import Table
from sparkctl.plan.release import Mod, Pin, PlacedWorkload, Release
from sparkctl.store import records, result_records
from sparkctl.store.store import Store
from sparkctl.wire.facts import Facts
from sparkctl.wire.guard import GuardRecord, GuardSettings
from sparkctl.wire.ranks import Controller, RankSpec

FIELDS = Path(__file__).parents[1] / "fixtures/stored-fields.json"
STORED = {
    "launch": records.Launch,
    "operation": records.Operation,
    "budget": records.Budget,
    "displaced": records.Displaced,
    "item": records.JobItem,
    "measured": records.Measured,
    "verdict": result_records.CheckOutcome,
    "bench": result_records.Bench,
    "event": records.Event,
    "release": Release,
    "table": Table,
    "rank": RankSpec,
    "controller": Controller,
    "guard settings": GuardSettings,
    "guard record": GuardRecord,
    "facts": Facts,
}


def fields_of(kind, inside=()):
    """Every field's path. The codec ignores unknown keys, so a renamed field would read as its default."""
    if kind in inside:
        return
    if isinstance(kind, type) and dataclasses.is_dataclass(kind):
        hints = typing.get_type_hints(kind)
    else:
        hints = {name: field.annotation for name, field in getattr(kind, "model_fields", {}).items()}
    for argument in typing.get_args(kind):
        yield from fields_of(argument, inside)
    for name, hint in hints.items():
        yield name
        yield from (f"{name}.{inner}" for inner in fields_of(hint, (*inside, kind)))


@pytest.mark.parametrize("name", STORED)
def test_no_stored_field_is_renamed_or_dropped(name):
    assert set(json.loads(FIELDS.read_text())[name].split()) - set(fields_of(STORED[name])) == set()


def placed(**changes):
    settings = Workload(
        engine="vllm", model="org/name", nodes=2, args=["--seed", "1"], memory={"reserve": "28GiB"}, **changes
    )
    return PlacedWorkload(
        name="llm",
        settings=settings,
        nodes=(Node(name="spark-a"), Node(name="spark-b", hcas=["rocep1s0f0"])),
        vars={"drafts": "3"},
        pins={node: Pin(build="b" * 64, model="m" * 40) for node in ("spark-a", "spark-b")},
    )


def test_the_identity_of_a_workload():
    assert placed().identity == "aa3011ff064c70c7"
    assert placed(timeouts={"start": "1h"}).identity == placed().identity
    patched = placed(build={"image": "vllm:1"}).model_copy(
        update={"mods": {"/mods/a": Mod(content="c" * 64)}}
    )
    assert patched.identity == "9cdd47be09d240dd"


def test_the_content_of_a_mod(tmp_path):
    (tmp_path / "fix/data").mkdir(parents=True)
    (tmp_path / "fix/run.sh").write_text("patch <data/a.diff\n")
    (tmp_path / "fix/run.sh").chmod(0o755)
    (tmp_path / "fix/data/a.diff").write_text("+a line\n")
    assert (
        _look_at(str(tmp_path / "fix")).content
        == "b0ed5bd2ab7d0fcdd0636bd674f8b1e20fd8b9bef9e6bc58893356b778e833c7"
    )


def test_the_digest_of_a_secret(tmp_path):
    (tmp_path / "api.key").write_text("a secret\n")
    assert digest(placed(api_key_file=str(tmp_path / "api.key"))) == "b0526c74c7e11704"


def test_a_release_that_was_stored_before_a_setting_existed_keeps_its_number_and_its_mark(tmp_path):
    release = Release(profile="it", workloads=(placed(),))
    older = release.model_dump(mode="json")
    del older["workloads"][0]["settings"]["vision"], older["known_good_after"]
    store = Store(tmp_path / "state.db")
    stored = (
        "INSERT INTO releases (created, used, profile, trial, mark, body) VALUES (0, 0, 'it', 0, 'good', ?)"
    )
    number = store._db.execute(stored, (json.dumps(older),)).lastrowid

    assert store.releases.add(release) == number
    assert store.releases.add(Release(profile="it", workloads=(placed(vision=True),))) != number
