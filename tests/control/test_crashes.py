"""A daemon that dies at any request of an operation is followed by one that finishes it."""

import itertools

import pytest

from tests.control.owner import OK, Cluster
from tests.control.spark import Unit
from tests.support.profiles import small

# What comes first, the operation that is cut short, and the workloads on each Spark at its end.
OPERATIONS = {
    "launch": ([["down"]], ("up", {"profile": "model"}), "llm"),
    "switch": ([["up", "model"]], ("up", {"profile": "video"}), "ltx"),
    "rollback": (
        [["up", "model"], ["releases", "mark", 1, "good"], ["up", "video"]],
        ("rollback", {}),
        "llm",
    ),
}


class Tripwire:
    """It kills the daemon at the nth message to or from a node.

    A crash leaves nothing but the database and the nodes. So of several messages in a row between which
    neither has changed, only the first is counted.
    """

    def __init__(self, owner, position):
        self.owner, self.position, self.states, self.tripped_by = owner, position, set(), None
        for spark in owner.sparks:
            spark.network.tap = self.see

    def see(self, request, is_reply):
        if not self.tripped_by:
            ready = tuple(rank.ready for ranks in self.owner.ranks() for rank in ranks)
            self.states.add((self.owner.daemon.writes, len(self.owner.orders()), ready))
            if len(self.states) > self.position:
                self.tripped_by = f"the {'reply to' if is_reply else 'request'} {type(request).__name__}"
                self.owner.kill_daemon()


@pytest.mark.parametrize("name", OPERATIONS)
def test_a_crash_at_every_request(tmp_path, name):
    before, (route, body), workload = OPERATIONS[name]
    orders_before_a_crash = set()
    for position in itertools.count():
        with Cluster(tmp_path / str(position)) as cluster:
            owner = cluster.owner()
            owner.profile("model", llm=small("vllm", nodes=2))
            for spark in owner.sparks:
                spark.load_seconds = 0.03
            for words in before:
                owner.run(*words)
            old, starts, wire = owner.ranks(), owner.starts(), Tripwire(owner, position)
            earlier = owner.orders()
            call = owner.finish(owner.begin(route, **body), None)
            if not wire.tripped_by:
                assert call.exit == OK
                break
            orders_before_a_crash |= {
                type(order).__name__ for order in owner.orders() if order not in earlier
            }
            where = f"after a crash at message {position}, {wire.tripped_by}"
            whole = all(spark.running(workload) for spark in owner.sparks) and owner.ranks()

            status = owner.wait_for(lambda: not (now := owner.status())["operation"] and now)  # noqa: B023
            if any("accepted" in message for message in call.messages):
                assert status["state"] == "ready", where
                assert [spark.workloads() for spark in owner.sparks] == [[workload]] * 2, where
                assert all(len(spark.ranks) == 1 for spark in owner.sparks), where
                assert not whole or owner.ranks() == whole, f"a whole group was launched again {where}"
                assert name != "rollback" or owner.marks() == {1: "good", 2: "bad"}, where
            else:
                assert (owner.ranks(), owner.starts()) == (old, starts), where
            assert not any(rank.beside for spark in owner.sparks for rank in spark.history), where
            assert owner.events("recovering", "failed") == [], where
    assert {"Start", "Loaded", *["Stop"] * (name != "launch")} <= orders_before_a_crash


def test_a_crash_at_every_request_of_a_job_beside_base_and_an_added_profile(tmp_path):
    for position in itertools.count(0, 2):
        with Cluster(tmp_path / str(position)) as cluster:
            owner, (a, b) = cluster.owner(), cluster.sparks
            a.load_seconds, a.program_seconds, b.load_seconds = 0.03, 0.03, 0.03
            unit = a.units["user_unit:speech.service"] = Unit(2**30)
            owner.configure(base="services")
            owner.profile(
                "services", speech={"engine": "external", "user_unit": "speech.service", "control": True}
            )
            owner.profile("model", llm=small("vllm", nodes=["spark-b"]))
            owner.profile("batch", "job: {nodes: 1, exclusive: true}")
            owner.run("up", "model")
            owner.run("up", "comfy", "--add")
            model, wire = b.running(), Tripwire(owner, position)
            call = owner.finish(owner.begin("run", profile="batch", command=["render"]), None)
            if not wire.tripped_by:
                break
            owner.run("wait")
            ran = sum(1 for program in a.history if program.labels.item)
            assert ran == any("accepted" in message for message in call.messages), wire.tripped_by
            assert (a.workloads(), unit.running, b.running()) == (["comfy"], True, model), wire.tripped_by
    assert position > 10
