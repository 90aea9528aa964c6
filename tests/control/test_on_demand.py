"""Profiles that a request starts. The tests of `tests/gateway` have the gateway's own part."""

import collections

import pytest

import sparkctl
from sparkctl.gateway.table import Table
from sparkctl.wire.codec import decode
from tests.control.spark import Unit
from tests.support.profiles import small

SIDE = {"nodes": ["spark-b"], "port": 8001, "class": "burst"}


class Gateway:
    """Answers the daemon as the gateway's process does. A request in `held` waits while its workload is offered."""

    def __init__(self, owner):
        self.owner, self.table, self.held, self.used = owner, None, set(), {}

    def read_state(self, _home, message=None):
        self.table = decode(Table, message["table"]) if message and "table" in message else self.table
        asked = [
            one.profile
            for one in self.table.offers
            if self.answer(one.workload) is None and one.workload in self.held
        ]
        unused = {name: self.owner.now - last for name, last in self.used.items()}
        known = {
            "pid": 1,
            "version": sparkctl.__version__,
            "url": "http://gateway",
            "retiring": [],
            "clients": [],
        }
        return collections.defaultdict(
            lambda: None, known | {"open_at": {}, "unused_for": unused, "asked_for": asked}
        )

    def answer(self, workload):
        if route := next((one for one in self.table.routes if one.workload == workload), None):
            return "served" if route.target else None
        return next(one.refusal for one in self.table.offers if one.workload == workload)

    def ask(self, workload):
        self.held.add(workload)
        answer = self.owner.wait_for(lambda: self.answer(workload))
        self.held.remove(workload)
        self.used[workload] = self.owner.now
        return answer


@pytest.fixture
def gateway(owner, monkeypatch):
    gateway = Gateway(owner)
    monkeypatch.setattr("sparkctl.cluster.gateway_manager.read_state", gateway.read_state)
    owner.configure(gateway={"on_demand": {"side": {"idle": "1m"}}})
    owner.profile("llm", llm=small("vllm", nodes=["spark-a"]))
    owner.profile("side", side=small("vllm", **SIDE))
    owner.run("up", "llm")
    return gateway


def starts(owner):
    return [one["outcome"] for one in owner.json("operations")["operations"] if one["origin"] == "on-demand"]


def test_a_request_starts_it_once_and_it_goes_when_idle_also_across_a_crash(owner, gateway):
    a, b = owner.sparks
    model = a.rank()
    owner.wait(20)
    assert not b.running()
    assert gateway.ask("side") == "served" and gateway.table.primary == "llm"
    for _ in range(2):
        owner.wait(45)
        assert gateway.ask("side") == "served"
    owner.crash()
    owner.wait(45)
    assert b.running() and starts(owner) == ["succeeded"]
    owner.wait_for(lambda: not b.running(), 60)
    owner.wait(5)
    assert gateway.ask("side") == "served" and starts(owner) == ["succeeded"] * 2 and a.rank() is model


def test_a_profile_that_failed_is_left_alone_for_longer_each_time_and_tried_at_once_after_an_edit(
    owner, gateway
):
    owner.profile("side", side=small("vllm", **SIDE, args=["--no-such-flag"]))
    owner.wait(3)
    for wait in (0, 100, 100):
        owner.wait(wait)
        assert "side failed to start" in gateway.ask("side")
    assert len(starts(owner)) == 1
    for wait in (110, 400):
        owner.wait(wait)
        assert "side failed to start" in gateway.ask("side") and len(starts(owner)) == 2
    assert owner.status()["state"] == "ready"
    owner.profile("side", side=small("vllm", **SIDE))
    owner.wait(3)
    assert gateway.ask("side") == "served"


@pytest.mark.parametrize(
    ("settings", "why"),
    [({"exclusive": True}, "llm"), ({"memory": {"needs": "110GiB"}}, "GiB"), ({"port": 8000}, "port")],
)
def test_with_no_room_it_is_refused_with_the_reason_and_the_model_runs_on(owner, gateway, settings, why):
    owner.profile("side", side={"engine": "ollama", "nodes": ["spark-a"], "class": "burst"} | settings)
    before = owner.ranks()
    owner.wait(3)
    assert why in gateway.ask("side") and owner.ranks() == before


def test_a_service_of_the_owners_that_is_primary_is_not_stopped_for_it(owner, gateway):
    unit = owner["spark-b"].units["user_unit:own.service"] = Unit(2**30)
    own = {"engine": "external", "user_unit": "own.service", "control": True, "nodes": ["spark-b"]}
    owner.profile("llm", llm=small("vllm", nodes=["spark-a"]), own=own)
    owner.profile("side", side=small("vllm", **SIDE, exclusive=True))
    owner.run("up", "llm")
    owner.wait(3)
    assert "own on spark-b" in gateway.ask("side") and unit.running
    owner.run("up", "side", "--add")
    assert not unit.running


def test_a_job_on_its_node_and_a_pause_are_named(owner, gateway):
    owner.profile("night", "job: {nodes: [spark-b], exclusive: true}")
    owner.run("run", "night", "--no-wait", "--", "render")
    (item,) = owner.wait_for(owner["spark-b"].running)
    assert "night" in gateway.ask("side")
    item.exit(0)
    owner.run("pause")
    owner.wait(5)
    assert "paused" in gateway.ask("side")
    owner.run("resume")
    owner.wait(2)
    assert gateway.ask("side") == "served"


def test_a_profile_that_cannot_be_offered_is_named_in_the_status(owner, gateway):
    owner.configure(gateway={"on_demand": {"sdie": {}}})
    owner.wait(5)
    assert "cannot offer sdie" in str(owner.status()["notes"])
